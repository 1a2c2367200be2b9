//! vcluster's marks and names.
//!
//! A vcluster copies its tenant's Services and pods, of every namespace, into the one host namespace that also holds
//! its control plane. Names come only from marks that a tenant cannot set. What it can set, such as the label of a
//! CoreDNS pod, bears only on the stage of its own move.

mod full_name;
mod pods;
mod stage;

use daemon::network_policy::{Labels, NAMESPACE_NAME, Port, Server, ServerPod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::api::ObjectMeta;
use sha2::{Digest, Sha256};

pub(crate) use self::{
    full_name::{FullName, HOSTS_CONTAINER},
    pods::{CopyRow, CoreDns, TenantPods},
    stage::{Stage, Vcluster},
};
use super::names::{API_SERVER, CLUSTER_DNS};

/// Label on every copy: the vcluster's name.
pub(crate) const MANAGED_BY: &str = "vcluster.loft.sh/managed-by";
/// Annotations on every copy: the tenant's name for it, and for its namespace.
pub(crate) const OBJECT_NAME: &str = "vcluster.loft.sh/object-name";
pub(crate) const OBJECT_NAMESPACE: &str = "vcluster.loft.sh/object-namespace";
/// Label on the control plane's Service, which has the vcluster's name. It counts only on what is no copy.
pub(crate) const CONTROL_PLANE: &str = "vcluster.loft.sh/service";
/// The names under which a vcluster's API server stands in for the nodes' kubelets.
pub(crate) const KUBELETS: &str = "*.nodes.vcluster.com";
/// The label and value of a vcluster's CoreDNS pods.
const COREDNS: (&str, &str) = ("k8s-app", "vcluster-kube-dns");
const COREDNS_PORT: u16 = 1053;

/// The tenant's object that a host object is a copy of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Original {
    pub(crate) vcluster: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Original {
    /// `None` for an object that is no copy.
    pub(crate) fn of(object: &ObjectMeta) -> Option<Self> {
        let annotations = object.annotations.as_ref()?;
        Some(Self {
            vcluster: object.labels.as_ref()?.get(MANAGED_BY)?.clone(),
            namespace: annotations.get(OBJECT_NAMESPACE)?.clone(),
            name: annotations.get(OBJECT_NAME)?.clone(),
        })
    }

    /// The host's name for the copy of another object in the same namespace of the tenant's.
    pub(crate) fn host_name_of(&self, name: &str) -> String {
        host_name(name, &self.namespace, &self.vcluster)
    }
}

/// The host's name for the copy of a tenant's object.
pub(crate) fn host_name(name: &str, namespace: &str, vcluster: &str) -> String {
    shortened(format!("{name}-x-{namespace}-x-{vcluster}"))
}

fn shortened(name: String) -> String {
    if name.len() <= 63 {
        return name;
    }
    format!("{}-{}", &name[..name.floor_char_boundary(52)], hash(&name)).replace(".-", "-")
}

fn hash(text: &str) -> String {
    Sha256::digest(text).iter().take(5).map(|byte| format!("{byte:02x}")).collect()
}

/// Whether this is the Service of a vcluster's control plane.
pub(crate) fn is_control_plane(service: &ObjectMeta) -> bool {
    let Some(labels) = &service.labels else { return false };
    labels.get(CONTROL_PLANE).is_some_and(|value| value == "true") && !labels.contains_key(MANAGED_BY)
}

/// The copy of the tenant's `kube-dns`, whose address vcluster gives to every pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DnsService {
    /// It is the one that vcluster makes along with its CoreDNS.
    OfCoreDns,
    Bare,
}

impl DnsService {
    /// `None` for any other Service.
    pub(crate) fn of(service: &ObjectMeta) -> Option<Self> {
        if !is_dns_service(service) {
            return None;
        }
        let (label, value) = COREDNS;
        let has_label = service.labels.as_ref()?.get(label).is_some_and(|own| own == value);
        Some(if has_label { Self::OfCoreDns } else { Self::Bare })
    }
}

/// Whether this is the copy of the tenant's `kube-dns`.
pub(crate) fn is_dns_service(service: &ObjectMeta) -> bool {
    Original::of(service).is_some_and(|original| format!("{}.{}", original.name, original.namespace) == CLUSTER_DNS)
}

/// The workspace's name for a host Service, as `SERVICE.NAMESPACE`. `None` for one that it must not see.
///
/// The name `kube-dns` is left to the workspace's nameserver, since the tenant's Service may have nothing behind it.
pub(crate) fn name_of_service(service: &ObjectMeta) -> Option<String> {
    if is_control_plane(service) {
        return Some(API_SERVER.into());
    }
    let Original { name, namespace, .. } = Original::of(service)?;
    Some(format!("{name}.{namespace}")).filter(|name| ![CLUSTER_DNS, API_SERVER].contains(&name.as_str()))
}

/// Picks the copies of the tenant's pods, and none of the control plane's.
pub(crate) fn tenants_pods() -> LabelSelector {
    let is_copy = LabelSelectorRequirement { key: MANAGED_BY.into(), operator: "Exists".into(), values: None };
    LabelSelector { match_expressions: Some(vec![is_copy]), match_labels: None }
}

/// A vcluster's CoreDNS as NetworkPolicies can pick it, whether or not it runs.
pub(crate) fn coredns_server(vcluster: &str, host_namespace: &str, namespace_labels: &Labels) -> Server {
    // vcluster turns a tenant's namespace selectors into selectors of labels like this one.
    let of_namespace = shortened(format!("vcluster.loft.sh/ns-label-{vcluster}-x-{}", hash(NAMESPACE_NAME)));
    let labels = [
        COREDNS,
        (MANAGED_BY, vcluster),
        ("vcluster.loft.sh/namespace", "kube-system"),
        (&of_namespace, "kube-system"),
    ];
    let labels = labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let pod = ServerPod::new(host_namespace, namespace_labels, labels);
    Server { pod: Some(pod), addresses: None, ports: Port::dns(COREDNS_PORT).into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{fixture::copy, model::labels};

    #[test]
    fn a_host_name_is_cut_and_hashed_as_vcluster_does_it() {
        assert_eq!(host_name("db", "data", "t1"), "db-x-data-x-t1");
        assert_eq!(
            host_name("prometheus-kube-prometheus-alertmanager-operated-headless", "data", "t1"),
            "prometheus-kube-prometheus-alertmanager-operated-hea-a829e7c331"
        );
    }

    #[test]
    fn only_the_marks_that_a_tenant_cannot_set_name_a_service() {
        let forged = json!({labels::NAME: "db", labels::NAMESPACE: "data", CONTROL_PLANE: "true"});
        for (case, metadata, expected) in [
            ("a copy", copy("shop", "web", &json!({})), Some("web.shop")),
            ("a copy with forged labels", copy("shop", "web", &json!({"labels": forged})), Some("web.shop")),
            ("the control plane", json!({"labels": {CONTROL_PLANE: "true"}}), Some(API_SERVER)),
            ("a copy that poses as it", copy("default", "kubernetes", &json!({})), None),
            ("its etcd", json!({"labels": {"app": "vcluster-etcd"}}), None),
            ("kube-dns", copy("kube-system", "kube-dns", &json!({})), None),
        ] {
            assert_eq!(name_of_service(&serde_json::from_value(metadata).unwrap()).as_deref(), expected, "{case}");
        }
    }
}
