//! One reconcile of one workspace: plan and make the changes until none is left, then publish the status.

use std::collections::BTreeSet;

use daemon::queue::{Next, Priority};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::Fleet;
use crate::{
    model::{
        memory::{Attempts, Memory},
        rollout::Rollout,
        snapshot::Snapshot,
    },
    plan::{self, Change, Plan},
    replica::write::Failure,
};

/// A new workspace takes four plans, and so does a clean-up. Only namespaces that keep coming could make it more.
pub(super) const MOST_PLANS: usize = 8;

impl Fleet {
    pub(super) async fn reconcile(&self, id: &WorkspaceId) -> Result<Next, Failure> {
        let before = self.replica.index.lock().claims_of(id);
        let result = self.follow_plans(id).await;
        // The index takes our own writes in ahead of the watch, whose event then shows nothing of a dropped claim.
        let after = self.replica.index.lock().claims_of(id);
        for seat in before.iter().filter(|seat| !after.contains(seat)) {
            self.pools.push(seat.pool, Priority::Bulk);
        }
        let next_in_line = self.next_in_line(&self.rollout, id, &result);
        next_in_line.into_iter().for_each(|next| self.reconciles.push(next, Priority::Bulk));
        result
    }

    /// Who can have a turn, after a reconcile of `id` with this result.
    pub(super) fn next_in_line(
        &self,
        rollout: &Mutex<Rollout>,
        id: &WorkspaceId,
        result: &Result<Next, Failure>,
    ) -> Vec<WorkspaceId> {
        let crashing = self.crashing(rollout);
        let mut rollout = rollout.lock();
        if result.as_ref().is_err_and(|failure| !matches!(failure, Failure::Conflict)) {
            rollout.leave_line(id);
        }
        rollout.next_in_line(&crashing)
    }

    async fn follow_plans(&self, id: &WorkspaceId) -> Result<Next, Failure> {
        let mut attempts = Attempts::default();
        for _ in 0..MOST_PLANS {
            let (snapshot, plan) = self.plan(id, &attempts);
            if plan.changes.is_empty() {
                return self.publish(&snapshot, plan).await;
            }
            for change in &plan.changes {
                self.make(id, change, &mut attempts).await?;
            }
        }
        Ok(Next::Retry)
    }

    /// This does not await, so two workspaces can never both take the last free turn.
    fn plan(&self, id: &WorkspaceId, attempts: &Attempts) -> (Snapshot, Plan) {
        let crashing = self.crashing(&self.rollout);
        let (mut rollout, mut serving_since) = (self.rollout.lock(), self.serving_since.lock());
        let memory = Memory {
            rollout: rollout.state(id, &crashing),
            reports: self.reports.lock().get(id).cloned().unwrap_or_default(),
            serving_since: serving_since.remove(id),
            undeclared_since: self.undeclared_since.lock().remove(id),
            leading_since: self.leading_since,
            attempts: attempts.clone(),
            ..Memory::default()
        };
        let mut snapshot = self.replica.index.lock().snapshot(id, memory);
        self.replica.index.lock().note_dependencies(&snapshot);
        let notes = snapshot.seat().and_then(|seat| self.pool_notes.lock().get(&seat.pool).cloned());
        snapshot.memory.pool = notes.unwrap_or_default();
        let plan = plan::plan(&snapshot, Timestamp::now());
        rollout.set_place(id, plan.place.clone());
        serving_since.extend(plan.serving_since.map(|since| (id.clone(), since)));
        self.undeclared_since.lock().extend(plan.undeclared_since.map(|since| (id.clone(), since)));
        (snapshot, plan)
    }

    /// A refusal is recorded for the status, and the reconcile goes on. Any other failure ends it.
    pub(super) async fn make(&self, id: &WorkspaceId, change: &Change, attempts: &mut Attempts) -> Result<(), Failure> {
        let (kind, namespace, result) = match change {
            Change::Write(kind, write) => {
                let namespace = write.object().metadata.namespace.as_deref().unwrap_or_default();
                (kind, namespace, self.replica.write(*kind, write).await)
            }
            Change::Delete(kind, live) => (kind, live.namespace(), self.replica.delete(*kind, live).await),
            Change::CountPods(pods) => {
                attempts.census = Some(self.census(pods).await?);
                return Ok(());
            }
            Change::CheckUse(check) => {
                attempts.in_use = Some(self.is_in_use(id, check).await?);
                return Ok(());
            }
        };
        let refusal = match result {
            Ok(()) => None,
            Err(Failure::Refused(problem)) => Some(problem),
            Err(failure) => return Err(failure),
        };
        attempts.record(*kind, namespace, refusal);
        Ok(())
    }

    pub(super) fn crashing(&self, rollout: &Mutex<Rollout>) -> BTreeSet<WorkspaceId> {
        self.replica.index.lock().crashing(rollout.lock().revision(), Timestamp::now())
    }
}
