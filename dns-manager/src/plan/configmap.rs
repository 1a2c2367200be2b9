//! A nameserver's ConfigMap.

use dns_record::{Handover, Record};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

use super::{address, handover, rollout, service};
use crate::model::{backend::Backend, object::Desired, snapshot::Snapshot};

pub(super) fn holding(record: Record, backend: &Backend) -> Desired {
    let annotations = record.annotations();
    let data = (!record.entries.is_empty()).then_some(record.entries);
    backend.desired(&ConfigMap { data, ..ConfigMap::default() }).annotate_all(annotations)
}

/// Completes a record that has the workspace's names and settings with what the manager must remember.
pub(super) fn with_bookkeeping(served: Record, snapshot: &Snapshot, now: Timestamp) -> Record {
    let successors = snapshot.pods_for(snapshot.present_mode());
    let is_served = snapshot.endpoints.serving || snapshot.own.has_terminating_pod();
    Record {
        addresses: Some(address::pinned(snapshot)),
        served_namespaces: Some(service::served_namespaces(snapshot)),
        defaults: Some(rollout::defaults_hash(&snapshot.flags)),
        accepted: snapshot.annotations.accepted.clone(),
        empty_since: empty_since(snapshot, now),
        handover: Handover { is_served, ..handover::of(&snapshot.own, successors, &snapshot.endpoints, now) },
        ..served
    }
}

/// Since when the workspace has had no namespaces, if it has none.
pub(super) fn empty_since(snapshot: &Snapshot, now: Timestamp) -> Option<Timestamp> {
    snapshot.members.is_empty().then(|| snapshot.record().empty_since.unwrap_or(now))
}
