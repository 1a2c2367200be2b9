//! `dns-manager wait`: the gate, for scripts.

use std::time::Duration;

use daemon::process::{one_line, print};
use dns_gate::{Gate, Shut, WorkspaceDNS, WorkspaceId, condition::ANNOTATION_ACCEPTED};
use kube::{Api, Client};
use tokio::time::{Instant, timeout, timeout_at};

use crate::model::problem::Reason;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The workspace's name or ID; it need not exist yet
    #[arg(required_unless_present = "all")]
    workspace: Option<String>,
    /// Instead, wait until the manager and every nameserver run the newest settings
    #[arg(long, env = "WAIT_ALL", conflicts_with_all = ["workspace", "for_namespace"])]
    all: bool,
    /// Also wait until the mapping holds this host namespace
    #[arg(long, env = "FOR_NAMESPACE", value_name = "HOST_NAMESPACE", value_delimiter = ',')]
    for_namespace: Vec<String>,
    /// When to give up; 0 checks once
    #[arg(long, env = "TIMEOUT", default_value = "5m", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// However short the timeout, the first read gets this long.
const FIRST_READ: Duration = Duration::from_secs(3);
/// Time does not mend unusable settings. But they may have just been corrected, and a new leader takes 10 s to act.
const CORRECTION_SEEN: Duration = Duration::from_secs(15);
const FOREVER: Duration = Duration::from_secs(10 * 365 * 86400);

pub(super) async fn run(client: Client, sync_target: &str, options: Options) -> anyhow::Result<bool> {
    let deadline = Instant::now() + options.timeout.min(FOREVER);
    let Some(id) = options.workspace.as_deref().map(WorkspaceId::from_name_or_id) else {
        return super::wait_all::run(&client, sync_target, deadline).await;
    };
    let resources = Api::<WorkspaceDNS>::namespaced(client.clone(), sync_target);
    let mut gate = Gate::watch(client, sync_target, &id);
    let _ = timeout(FIRST_READ, gate.changed()).await;
    let mut shown = String::new();
    let mut unusable_since = None;
    loop {
        let shut = match check(&gate, &options.for_namespace) {
            Ok(address) => {
                warn_of_unused_annotation(&gate);
                return print(address + "\n").map(|()| true);
            }
            Err(shut) => shut,
        };
        // The watch keeps its errors to itself, so ask once to learn the cause.
        let reason = if shut == Shut::Unread
            && let Err(error) = resources.get_opt(id.as_str()).await
        {
            format!("cannot read WorkspaceDNS {sync_target}/{id}: {}", one_line(&error))
        } else {
            shut.to_string()
        };
        if reason != shown && Instant::now() < deadline {
            eprintln!("waiting: {reason}");
        }
        let is_unusable =
            matches!(&shut, Shut::NotReady { reason, .. } if *reason == Reason::SettingsUnusable.to_string());
        unusable_since = is_unusable.then(|| unusable_since.unwrap_or_else(Instant::now));
        let deadline = unusable_since.map_or(deadline, |since| deadline.min(since + CORRECTION_SEEN));
        if timeout_at(deadline, gate.changed()).await.is_err() {
            anyhow::ensure!(shut != Shut::Unread, reason);
            eprintln!("dns-manager: the gate of workspace {id} is still shut: {reason}");
            return Ok(false);
        }
        shown = reason;
    }
}

/// The nameserver's first address.
fn check(gate: &Gate, namespaces: &[String]) -> Result<String, Shut> {
    let resource = gate.resource()?;
    namespaces.iter().try_for_each(|namespace| resource.gate(namespace).map(drop))?;
    resource.ready()?.nameservers.first().cloned().ok_or(Shut::Unobserved)
}

/// A running workspace keeps its last good settings, but a pipeline should learn that its new ones are not in use.
fn warn_of_unused_annotation(gate: &Gate) {
    if let Ok(resource) = gate.resource()
        && let Some(refused) = resource.condition(ANNOTATION_ACCEPTED).filter(|found| found.status != "True")
    {
        eprintln!("warning: {}", refused.message);
    }
}
