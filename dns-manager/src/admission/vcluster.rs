//! What to do with the copy of a vcluster's pod.
//!
//! The copy comes with its tenant's search path and options, and with the address of the tenant's `kube-dns`. It gets
//! no mark of ours, which vcluster would hand on to the tenant, and no scheduling gate, which vcluster would strip. A
//! pod that must wait is denied: vcluster tries again, and shows the reason to the tenant as an Event.

use std::collections::BTreeSet;

use dns_gate::{Shut, VclusterDns, WorkspaceDNS};
use dns_mapping::Zone;
use k8s_openapi::api::core::v1::{PodDNSConfig, PodSpec};
use serde_json::{Value, json};

use super::{
    decision::{further_nameservers, set},
    hold,
    review::{Review, VclusterCopy},
};
use crate::model::{
    pod_dns::{search_zone, whole_config},
    vcluster::Vcluster,
};

/// The workspace of a copy's host namespace, as admission knows it.
pub(super) struct Workspace<'a> {
    pub(super) resource: Option<&'a WorkspaceDNS>,
    pub(super) vcluster: &'a Vcluster,
    pub(super) wanted: VclusterDns,
    pub(super) zones: &'a BTreeSet<Zone>,
    /// A Service in the pod's namespace that the nameserver has not been told of.
    pub(super) unpublished_service: Option<&'a str>,
}

#[derive(Debug, Default)]
pub(super) struct Patched {
    pub(super) patch: Vec<Value>,
    pub(super) warnings: Vec<String>,
    pub(super) gets_nameserver: bool,
}

/// The error says why the pod cannot be admitted yet.
pub(super) fn decide(review: &Review, copy: &VclusterCopy, workspace: &Workspace<'_>) -> Result<Patched, String> {
    let Workspace { resource, vcluster, .. } = *workspace;
    let mut patched = Patched { patch: under_its_service(review, copy), ..Patched::default() };
    let Some(config) = whole_config(&review.spec) else { return Ok(patched) };
    if vcluster.dns_addresses.is_empty() {
        return Err("the manager has yet to see the copy of the vcluster's Service kube-system/kube-dns".into());
    }
    let is_kube_dns = |address: &String| address.parse().is_ok_and(|own| vcluster.dns_addresses.contains(&own));
    let own_nameservers = config.nameservers.as_deref().unwrap_or_default();
    if !own_nameservers.iter().any(is_kube_dns) || vcluster.stage(workspace.wanted).leaves_pods_to_coredns() {
        return Ok(patched);
    }

    let gate = resource.ok_or(Shut::NoWorkspace).and_then(|resource| resource.gate(&review.namespace));
    let dns = gate.map_err(|shut| hold::gate_shut(&shut, resource).fault)?;
    if let Some(zone) = unserved_zone(config, workspace.zones) {
        if vcluster.has_coredns() {
            return Ok(patched);
        }
        return Err(format!("its cluster domain is {zone}, and its workspace's setting `zone` is {}", dns.zone));
    }
    if let Some(service) = workspace.unpublished_service {
        return Err(format!("the pod waits for its workspace's DNS, which has yet to learn of the Service {service}"));
    }

    let mut nameservers = Vec::new();
    for own in own_nameservers.iter().filter(|own| !dns.is_host_nameserver(own)) {
        let address = if is_kube_dns(own) { dns.nameservers.first() } else { Some(own) };
        nameservers.extend(address.filter(|address| !nameservers.contains(*address)).cloned());
    }
    let dns = dns.in_namespace(&copy.original.namespace);
    let mut config = PodDNSConfig { nameservers: Some(nameservers), ..config.clone() };
    if config.searches == Some(dns.search_path()) {
        config.searches = Some(dns.short_domain(&config, None).into_iter().chain(dns.search_path()).collect());
    }
    patched.patch.push(set("/spec/dnsConfig", json!(config)));
    let changed = PodSpec { dns_config: Some(config), ..PodSpec::default() };
    let status = resource.and_then(|resource| resource.status.as_ref());
    patched.warnings.extend(status.and_then(|status| further_nameservers(&changed, status)));
    Ok(Patched { gets_nameserver: true, ..patched })
}

fn unserved_zone<'a>(config: &'a PodDNSConfig, served: &BTreeSet<Zone>) -> Option<&'a str> {
    search_zone(config).filter(|zone| !zone.parse().is_ok_and(|zone| served.contains(&zone)))
}

/// The patch that gives the pod its name under its Service in the host's DNS. Every pod that has such a name gets it,
/// whichever DNS it asks itself, because the pods that ask the nameserver may look for it.
fn under_its_service(review: &Review, copy: &VclusterCopy) -> Vec<Value> {
    let Some((container, full_name)) = &copy.full_name else { return Vec::new() };
    if review.spec.subdomain.as_ref().is_some_and(|subdomain| !subdomain.is_empty()) {
        return Vec::new();
    }
    let script = format!("/spec/initContainers/{container}/args/1");
    vec![
        set("/spec/subdomain", json!(full_name.host_subdomain(&copy.original))),
        // The hostname would else become the host's full name, and past 64 characters the pod would not start.
        set("/spec/setHostnameAsFQDN", json!(false)),
        json!({"op": "replace", "path": script, "value": full_name.script(&copy.original)}),
    ]
}

#[cfg(test)]
mod tests {
    use dns_gate::WorkspaceId;

    use super::*;
    use crate::fixture::{Cluster, KUBE_DNS, copied_pod, resource};

    fn admit(cluster: &Cluster, mut pod: Value, ready: &str, wanted: VclusterDns) -> Result<Value, String> {
        let review = Review::of(&pod).unwrap();
        let workspace = Workspace {
            resource: Some(&resource(ready, &["10.96.0.5"])),
            vcluster: &cluster.0.vcluster_in("h1", &WorkspaceId::of("a")).unwrap(),
            wanted,
            zones: &["z".parse().unwrap()].into(),
            unpublished_service: None,
        };
        let patch = decide(&review, review.copy.as_ref().unwrap(), &workspace)?.patch;
        json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(json!(patch)).unwrap()).unwrap();
        Ok(pod)
    }

    #[test]
    fn a_copy_gets_the_nameserver_and_its_subdomain_once_and_keeps_all_else() {
        let cluster = Cluster::with_vcluster();
        let pod = copied_pod("data", "db-0", Some("db"));
        let admitted = admit(&cluster, pod.clone(), "True", VclusterDns::Replace).unwrap();
        let mut config = pod["spec"]["dnsConfig"].clone();
        config["nameservers"] = json!(["10.96.0.5"]);
        assert_eq!(admitted["spec"]["dnsConfig"], config);
        assert_eq!(admitted["spec"]["subdomain"], "db-x-data-x-t1");
        assert_eq!(admitted["metadata"], pod["metadata"]);
        assert_eq!(admit(&cluster, admitted.clone(), "True", VclusterDns::Replace).unwrap(), admitted);
    }

    #[test]
    fn a_copy_waits_in_admission_only_if_it_needs_the_nameserver() {
        let cluster = Cluster::with_vcluster();
        let mut pod = copied_pod("shop", "web", None);
        assert!(admit(&cluster, pod.clone(), "False", VclusterDns::Replace).unwrap_err().contains("(Why)"));
        pod["spec"]["dnsConfig"]["searches"] = json!(["shop.svc.own", "svc.own", "own"]);
        assert!(admit(&cluster, pod.clone(), "True", VclusterDns::Replace).unwrap_err().contains("domain is own"));
        pod["spec"]["dnsConfig"]["nameservers"] = json!(["192.0.2.1"]);
        assert_eq!(admit(&cluster, pod.clone(), "False", VclusterDns::Replace), Ok(pod));
    }

    #[test]
    fn a_coredns_whose_pod_is_missing_for_a_moment_keeps_its_pods() {
        let mut cluster = Cluster::with_vcluster();
        cluster.expect_coredns();
        cluster.any_pod(copied_pod("data", "db-1", Some("db")));
        for wanted in [VclusterDns::Replace, VclusterDns::Keep] {
            let pod = copied_pod("shop", "web", None);
            assert_eq!(admit(&cluster, pod.clone(), "True", wanted), Ok(pod));
        }
    }

    #[test]
    fn a_copy_is_left_to_coredns_only_where_that_runs_and_is_needed_or_wanted() {
        use VclusterDns::{Keep, Replace};
        for (case, coredns_is_ready, has_old_peer, wanted, expected) in [
            ("a new vcluster", None, false, Replace, "10.96.0.5"),
            ("one that was labelled late", None, true, Replace, "10.96.0.5"),
            ("a peer lacks its name", Some(true), true, Replace, KUBE_DNS),
            ("the same while CoreDNS restarts", Some(false), true, Replace, KUBE_DNS),
            ("no peer does", Some(true), false, Replace, "10.96.0.5"),
            ("CoreDNS is to come back", None, false, Keep, "10.96.0.5"),
            ("it restarts, and no pod has left it", Some(false), false, Keep, KUBE_DNS),
            ("CoreDNS is back", Some(true), false, Keep, KUBE_DNS),
        ] {
            let mut cluster = Cluster::with_vcluster();
            if let Some(is_ready) = coredns_is_ready {
                cluster.run_coredns(is_ready);
            }
            if has_old_peer {
                cluster.any_pod(copied_pod("data", "db-1", Some("db")));
            }
            let spec = &admit(&cluster, copied_pod("data", "db-0", Some("db")), "True", wanted).unwrap()["spec"];
            assert_eq!(spec["dnsConfig"]["nameservers"], json!([expected]), "{case}");
            assert_eq!(spec["subdomain"], "db-x-data-x-t1", "{case}");
        }
    }
}
