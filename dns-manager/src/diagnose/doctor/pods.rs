//! Checks of the member namespaces' pods: that each names its nameserver, and that no NetworkPolicy cuts it off.

use std::collections::{BTreeMap, BTreeSet};

use daemon::list;
use k8s_openapi::api::{
    core::v1::{Pod, PodSpec},
    networking::v1::NetworkPolicy,
};
use kube::{ResourceExt, api::ListParams};

use super::{egress, tenants::Tenants};
use crate::{
    PodDns,
    diagnose::{
        Cluster,
        finding::{Finding, some_of},
    },
    pod_dns,
    settings::Settings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    NoNameserver,
    StaleNameserver,
}

impl Fault {
    fn of(pod: &PodSpec, nameservers: &[String]) -> Option<Self> {
        if PodDns::applies_to(pod) {
            return Some(Self::NoNameserver);
        }
        // A pod with a cluster's search path means to use cluster DNS. Any other has chosen its own servers.
        let searches = pod.dns_config.as_ref()?.searches.as_ref()?;
        let meant_ours = pod.dns_policy.as_deref() == Some("None") && searches.get(1)?.starts_with("svc.");
        (meant_ours && !nameservers.contains(pod_dns::nameservers(pod).first()?)).then_some(Self::StaleNameserver)
    }

    fn finding(self, pods: &[String]) -> Finding {
        let (cause, what) = match self {
            Self::NoNameserver => {
                ("PodWithoutNameserver", "use the host's DNS, having started before their namespace joined")
            }
            Self::StaleNameserver => ("PodWithStaleNameserver", "name an address that is not their nameserver's"),
        };
        let remedy = "recreate them; a pod's DNS settings cannot change";
        Finding::error(cause, format!("these pods {what}: {}", some_of(pods)), remedy)
    }
}

pub(super) async fn check(cluster: &Cluster, settings: &Settings, tenants: &Tenants) -> anyhow::Result<Vec<Finding>> {
    let port = settings.nameserver.port;
    let mut policies = BTreeMap::<String, Vec<NetworkPolicy>>::new();
    for policy in list::filter_map(&cluster.all::<NetworkPolicy>(), ListParams::default(), Some).await? {
        policies.entry(policy.namespace().unwrap_or_default()).or_default().push(policy);
    }
    let blockers_of = |namespace: &str, pod_labels: &BTreeMap<String, String>| {
        let Some((workspace, policies)) = tenants.members.get(namespace).zip(policies.get(namespace)) else {
            return Vec::new();
        };
        egress::blockers(policies, pod_labels, &egress::Target::nameserver(workspace, &tenants.home_labels, port))
    };
    // A pod without labels stands for those that are yet to come.
    let mut blockers: BTreeSet<_> =
        tenants.members.keys().flat_map(|namespace| blockers_of(namespace, &BTreeMap::new())).collect();
    let examine = |pod: Pod| {
        let namespace = pod.namespace().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
        blockers.extend(blockers_of(&namespace, pod.labels()));
        let fault = Fault::of(pod.spec.as_ref()?, &tenants.resource_of(&namespace)?.status.as_ref()?.nameservers)?;
        Some((fault, format!("{namespace}/{}", pod.name_any())))
    };
    let unfinished = ListParams::default().fields(pod_dns::UNFINISHED);
    let mut faults = BTreeMap::<Fault, Vec<String>>::new();
    for (fault, pod) in list::filter_map(&cluster.all(), unfinished, examine).await? {
        faults.entry(fault).or_default().push(pod);
    }

    let mut findings: Vec<_> = faults.iter().map(|(fault, pods)| fault.finding(pods)).collect();
    if !blockers.is_empty() {
        let message = format!("these NetworkPolicies cut pods off from their nameserver: {}", some_of(&blockers));
        let pods = format!("the pods labelled app.kubernetes.io/name=dns-server in namespace {}", cluster.home);
        let remedy = format!("allow egress on UDP and TCP port {port} to {pods}");
        findings.push(Finding::error("PolicyBlocksDNS", message, remedy));
    }
    if findings.is_empty() {
        findings
            .push(Finding::ok("Pods", "no pod has a missing or stale nameserver, and no NetworkPolicy cuts one off"));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_that_means_to_use_cluster_dns_has_a_fault() {
        let (cluster, own) = (["shop.svc.z", "svc.z"], ["corp", "example"]);
        for (case, policy, nameserver, searches, expected) in [
            ("admitted", "None", "10.96.0.5", cluster, None),
            ("started early", "ClusterFirst", "10.96.0.5", cluster, Some(Fault::NoNameserver)),
            ("address given up", "None", "10.96.0.9", cluster, Some(Fault::StaleNameserver)),
            ("its own servers", "None", "192.0.2.1", own, None),
            ("the node's DNS", "Default", "192.0.2.1", cluster, None),
        ] {
            let pod = json!({"dnsPolicy": policy, "dnsConfig": {"nameservers": [nameserver], "searches": searches}});
            assert_eq!(Fault::of(&serde_json::from_value(pod).unwrap(), &["10.96.0.5".into()]), expected, "{case}");
        }
    }
}
