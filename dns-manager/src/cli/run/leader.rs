//! The leader's work. All of it stops, and all that it remembers goes, when the lease is lost.

use std::{convert::Infallible, sync::Arc};

use daemon::queue::Priority;

use crate::{
    admission::GatedPods,
    cli::retire,
    fleet::Fleet,
    index::{Task, Work},
    model::flags::Feature,
    replica::Replica,
};

pub(super) struct Leader {
    replica: Arc<Replica>,
    fleet: Fleet,
    gated_pods: GatedPods,
}

impl Leader {
    pub(super) async fn take_over(replica: &Arc<Replica>) -> Self {
        replica.await_lists().await;
        let fleet = Fleet::take_over(replica.clone()).await;
        Self { replica: replica.clone(), fleet, gated_pods: GatedPods::new(replica.clone()) }
    }

    pub(super) fn schedule(&self, work: Work) {
        work.urgent.into_iter().for_each(|task| self.push(task, Priority::Urgent));
        work.bulk.into_iter().for_each(|task| self.push(task, Priority::Bulk));
    }

    fn push(&self, task: Task, priority: Priority) {
        match task {
            Task::Workspace(id) => self.fleet.reconciles.push(id, priority),
            Task::Pool(pool) => self.fleet.pools.push(pool, priority),
            Task::ReportNamespace(name) => self.fleet.broken_namespaces.push(name, Priority::Urgent),
            Task::Release(namespace) => self.gated_pods.releases.push(namespace, Priority::Urgent),
            // Every replica does this one, leading or not.
            Task::Webhook => {}
        }
    }

    pub(super) fn queued(&self) -> usize {
        self.fleet.queued() + self.gated_pods.queued()
    }

    /// `kubectl apply` of manifests without isolation prunes nothing, so its policies and its rights both stay.
    async fn remove_leftovers(&self) {
        let replica = &self.replica;
        if replica.flags.enables(Feature::Isolation) {
            return;
        }
        let removed = retire::remove(&replica.leader_client, &replica.sync_target.namespace, Feature::Isolation).await;
        // Where the rights are gone, so are the policies.
        let lacks_rights = |error: &anyhow::Error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) => status.code == 403,
            _ => false,
        };
        if let Some(error) = removed.err().filter(|error| !lacks_rights(error)) {
            tracing::warn!(error = daemon::process::one_line(error.as_ref()), "cannot remove old isolation policies");
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        let resync = async {
            loop {
                self.gated_pods.forget_explanations();
                self.fleet.forget_old_rewrites();
                self.schedule(self.replica.index.lock().all_work());
                self.remove_leftovers().await;
                tokio::time::sleep(self.replica.flags.resync_interval).await;
            }
        };
        tokio::select! {
            never = resync => never,
            never = self.fleet.run() => never,
            never = self.gated_pods.run() => never,
        }
    }
}
