//! One reconcile of one pool. Pools upgrade one at a time, since each pod rewrites all its workspaces' EndpointSlices.

use daemon::queue::{Next, Priority};
use k8s_openapi::jiff::Timestamp;
use tracing::warn;

use super::Fleet;
use crate::{
    model::{
        memory::Attempts,
        owner::Owner,
        pool::{Pool, PoolNotes},
    },
    plan::{self, Change, pool::PoolPlan},
    replica::write::Failure,
};

impl Fleet {
    pub(super) async fn reconcile_pool(&self, pool: Pool) -> Result<Next, Failure> {
        let before = self.replica.index.lock().ledger(pool).cloned();
        let last_plan = self.follow_plans(|attempts| self.plan_pool(pool, attempts)).await;
        let result = last_plan.map(|plan| {
            let Some(plan) = plan else { return Next::Retry };
            self.note(pool, plan.notes);
            plan.next
        });
        // The index takes our own writes in ahead of the watch, whose event then shows no change.
        let index = self.replica.index.lock();
        if index.ledger(pool) != before.as_ref() {
            for id in index.claimants(pool, before.as_ref()) {
                self.reconciles.push(id.clone(), index.priority(&id));
            }
        }
        drop(index);
        self.call_next_in_line(&Owner::Pool(pool), &result);
        result
    }

    fn plan_pool(&self, pool: Pool, attempts: &Attempts) -> (Vec<Change>, PoolPlan) {
        let owner = Owner::Pool(pool);
        let snapshot = self.replica.index.lock().pool_snapshot(pool);
        self.replica.index.lock().note_pool_dependencies(&snapshot);
        let mut plan = plan::pool::plan(&snapshot, &self.rollout_state(&owner), attempts, Timestamp::now());
        self.rollout_of(&owner).lock().set_place(&owner, plan.place.clone());
        (std::mem::take(&mut plan.changes), plan)
    }

    /// A pool has no status of its own, so its workspaces' conditions show this.
    fn note(&self, pool: Pool, notes: PoolNotes) {
        if !notes.refusals.is_empty() {
            self.replica.metrics.reconcile_errors.inc();
        }
        if self.pool_notes.lock().insert(pool, notes.clone()).unwrap_or_default() == notes {
            return;
        }
        notes.refusals.iter().for_each(|problem| warn!(%pool, error = %problem, "failed; will try again"));
        let claimants = self.replica.index.lock().claimants(pool, None);
        claimants.into_iter().for_each(|id| self.reconciles.push(id, Priority::Bulk));
    }
}
