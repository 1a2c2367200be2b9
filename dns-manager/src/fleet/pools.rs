//! One reconcile of one pool. Pools upgrade one at a time, since each pod rewrites all its workspaces' EndpointSlices.

use daemon::queue::{Next, Priority};
use k8s_openapi::jiff::Timestamp;
use tracing::warn;

use super::{Fleet, reconcile::MOST_PLANS};
use crate::{
    model::{
        memory::{Attempts, Memory},
        pool::{Pool, PoolNotes},
    },
    plan::{self, pool::PoolPlan},
    replica::write::Failure,
};

impl Fleet {
    pub(super) async fn reconcile_pool(&self, pool: Pool) -> Result<Next, Failure> {
        let before = self.replica.index.lock().ledger(pool).cloned();
        let result = self.follow_pool_plans(pool).await;
        // The index takes our own writes in ahead of the watch, whose event then shows no change.
        let index = self.replica.index.lock();
        if index.ledger(pool) != before.as_ref() {
            for id in index.claimants(pool, before.as_ref()) {
                self.reconciles.push(id.clone(), index.priority(&id));
            }
        }
        drop(index);
        let next_in_line = self.next_in_line(&self.pool_rollout, &pool.id(), &result);
        next_in_line.iter().filter_map(Pool::with_id).for_each(|next| self.pools.push(next, Priority::Bulk));
        result
    }

    async fn follow_pool_plans(&self, pool: Pool) -> Result<Next, Failure> {
        let mut attempts = Attempts::default();
        for _ in 0..MOST_PLANS {
            let plan = self.plan_pool(pool, &attempts);
            if plan.changes.is_empty() {
                self.note(pool, plan.notes);
                return Ok(plan.next);
            }
            for change in &plan.changes {
                self.make(&pool.id(), change, &mut attempts).await?;
            }
        }
        Ok(Next::Retry)
    }

    fn plan_pool(&self, pool: Pool, attempts: &Attempts) -> PoolPlan {
        let crashing = self.crashing(&self.pool_rollout);
        let mut rollout = self.pool_rollout.lock();
        let memory =
            Memory { rollout: rollout.state(&pool.id(), &crashing), attempts: attempts.clone(), ..Memory::default() };
        let snapshot = self.replica.index.lock().pool_snapshot(pool, memory);
        self.replica.index.lock().note_dependencies(&snapshot.nameserver);
        let plan = plan::pool::plan(&snapshot, Timestamp::now());
        rollout.set_place(&pool.id(), plan.place.clone());
        plan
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
