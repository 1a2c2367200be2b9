//! `dns-manager wait --all`: waits until an upgrade has reached every nameserver.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use daemon::{list, process::print};
use dns_gate::{WorkspaceDNS, condition::UP_TO_DATE};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
};
use tokio::time::{Instant, sleep_until};

use crate::model::{
    labels, names,
    object::{Kind, Owned},
    pod,
    problem::Reason,
};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run(client: &Client, sync_target: &str, deadline: Instant) -> anyhow::Result<bool> {
    let mut shown = String::new();
    loop {
        let Some(reason) = pending(client, sync_target).await? else {
            return print("every nameserver runs the newest settings\n").map(|()| true);
        };
        if Instant::now() >= deadline {
            eprintln!("dns-manager: the fleet has not rolled out: {reason}");
            return Ok(false);
        }
        if reason != shown {
            eprintln!("waiting: {reason}");
        }
        shown = reason;
        sleep_until(deadline.min(Instant::now() + INTERVAL)).await;
    }
}

/// What has yet to happen, if anything has. The statuses alone cannot say, since they may be the last manager's.
async fn pending(client: &Client, sync_target: &str) -> anyhow::Result<Option<String>> {
    let Some(Newest { revision, pool_revision, defaults }) = newest(client, sync_target).await? else {
        return Ok(Some("the manager's own pods are being replaced; if that lasts, run `dns-manager doctor`".into()));
    };
    let has_rolled_out = |deployment| {
        let Owned { live, progress, .. } = Owned::new(Kind::Deployment, deployment, None, false);
        let newest = if live.label(labels::POOL).is_some() { &pool_revision } else { &revision };
        let is_current = live.annotation(labels::REVISION) == Some(newest) && live.label(labels::UPGRADING).is_none();
        Some(is_current && progress.is_rolled_out() && progress.available)
    };
    let nameservers = ListParams::default().labels(&format!("{}={}", labels::MANAGED_BY.0, labels::MANAGED_BY.1));
    let all = list::filter_map(&Kind::Deployment.api(client, sync_target), nameservers.clone(), has_rolled_out).await?;
    let done = all.iter().filter(|has| **has).count();
    let if_unseen = |configmap: DynamicObject| {
        let has_seen = configmap.annotations().get(labels::DEFAULTS) == Some(&defaults);
        if has_seen { None } else { configmap.labels().get(labels::WORKSPACE).cloned() }
    };
    let unseen = list::filter_map(&Kind::ConfigMap.api(client, sync_target), nameservers, if_unseen).await?;
    // The statuses are read last, so that each follows a ConfigMap that has the new defaults.
    let if_outdated = |object| {
        let (resource, _) = WorkspaceDNS::read(&object);
        Some((resource.name_any(), resource.condition(UP_TO_DATE).filter(|found| found.status != "True")?.clone()))
    };
    let outdated =
        list::filter_map(&Kind::WorkspaceDNS.api(client, sync_target), ListParams::default(), if_outdated).await?;

    let behind = BTreeSet::from_iter(unseen.iter().chain(outdated.iter().map(|(name, _)| name)));
    let progress = match (done == all.len(), behind.first()) {
        (true, None) => return Ok(None),
        (true, Some(one)) => format!("workspaces without the newest settings: {}, such as {one}", behind.len()),
        (false, _) => format!("{done} of {} nameservers run the newest settings", all.len()),
    };
    Ok(Some(match outdated.iter().find(|(_, found)| Reason::of(found) == Some(Reason::Stalled)) {
        Some((name, stalled)) => format!("{progress}; workspace {name} has stalled: {}", stalled.message),
        None => progress,
    }))
}

struct Newest {
    revision: String,
    pool_revision: String,
    defaults: String,
}

/// What the managers give nameservers, once only new managers run.
async fn newest(client: &Client, sync_target: &str) -> anyhow::Result<Option<Newest>> {
    let deployment = Api::<Deployment>::namespaced(client.clone(), sync_target).get(names::MANAGER).await;
    let deployment = deployment.with_context(|| format!("cannot read the manager's Deployment in {sync_target}"))?;
    let status = deployment.status.unwrap_or_default();
    if status.observed_generation != deployment.metadata.generation || status.replicas != status.updated_replicas {
        return Ok(None);
    }
    let managers = ListParams::default().labels(labels::MANAGER_PODS);
    let pods = Api::<Pod>::namespaced(client.clone(), sync_target).list(&managers).await?;
    Ok(pods.into_iter().filter(pod::is_ready).find_map(|pod| {
        let annotation = |key| pod.annotations().get(key).cloned();
        Some(Newest {
            revision: annotation(labels::REVISION)?,
            pool_revision: annotation(labels::POOL_REVISION)?,
            defaults: annotation(labels::DEFAULTS)?,
        })
    }))
}
