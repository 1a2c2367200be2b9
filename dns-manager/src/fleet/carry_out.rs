//! The loop that every reconcile runs: plan, make the changes, and plan again until none is left.

use std::collections::BTreeSet;

use daemon::{
    queue::{Next, Priority},
    watch,
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use super::Fleet;
use crate::{
    model::{
        memory::Attempts,
        owner::Owner,
        rollout::{Rollout, RolloutState},
    },
    plan::Change,
    replica::write::Failure,
};

/// A new workspace takes up to five plans, and a clean-up four. Only namespaces that keep coming could make it more.
const MOST_PLANS: usize = 8;

impl Fleet {
    /// Returns what came with the first plan that had no changes. `None` if the changes did not come to an end.
    pub(super) async fn follow_plans<T>(
        &self,
        plan: impl Fn(&Attempts) -> (Vec<Change>, T),
    ) -> Result<Option<T>, Failure> {
        let mut attempts = Attempts::default();
        for _ in 0..MOST_PLANS {
            let (changes, outcome) = plan(&attempts);
            if changes.is_empty() {
                return Ok(Some(outcome));
            }
            for change in &changes {
                self.make(change, &mut attempts).await?;
            }
        }
        Ok(None)
    }

    /// A refusal is recorded for the status, and the reconcile goes on. Any other failure ends it.
    async fn make(&self, change: &Change, attempts: &mut Attempts) -> Result<(), Failure> {
        let (kind, object, result) = match change {
            Change::Write(kind, write) => (kind, watch::key(write.object()), self.write(*kind, write).await),
            Change::Delete(kind, live) => (kind, live.key(), self.delete(*kind, live).await),
            Change::FindClients { namespaces, addresses } => {
                attempts.with_clients = Some(self.with_clients(namespaces, addresses).await?);
                return Ok(());
            }
            Change::CountPods(pods) => {
                attempts.census = Some(self.census(pods).await?);
                return Ok(());
            }
            Change::CheckUse(check) => {
                attempts.in_use = Some(self.is_in_use(check).await?);
                return Ok(());
            }
        };
        let refusal = match result {
            Ok(()) => None,
            Err(Failure::Refused(problem)) => Some(problem),
            Err(failure) => return Err(failure),
        };
        attempts.record(*kind, object, refusal);
        Ok(())
    }

    /// Workspaces and pools take their turns apart.
    pub(super) fn rollout_of(&self, owner: &Owner) -> &Mutex<Rollout> {
        match owner {
            Owner::Workspace(_) => &self.rollout,
            Owner::Pool(_) => &self.pool_rollout,
        }
    }

    pub(super) fn rollout_state(&self, owner: &Owner) -> RolloutState {
        let rollout = self.rollout_of(owner).lock();
        rollout.state(owner, &self.crashing(&rollout))
    }

    /// Has those reconciled who can have a turn, after a reconcile of `owner` with this result.
    pub(super) fn call_next_in_line(&self, owner: &Owner, result: &Result<Next, Failure>) {
        let mut rollout = self.rollout_of(owner).lock();
        if result.as_ref().is_err_and(|failure| !matches!(failure, Failure::Conflict)) {
            rollout.leave_line(owner);
        }
        for next in rollout.next_in_line(&self.crashing(&rollout)) {
            match next {
                Owner::Workspace(id) => self.reconciles.push(id, Priority::Bulk),
                Owner::Pool(pool) => self.pools.push(pool, Priority::Bulk),
            }
        }
    }

    fn crashing(&self, rollout: &Rollout) -> BTreeSet<Owner> {
        self.replica.index.lock().crashing(rollout.revision(), Timestamp::now())
    }
}
