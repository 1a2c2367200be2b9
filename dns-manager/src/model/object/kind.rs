//! The kinds of object that the manager writes, and which of their fields are ours.

use dns_gate::WorkspaceDNS;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};

/// The API's type for one of the kinds.
pub(crate) trait Written: serde::Serialize {
    const KIND: Kind;
}

/// Takes each kind with the top-level fields that we own.
macro_rules! kinds {
    ($($kind:ident: $fields:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        $(impl Written for $kind {
            const KIND: Kind = Kind::$kind;
        })*

        impl Kind {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($kind),)*
                }
            }

            pub(crate) fn resource(self) -> ApiResource {
                match self {
                    $(Self::$kind => ApiResource::erase::<$kind>(&()),)*
                }
            }

            /// The top-level fields that we own.
            pub(super) fn fields(self) -> &'static [&'static str] {
                match self {
                    $(Self::$kind => &$fields,)*
                }
            }
        }
    };
}

kinds! {
    Service: ["spec"],
    ConfigMap: ["data", "binaryData", "immutable"],
    // We leave its secrets and pull secrets alone, because OpenShift adds some and would add them again.
    ServiceAccount: ["automountServiceAccountToken"],
    Role: ["rules"],
    RoleBinding: ["roleRef", "subjects"],
    NetworkPolicy: ["spec"],
    Deployment: ["spec"],
    PodDisruptionBudget: ["spec"],
    WorkspaceDNS: ["spec"],
    Secret: ["data"],
    MutatingWebhookConfiguration: ["webhooks"],
}

impl Kind {
    /// What makes a nameserver, each after what it depends on.
    pub(crate) const NAMESERVER: [Self; 8] = [
        Self::Service,
        Self::ConfigMap,
        Self::ServiceAccount,
        Self::Role,
        Self::RoleBinding,
        Self::NetworkPolicy,
        Self::Deployment,
        Self::PodDisruptionBudget,
    ];

    /// Those of them that a pooled workspace lacks, in the same order.
    pub(crate) const FOR_PODS: [Self; 5] =
        [Self::ServiceAccount, Self::Role, Self::RoleBinding, Self::Deployment, Self::PodDisruptionBudget];

    /// The API in one namespace or, if that is empty, across the cluster.
    pub(crate) fn api(self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        let client = client.clone();
        let resource = self.resource();
        if namespace.is_empty() {
            Api::all_with(client, &resource)
        } else {
            Api::namespaced_with(client, namespace, &resource)
        }
    }
}
