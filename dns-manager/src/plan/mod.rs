//! One pure function, [`plan`]: a workspace's snapshot and the time give all that should happen to it.

mod address;
mod admission;
mod change;
mod cleanup;
mod configmap;
mod declaration;
mod events;
mod freshness;
mod handover;
mod isolation;
mod live_settings;
mod mapping;
mod moving;
mod nameserver_policy;
mod objects;
pub(crate) mod pod_template;
pub(crate) mod pool;
pub(crate) mod preview;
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
use crate::model::{problem::Problem, rollout::Place, snapshot::Snapshot};

/// No event says that a crash is no longer recent, or that a rollout has begun, so we look again at this interval.
const CRASH_RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Plan {
    /// To carry out in order. What they lead to is the next plan's to decide.
    pub(crate) changes: Vec<Change>,
    /// For the leader to remember, before it makes any change.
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
    let objects = objects::plan(snapshot, now);
    let serving_since = status::serving_since(snapshot, now);
    let proxy_delay = serving_since.and_then(|since| time::remaining(snapshot.flags.gate_delay, since, now));
    let status = status::status(snapshot, &objects, proxy_delay.is_none(), now);
    let announcements = events::announcements(snapshot, &status, now);

    let lacks_resource = snapshot.resource.is_none() && !snapshot.members.is_empty();
    let crash_recheck = snapshot.memory.rollout.is_crashing.then_some(CRASH_RECHECK);
    let recheck = objects
        .recheck
        .into_iter()
        .chain(crash_recheck)
        .chain(objects.names.wait)
        .chain(objects.former_zones.recheck)
        .min();
    let move_wait = objects.phase.and_then(moving::Phase::wait);
    let step_wait = if objects.refusals.is_empty() { objects.settings_wait.or(move_wait) } else { None };
    let next = match objects.declaration_wait.or(proxy_delay).or(step_wait) {
        Some(delay) => Next::After(delay, Priority::Urgent),
        None if lacks_resource || !objects.refusals.is_empty() => Next::Retry,
        None => recheck.map_or(Next::Idle, |delay| Next::After(delay, Priority::Bulk)),
    };
    // A turn that could not be recorded must not hold up the others.
    let is_turn_unused =
        objects.changes.is_empty() && objects.place == Place::Turn && !rollout::has_turn(&snapshot.objects);
    Plan {
        changes: objects.changes,
        place: if is_turn_unused { Place::None } else { objects.place },
        serving_since,
        undeclared_since: objects.undeclared_since,
        status: Some(status).filter(|status| snapshot.resource.is_some() && *status != snapshot.status),
        announcements,
        refusals: objects.refusals,
        ask_pods: freshness::needs_asking(snapshot),
        next,
    }
}
