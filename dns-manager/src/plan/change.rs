//! The steps of a plan.

use std::sync::Arc;

use dns_gate::WorkspaceId;
use kube::core::Selector;

use crate::model::{
    memory::Attempts,
    object::{Desired, Kind, Live, NamedObjects, Write},
    problem::{Problem, Reason, Remedy},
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
    /// Ask it which of these namespaces have a pod that names one of these addresses.
    FindClients {
        namespaces: Vec<String>,
        addresses: Vec<String>,
    },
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
    pub(crate) workspace: WorkspaceId,
    /// Selects the namespaces that might be members after all.
    pub(crate) candidates: Selector,
    /// The namespaces in which pods may still name one of `addresses`.
    pub(crate) former: Vec<String>,
    pub(crate) addresses: Vec<String>,
}

/// Collects the changes that are needed, and that this reconcile has not yet tried.
pub(super) struct Changes<'a> {
    objects: &'a NamedObjects,
    attempts: &'a Attempts,
    pub(super) list: Vec<Change>,
}

impl<'a> Changes<'a> {
    pub(super) fn new(objects: &'a NamedObjects, attempts: &'a Attempts) -> Self {
        Self { objects, attempts, list: Vec::new() }
    }

    /// For one of the nameserver's objects.
    pub(super) fn keep(&mut self, desired: &Desired) {
        if self.objects.may_write(desired.kind) {
            self.write(desired, self.objects.get(desired.kind).map(|object| &object.live));
        }
    }

    /// Deletes one of the nameserver's objects, if it has it.
    pub(super) fn remove(&mut self, kind: Kind) {
        if let Some(object) = self.objects.get(kind) {
            self.delete(kind, &object.live);
        }
    }

    pub(super) fn write(&mut self, desired: &Desired, live: Option<&Arc<Live>>) {
        let Some(write) = desired.write(live) else { return };
        if !self.attempts.has_tried(desired.kind, desired.key()) {
            self.list.push(Change::Write(desired.kind, write.into()));
        }
    }

    pub(super) fn delete(&mut self, kind: Kind, live: &Arc<Live>) {
        if !self.attempts.has_tried(kind, live.key()) {
            self.list.push(Change::Delete(kind, live.clone()));
        }
    }
}

/// The writes that the API server has refused, and those that strangers' objects rule out.
pub(super) fn refusals(objects: &NamedObjects, attempts: &Attempts) -> Vec<Problem> {
    let strangers = objects.strangers().filter_map(|kind| Some((kind, &objects.by_kind.get(&kind)?.live)));
    let taken = strangers.map(|(kind, live)| name_taken(kind, live.namespace(), live.name()));
    taken.chain(attempts.refusals().cloned()).collect()
}

pub(super) fn name_taken(kind: Kind, namespace: &str, name: &str) -> Problem {
    let fault = format!("{} {namespace}/{name} exists but is not dns-manager's", kind.name());
    Problem::new(Reason::NameTaken, fault, Remedy::DeleteOrRename)
}
