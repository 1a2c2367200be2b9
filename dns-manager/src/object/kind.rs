//! The kinds of object that the manager writes, and which of their fields are ours.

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

use crate::WorkspaceDNS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Service,
    ConfigMap,
    ServiceAccount,
    Role,
    RoleBinding,
    NetworkPolicy,
    Deployment,
    PodDisruptionBudget,
    WorkspaceDNS,
    Secret,
    MutatingWebhookConfiguration,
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

    pub(crate) fn name(self) -> &'static str {
        self.describe().0
    }

    pub(crate) fn resource(self) -> ApiResource {
        self.describe().1()
    }

    /// The top-level fields that we own.
    pub(super) fn fields(self) -> &'static [&'static str] {
        self.describe().2
    }

    fn describe(self) -> (&'static str, fn() -> ApiResource, &'static [&'static str]) {
        macro_rules! kind {
            ($kind:ident, $($field:literal),+) => {
                (stringify!($kind), || ApiResource::erase::<$kind>(&()), &[$($field),+])
            };
        }
        match self {
            Self::Service => kind!(Service, "spec"),
            Self::ConfigMap => kind!(ConfigMap, "data", "binaryData", "immutable"),
            // Not its secrets or pull secrets, which OpenShift adds and would add again.
            Self::ServiceAccount => kind!(ServiceAccount, "automountServiceAccountToken"),
            Self::Role => kind!(Role, "rules"),
            Self::RoleBinding => kind!(RoleBinding, "roleRef", "subjects"),
            Self::NetworkPolicy => kind!(NetworkPolicy, "spec"),
            Self::Deployment => kind!(Deployment, "spec"),
            Self::PodDisruptionBudget => kind!(PodDisruptionBudget, "spec"),
            Self::WorkspaceDNS => kind!(WorkspaceDNS, "spec"),
            Self::Secret => kind!(Secret, "data"),
            Self::MutatingWebhookConfiguration => kind!(MutatingWebhookConfiguration, "webhooks"),
        }
    }

    /// The API in one namespace or, if that is empty, across the cluster.
    pub(crate) fn api(self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        let (client, resource) = (client.clone(), self.resource());
        if namespace.is_empty() {
            Api::all_with(client, &resource)
        } else {
            Api::namespaced_with(client, namespace, &resource)
        }
    }
}
