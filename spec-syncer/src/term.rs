//! All that the leader does. It stops, and what it remembers goes, when the lease is lost.

use std::{convert::Infallible, time::Duration};

use anyhow::bail;
use daemon::process::one_line;
use tracing::{info, warn};

use crate::{
    host_events,
    node::{self, Endpoint},
    old_copies,
    skim::{self, shape},
    storage_classes,
    sync::Syncer,
    unsynced,
};

/// How many objects are synced at a time.
const CONCURRENCY: usize = 8;
/// As a kubelet's.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// `endpoint` is where this replica serves the kubelet's routes.
pub(crate) async fn run(syncer: &Syncer, endpoint: Option<Endpoint<'_>>) -> anyhow::Result<Infallible> {
    let Syncer { watches, workspace, workspace_names, host, gate, target, .. } = syncer;
    let nodes = skim::client(workspace, &shape::NODE);
    let classes = skim::client(workspace, &shape::STORAGE_CLASS);
    let heartbeat = async || {
        syncer.confirm_workspace().await?;
        node::heartbeat(syncer, &nodes, endpoint).await
    };
    let mirror = async || {
        syncer.confirm_workspace().await?;
        storage_classes::mirror(host, &classes).await
    };
    let work = async {
        // The workspace deletes pods that are bound to a Node that it lacks.
        insist("register the Node", async || node::register(&nodes).await.map(drop)).await;
        insist("relabel older copies", async || old_copies::relabel(syncer).await).await;
        watches.listed().await;
        info!("both API servers are listed; syncing");
        syncer.metrics.leader.set(1);
        watches.queue.run(CONCURRENCY, async |key| syncer.sync(key).await).await
    };
    tokio::select! {
        never = work => Ok(never),
        never = repeat("renew the Node", heartbeat) => Ok(never),
        never = repeat("mirror the storage classes", mirror) => Ok(never),
        () = host_events::follow(syncer) => bail!("the watch of Events ended"),
        () = unsynced::follow(workspace_names) => bail!("a watch ended"),
        () = watches.follow(workspace, host, gate.clone(), target) => bail!("a watch ended"),
    }
}

/// Tries until it succeeds. A lasting failure is logged once.
async fn insist(what: &str, attempt: impl AsyncFn() -> kube::Result<()>) {
    let mut failures = 0;
    while let Err(error) = attempt().await {
        // A first failure may only be a race with another writer.
        if failures == 1 {
            warn!(error = one_line(&error), "cannot {what}; will try again");
        }
        failures = 10.min(failures + 1);
        tokio::time::sleep(Duration::from_millis(300) * failures).await;
    }
}

async fn repeat(what: &str, attempt: impl AsyncFn() -> kube::Result<()>) -> Infallible {
    loop {
        insist(what, &attempt).await;
        tokio::time::sleep(HEARTBEAT).await;
    }
}
