//! Checks of the WorkspaceDNS objects and their nameservers. They need none of the manager's settings.

use dns_gate::WorkspaceDNS;
use kube::ResourceExt;

use crate::{
    diagnose::{Cluster, conditions, finding::Finding, manager, nameserver::Nameserver},
    model::problem::Reason,
};

/// How many workspaces' pods are asked about their state. Those that are not ready, or have another fault, go first.
const EXAMINED: usize = 10;

pub(super) async fn check(cluster: &Cluster, resources: impl IntoIterator<Item = &WorkspaceDNS>) -> Vec<Finding> {
    let mut resources = Vec::from_iter(resources);
    resources.sort_by_cached_key(|resource| (resource.ready().is_ok(), conditions::findings(resource).is_empty()));
    let mut findings: Vec<_> = resources.iter().flat_map(|resource| conditions::findings(resource)).collect();
    for id in resources.iter().take(EXAMINED).map(|resource| resource.name_any()) {
        match Nameserver::find(cluster, &id).await {
            Ok(Some(nameserver)) => {
                // The workspaces of one pool share most of theirs.
                let mut new = nameserver.examine().await;
                new.retain(|finding| !findings.contains(finding));
                findings.append(&mut new);
            }
            Ok(None) => {}
            Err(error) => findings.push(Finding::not_checked(&format!("the nameserver of {id}"), &error)),
        }
    }
    let message = "these workspaces were judged by their conditions alone, and `explain` would ask their pods too";
    let others = resources.iter().skip(EXAMINED).map(|resource| resource.name_any());
    findings.extend(Finding::ok("Nameservers", message).about_any(others));
    findings
}

/// WorkspaceDNS objects that were written where no manager looks.
pub(super) async fn misplaced(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    let resources = cluster.workspaces_in("").await?;
    let mut sync_targets = manager::sync_targets(cluster).await?;
    sync_targets.push(cluster.sync_target.clone());
    let unseen = resources.iter().filter(|resource| resource.status.is_none()).map(daemon::watch::key);
    let names = unseen.filter(|(namespace, _)| !sync_targets.contains(namespace));
    let message = "these WorkspaceDNS objects have no effect, since no manager runs beside them";
    let remedy = format!("move them to namespace {}", cluster.sync_target);
    let finding = Finding::warning(Reason::MisplacedWorkspaceDNS, message, remedy);
    Ok(Vec::from_iter(finding.about_any(names.map(|(namespace, name)| format!("{namespace}/{name}")))))
}
