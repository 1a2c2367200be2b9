//! The plan for a pool: its ledger, and the objects of a nameserver for as long as it has a workspace.

use std::time::Duration;

use daemon::queue::{Next, Priority};
use dns_record::Record;
use k8s_openapi::jiff::Timestamp;

use super::{
    CRASH_RECHECK,
    change::{self, Change, Changes},
    configmap, handover, nameserver_policy, rollout,
    time::remaining,
    workload,
};
use crate::model::{
    memory::Attempts,
    object::Kind,
    pool::{Ledger, PoolNotes},
    rollout::{Place, RolloutState},
    snapshot::PoolSnapshot,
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

pub(crate) fn plan(pool: &PoolSnapshot, rollout: &RolloutState, attempts: &Attempts, now: Timestamp) -> PoolPlan {
    let PoolSnapshot { backend, objects, flags, .. } = pool;
    let ledger = ledger(pool, now);
    let has_turn = rollout::is_turn_recorded(objects);
    let has_pods = !backend.pods.is_empty() || backend.deployment.is_some();
    let mut changes = Changes::new(objects, attempts);
    if has_pods || ledger != Ledger::default() {
        changes.keep(&configmap::holding(record(pool, &ledger, now), backend));
    } else {
        changes.remove(Kind::ConfigMap);
    }

    let place = if ledger.seats.is_empty() {
        workload::remove(backend, &mut changes);
        if !has_pods {
            changes.remove(Kind::NetworkPolicy);
        } else if objects.get(Kind::NetworkPolicy).is_some() {
            changes.keep(&nameserver_policy::of_pool(pool));
        }
        Place::None
    } else {
        let (version, place) = rollout::decide(backend, has_turn, rollout, attempts);
        changes.keep(&nameserver_policy::of_pool(pool));
        workload::keep(backend, &version, flags.pools.replicas, flags, &mut changes);
        place
    };

    let notes = PoolNotes {
        is_waiting: matches!(place, Place::Waiting { .. }),
        holds_back: rollout::holds_others_back(rollout, has_turn),
        refusals: change::refusals(objects, attempts),
    };
    let is_claim_open = pool.claims.iter().any(|claim| !ledger.grants(claim.port, &claim.name));
    let rechecks = [is_claim_open.then_some(CLAIM_RECHECK), rollout.is_crashing.then_some(CRASH_RECHECK)];
    let rests = ledger.resting.values().map(|since| remaining(REST, *since, now));
    let recheck = rests.chain(rechecks).flatten().min().map_or(Next::Idle, |delay| Next::After(delay, Priority::Bulk));
    PoolPlan {
        place: rollout::place_to_keep(place, objects, !changes.list.is_empty()),
        changes: changes.list,
        next: if notes.refusals.is_empty() { recheck } else { Next::Retry },
        notes,
    }
}

/// Takes back the seats that nobody claims any longer, and grants those that it can.
fn ledger(pool: &PoolSnapshot, now: Timestamp) -> Ledger {
    let stored = pool.objects.get(Kind::ConfigMap).and_then(|configmap| configmap.ledger.as_deref());
    let mut ledger = stored.cloned().unwrap_or_default();
    let is_claimed = |port, name: &str| pool.claims.iter().any(|claim| claim.port == port && claim.name == name);
    ledger.resting.retain(|_, since| remaining(REST, *since, now).is_some());
    ledger
        .resting
        .extend(ledger.seats.extract_if(.., |port, name| !is_claimed(*port, name)).map(|(port, _)| (port, now)));
    let policy = pool.objects.live(Kind::NetworkPolicy);
    for claim in pool.claims.iter().filter(|claim| claim.is_free) {
        // The pods serve a port as soon as it is granted, so a closed one must first have left the pool's policy.
        let is_exposed = claim.is_closed && policy.is_some_and(|policy| policy.opens(claim.port));
        if claim.is_in_use || (!is_exposed && ledger.seats.len() < pool.flags.pools.size.into()) {
            ledger.seats.insert(claim.port, claim.name.clone());
        }
    }
    ledger
}

fn record(pool: &PoolSnapshot, ledger: &Ledger, now: Timestamp) -> Record {
    let backend = &pool.backend;
    let mut handover = handover::of(backend, &backend.pods, &pool.endpoints, now);
    handover.is_served = backend.has_terminating_pod() || !pool.endpoints.ready.is_empty();
    if ledger.seats.is_empty() {
        // An empty pool's pods need no successor.
        handover.replaced_pods = backend.pods.iter().map(|pod| pod.name.clone()).collect();
    }
    Record { entries: ledger.data(), handover, ..Record::default() }
}
