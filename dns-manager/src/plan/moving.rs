//! A workspace's move from its own pods to a pool, or back. Its address stays, and no lookup is lost.
//!
//! The [`Phase`] is first observed, from the cluster's objects alone, and only then acted on. So a new leader carries
//! on where the last one stopped, and a move may be reversed at any point.
//!
//! A move into a running pool, with the default lame duck of 15 s:
//!
//! | Time | Phase | Because | Own pods | Seat | The Service leads to |
//! |---|---|---|---|---|---|
//! | 0 s | `Queued` | Five other workspaces have the turns | Stay | None | Own pods |
//! | 40 s | `Starting` | It has a turn, and the pool's pods lack its mapping | Stay | Claimed | Own pods |
//! | 41 s | `Confirmed` | They hold the mapping, and the policies are written | Stay | Held | Own pods |
//! | 44 s | `Confirmed` | The network plugins have had 3 s | Stay | Held | The seat, by one write |
//! | 45 s | `Switched` | The EndpointSlices name only the pool's pods, which ends the turn | Stay | Held | The seat |
//! | 60 s | `Settled` | kube-proxy has had 15 s | Go | Held | The seat |

use std::time::Duration;

use dns_gate::Mode;
use dns_record::{Milestone, MoveProgress};
use k8s_openapi::jiff::Timestamp;

use super::{CRASH_RECHECK, freshness, isolation, nameserver_policy, time::remaining};
use crate::model::{
    labels,
    object::{Desired, Kind},
    pool::Seat,
    rollout::Place,
    snapshot::Snapshot,
};

/// How long every node's network plugin gets to let queries through to the new back end.
const POLICY_LAG: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// There is no other back end to leave. A new pooled workspace's Service is connected once its pool is ready.
    Settled { may_connect: bool },
    /// The workspace waits for a turn.
    Queued,
    /// The new back end is being made ready, and the old one serves.
    Starting(Blocker),
    /// The new back end has been ready `since`. The Service is switched when nothing is left to wait for.
    Confirmed { since: Timestamp, wait: Option<Duration>, still_holds_mapping: bool },
    /// The Service leads to the new back end. The old one stays until kube-proxy has turned away from it.
    Switched(Draining),
}

/// Why the new back end is not ready for the Service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blocker {
    /// One of its pods has crashed lately.
    Crashes,
    /// The policies do not allow it yet, so switching would send queries into a closed port.
    Policies,
    /// Its pods have not all said that they hold the mapping.
    Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Draining {
    /// An EndpointSlice still names a pod of the old back end.
    EndpointSlices,
    /// None has `since`, and kube-proxy gets as long to follow as it does for a pod that stops.
    KubeProxy { since: Timestamp, wait: Duration },
}

/// What becomes of the workspace's own Deployment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OwnPods {
    Run,
    /// They stay as they are until the move has ended. To upgrade them would only take time.
    Freeze,
    Remove,
}

/// What a phase calls for.
#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub(super) own_pods: OwnPods,
    /// The seat to claim or to keep.
    pub(super) seat: Option<Seat>,
    /// `None` leaves the place to the rollout of the fleet's settings.
    pub(super) place: Option<Place>,
    pub(super) progress: Option<MoveProgress>,
}

impl Phase {
    pub(super) fn observe(snapshot: &Snapshot, now: Timestamp) -> Self {
        let is_switched = snapshot.present_mode() == snapshot.settings.mode;
        if !has_old_backend(snapshot) {
            return Self::Settled { may_connect: !is_switched && holds_mapping(snapshot) && has_own_policy(snapshot) };
        }
        if is_switched {
            return Self::after_the_switch(snapshot, now);
        }
        // A workspace that does not serve has nothing to lose, and must not hold up the others.
        if snapshot.endpoints.serving && !has_turn(snapshot) && !may_take_turn(snapshot) {
            return Self::Queued;
        }
        // A pod that is being replaced still answers, though the Service has no ready endpoint.
        let old_pods = snapshot.pods_for(snapshot.present_mode());
        if snapshot.endpoints.serving || old_pods.iter().any(|pod| pod.terminating) {
            Self::before_the_switch(snapshot, now)
        } else {
            Self::while_nothing_serves(snapshot, now)
        }
    }

    fn before_the_switch(snapshot: &Snapshot, now: Timestamp) -> Self {
        if snapshot.pods_for(snapshot.settings.mode).iter().any(|pod| pod.has_crashed_lately(now)) {
            return Self::Starting(Blocker::Crashes);
        }
        if !has_own_policy(snapshot) || !isolation::is_settled(snapshot, snapshot.held_seat()) {
            return Self::Starting(Blocker::Policies);
        }
        let holds_mapping = holds_mapping(snapshot);
        // A new leader has yet to ask the pods, and must not start the wait again for that.
        let since = match reached(snapshot, Milestone::Confirmed) {
            Some(since) => since,
            None if holds_mapping => now,
            None => return Self::Starting(Blocker::Mapping),
        };
        let wait = remaining(POLICY_LAG, since, now).max(remaining_soak(snapshot, now));
        Self::Confirmed { since, wait, still_holds_mapping: holds_mapping }
    }

    /// No query can be lost, so nothing is waited out.
    fn while_nothing_serves(snapshot: &Snapshot, now: Timestamp) -> Self {
        if snapshot.settings.mode == Mode::Pooled && !has_own_policy(snapshot) {
            return Self::Starting(Blocker::Policies);
        }
        if !holds_mapping(snapshot) {
            return Self::Starting(Blocker::Mapping);
        }
        let since = reached(snapshot, Milestone::Confirmed).unwrap_or(now);
        Self::Confirmed { since, wait: None, still_holds_mapping: true }
    }

    fn after_the_switch(snapshot: &Snapshot, now: Timestamp) -> Self {
        let new_pods = snapshot.pods_for(snapshot.settings.mode);
        let is_new = |name: &String| new_pods.iter().any(|pod| pod.name == *name);
        let names_only_new_pods = snapshot.endpoints.serving && snapshot.endpoints.ready.iter().all(is_new);
        let since = match reached(snapshot, Milestone::Switched) {
            Some(since) => since,
            None if names_only_new_pods => now,
            None => return Self::Switched(Draining::EndpointSlices),
        };
        let lame_duck = Duration::from_secs(snapshot.flags.nameserver.lame_duck_seconds.into());
        match remaining(lame_duck, since, now) {
            Some(wait) => Self::Switched(Draining::KubeProxy { since, wait }),
            None => Self::Settled { may_connect: false },
        }
    }

    /// Whether a back end is still to be left.
    pub(super) fn is_moving(self) -> bool {
        !matches!(self, Self::Settled { .. })
    }

    /// Whether the Service may now be switched to the mode of the settings.
    pub(super) fn may_switch(self) -> bool {
        matches!(
            self,
            Self::Settled { may_connect: true } | Self::Confirmed { wait: None, still_holds_mapping: true, .. }
        )
    }

    /// How long until the phase changes by time alone.
    pub(super) fn wait(self) -> Option<Duration> {
        match self {
            Self::Starting(Blocker::Crashes) => Some(CRASH_RECHECK),
            Self::Confirmed { wait, .. } => wait,
            Self::Switched(Draining::KubeProxy { wait, .. }) => Some(wait),
            _ => None,
        }
    }

    pub(super) fn placement(self, snapshot: &Snapshot) -> Placement {
        let to = snapshot.settings.mode;
        let is_pooled = to == Mode::Pooled;
        // A pooled workspace has no part in the rollout of the fleet's settings.
        let without_turn = is_pooled.then_some(Place::None);

        let own_pods = match self {
            Self::Queued => own_pods_as_they_are(snapshot),
            _ if !is_pooled => OwnPods::Run,
            Self::Settled { .. } => OwnPods::Remove,
            _ => own_pods_as_they_are(snapshot),
        };
        let seat = match self {
            Self::Settled { .. } if !is_pooled => None,
            Self::Queued => snapshot.held_seat(),
            _ => snapshot.seat(),
        };
        let place = match self {
            Self::Queued => Some(Place::Waiting { deployment: None, is_serving: true }),
            Self::Starting(_) | Self::Confirmed { .. } if snapshot.endpoints.serving || has_turn(snapshot) => {
                Some(Place::Turn)
            }
            Self::Starting(_) | Self::Confirmed { .. } => Some(Place::None),
            Self::Switched(Draining::EndpointSlices) if is_turn_recorded(snapshot) => Some(Place::Turn),
            Self::Switched(_) | Self::Settled { .. } => without_turn,
        };
        let progress = match self {
            Self::Confirmed { since, .. } => Some(MoveProgress { to, milestone: Milestone::Confirmed, since }),
            Self::Switched(Draining::KubeProxy { since, .. }) => {
                Some(MoveProgress { to, milestone: Milestone::Switched, since })
            }
            _ => None,
        };
        Placement { own_pods, seat, place, progress }
    }
}

impl Placement {
    /// Claims the seat, and records the turn, on the workspace's ConfigMap.
    pub(super) fn mark(&self, configmap: Desired) -> Desired {
        let marked = configmap.claim(self.seat);
        if self.place == Some(Place::Turn) { marked.label(labels::UPGRADING, "true") } else { marked }
    }
}

fn has_old_backend(snapshot: &Snapshot) -> bool {
    match snapshot.settings.mode {
        Mode::Pooled => own_pods_as_they_are(snapshot) != OwnPods::Remove,
        Mode::Dedicated => snapshot.seating.is_some(),
    }
}

/// What keeps the workspace's own pods, or their absence, as the Service needs them.
fn own_pods_as_they_are(snapshot: &Snapshot) -> OwnPods {
    if snapshot.own.deployment.is_some() {
        return OwnPods::Freeze;
    }
    let selected: Option<String> =
        snapshot.objects.live(Kind::Service).and_then(|live| live.field("/spec/selector/app"));
    // The Service leads to a Deployment that somebody has deleted.
    if selected.as_ref() == Some(&snapshot.own.name) { OwnPods::Run } else { OwnPods::Remove }
}

fn is_turn_recorded(snapshot: &Snapshot) -> bool {
    snapshot.objects.live(Kind::ConfigMap).is_some_and(|live| live.label(labels::UPGRADING).is_some())
}

fn has_turn(snapshot: &Snapshot) -> bool {
    is_turn_recorded(snapshot) || snapshot.memory.rollout.place == Place::Turn
}

/// A turn is recorded on the ConfigMap, which one reconcile writes only once.
fn may_take_turn(snapshot: &Snapshot) -> bool {
    let memory = &snapshot.memory;
    memory.rollout.has_free_turn && !memory.attempts.has_written(Kind::ConfigMap, &snapshot.own.namespace)
}

/// Whether the nameserver's policy is as it should be. Without it, a port in a pool is closed.
fn has_own_policy(snapshot: &Snapshot) -> bool {
    let desired = nameserver_policy::policy(snapshot, snapshot.held_seat());
    snapshot.objects.get(Kind::NetworkPolicy).is_some_and(|policy| desired.write(Some(&policy.live)).is_none())
}

/// Whether the new back end's ready pods have all said that they hold the mapping.
fn holds_mapping(snapshot: &Snapshot) -> bool {
    let mode = snapshot.settings.mode;
    let is_granted = snapshot.seating.as_ref().is_some_and(|seating| seating.is_granted);
    (is_granted || mode == Mode::Dedicated) && freshness::all_hold_the_mapping(snapshot, mode)
}

/// A Deployment that has just been made must first show that its pods do not crash.
fn remaining_soak(snapshot: &Snapshot, now: Timestamp) -> Option<Duration> {
    let deployment = snapshot.backend(snapshot.settings.mode)?.deployment.as_ref()?;
    let created = deployment.live.meta.creation_timestamp.as_ref()?.0;
    remaining(Duration::from_secs(snapshot.flags.rollout_soak_seconds.into()), created, now)
}

/// When this move reached a milestone, if that is the last one that it has recorded.
fn reached(snapshot: &Snapshot, milestone: Milestone) -> Option<Timestamp> {
    let progress = snapshot.record().move_progress?;
    (progress.to == snapshot.settings.mode && progress.milestone == milestone).then_some(progress.since)
}
