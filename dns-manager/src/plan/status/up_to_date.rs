//! The reasons that the condition `UpToDate` may be false: a move, an upgrade, or the wait for one.

use dns_gate::Mode;
use k8s_openapi::jiff::Timestamp;

use super::obstacles::{latest_crash, obstacle};
use crate::{
    model::{
        labels,
        pool::PoolNotes,
        problem::{Problem, Reason, Remedy},
        rollout::RolloutState,
        snapshot::Nameserver,
    },
    plan::{
        freshness::{self, Freshness},
        rollout,
    },
};

pub(super) fn waiting_for_a_turn() -> Problem {
    Problem::new(Reason::Waiting, "other workspaces are upgrading", Remedy::FindStalled)
}

/// For a workspace that is moving to another back end.
pub(super) fn moving(nameserver: &Nameserver, refusals: &[Problem], now: Timestamp) -> Problem {
    let mode = nameserver.wanted_mode;
    match why_not_switched(nameserver, refusals, now) {
        Some(cause) => {
            Problem::new(Reason::Stalled, format!("cannot move to the mode {mode:?}: {cause}"), Remedy::Revert)
        }
        None => Problem::new(Reason::Moving, format!("moving to the mode {mode:?}"), None),
    }
}

/// The fault that keeps the Service on the old back end, if it is more than that the new one is starting.
fn why_not_switched(nameserver: &Nameserver, refusals: &[Problem], now: Timestamp) -> Option<Problem> {
    let mode = nameserver.wanted_mode;
    if nameserver.present_mode() == mode {
        return None;
    }
    if let Some(refusal) = refusals.first() {
        return Some(refusal.clone());
    }
    if let Some(backend) = nameserver.backend(mode) {
        if let Some(obstacle) = obstacle(backend) {
            return Some(obstacle);
        }
        if backend.pods.iter().any(|pod| pod.has_crashed_lately(now)) {
            return latest_crash(backend).cloned();
        }
    }
    match freshness::assess(nameserver) {
        Freshness::Faulty(problem) if !freshness::all_hold_the_mapping(nameserver, mode) => Some(problem),
        _ => None,
    }
}

/// The back end of a workspace that is not moving, and the rollouts that may reach that back end.
pub(super) struct Upgrade<'a> {
    pub(super) nameserver: &'a Nameserver,
    pub(super) rollout: &'a RolloutState,
    pub(super) pool: &'a PoolNotes,
    /// Whether the pods have yet to take up the workspace's own settings, which needs no restart.
    pub(super) has_new_settings: bool,
}

impl Upgrade<'_> {
    pub(super) fn problem(&self) -> Option<Problem> {
        let mode = self.nameserver.wanted_mode;
        if mode == Mode::Pooled && self.pool.is_waiting {
            return Some(Problem::new(Reason::Waiting, "another pool is upgrading", Remedy::FindStalled));
        }
        let backend = self.nameserver.backend(mode)?;
        let deployment = backend.deployment.as_ref()?;
        let has_turn = deployment.live.label(labels::UPGRADING).is_some();
        let holds_back = match mode {
            Mode::Dedicated => rollout::holds_others_back(self.rollout, has_turn),
            Mode::Pooled => self.pool.holds_back,
        };
        if holds_back {
            let crash = latest_crash(backend)?;
            let fault = format!("pods crash on the newest settings, which holds the rollout back: {crash}");
            return Some(Problem::new(Reason::Stalled, fault, Remedy::Revert));
        }
        if deployment.progress.is_rolled_out() && !has_turn {
            let fault = "the pods are taking up new settings";
            return self.has_new_settings.then(|| Problem::new(Reason::RollingOut, fault, None));
        }
        Some(match obstacle(backend) {
            Some(cause) if self.nameserver.endpoints.serving => {
                Problem::new(Reason::Stalled, format!("the old pods still serve: {cause}"), Remedy::Revert)
            }
            Some(cause) => Problem { reason: Reason::Stalled, ..cause },
            None => Problem::new(Reason::RollingOut, "new pods are replacing the old", None),
        })
    }
}
