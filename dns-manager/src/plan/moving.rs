//! A workspace's move from its own pods to a pool, or back. Its address stays, and no lookup is lost.
//!
//! The [`Phase`] is first observed, from the cluster's objects and the free turns, and only then acted on. So a new
//! leader carries on where the last one stopped, and a move may be reversed at any point. `follow_settings` in
//! `objects.rs` makes the writes that a phase calls for. Both back ends follow the mapping, which is the table of the
//! workspace's names in its ConfigMap, all the while.
//!
//! - A **back end** is the pods that the Service can lead to: the workspace's dedicated pods, or a pool's.
//! - A **seat** is a pool and a port in it. The workspace claims one on its ConfigMap, and holds it once the pool's
//!   ledger, which is the pool's own ConfigMap, grants it.
//! - A **companion** is the NetworkPolicy that we keep beside a tenant's, to let its pods reach the back end.
//! - A **turn** is one of the few places for workspaces that move or upgrade at once. It bounds the harm of a bad new
//!   back end, so it ends as soon as that back end serves.
//! - A back end whose Deployment is new must also **soak**: run for `rolloutSoakSeconds` without a crash.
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

use daemon::queue::{Next, Priority};
use dns_gate::Mode;
use dns_record::{Milestone, MoveProgress};
use k8s_openapi::jiff::Timestamp;

use super::{CRASH_RECHECK, freshness, time::remaining};
use crate::model::{
    flags::Flags,
    labels,
    object::{Desired, Kind},
    pod::PodRow,
    pool::Seat,
    rollout::Place,
    snapshot::Nameserver,
};

/// How long every node's network plugin gets to let queries through to the new back end.
const NEW_POD_LAG: Duration = Duration::from_secs(3);
/// How long after a pool is made its workspaces wait for all of its pods, and not just for one.
const NEW_POOL_START: Duration = Duration::from_secs(10);

/// All that a move's phase is observed from.
pub(super) struct Move<'a> {
    pub(super) nameserver: &'a Nameserver,
    pub(super) flags: &'a Flags,
    pub(super) policies: Policies,
    pub(super) turn: Turn,
}

/// How far the NetworkPolicies are from letting queries through to the new back end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Policies {
    /// The nameserver's own policy needs a write. Without it, a port in a pool is closed.
    NameserverBehind,
    /// The isolation policy of a member namespace needs a write.
    IsolationBehind,
    /// A tenant's policy lets pods reach the host's DNS and not the new back end, so its companion needs a write.
    CompanionsBehind,
    /// That write has been tried, and did not help.
    CompanionsStuck,
    InPlace,
}

/// What the leader remembers of the turns, which bound how many workspaces move or upgrade at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Turn {
    /// The workspace has been given one, which its ConfigMap may not show yet.
    Given,
    /// The workspace can take one in this plan.
    Free,
    Unavailable,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// There is no other back end to leave.
    Settled(Connect),
    /// The workspace waits for a turn.
    Queued,
    /// The new back end is being made ready, and the old one serves.
    Starting(Blocker),
    /// The new back end has been ready `since`. The Service is switched when nothing is left to wait for.
    Confirmed { since: Timestamp, wait: Option<Duration>, still_holds_mapping: bool },
    /// The Service leads to the new back end. The old one stays until kube-proxy has turned away from it.
    Switched(Draining),
}

/// When to lead a new pooled workspace's Service to its pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Connect {
    /// The Service leads where it should, or the pool is not ready for it.
    No,
    /// Once the new pool's other pods are ready, or else after this long. A pod that turns ready later costs a write
    /// of each connected Service's EndpointSlice, and the controller manager makes only 20 of those in a second.
    After(Duration),
    Now,
}

/// Why the new back end is not ready for the Service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blocker {
    /// One of its pods has crashed lately.
    Crashes,
    /// The policies do not allow it yet, so switching would send queries into a closed port.
    Policies,
    /// The same for a tenant's policy, whose companion is yet to be written.
    Companions,
    /// That companion cannot be written, which may last for as long as its tenant likes.
    StuckCompanions,
    /// Its pods have not all said that they hold the mapping.
    Mapping,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Draining {
    /// An EndpointSlice still names a pod of the old back end.
    EndpointSlices,
    /// No slice has named an old pod since that time. kube-proxy now gets the lame-duck period to follow.
    KubeProxy { since: Timestamp, wait: Duration },
}

/// What becomes of the workspace's own Deployment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DedicatedPods {
    Run,
    /// They stay as they are until the move has ended. To upgrade them would only take time.
    Freeze,
    Remove,
}

/// What decides the workspace's place among those that wait for a turn or have one.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum PlaceBy {
    Move(Place),
    /// The move needs no turn, and the dedicated pods may need one for an upgrade.
    Rollout,
}

/// What a phase calls for.
#[derive(Clone, Debug)]
pub(super) struct Placement {
    pub(super) dedicated_pods: DedicatedPods,
    /// The seat to claim or to keep.
    pub(super) seat: Option<Seat>,
    pub(super) place: PlaceBy,
    pub(super) progress: Option<MoveProgress>,
}

impl Move<'_> {
    /// The first step: which phase the move is in.
    pub(super) fn observe(&self, now: Timestamp) -> Phase {
        let is_switched = self.nameserver.present_mode() == self.nameserver.wanted_mode;
        if !self.has_old_backend() {
            return Phase::Settled(if is_switched { Connect::No } else { self.when_to_connect(now) });
        }
        if is_switched {
            return self.after_the_switch(now);
        }
        // A workspace that does not serve has nothing to lose, and must not hold up the others. One whose companion
        // cannot be written would only give its turn back.
        let needs_turn = self.nameserver.endpoints.serving && self.policies != Policies::CompanionsStuck;
        if needs_turn && !self.has_turn() && self.turn != Turn::Free {
            return Phase::Queued;
        }
        // A pod that is being replaced still answers, though the Service has no ready endpoint.
        let old_pods = self.nameserver.pods_for(self.nameserver.present_mode());
        if self.nameserver.endpoints.serving || old_pods.iter().any(|pod| pod.terminating) {
            self.before_the_switch(now)
        } else {
            self.while_nothing_serves(now)
        }
    }

    fn when_to_connect(&self, now: Timestamp) -> Connect {
        if self.policies == Policies::NameserverBehind || !self.holds_mapping() {
            return Connect::No;
        }
        let is_pod_starting = self.nameserver.pods_for(Mode::Pooled).iter().any(PodRow::is_starting);
        match self.remaining_since_creation(NEW_POOL_START, now) {
            Some(wait) if is_pod_starting => Connect::After(wait),
            _ => Connect::Now,
        }
    }

    fn before_the_switch(&self, now: Timestamp) -> Phase {
        if self.nameserver.pods_for(self.nameserver.wanted_mode).iter().any(|pod| pod.has_crashed_lately(now)) {
            return Phase::Starting(Blocker::Crashes);
        }
        match self.policies {
            Policies::NameserverBehind | Policies::IsolationBehind => return Phase::Starting(Blocker::Policies),
            Policies::CompanionsBehind => return Phase::Starting(Blocker::Companions),
            Policies::CompanionsStuck => return Phase::Starting(Blocker::StuckCompanions),
            Policies::InPlace => {}
        }
        let holds_mapping = self.holds_mapping();
        // A new leader has yet to ask the pods, and must not start the wait again for that.
        let since = match self.reached(Milestone::Confirmed) {
            Some(since) => since,
            None if holds_mapping => now,
            None => return Phase::Starting(Blocker::Mapping),
        };
        let wait = remaining(NEW_POD_LAG, since, now).max(self.remaining_soak(now));
        Phase::Confirmed { since, wait, still_holds_mapping: holds_mapping }
    }

    /// No query can be lost, so nothing is waited out.
    fn while_nothing_serves(&self, now: Timestamp) -> Phase {
        if self.nameserver.wanted_mode == Mode::Pooled && self.policies == Policies::NameserverBehind {
            return Phase::Starting(Blocker::Policies);
        }
        if !self.holds_mapping() {
            return Phase::Starting(Blocker::Mapping);
        }
        let since = self.reached(Milestone::Confirmed).unwrap_or(now);
        Phase::Confirmed { since, wait: None, still_holds_mapping: true }
    }

    fn after_the_switch(&self, now: Timestamp) -> Phase {
        let new_pods = self.nameserver.pods_for(self.nameserver.wanted_mode);
        let is_new = |name: &String| new_pods.iter().any(|pod| pod.name == *name);
        let names_only_new_pods =
            self.nameserver.endpoints.serving && self.nameserver.endpoints.ready.iter().all(is_new);
        let since = match self.reached(Milestone::Switched) {
            Some(since) => since,
            None if names_only_new_pods => now,
            None => return Phase::Switched(Draining::EndpointSlices),
        };
        let lame_duck = Duration::from_secs(self.flags.nameserver.lame_duck_seconds.into());
        match remaining(lame_duck, since, now) {
            Some(wait) => Phase::Switched(Draining::KubeProxy { since, wait }),
            None => Phase::Settled(Connect::No),
        }
    }

    /// The second step: what that phase calls for.
    pub(super) fn placement(&self, phase: Phase) -> Placement {
        let to = self.nameserver.wanted_mode;
        let is_pooled = to == Mode::Pooled;
        // A pooled workspace has no part in the rollout of the fleet's settings.
        let without_turn = if is_pooled { PlaceBy::Move(Place::None) } else { PlaceBy::Rollout };

        let dedicated_pods = match phase {
            Phase::Queued => self.dedicated_pods_as_they_are(),
            _ if !is_pooled => DedicatedPods::Run,
            Phase::Settled(_) => DedicatedPods::Remove,
            _ => self.dedicated_pods_as_they_are(),
        };
        let seat = match phase {
            Phase::Settled(_) if !is_pooled => None,
            Phase::Queued => self.nameserver.held_seat(),
            _ => self.nameserver.seat(),
        };
        let place = match phase {
            Phase::Queued => PlaceBy::Move(Place::Waiting { deployment: None, is_serving: true }),
            // One tenant's policy must not keep a turn from the other workspaces.
            Phase::Starting(Blocker::StuckCompanions) => PlaceBy::Move(Place::None),
            Phase::Starting(Blocker::Companions) if !self.has_turn() => PlaceBy::Move(Place::None),
            Phase::Starting(_) | Phase::Confirmed { .. } if self.nameserver.endpoints.serving || self.has_turn() => {
                PlaceBy::Move(Place::Turn)
            }
            Phase::Starting(_) | Phase::Confirmed { .. } => PlaceBy::Move(Place::None),
            Phase::Switched(Draining::EndpointSlices) if self.is_turn_recorded() => PlaceBy::Move(Place::Turn),
            Phase::Switched(_) | Phase::Settled(_) => without_turn,
        };
        let progress = match phase {
            Phase::Confirmed { since, .. } => Some(MoveProgress { to, milestone: Milestone::Confirmed, since }),
            Phase::Switched(Draining::KubeProxy { since, .. }) => {
                Some(MoveProgress { to, milestone: Milestone::Switched, since })
            }
            _ => None,
        };
        Placement { dedicated_pods, seat, place, progress }
    }

    fn has_old_backend(&self) -> bool {
        match self.nameserver.wanted_mode {
            Mode::Pooled => self.dedicated_pods_as_they_are() != DedicatedPods::Remove,
            Mode::Dedicated => self.nameserver.seating.is_some(),
        }
    }

    /// Freezes the dedicated Deployment, or makes it anew if the Service still selects it.
    fn dedicated_pods_as_they_are(&self) -> DedicatedPods {
        if self.nameserver.dedicated.deployment.is_some() {
            return DedicatedPods::Freeze;
        }
        let selected: Option<String> =
            self.nameserver.objects.live(Kind::Service).and_then(|live| live.field("/spec/selector/app"));
        // The Service leads to a Deployment that somebody has deleted.
        if selected.as_ref() == Some(&self.nameserver.dedicated.name) {
            DedicatedPods::Run
        } else {
            DedicatedPods::Remove
        }
    }

    fn is_turn_recorded(&self) -> bool {
        self.nameserver.objects.live(Kind::ConfigMap).is_some_and(|live| live.label(labels::UPGRADING).is_some())
    }

    fn has_turn(&self) -> bool {
        self.is_turn_recorded() || self.turn == Turn::Given
    }

    /// Whether the new back end's ready pods hold the mapping. A dedicated pod that cannot be asked is trusted.
    fn holds_mapping(&self) -> bool {
        let mode = self.nameserver.wanted_mode;
        let is_granted = self.nameserver.seating.as_ref().is_some_and(|seating| seating.is_granted);
        (is_granted || mode == Mode::Dedicated) && freshness::all_hold_the_mapping(self.nameserver, mode)
    }

    /// A Deployment that has just been made must first show that its pods do not crash.
    fn remaining_soak(&self, now: Timestamp) -> Option<Duration> {
        self.remaining_since_creation(Duration::from_secs(self.flags.rollout_soak_seconds.into()), now)
    }

    /// What is left of a period that began when the new back end's Deployment was made.
    fn remaining_since_creation(&self, period: Duration, now: Timestamp) -> Option<Duration> {
        let deployment = self.nameserver.backend(self.nameserver.wanted_mode)?.deployment.as_ref()?;
        remaining(period, deployment.live.meta.creation_timestamp.as_ref()?.0, now)
    }

    /// When this move reached a milestone, if that is the last one that it has recorded.
    fn reached(&self, milestone: Milestone) -> Option<Timestamp> {
        let progress = self.nameserver.record().move_progress?;
        (progress.to == self.nameserver.wanted_mode && progress.milestone == milestone).then_some(progress.since)
    }
}

impl Phase {
    /// Whether a back end is still to be left.
    pub(super) fn is_moving(self) -> bool {
        !matches!(self, Self::Settled(_))
    }

    /// Whether the Service may now be switched to the mode of the settings.
    pub(super) fn may_switch(self) -> bool {
        matches!(self, Self::Settled(Connect::Now) | Self::Confirmed { wait: None, still_holds_mapping: true, .. })
    }

    /// When to look again, if the phase changes by time alone.
    pub(super) fn next(self) -> Option<Next> {
        Some(match self {
            Self::Settled(Connect::After(wait)) => Next::After(wait, Priority::Begun),
            Self::Starting(Blocker::Crashes) => Next::After(CRASH_RECHECK, Priority::Urgent),
            Self::Confirmed { wait, .. } => Next::After(wait?, Priority::Urgent),
            Self::Switched(Draining::KubeProxy { wait, .. }) => Next::After(wait, Priority::Urgent),
            _ => return None,
        })
    }
}

impl Placement {
    /// Claims the seat, and records the turn, on the workspace's ConfigMap.
    pub(super) fn mark(&self, configmap: Desired) -> Desired {
        let marked = configmap.claim(self.seat);
        if self.place == PlaceBy::Move(Place::Turn) { marked.label(labels::UPGRADING, "true") } else { marked }
    }
}
