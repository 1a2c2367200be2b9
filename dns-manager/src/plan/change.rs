//! The steps of a plan.

use std::sync::Arc;

use kube::core::Selector;

use crate::model::{
    object::{Desired, Kind, Live, Write},
    snapshot::Snapshot,
};

#[derive(Debug)]
pub(crate) enum Change {
    Write(Kind, Box<Write>),
    /// Delete the object, if it is still as it was seen.
    Delete(Kind, Arc<Live>),
    /// Ask the API server itself, since the watches may be behind, and no watch has other namespaces' pods.
    CheckUse(UseCheck),
    /// Ask it whether any of these pods has started, or is stopping.
    CountPods(WorkspacePods),
}

/// The pods in these namespaces that name one of these addresses.
#[derive(Debug)]
pub(crate) struct WorkspacePods {
    pub(crate) members: Vec<String>,
    pub(crate) former: Vec<String>,
    pub(crate) addresses: Vec<String>,
}

/// Whether anything still needs a workspace that seems to have no namespaces.
#[derive(Debug)]
pub(crate) struct UseCheck {
    /// Selects the namespaces that might be members after all.
    pub(crate) candidates: Selector,
    /// The namespaces in which pods may still name one of `addresses`.
    pub(crate) former: Vec<String>,
    pub(crate) addresses: Vec<String>,
}

/// Collects the changes that are needed, and that this reconcile has not yet tried.
pub(super) struct Changes<'a> {
    snapshot: &'a Snapshot,
    pub(super) list: Vec<Change>,
    /// Whether an object is not as it should be, tried or not.
    pub(super) needs_write: bool,
}

impl<'a> Changes<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, list: Vec::new(), needs_write: false }
    }

    /// For one of the nameserver's objects.
    pub(super) fn keep(&mut self, desired: &Desired) {
        if self.snapshot.may_write(desired.kind) {
            self.write(desired, self.snapshot.object(desired.kind).map(|object| &object.live));
        }
    }

    /// Deletes one of the nameserver's objects, if it has it.
    pub(super) fn remove(&mut self, kind: Kind) {
        self.snapshot.object(kind).inspect(|object| self.delete(kind, &object.live));
    }

    pub(super) fn write(&mut self, desired: &Desired, live: Option<&Arc<Live>>) {
        let Some(write) = desired.write(live) else { return };
        self.needs_write = true;
        if !self.snapshot.memory.attempts.has_tried(desired.kind, desired.namespace()) {
            self.list.push(Change::Write(desired.kind, write.into()));
        }
    }

    pub(super) fn delete(&mut self, kind: Kind, live: &Arc<Live>) {
        if !self.snapshot.memory.attempts.has_tried(kind, live.namespace()) {
            self.list.push(Change::Delete(kind, live.clone()));
        }
    }
}
