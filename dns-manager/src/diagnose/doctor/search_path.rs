//! Pods whose search path was made for a zone, or for a name of their namespace, that has changed since.

use dns_gate::WorkspaceDNSStatus;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::{
    diagnose::finding::Finding,
    model::{
        pod_dns::{DnsChoice, usual_path, whole_config},
        problem::Reason,
    },
};

/// Pods as `NAMESPACE/NAME`.
#[derive(Default)]
pub(super) struct SearchPaths {
    in_former_zone: Vec<String>,
    in_former_namespace: Vec<String>,
}

impl SearchPaths {
    /// For a pod that asks the nameserver of the workspace with this status.
    pub(super) fn examine(&mut self, pod: &Pod, status: &WorkspaceDNSStatus) {
        let Some(config) = pod.spec.as_ref().and_then(whole_config) else { return };
        let host = pod.namespace().unwrap_or_default();
        let name = format!("{host}/{}", pod.name_any());
        let Some(choice @ DnsChoice::Server { has_cluster_search: true, .. }) = DnsChoice::of(pod) else { return };
        let services_domain = usual_path(config.searches.as_deref().unwrap_or_default()).get(1);
        if status.namespaces.get(&host).is_some_and(|present| choice.searches_a_former_name(present)) {
            self.in_former_namespace.push(name);
        } else if services_domain.is_some_and(|domain| *domain != format!("svc.{}", status.zone)) {
            self.in_former_zone.push(name);
        }
    }

    pub(super) fn findings(self) -> impl Iterator<Item = Finding> {
        let zone = Finding::warning(
            Reason::PodsInFormerZone,
            "these pods search a zone that their workspace had earlier, which is served until they have gone",
            "recreate them when it suits you",
        );
        let namespace = Finding::error(
            Reason::PodWithStaleSearchPath,
            "these pods search a name that their namespace no longer has, so its Services' short names fail",
            "recreate them, or give the namespace its former name back",
        );
        zone.about_any(self.in_former_zone).into_iter().chain(namespace.about_any(self.in_former_namespace))
    }
}

#[cfg(test)]
mod tests {
    use dns_gate::PodDns;
    use serde_json::json;

    use super::*;
    use crate::model::labels;

    #[test]
    fn a_pod_is_listed_once_its_zone_or_its_namespaces_name_has_changed() {
        let status = serde_json::from_value(json!({"zone": "new", "namespaces": {"a-shop": "shop"}})).unwrap();
        for (namespace, zone, annotation, expected) in [
            ("shop", "new", labels::NAMESERVER, ""),
            ("shop", "old", labels::NAMESERVER, "PodsInFormerZone"),
            ("store", "new", labels::NAMESERVER, "PodWithStaleSearchPath"),
            ("a-shop", "new", labels::NAMESERVER, ""),
            ("store", "new", labels::SYNCED_FROM, ""),
            ("store", "old", labels::SYNCED_FROM, "PodsInFormerZone"),
        ] {
            let mut searches = PodDns::new(Vec::new(), zone, namespace).searches().to_vec();
            // A StatefulSet's pod has one more domain, before the usual ones.
            if namespace == "shop" {
                searches.insert(0, format!("a-shop.svc.{zone}"));
            }
            let pod = json!({
                "metadata": {"namespace": "a-shop", "name": "p", "annotations": {annotation: "x"}},
                "spec": {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["10.96.0.5"], "searches": searches}},
            });
            let mut paths = SearchPaths::default();
            paths.examine(&serde_json::from_value(pod).unwrap(), &status);
            assert_eq!(String::from_iter(paths.findings().map(|found| found.cause)), expected, "{namespace} {zone}");
        }
    }
}
