//! Which workspaces and pools last looked at something that is not theirs.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use dns_gate::WorkspaceId;

use crate::model::owner::Owner;

/// What was looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// A host namespace, or any Service in it.
    Namespace(String),
    Service {
        namespace: String,
        name: String,
    },
    /// Whichever Service has this address.
    Address(IpAddr),
    /// Another workspace's namespaces and ConfigMap.
    Workspace(WorkspaceId),
}

#[derive(Default)]
pub(super) struct Dependents {
    by_subject: HashMap<Subject, BTreeSet<Owner>>,
    by_owner: HashMap<Owner, Vec<Subject>>,
}

impl Dependents {
    pub(super) fn of(&self, subject: &Subject) -> impl Iterator<Item = &Owner> + use<'_> {
        self.by_subject.get(subject).into_iter().flatten()
    }

    /// Replaces all that the owner depended on.
    pub(super) fn set(&mut self, owner: &Owner, subjects: Vec<Subject>) {
        for subject in self.by_owner.remove(owner).into_iter().flatten() {
            if self.by_subject.get_mut(&subject).is_some_and(|owners| owners.remove(owner) && owners.is_empty()) {
                self.by_subject.remove(&subject);
            }
        }
        for subject in &subjects {
            self.by_subject.entry(subject.clone()).or_default().insert(owner.clone());
        }
        if !subjects.is_empty() {
            self.by_owner.insert(owner.clone(), subjects);
        }
    }
}
