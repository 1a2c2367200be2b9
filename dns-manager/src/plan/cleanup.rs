//! The end of a workspace. A freed address can be claimed by a stranger, so every doubt keeps the objects.

use std::{sync::Arc, time::Duration};

use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use kube::core::Selector;

use super::{
    change::{Change, Changes, UseCheck},
    declaration::is_untouched,
    time::remaining,
};
use crate::model::{
    membership::Workspace,
    memory::Attempts,
    object::{Kind, Live},
    snapshot::{Nameserver, Namespaces},
};

/// Pods outside any workspace are not watched, so we look again at this interval.
const IN_USE_RECHECK: Duration = Duration::from_secs(10);

/// A workspace that has no namespaces.
pub(super) struct Cleanup<'a> {
    pub(super) workspace: &'a Workspace,
    pub(super) namespaces: &'a Namespaces,
    pub(super) nameserver: &'a Nameserver,
    pub(super) resource: Option<&'a Arc<Live>>,
    /// How long the objects outlast the last namespace.
    pub(super) grace: Duration,
    pub(super) attempts: &'a Attempts,
}

impl Cleanup<'_> {
    /// For a workspace that has been empty `since`. While its objects must stay, returns when to look again.
    pub(super) fn plan(&self, since: Timestamp, now: Timestamp, changes: &mut Changes<'_>) -> Option<Duration> {
        let objects = &self.nameserver.objects;
        // With both of these gone, the address is too, and what remains has nothing to wait for.
        let has_address = objects.get(Kind::Service).is_some() || objects.get(Kind::ConfigMap).is_some();
        if has_address {
            match (remaining(self.grace, since, now), self.attempts.in_use) {
                (Some(grace), _) => return Some(grace),
                (None, Some(true)) => return Some(IN_USE_RECHECK),
                (None, Some(false)) => {}
                (None, None) => {
                    changes.list.push(Change::CheckUse(self.use_check()));
                    return None;
                }
            }
        }
        self.delete_all(changes);
        None
    }

    fn delete_all(&self, changes: &mut Changes<'_>) {
        for kind in Kind::NAMESERVER.into_iter().rev().filter(|kind| *kind != Kind::ConfigMap) {
            changes.remove(kind);
        }
        // The ConfigMap goes only after the others have, since it records how far we are.
        if !changes.list.is_empty() || self.attempts.refusals().next().is_some() {
            return;
        }
        changes.remove(Kind::ConfigMap);
        if let Some(resource) = self.resource
            && is_untouched(resource)
        {
            changes.delete(Kind::WorkspaceDNS, resource);
        }
    }

    fn use_check(&self) -> UseCheck {
        // A hashed ID without its WorkspaceDNS no longer tells the workspace's name, so every namespace is a candidate.
        let knows_name = WorkspaceId::of(&self.workspace.name) == self.workspace.id;
        let candidates = match &self.namespaces.selector {
            Some(selector) if knows_name => selector.clone(),
            _ => Selector::default(),
        };
        UseCheck {
            workspace: self.workspace.id.clone(),
            candidates,
            former: self.namespaces.former.iter().cloned().collect(),
            addresses: self.nameserver.addresses.pinned_as_text(),
        }
    }
}
