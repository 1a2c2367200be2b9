//! The WorkspaceDNS that the manager makes for a workspace whose owner has declared none.

use std::time::Duration;

use dns_gate::{WorkspaceDNS, WorkspaceDNSSpec};
use k8s_openapi::jiff::Timestamp;

use super::time::remaining;
use crate::model::{
    labels::{self, HELM_ANNOTATIONS, HELM_LABEL},
    object::{Desired, Kind, Live},
    rows::HelmRelease,
    snapshot::Snapshot,
};

/// `kubectl apply` creates a WorkspaceDNS a moment after the namespace before it, and fails if ours comes in between.
const WAIT: Duration = Duration::from_millis(500);
/// Helm creates a chart's namespaces first and its custom resources last.
const WAIT_FOR_HELM: Duration = Duration::from_secs(5);

/// How much longer to leave the name free, for a workspace that has lacked a WorkspaceDNS `since`.
pub(super) fn wait(snapshot: &Snapshot, since: Timestamp, now: Timestamp) -> Option<Duration> {
    let wait = if helm_release(snapshot).is_some() { WAIT_FOR_HELM } else { WAIT };
    let is_new = snapshot.objects.by_kind.keys().all(|kind| *kind == Kind::Service);
    if is_new { remaining(wait, since, now) } else { None }
}

pub(super) fn resource(snapshot: &Snapshot) -> Desired {
    let id = snapshot.workspace.id.as_str();
    let name = &snapshot.workspace.name;
    let mut spec = WorkspaceDNSSpec::default();
    spec.workspace = (name != id).then(|| name.clone());
    let resource = Desired::new(&snapshot.sync_target.namespace, id, &WorkspaceDNS::new(id, spec));
    // With these, a later version of the chart that made the namespace may declare the WorkspaceDNS too. Helm 3
    // would take it over without writing the chart's spec, so it is left to refuse.
    let Some(release) = helm_release(snapshot).filter(|release| release.applies) else { return resource };
    resource
        .label(HELM_LABEL.0, HELM_LABEL.1)
        .annotate(HELM_ANNOTATIONS[0], &release.name)
        .annotate(HELM_ANNOTATIONS[1], &release.namespace)
}

pub(super) fn helm_release(snapshot: &Snapshot) -> Option<&HelmRelease> {
    snapshot.members.iter().min_by_key(|member| member.precedence)?.helm_release.as_ref()
}

/// Whether a WorkspaceDNS is just as the manager made it, so that deleting it loses nobody's work.
pub(super) fn is_untouched(resource: &Live) -> bool {
    let marks = resource.meta.labels.iter().chain(&resource.meta.annotations).flatten().map(|(key, _)| key.as_str());
    let is_helms = |key: &&str| *key == HELM_LABEL.0 || HELM_ANNOTATIONS.contains(key);
    resource.meta.generation == Some(1) && marks.filter(|key| !is_helms(key)).eq([labels::MANAGED])
}
