//! A nameserver's ConfigMap.

use dns_record::{Handover, Record};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

use super::{handover, rollout};
use crate::model::{
    backend::Backend,
    flags::Flags,
    object::Desired,
    snapshot::{Nameserver, Namespaces},
};

pub(super) fn holding(record: Record, backend: &Backend) -> Desired {
    let annotations = record.annotations();
    let data = (!record.entries.is_empty()).then_some(record.entries);
    backend.desired(&ConfigMap { data, ..ConfigMap::default() }).annotate_all(annotations)
}

/// Completes a record that has the workspace's names and settings with what the manager must remember.
pub(super) fn with_bookkeeping(
    served: Record,
    nameserver: &Nameserver,
    namespaces: &Namespaces,
    flags: &Flags,
    now: Timestamp,
) -> Record {
    let Nameserver { dedicated, endpoints, addresses, .. } = nameserver;
    let successors = nameserver.pods_for(nameserver.present_mode());
    let is_served = endpoints.serving || dedicated.has_terminating_pod();
    let departure = |name: &String| (name.clone(), nameserver.record().departures.get(name).copied().unwrap_or(now));
    Record {
        departures: namespaces.former.iter().map(departure).collect(),
        addresses: Some(addresses.pinned.clone()),
        served_namespaces: Some(namespaces.served()),
        defaults: Some(rollout::defaults_hash(flags)),
        empty_since: empty_since(namespaces, nameserver.record(), now),
        handover: Handover { is_served, ..handover::of(dedicated, successors, endpoints, now) },
        ..served
    }
}

/// Since when the workspace has had no namespaces, if it has none.
pub(super) fn empty_since(namespaces: &Namespaces, record: &Record, now: Timestamp) -> Option<Timestamp> {
    namespaces.members.is_empty().then(|| record.empty_since.unwrap_or(now))
}
