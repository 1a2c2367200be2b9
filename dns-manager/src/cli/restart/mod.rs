//! `dns-manager restart`: recreates the pods whose DNS settings are not those that a new pod would get.
//!
//! A pod's DNS settings cannot change. So this is the last step of adopting a namespace, and the first of backing out.

mod progress;
mod replace;
mod survey;
mod wanted;
mod workload;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::ensure;
use daemon::process::{one_line, print};
use dns_gate::WorkspaceId;
use futures::{TryStreamExt, stream};
use kube::Client;
use tokio::time::{Instant, sleep};

use self::{
    survey::{Restart, Survey},
    wanted::Wanted,
};

/// Each look lists every pod of the cluster.
const STOPPING_INTERVAL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The workspace's name or ID
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    workspace: Option<String>,
    /// Every workspace
    #[arg(long, env = "DNS_MANAGER_ALL")]
    all: bool,
    /// Only say what would be done
    #[arg(long, env = "DNS_MANAGER_DRY_RUN")]
    dry_run: bool,
    /// How many workloads to restart at a time
    #[arg(long, env = "DNS_MANAGER_CONCURRENCY", default_value_t = 3, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How long a workload may make no progress before it counts as not coming back
    #[arg(long, env = "DNS_MANAGER_TIMEOUT", default_value = "5m", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// Returns whether every workload came back, and no pod stays with a nameserver that it is to leave.
pub(super) async fn run(client: Client, sync_target: &str, options: Options) -> anyhow::Result<bool> {
    let workspace = options.workspace.as_deref().map(WorkspaceId::from_name_or_id);
    let Survey { restarts, left, stopping } = survey::take(&client, sync_target, workspace.as_ref()).await?;
    let total = restarts.len();
    let mut restarted = total;
    if options.dry_run {
        for restart in &restarts {
            print(format!("would restart {restart}\n"))?;
        }
    } else {
        restarted = restart_all(&client, sync_target, &restarts, &options).await?;
        let is_backing_out = restarts.iter().any(|restart| matches!(restart.wanted, Wanted::Host { .. }));
        if restarted == total && (is_backing_out || !stopping.is_empty()) {
            await_stopping_pods(&client, sync_target, workspace.as_ref(), options.timeout).await?;
        }
    }
    for pod in &left {
        print(format!("left {}\n", pod.line))?;
    }
    let verb = if options.dry_run { "would restart" } else { "restarted" };
    print(format!("{verb} {restarted} of {total} workloads; pods left to recreate by other means: {}\n", left.len()))?;
    let some_stay = left.iter().any(|pod| pod.is_leaving);
    if some_stay {
        eprintln!("some of those pods still ask a nameserver, and would lose their DNS if you removed it");
    }
    Ok(restarted == total && (options.dry_run || !some_stay))
}

/// A pod looks names up until its end, so the nameserver that it leaves must stay that long.
async fn await_stopping_pods(
    client: &Client,
    sync_target: &str,
    workspace: Option<&WorkspaceId>,
    timeout: Duration,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + timeout;
    while let [pod, ..] = &survey::take(client, sync_target, workspace).await?.stopping[..] {
        ensure!(Instant::now() < deadline, "pod {pod} is still stopping, and asks its nameserver until it has gone");
        sleep(STOPPING_INTERVAL).await;
    }
    Ok(())
}

/// Starts no more once one has failed. Returns how many came back.
async fn restart_all(
    client: &Client,
    sync_target: &str,
    restarts: &[Restart],
    options: &Options,
) -> anyhow::Result<usize> {
    let total = restarts.len();
    let started = Cell::new(0);
    let restarted = Cell::new(0);
    let has_failed = Cell::new(false);
    let run_lane = async |lane: Vec<&Restart>| {
        for restart in lane.into_iter().take_while(|_| !has_failed.get()) {
            started.update(|count| count + 1);
            let place = format!("[{}/{total}]", started.get());
            print(format!("{place} restarting {restart}\n"))?;
            match replace::run(client, sync_target, restart, options.timeout).await {
                Ok(()) => {
                    restarted.update(|count| count + 1);
                    print(format!("{place} {} is back\n", restart.workload.id))?;
                }
                Err(error) => {
                    has_failed.set(true);
                    let cause = one_line(error.as_ref());
                    eprintln!("{place} {} did not come back, so no more are started: {cause}", restart.workload.id);
                }
            }
        }
        anyhow::Ok(())
    };
    let lanes = stream::iter(lanes(restarts).into_iter().map(Ok));
    lanes.try_for_each_concurrent(usize::from(options.concurrency), run_lane).await?;
    Ok(restarted.get())
}

/// Two workloads may share a disruption budget, so those that have one take turns within their namespace.
fn lanes(restarts: &[Restart]) -> Vec<Vec<&Restart>> {
    let mut lanes = Vec::new();
    let mut under_budgets = BTreeMap::<&str, Vec<&Restart>>::new();
    for restart in restarts {
        if restart.has_budget {
            under_budgets.entry(&restart.workload.id.namespace).or_default().push(restart);
        } else {
            lanes.push(vec![restart]);
        }
    }
    lanes.extend(under_budgets.into_values());
    lanes
}
