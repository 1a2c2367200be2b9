//! The end of a workspace. A freed address can be claimed by a stranger, so every doubt keeps the objects.

use std::time::Duration;

use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use kube::core::Selector;

use super::{
    address,
    change::{Change, Changes, UseCheck},
    declaration::is_untouched,
    time::remaining,
};
use crate::model::{object::Kind, snapshot::Snapshot};

/// Pods outside any workspace are not watched, so we look again at this interval.
const IN_USE_RECHECK: Duration = Duration::from_secs(10);

/// For a workspace that has had no namespaces `since`. While its objects must stay, returns when to look again.
pub(super) fn plan(
    snapshot: &Snapshot,
    since: Timestamp,
    now: Timestamp,
    changes: &mut Changes<'_>,
) -> Option<Duration> {
    let attempts = &snapshot.memory.attempts;
    // With both of these gone, the address is too, and what remains has nothing to wait for.
    let has_address = snapshot.objects.get(Kind::Service).or(snapshot.objects.get(Kind::ConfigMap)).is_some();
    if has_address {
        match (remaining(snapshot.flags.deletion_grace, since, now), attempts.in_use) {
            (Some(grace), _) => return Some(grace),
            (None, Some(true)) => return Some(IN_USE_RECHECK),
            (None, Some(false)) => {}
            (None, None) => {
                changes.list.push(Change::CheckUse(use_check(snapshot)));
                return None;
            }
        }
    }
    for kind in Kind::NAMESERVER.into_iter().rev().filter(|kind| *kind != Kind::ConfigMap) {
        changes.remove(kind);
    }
    // The ConfigMap goes only after the others have, since it records how far we are.
    if changes.list.is_empty() && attempts.refusals().next().is_none() {
        changes.remove(Kind::ConfigMap);
        let resource = snapshot.stored_resource.as_ref().filter(|resource| is_untouched(resource));
        resource.inspect(|resource| changes.delete(Kind::WorkspaceDNS, resource));
    }
    None
}

fn use_check(snapshot: &Snapshot) -> UseCheck {
    let workspace = &snapshot.workspace;
    // A hashed ID without its WorkspaceDNS no longer tells the workspace's name, so every namespace is a candidate.
    let knows_name = WorkspaceId::of(&workspace.name) == workspace.id;
    let members = snapshot.flags.rules.members_of(&workspace.name, &snapshot.sync_target.namespace);
    UseCheck {
        workspace: workspace.id.clone(),
        candidates: if knows_name { members.unwrap_or_default() } else { Selector::default() },
        former: snapshot.former.iter().cloned().collect(),
        addresses: address::pinned(snapshot).iter().map(ToString::to_string).collect(),
    }
}
