//! One reconcile of one workspace: make the changes, then publish the status.

use daemon::queue::{Next, Priority};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;

use super::Fleet;
use crate::{
    model::{
        memory::{Attempts, Memory},
        owner::Owner,
        snapshot::Snapshot,
    },
    plan::{self, Change, Plan},
    replica::write::Failure,
};

impl Fleet {
    pub(super) async fn reconcile(&self, id: &WorkspaceId) -> Result<Next, Failure> {
        let before = self.replica.index.lock().claims_of(id);
        let result = match self.follow_plans(|attempts| self.plan(id, attempts)).await {
            Ok(Some((snapshot, plan))) => self.publish(&snapshot, plan).await,
            Ok(None) => Ok(Next::Retry),
            Err(failure) => Err(failure),
        };
        // The index takes our own writes in ahead of the watch, whose event then shows nothing of a dropped claim.
        let after = self.replica.index.lock().claims_of(id);
        for seat in before.iter().filter(|seat| !after.contains(seat)) {
            self.pools.push(seat.pool, Priority::Bulk);
        }
        self.call_next_in_line(&Owner::Workspace(id.clone()), &result);
        result
    }

    /// This does not await, so two workspaces can never both take the last free turn.
    fn plan(&self, id: &WorkspaceId, attempts: &Attempts) -> (Vec<Change>, (Snapshot, Plan)) {
        let owner = Owner::Workspace(id.clone());
        let memory = Memory {
            rollout: self.rollout_state(&owner),
            serving_since: self.serving_since.lock().remove(id),
            undeclared_since: self.undeclared_since.lock().remove(id),
            leading_since: self.leading_since,
            undone: self.undone(id),
            attempts: attempts.clone(),
            ..Memory::default()
        };
        let reports = self.reports.lock().get(id).cloned().unwrap_or_default();
        let mut snapshot = self.replica.index.lock().snapshot(id, memory, reports);
        self.replica.index.lock().note_dependencies(&snapshot);
        let notes = snapshot.nameserver.seat().and_then(|seat| self.pool_notes.lock().get(&seat.pool).cloned());
        snapshot.memory.pool = notes.unwrap_or_default();

        let mut plan = plan::plan(&snapshot, Timestamp::now());
        self.rollout_of(&owner).lock().set_place(&owner, plan.place.clone());
        self.serving_since.lock().extend(plan.serving_since.map(|since| (id.clone(), since)));
        self.undeclared_since.lock().extend(plan.undeclared_since.map(|since| (id.clone(), since)));
        (std::mem::take(&mut plan.changes), (snapshot, plan))
    }
}
