//! What joining would do to the pods that run in a namespace now.

use std::net::IpAddr;

use dns_mapping::Unmapped;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    mesh::Meshes,
    scope::{Candidates, Scope, Site},
};
use crate::{
    diagnose::finding::Finding,
    model::{
        pod_dns::{Asks, DnsChoice},
        problem::Reason,
    },
};

/// The kinds of controller that replace a pod which is evicted.
const REPLACING: [&str; 4] = ["ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"];

/// Pods as `NAMESPACE/NAME`.
#[derive(Default)]
pub(super) struct Joining {
    replaceable: Vec<String>,
    bare: Vec<String>,
    naming_the_host: Vec<String>,
    left_alone: Vec<String>,
    meshes: Meshes,
}

impl Joining {
    pub(super) fn examine(&mut self, pod: &Pod, site: &Site, host_dns: &[IpAddr]) {
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        let mut owners = pod.owner_references().iter();
        let is_replaced =
            owners.any(|owner| owner.controller == Some(true) && REPLACING.contains(&owner.kind.as_str()));
        let group = match DnsChoice::of(pod).and_then(|choice| choice.asks(&[], |address| host_dns.contains(&address)))
        {
            Some(Asks::TheHostByAddress) => &mut self.naming_the_host,
            Some(_) if is_replaced => &mut self.replaceable,
            Some(_) => &mut self.bare,
            None => return self.left_alone.push(name),
        };
        group.push(name);
        // Forwarding is only a stage of adoption, so we say what happens at its end.
        let mut settings = site.settings.clone();
        settings.server.unmapped = Unmapped::Hide;
        self.meshes.examine(pod, &settings);
    }

    pub(super) fn findings(self) -> Vec<Finding> {
        let replaceable = Finding::warning(
            Reason::PodsToRecreate,
            "these pods would not use their workspace's nameserver until they are recreated",
            "after they join, run `dns-manager restart --all`",
        );
        let bare = Finding::warning(
            Reason::PodsToRecreate,
            "these bare pods, or pods of a Job or an operator, would not use their workspace's nameserver",
            "after they join, create them again, or let them finish",
        );
        let naming_the_host = Finding::warning(
            Reason::PodBypassesNameserver,
            "these pods name the host's DNS in their dnsConfig, and would go on asking it",
            "remove that from their spec, or exempt member namespaces from the webhook that sets it",
        );
        let left_alone = Finding::ok("PodsLeftAlone", "these pods do not use cluster DNS, and would not change");
        let groups = [
            replaceable.about_any(self.replaceable),
            bare.about_any(self.bare),
            naming_the_host.about_any(self.naming_the_host),
            left_alone.about_any(self.left_alone),
        ];
        groups.into_iter().flatten().chain(self.meshes.findings()).collect()
    }
}

/// Says which namespaces were examined, so that finding nothing is not taken to be about any others.
pub(super) fn extent(scope: &Scope, candidates: Candidates<'_>) -> Vec<Finding> {
    const ASK: &str = "run `dns-manager doctor --selector LABELS` for the namespaces that are to join";
    let nothing = |fault: &str, remedy: &str| vec![Finding::warning(Reason::NoNamespaceExamined, fault, remedy)];
    let message = match candidates {
        Candidates::None if scope.sites.is_empty() => {
            return nothing("no namespace is a member yet, so no pod and no policy was checked", ASK);
        }
        Candidates::None => return Vec::new(),
        Candidates::Picked(_) if scope.candidates().next().is_none() => {
            let remedy = "compare it with `kubectl get namespaces --show-labels`";
            return vec![Finding::error(
                Reason::NoNamespaceExamined,
                "--selector picks no namespace that could join",
                remedy,
            )];
        }
        Candidates::Likely if scope.candidates().next().is_none() => {
            return nothing("found no namespace that is likely to join, so no pod and no policy was checked", ASK);
        }
        Candidates::Picked(_) => "the findings below say what joining would do to",
        Candidates::Likely => "the findings below say what joining would do to these, of which --selector picks some",
    };
    let named =
        |is_meant: fn(&Site) -> bool| scope.candidates().filter(move |(_, site)| is_meant(site)).map(|(name, _)| name);
    let unmarked = "no mark says which workspace these would join, so each is taken for a workspace of its own";
    let served = "these are members already, and are also checked for the names in their pods' settings";
    let system = Finding::error(
        Reason::SystemNamespaceIsMember,
        "the host's own pods would wait for a nameserver that needs them, in",
        "leave that namespace out",
    );
    let findings = [
        Finding::ok("Joining", message).about_any(named(|site| !site.is_served)),
        Finding::ok("Unmarked", unmarked).about_any(named(|site| !site.is_marked)),
        Finding::ok("Joined", served).about_any(named(|site| site.is_served)),
        system.about_any(named(|site| !site.is_served).filter(|name| *name == "kube-system")),
    ];
    findings.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_pod_is_listed_under_what_must_be_done_to_it() {
        let own = |server: &str| json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [server]}});
        let sidecar = json!({"containers": [{"name": "linkerd-proxy"}]});
        for (owner, spec, causes, remedy) in [
            ("ReplicaSet", json!({}), "PodsToRecreate", "dns-manager restart"),
            ("Job", json!({}), "PodsToRecreate", "create them again"),
            ("ReplicaSet", json!({"hostNetwork": true}), "PodsLeftAlone", ""),
            ("ReplicaSet", own("192.0.2.1"), "PodsLeftAlone", ""),
            ("ReplicaSet", own("10.96.0.10"), "PodBypassesNameserver", "remove that"),
            ("DaemonSet", sidecar, "PodsToRecreate MeshControlPlaneHidden", "dns-manager restart"),
        ] {
            let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "o", "uid": "u", "controller": true}]);
            let pod = json!({"metadata": {"namespace": "h", "name": "p", "ownerReferences": owners}, "spec": spec});
            let mut joining = Joining::default();
            let site = Site::for_test("h", "shop", "--unmapped=forward");
            joining.examine(&serde_json::from_value(pod).unwrap(), &site, &[[10, 96, 0, 10].into()]);
            let findings = joining.findings();
            assert_eq!(Vec::from_iter(findings.iter().map(|found| found.cause.as_str())).join(" "), causes, "{spec}");
            assert_eq!(findings[0].objects, ["h/p"]);
            assert!(findings[0].remedy.clone().unwrap_or_default().contains(remedy), "{findings:?}");
        }
    }

    #[test]
    fn examining_no_namespace_is_never_an_all_clear() {
        let selector = Default::default();
        for candidates in [Candidates::None, Candidates::Likely, Candidates::Picked(&selector)] {
            let findings = extent(&Scope { sites: Default::default() }, candidates);
            assert!(matches!(&findings[..], [only] if only.is(Reason::NoNamespaceExamined)), "{findings:?}");
        }
    }
}
