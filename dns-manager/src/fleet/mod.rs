//! `dns-manager run`: watches feed the index, and the leader works off the tasks that come out.

mod cleanup;
mod events;
mod metrics;
mod reconcile;
mod start;
mod status;
mod watches;
pub(crate) mod write;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use daemon::queue::{Next, Queue};
use kube::Client;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};

use self::metrics::Metrics;
pub(crate) use self::start::run;
use crate::{
    WorkspaceId,
    admission::{self, certificate::Served},
    home::Home,
    index::{Event, Index, Task},
    plan::rollout::Rollout,
    settings::{Feature, Settings},
};

/// One replica. Each keeps the whole index, so that any can serve admission, or lead at a moment's notice.
pub(crate) struct Manager {
    pub(crate) client: Client,
    pub(crate) settings: Arc<Settings>,
    pub(crate) home: Home,
    pub(crate) index: Mutex<Index>,
    /// Wakes the pods that wait in admission.
    pub(crate) index_changed: Notify,
    pub(crate) certificate: Arc<Served>,
    pub(crate) metrics: Metrics,
    leading: watch::Receiver<bool>,
    /// Nothing is decided before every watch has completed a list.
    synced: watch::Sender<bool>,
    leaving: AtomicBool,
    leader_tasks: Queue<Task>,
    replica_tasks: Queue<Task>,
    rollout: Mutex<Rollout>,
    /// For workspaces about to turn ready: when their first endpoint did.
    serving_since: Mutex<HashMap<WorkspaceId, Instant>>,
}

impl Manager {
    fn new(client: Client, settings: Settings, home: Home, leading: watch::Receiver<bool>) -> Self {
        let settings = Arc::new(settings);
        Self {
            index: Index::new(settings.clone(), home.clone()).into(),
            rollout: Rollout::new(&settings.nameserver, settings.max_concurrent_rollouts.into()).into(),
            client,
            settings,
            home,
            index_changed: Notify::new(),
            certificate: Arc::default(),
            metrics: Metrics::new(),
            leading,
            synced: watch::Sender::new(false),
            leaving: AtomicBool::new(false),
            leader_tasks: Queue::default(),
            replica_tasks: Queue::default(),
            serving_since: Mutex::default(),
        }
    }

    pub(crate) fn leads(&self) -> bool {
        *self.leading.borrow()
    }

    fn observe(&self, event: Event) {
        let tasks = self.index.lock().apply(event);
        if !tasks.is_empty() {
            self.index_changed.notify_waiters();
            let (ours, leaders): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| *task == Task::Webhook);
            self.replica_tasks.extend(ours);
            self.leader_tasks.extend(leaders);
        }
    }

    async fn work(&self, task: &Task) -> Next {
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
        if *task != Task::Webhook && self.leading.clone().wait_for(|leading| *leading).await.is_err() {
            return Next::Idle;
        }
        let start = Instant::now();
        let result = match task {
            Task::Workspace(id) => self.reconcile(id).await,
            Task::Report(namespace) => self.report_broken(namespace).await,
            Task::Ungate(namespace) => admission::ungate::lift_gates(self, namespace).await,
            Task::Webhook => admission::registration::maintain(self).await,
        };
        self.metrics.reconcile_seconds.observe(start.elapsed().as_secs_f64());
        result.unwrap_or_else(|failure| {
            // The watch is about to deliver what we lost the race to.
            if !matches!(failure, write::Failure::Stale) {
                self.metrics.reconcile_errors.inc();
                tracing::warn!(?task, error = %failure, "failed; will try again");
            }
            Next::Retry
        })
    }
}

impl daemon::http::Observed for Manager {
    fn ready(&self) -> Result<(), &'static str> {
        if self.leaving.load(Relaxed) {
            Err("shutting down")
        } else if !*self.synced.borrow() {
            Err("waiting for the first lists from the API server")
        } else if self.index.lock().runs(Feature::Admission) && self.certificate.current().is_none() {
            Err("waiting for the webhook's certificate and configuration")
        } else {
            Ok(())
        }
    }

    fn metrics(&self) -> &Registry {
        self.metrics.refresh(&self.index.lock(), self.leads())
    }
}
