//! What the parts of one running manager share: its clients, its index and its metrics.

mod address;
pub(crate) mod ask;
pub(crate) mod callers;
mod contest;
mod events;
pub(crate) mod metrics;
pub(crate) mod watches;
mod workspace_metrics;
pub(crate) mod write;

use std::{fmt::Debug, sync::Arc, time::Instant};

use daemon::{lease::Leadership, queue::Next};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::{address::Holds, contest::Contests, metrics::Metrics, write::Failure};
use crate::{
    index::Index,
    model::{flags::Flags, sync_target::SyncTarget},
};

/// Each replica keeps the whole index, so that any can serve admission, or lead at once.
pub(crate) struct Replica {
    pub(crate) client: Client,
    /// For all that only the leader may write. It sends nothing once the lease may have passed to another.
    pub(crate) leader_client: Client,
    pub(crate) leadership: Leadership,
    pub(crate) flags: Arc<Flags>,
    pub(crate) sync_target: SyncTarget,
    pub(crate) index: Mutex<Index>,
    /// Wakes the pods that wait in admission.
    pub(crate) index_changed: Notify,
    /// Whether every watch has completed a list. Nothing is decided before that.
    pub(crate) listed: watch::Sender<bool>,
    pub(crate) metrics: Metrics,
    contests: Mutex<Contests>,
    address_holds: Mutex<Holds>,
}

impl Replica {
    pub(crate) fn new(
        client: Client,
        leader_client: Client,
        leadership: Leadership,
        flags: Flags,
        sync_target: SyncTarget,
    ) -> Self {
        let flags = Arc::new(flags);
        Self {
            index: Index::new(flags.clone(), sync_target.clone()).into(),
            client,
            leader_client,
            leadership,
            flags,
            sync_target,
            index_changed: Notify::new(),
            listed: watch::Sender::new(false),
            metrics: Metrics::new(),
            contests: Mutex::default(),
            address_holds: Mutex::default(),
        }
    }

    pub(crate) fn leads(&self) -> bool {
        self.leadership.holds()
    }

    pub(crate) async fn await_lists(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Times a task, and reports its failure.
    pub(crate) async fn measured(&self, task: impl Debug, work: impl Future<Output = Result<Next, Failure>>) -> Next {
        let start = Instant::now();
        let result = work.await;
        self.metrics.reconcile_seconds.observe(start.elapsed().as_secs_f64());
        result.unwrap_or_else(|failure| {
            // After a conflict, the watch is about to deliver the other writer's change.
            if !matches!(failure, Failure::Conflict) {
                self.metrics.reconcile_errors.inc();
                tracing::warn!(?task, error = %failure, "failed; will try again");
            }
            Next::Retry
        })
    }
}
