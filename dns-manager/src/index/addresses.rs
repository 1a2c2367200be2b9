//! The pods of the whole cluster, by their addresses.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    net::IpAddr,
    sync::Arc,
};

use daemon::watch::{self, Change, ObjectKey};
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};

use crate::model::caller::{CallerRow, Source};

/// A pod that is deleted by force runs on until its kubelet has stopped it.
const AFTERLIFE: SignedDuration = SignedDuration::from_secs(60);
const MOST_DELETED: usize = 1024;

/// This is no [`Table`](super::table::Table), whose groups would take several times the memory for each address.
#[derive(Default)]
pub(super) struct PodAddresses {
    pods: HashMap<ObjectKey, Arc<CallerRow>>,
    /// Two pods show one address when it has passed on before the old one's end is known.
    holders: HashMap<IpAddr, Vec<Arc<CallerRow>>>,
    starting: BTreeMap<ObjectKey, Arc<CallerRow>>,
    on_host_network: BTreeMap<ObjectKey, Arc<CallerRow>>,
    /// The latest pods that were deleted while they had an address, each with the time by which it was to stop.
    deleted: VecDeque<(Timestamp, Arc<CallerRow>)>,
}

impl PodAddresses {
    pub(super) fn apply(&mut self, change: &Change<Pod>) {
        match change {
            Change::Put(pod) => match CallerRow::of(pod) {
                Some(row) => self.put(row),
                None => _ = self.remove(&watch::key(pod)),
            },
            Change::Gone(pod) => {
                let row = self.remove(&watch::key(pod));
                if let Some((time, row)) = pod.metadata.deletion_timestamp.as_ref().zip(row) {
                    self.deleted.push_front((time.0, row));
                    self.deleted.truncate(MOST_DELETED);
                }
            }
            Change::Only(keys) => {
                for key in Vec::from_iter(self.pods.keys().filter(|key| !keys.contains(*key)).cloned()) {
                    self.remove(&key);
                }
            }
        }
    }

    fn put(&mut self, row: CallerRow) {
        if self.pods.get(&row.key).is_some_and(|earlier| **earlier == row) {
            return;
        }
        self.remove(&row.key);
        let row = Arc::new(row);
        match &row.source {
            Source::Unreported => _ = self.starting.insert(row.key.clone(), row.clone()),
            Source::Node => _ = self.on_host_network.insert(row.key.clone(), row.clone()),
            Source::Addresses(addresses) => {
                for address in addresses {
                    self.holders.entry(*address).or_insert_with(|| Vec::with_capacity(1)).push(row.clone());
                }
            }
        }
        self.pods.insert(row.key.clone(), row);
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Arc<CallerRow>> {
        let row = self.pods.remove(key)?;
        self.starting.remove(key);
        self.on_host_network.remove(key);
        for address in row.addresses() {
            let Some(holders) = self.holders.get_mut(address) else { continue };
            holders.retain(|holder| holder.key != *key);
            if holders.is_empty() {
                self.holders.remove(address);
            }
        }
        Some(row)
    }

    /// Of several, one that is not being deleted, and then the youngest.
    pub(super) fn holder(&self, address: IpAddr) -> Option<&CallerRow> {
        self.holders.get(&address)?.iter().max_by_key(|pod| (!pod.life.terminating, pod.life.created)).map(Arc::as_ref)
    }

    /// The pod that had the address until it was deleted, if it may still be running.
    pub(super) fn late_holder(&self, address: IpAddr, now: Timestamp) -> Option<&CallerRow> {
        let (time, row) = self.deleted.iter().find(|(_, row)| row.addresses().contains(&address))?;
        (now.duration_since(*time) < AFTERLIFE).then_some(row)
    }

    pub(super) fn starting(&self) -> impl Iterator<Item = &CallerRow> {
        self.starting.values().map(Arc::as_ref)
    }

    /// Only those that name a nameserver.
    pub(super) fn on_host_network(&self) -> impl Iterator<Item = &CallerRow> {
        self.on_host_network.values().map(Arc::as_ref)
    }

    /// The pods that have an address, in no order.
    pub(super) fn running(&self) -> impl Iterator<Item = &CallerRow> {
        self.pods.values().filter(|row| !row.addresses().is_empty()).map(Arc::as_ref)
    }
}
