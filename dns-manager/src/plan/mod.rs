//! One pure function, [`plan`]: a workspace's snapshot and the time give all that should happen to it.
//!
//! The whole snapshot goes to this file, to [`objects`] and to [`status`], which each list their steps in order, and to
//! [`inputs`], which hands out its parts. Every other file takes only the parts that it needs.

mod callers;
mod change;
mod cleanup;
mod companions;
mod configmap;
mod declaration;
mod events;
mod freshness;
mod handover;
mod inputs;
mod isolation;
mod live_settings;
mod mapping;
mod moving;
mod nameserver_policy;
mod objects;
pub(crate) mod pod_template;
pub(crate) mod pool;
mod preview;
pub(crate) mod rollout;
mod rules;
mod service;
mod status;
#[cfg(test)]
mod tests;
mod time;
mod workload;
mod zone;

use std::time::Duration;

use daemon::queue::{Next, Priority};
use dns_gate::WorkspaceDNSStatus;
use k8s_openapi::jiff::Timestamp;

pub(crate) use self::{
    change::{Change, UseCheck, WorkspacePods},
    events::Announcement,
    freshness::can_be_asked,
    status::pod_settings,
};
use self::{objects::ObjectsPlan, preview::Names};
use crate::model::{
    problem::{Problem, Reason, Remedy},
    rollout::Place,
    snapshot::Snapshot,
};

/// No event says that a crash is no longer recent, or that a rollout has begun, so we look again at this interval.
const CRASH_RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Plan {
    /// To carry out in order. What they lead to is the next plan's to decide.
    pub(crate) changes: Vec<Change>,
    /// The workspace's place in the rollout, which the leader records before it makes any change.
    pub(crate) place: Place,
    pub(crate) serving_since: Option<Timestamp>,
    pub(crate) undeclared_since: Option<Timestamp>,
    /// To publish once no change is left, if it differs from the stored one. It shows what is, not what is planned.
    pub(crate) status: Option<WorkspaceDNSStatus>,
    /// To publish with the status.
    pub(crate) announcements: Vec<Announcement>,
    /// The writes that the API server refused, or that we refuse to make.
    pub(crate) refusals: Vec<Problem>,
    /// Whether the nameserver's pods must be asked which mapping they hold.
    pub(crate) ask_pods: bool,
    pub(crate) next: Next,
}

pub(crate) fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let Snapshot { installation, declared, nameserver, memory, .. } = snapshot;
    let objects = objects::plan(snapshot, now);

    let serving_since = status::serving_since(declared, &nameserver.endpoints, memory.serving_since, now);
    let proxy_delay = serving_since.and_then(|since| time::remaining(installation.flags.gate_delay, since, now));
    let status = status::status(snapshot, &objects, proxy_delay.is_none(), now);
    let is_status_new = declared.resource.is_some() && status != declared.status;

    Plan {
        announcements: announcements(snapshot, &status, now),
        next: next_look(snapshot, &objects, proxy_delay, now),
        ask_pods: freshness::needs_asking(nameserver),
        status: is_status_new.then_some(status),
        place: rollout::place_to_keep(objects.place, &nameserver.objects, !objects.changes.is_empty()),
        changes: objects.changes,
        serving_since,
        undeclared_since: objects.undeclared_since,
        refusals: objects.refusals,
    }
}

fn announcements(snapshot: &Snapshot, status: &WorkspaceDNSStatus, now: Timestamp) -> Vec<Announcement> {
    let Snapshot { workspace, declared, namespaces, base, memory, .. } = snapshot;
    if declared.resource.is_none() {
        return Vec::from_iter(events::without_resource(&namespaces.members, &memory.attempts));
    }
    let base_problem = base.as_ref().and_then(|base| preview::base_problem(&workspace.id, base));
    let mut announcements = events::on_resource(declared, status, now);
    announcements.extend(events::in_namespaces(declared, status, &namespaces.members, base_problem));
    announcements
}

/// When to plan again if no event comes first.
fn next_look(snapshot: &Snapshot, objects: &ObjectsPlan, proxy_delay: Option<Duration>, now: Timestamp) -> Next {
    if let Some(delay) = objects.declaration_wait {
        return Next::After(delay, Priority::Urgent);
    }
    if let Some(delay) = proxy_delay {
        return Next::After(delay, Priority::Begun);
    }
    if !objects.refusals.is_empty() {
        return Next::Retry;
    }
    if let Some(delay) = objects.settings_wait {
        return Next::After(delay, Priority::Urgent);
    }
    if let Some(next) = objects.phase.and_then(moving::Phase::next) {
        return next;
    }
    if snapshot.declared.resource.is_none() && !snapshot.namespaces.members.is_empty() {
        return Next::Retry;
    }
    let crash_recheck = snapshot.memory.rollout.is_crashing.then_some(CRASH_RECHECK);
    let rechecks = [
        objects.recheck,
        crash_recheck,
        objects.names.wait,
        objects.former_zones.recheck,
        objects.companions_recheck,
        companions::until_forgotten(&snapshot.memory.undone, now),
    ];
    rechecks.into_iter().flatten().min().map_or(Next::Idle, |delay| Next::After(delay, Priority::Bulk))
}

/// The names that the workspace is to be served, which admission compares with the published ones.
pub(crate) fn names(snapshot: &Snapshot, now: Timestamp) -> Names {
    inputs::names(snapshot).names(now)
}

/// Why a preview's pod must wait for this workspace, its base: it has been given hosts that it does not pass on yet.
pub(crate) fn unpublished_hosts(base: &Snapshot, now: Timestamp) -> Option<Problem> {
    if base.namespaces.members.is_empty() || names(base, now).has_hosts_in(base.nameserver.record()) {
        return None;
    }
    let fault = format!("the latest hosts of the base {} are not published yet", base.workspace.id);
    Some(Problem::new(Reason::WaitingForNameserver, fault, Remedy::SeeReconciled))
}
