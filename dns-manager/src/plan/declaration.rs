//! The WorkspaceDNS that the manager makes for a workspace whose owner has declared none.

use std::time::Duration;

use dns_gate::{WorkspaceDNS, WorkspaceDNSSpec};
use k8s_openapi::jiff::Timestamp;

use super::time::remaining;
use crate::model::{
    labels::{self, HELM_ANNOTATIONS, HELM_LABEL},
    membership::Workspace,
    object::{Desired, Kind, Live, NamedObjects},
    rows::HelmRelease,
    snapshot::Member,
};

/// `kubectl apply` creates a WorkspaceDNS a moment after the namespace before it, and fails if ours comes in between.
const WAIT: Duration = Duration::from_millis(500);
/// Helm creates a chart's namespaces first and its custom resources last.
const WAIT_FOR_HELM: Duration = Duration::from_secs(5);

/// How much longer to leave the name free, for a workspace that has lacked a WorkspaceDNS `since`.
pub(super) fn wait(
    objects: &NamedObjects,
    release: Option<&HelmRelease>,
    since: Timestamp,
    now: Timestamp,
) -> Option<Duration> {
    let wait = if release.is_some() { WAIT_FOR_HELM } else { WAIT };
    let is_new = objects.by_kind.keys().all(|kind| *kind == Kind::Service);
    if is_new { remaining(wait, since, now) } else { None }
}

pub(super) fn resource(workspace: &Workspace, sync_target: &str, release: Option<&HelmRelease>) -> Desired {
    let id = workspace.id.as_str();
    let name = &workspace.name;
    let mut spec = WorkspaceDNSSpec::default();
    spec.workspace = (name != id).then(|| name.clone());
    let resource = Desired::new(sync_target, id, &WorkspaceDNS::new(id, spec));
    // With these, a later version of the chart that made the namespace may declare the WorkspaceDNS too. Helm 3
    // would take it over without writing the chart's spec, so it is left to refuse.
    let Some(release) = release.filter(|release| release.applies) else { return resource };
    resource
        .label(HELM_LABEL.0, HELM_LABEL.1)
        .annotate(HELM_ANNOTATIONS[0], &release.name)
        .annotate(HELM_ANNOTATIONS[1], &release.namespace)
}

/// The release that made the workspace's first namespace, if Helm did.
pub(super) fn helm_release(members: &[Member]) -> Option<&HelmRelease> {
    members.iter().min_by_key(|member| member.precedence)?.helm_release.as_ref()
}

/// Whether a WorkspaceDNS is just as the manager made it, so that deleting it loses nobody's work.
pub(super) fn is_untouched(resource: &Live) -> bool {
    let marks = resource.mark_keys();
    let is_helms = |key: &&str| *key == HELM_LABEL.0 || HELM_ANNOTATIONS.contains(key);
    resource.meta.generation == Some(1) && marks.filter(|key| !is_helms(key)).eq([labels::MANAGED])
}
