//! One pass over the pods of the members and of the candidates, for the checks of their policies and their names.

use daemon::list;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};

use super::{
    joining::Joining,
    names::{self, Mentions},
    policies::{self, Clients, Outcome},
    scope::Scope,
    tenants::Tenants,
    vcluster,
};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, checked_all},
        host,
    },
    model::{flags::Flags, pod},
};

pub(super) async fn check(cluster: &Cluster, flags: &Flags, tenants: &Tenants, scope: &Scope) -> Outcome {
    if scope.sites.is_empty() {
        return Outcome::default();
    }
    let mut findings = Vec::new();
    let mut mentions = Mentions::new(&flags.nameserver.host_zone);
    if let Err(error) = mentions.read_configmaps(cluster, scope).await {
        findings.push(Finding::not_checked("the names in ConfigMaps", &error.into()));
    }
    // Without the addresses, a pod that names the host's DNS is only listed under another heading.
    let host_dns = host::dns_addresses(cluster, flags).await.unwrap_or_default();
    let mut clients = Clients::default();
    let mut joining = Joining::default();
    let examine = |pod: Pod| {
        let site = scope.sites.get(&pod.namespace()?)?;
        if pod.metadata.deletion_timestamp.is_none() && flags.rules.covers_pod(&pod.metadata) {
            clients.add(&pod);
            // A vcluster's pods never saw the host's names, and they move in stages of their own.
            if flags.rules.serves_vclusters() {
                return None;
            }
            if site.is_candidate {
                mentions.add(&pod);
            }
            if !site.is_served {
                joining.examine(&pod, site, &host_dns);
            }
        }
        None::<()>
    };
    if let Err(error) = list::filter_map(&cluster.all(), ListParams::default().fields(pod::UNFINISHED), examine).await {
        findings.push(Finding::not_checked("the pods that run now", &error.into()));
    }
    let mut outcome = policies::check(cluster, flags, tenants, scope, clients).await.unwrap_or_else(|error| Outcome {
        findings: vec![Finding::not_checked("the network policies", &error)],
        ..Outcome::default()
    });
    outcome.findings.append(&mut findings);
    outcome.findings.extend(joining.findings());
    if !flags.rules.serves_vclusters() {
        outcome.findings.extend(checked_all("hidden names", names::check(cluster, flags, scope, &mentions).await));
    }
    outcome.findings.extend(checked_all("the vclusters", vcluster::check(cluster, flags, scope).await));
    outcome
}
