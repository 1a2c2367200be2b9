//! What one watch knows, searchable by key and by group.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use daemon::watch::{self, Change, ObjectKey};
use dns_gate::WorkspaceId;
use kube::Resource;

use crate::model::pool::Pool;

/// A set of rows that can be found without a search. Each variant is one relation between the cluster's objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    /// A workspace's namespaces, or the objects that we keep for it.
    Workspace(WorkspaceId),
    /// The namespaces whose workspace's objects have this name.
    ServedBy(String),
    /// The Services or the nodes that have this address.
    Address(IpAddr),
    /// The Services that say that they lead to this workspace's API server.
    ApiServerOf(WorkspaceId),
    /// The EndpointSlices of the Services of this name.
    Service(String),
    /// The pods with this label `app`.
    App(String),
    /// The pods that have ever crashed.
    Crashed,
    /// The objects that claim a seat in this pool.
    ClaimsIn(Pool),
    /// The claims and the ledgers that have this port.
    Port(u16),
    /// The ConfigMaps of this workspace's previews.
    BasedOn(WorkspaceId),
    /// The pools' ConfigMaps.
    Ledgers,
}

/// The part of an object that the manager cares about. A change to any other part starts no work.
pub(crate) trait Row: PartialEq + Clone {
    fn groups(&self) -> Vec<Group> {
        Vec::new()
    }
}

pub(crate) struct Table<R> {
    rows: BTreeMap<ObjectKey, R>,
    /// Each list is sorted. Most have one key, for which a set would take room for eleven.
    groups: HashMap<Group, Vec<ObjectKey>>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), groups: HashMap::new() }
    }
}

impl<R: Row> Table<R> {
    /// Returns the old and the new form of every row that changed. `project` returns `None` for an object to ignore.
    pub(crate) fn apply<K: Resource>(
        &mut self,
        change: Change<K>,
        project: impl FnOnce(K) -> Option<R>,
    ) -> Vec<(ObjectKey, R)> {
        match change {
            Change::Put(object) => self.set(watch::key(&object), project(object)),
            Change::Gone(object) => self.set(watch::key(&object), None),
            Change::Only(keys) => self.keep_only(|key| keys.contains(key)),
        }
    }

    /// Like [`Self::apply`], for a watch that feeds several tables.
    pub(crate) fn observe<K: Resource>(
        &mut self,
        change: &Change<K>,
        project: impl FnOnce(&K) -> Option<R>,
    ) -> Vec<(ObjectKey, R)> {
        match change {
            Change::Put(object) => self.set(watch::key(object), project(object)),
            Change::Gone(object) => self.set(watch::key(object), None),
            Change::Only(keys) => self.keep_only(|key| keys.contains(key)),
        }
    }

    fn keep_only(&mut self, exists: impl Fn(&ObjectKey) -> bool) -> Vec<(ObjectKey, R)> {
        let missing: Vec<_> = self.rows.keys().filter(|key| !exists(key)).cloned().collect();
        missing.into_iter().flat_map(|key| self.set(key, None)).collect()
    }

    pub(crate) fn set(&mut self, key: ObjectKey, row: Option<R>) -> Vec<(ObjectKey, R)> {
        if self.rows.get(&key) == row.as_ref() {
            return Vec::new();
        }
        let old = self.rows.remove(&key);
        for group in old.iter().flat_map(R::groups) {
            self.leave(&group, &key);
        }
        if let Some(row) = &row {
            row.groups().into_iter().for_each(|group| self.join(group, &key));
            self.rows.insert(key.clone(), row.clone());
        }
        old.into_iter().chain(row).map(|row| (key.clone(), row)).collect()
    }

    fn join(&mut self, group: Group, key: &ObjectKey) {
        let keys = self.groups.entry(group).or_insert_with(|| Vec::with_capacity(1));
        if let Err(position) = keys.binary_search(key) {
            keys.insert(position, key.clone());
        }
    }

    fn leave(&mut self, group: &Group, key: &ObjectKey) {
        let Some(keys) = self.groups.get_mut(group) else { return };
        if let Ok(position) = keys.binary_search(key) {
            keys.remove(position);
        }
        if keys.is_empty() {
            self.groups.remove(group);
        }
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&R> {
        self.rows.get(&(namespace.to_owned(), name.to_owned()))
    }

    pub(crate) fn group(&self, group: Group) -> impl Iterator<Item = (&ObjectKey, &R)> + use<'_, R> {
        self.groups.get(&group).into_iter().flatten().filter_map(|key| self.rows.get_key_value(key))
    }

    pub(crate) fn group_size(&self, group: Group) -> usize {
        self.groups.get(&group).map_or(0, Vec::len)
    }

    /// Names and rows.
    pub(crate) fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a String, &'a R)> {
        let rows = self.rows.range((namespace.to_owned(), String::new())..);
        rows.take_while(move |(key, _)| key.0 == namespace).map(|(key, row)| (&key.1, row))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &R)> {
        self.rows.iter()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &R> {
        self.rows.values()
    }
}
