//! The tables of the objects that the manager owns. They take in its own writes ahead of the watch.

use daemon::watch::{self, Change, ObjectKey};
use kube::api::{DynamicObject, ObjectMeta};

use super::table::Table;
use crate::model::object::{Kind, Owned};

#[derive(Default)]
pub(crate) struct OwnedTable {
    pub(crate) table: Table<Owned>,
    /// The newest version that the watch has delivered.
    watched: u64,
}

/// Versions of one resource are ordered numbers. Where they are not, nothing is taken in ahead of the watch.
fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl OwnedTable {
    pub(crate) fn apply(&mut self, kind: Kind, change: Change<DynamicObject>) -> Vec<(ObjectKey, Owned)> {
        let (Change::Put(object) | Change::Gone(object)) = &change else {
            // A list is the truth, even from an API server that was restored to lower versions.
            self.watched = 0;
            return self.table.apply(change, |_| None);
        };
        let (namespace, name) = watch::key(object);
        let seen = version(&object.metadata);
        self.watched = self.watched.max(seen);
        let known = self.table.get(&namespace, &name).cloned();
        if known.as_ref().is_some_and(|known| known.ahead && version(&known.live.meta) > seen) {
            return Vec::new();
        }
        self.table.apply(change, |object| Some(Owned::new(kind, object, known.as_ref(), false)))
    }

    /// Takes in the API server's reply to a write, unless the watch is already past it.
    pub(crate) fn wrote(&mut self, kind: Kind, object: DynamicObject) {
        if version(&object.metadata) > self.watched {
            self.table.set(watch::key(&object), Some(Owned::new(kind, object, None, true)));
        }
    }

    /// Takes in our own deletion, unless the watch has since shown another object of that name.
    pub(crate) fn deleted(&mut self, meta: &ObjectMeta) {
        let namespace = meta.namespace.clone().unwrap_or_default();
        let name = meta.name.clone().unwrap_or_default();
        if self.table.get(&namespace, &name).is_some_and(|known| known.live.meta.uid == meta.uid) {
            self.table.set((namespace, name), None);
        }
    }
}
