//! The plan for a pool: its ledger, and the objects of a nameserver for as long as it has a workspace.

use std::time::Duration;

use daemon::queue::{Next, Priority};
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

use super::{
    CRASH_RECHECK,
    change::{Change, Changes},
    nameserver, nameserver_policy, objects, rollout,
    time::remaining,
};
use crate::model::{
    labels,
    object::{Desired, Kind},
    pool::{Ledger, PoolNotes},
    rollout::Place,
    snapshot::{PoolSnapshot, Snapshot},
};

/// How long a port stays unused. A conntrack entry for UDP outlives its last packet by at most three minutes, and a
/// node that has not seen an endpoint or a policy go for this long is no longer ready.
const REST: Duration = Duration::from_mins(10);
/// No event says that another pool's claim to a port has been withdrawn.
const CLAIM_RECHECK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct PoolPlan {
    pub(crate) changes: Vec<Change>,
    pub(crate) place: Place,
    pub(crate) notes: PoolNotes,
    pub(crate) next: Next,
}

pub(crate) fn plan(pool: &PoolSnapshot, now: Timestamp) -> PoolPlan {
    let (snapshot, ledger) = (&pool.nameserver, ledger(pool, now));
    let (mut changes, mut place) = (Changes::new(snapshot), Place::None);
    let has_pods = !snapshot.pods.is_empty() || snapshot.object(Kind::Deployment).is_some();
    if has_pods || ledger != Ledger::default() {
        changes.keep(&configmap(snapshot, &ledger, now));
    } else {
        changes.remove(Kind::ConfigMap);
    }
    if ledger.seats.is_empty() {
        objects::remove_pods(snapshot, &mut changes);
        if !has_pods {
            changes.remove(Kind::NetworkPolicy);
        }
    } else {
        let version;
        (version, place) = rollout::decide(snapshot);
        changes.keep(&nameserver_policy::of_pool(snapshot));
        objects::keep_pods(snapshot, &version, &mut changes);
    }

    let (rollout, has_turn) = (&snapshot.memory.rollout, rollout::has_turn(snapshot));
    let notes = PoolNotes {
        is_waiting: matches!(place, Place::Waiting { .. }),
        holds_back: rollout.is_crashing && (has_turn || rollout.has_waiting),
        refusals: objects::refusals(snapshot),
    };
    let is_claim_open = pool.claims.iter().any(|claim| !ledger.grants(claim.port, &claim.name));
    let rechecks = [is_claim_open.then_some(CLAIM_RECHECK), rollout.is_crashing.then_some(CRASH_RECHECK)];
    let rests = ledger.resting.values().map(|since| remaining(REST, *since, now));
    let recheck = rests.chain(rechecks).flatten().min().map_or(Next::Idle, |delay| Next::After(delay, Priority::Bulk));
    // A turn whose Deployment could not be changed must not hold up the others.
    let is_turn_unused = changes.list.is_empty() && place == Place::Turn && !has_turn;
    PoolPlan {
        changes: changes.list,
        place: if is_turn_unused { Place::None } else { place },
        next: if notes.refusals.is_empty() { recheck } else { Next::Retry },
        notes,
    }
}

/// Takes back the seats that nobody claims any longer, and grants those that it can.
fn ledger(pool: &PoolSnapshot, now: Timestamp) -> Ledger {
    let stored = pool.nameserver.object(Kind::ConfigMap).and_then(|configmap| configmap.ledger.as_deref());
    let mut ledger = stored.cloned().unwrap_or_default();
    let is_claimed = |port, name: &str| pool.claims.iter().any(|claim| claim.port == port && claim.name == name);
    ledger.resting.retain(|_, since| remaining(REST, *since, now).is_some());
    ledger
        .resting
        .extend(ledger.seats.extract_if(.., |port, name| !is_claimed(*port, name)).map(|(port, _)| (port, now)));
    for claim in pool.claims.iter().filter(|claim| claim.is_free) {
        if claim.is_in_use || ledger.seats.len() < pool.nameserver.flags.pools.size.into() {
            ledger.seats.insert(claim.port, claim.name.clone());
        }
    }
    ledger
}

fn configmap(snapshot: &Snapshot, ledger: &Ledger, now: Timestamp) -> Desired {
    let data = Some(ledger.data()).filter(|data| !data.is_empty());
    let replaced = if ledger.seats.is_empty() {
        Some(Vec::from_iter(snapshot.pods.iter().map(|pod| pod.name.as_str())).join(",")).filter(|all| !all.is_empty())
    } else {
        nameserver::replaced_pods(snapshot, now)
    };
    let is_served = snapshot.pods.iter().any(|pod| pod.terminating) || !snapshot.endpoints.is_empty();
    nameserver::object(snapshot, &ConfigMap { data, ..ConfigMap::default() })
        .annotate_some(labels::REPLACED_PODS, replaced)
        .annotate_some(labels::UNROUTED_PODS, nameserver::unrouted_pods(snapshot))
        .annotate_some(labels::SERVING, is_served.then_some("true"))
}
