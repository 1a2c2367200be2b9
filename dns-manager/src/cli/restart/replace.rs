//! Replaces one workload's pods, and waits until it has come back.

use std::time::Duration;

use anyhow::{Context, bail};
use daemon::list;
use dns_gate::{Shut, WorkspaceDNS};
use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::Pod, policy::v1::PodDisruptionBudget},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, Preconditions},
    core::Selector,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    progress::{self, Before, Next, PodState},
    survey::Restart,
    wanted::Wanted,
    workload::{Controller, Method, Workload, WorkloadId, controller_of},
};
use crate::model::{names, object::Kind, pod};

const INTERVAL: Duration = Duration::from_secs(1);
/// A wait that is shorter than this is not worth a line.
const QUIET: Duration = Duration::from_secs(10);
/// The annotation that `kubectl rollout restart` sets, which GitOps tools know to leave alone.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) async fn run(
    client: &Client,
    sync_target: &str,
    restart: &Restart,
    timeout: Duration,
) -> anyhow::Result<()> {
    let id = &restart.workload.id;
    let mut patience = Patience::new(id, timeout);
    let wanted = loop {
        match wanted_now(client, sync_target, &id.namespace, &restart.wanted).await? {
            NewPods::Get(wanted) => break wanted,
            NewPods::LackDns(cause) => patience.wait(cause).await?,
        }
    };
    let replacement = Replacement { client, id, wanted };
    let Some((workload, pods)) = replacement.look().await? else { return Ok(()) };
    let before = Before::new(&pods);
    if before.old_pods_among(&pods) == 0 {
        return Ok(());
    }
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), &id.namespace);
    let method = workload.method(&budgets.list(&ListParams::default()).await?.items);
    if method == Method::Rollout {
        replacement.start_rollout().await?;
    }
    replacement.follow(method, &before, Patience::new(id, timeout)).await
}

/// What would become of pods that were created now.
enum NewPods {
    Get(Wanted),
    /// With the cause.
    LackDns(String),
}

async fn wanted_now(client: &Client, sync_target: &str, namespace: &str, surveyed: &Wanted) -> kube::Result<NewPods> {
    let Wanted::Nameserver { workspace, .. } = surveyed else {
        let isolation = Kind::NetworkPolicy.api(client, namespace).get_metadata_opt(names::ISOLATION_POLICY).await?;
        return Ok(match isolation {
            Some(_) => NewPods::LackDns(format!(
                "NetworkPolicy {} keeps its pods from the host's DNS",
                names::ISOLATION_POLICY
            )),
            None => NewPods::Get(surveyed.clone()),
        });
    };
    let object = Kind::WorkspaceDNS.api(client, sync_target).get_opt(workspace.as_str()).await?;
    let resource = object.map(|object| WorkspaceDNS::read(&object).0);
    Ok(match resource.as_ref().map_or(Err(Shut::NoWorkspace), |resource| resource.gate(namespace)) {
        Ok(_) => NewPods::Get(Wanted::nameserver(workspace, resource.as_ref(), namespace)),
        Err(shut) => NewPods::LackDns(format!("the gate is shut: {shut}")),
    })
}

struct Replacement<'a> {
    client: &'a Client,
    id: &'a WorkloadId,
    wanted: Wanted,
}

impl Replacement<'_> {
    async fn follow(&self, method: Method, before: &Before, mut patience: Patience<'_>) -> anyhow::Result<()> {
        let mut fewest_old = usize::MAX;
        let mut most_ready_new = 0;
        while let Some((workload, pods)) = self.look().await? {
            // A pod that keeps crashing changes the counts too, so only a new record is progress.
            let old = before.old_pods_among(&pods);
            let ready_new = progress::ready(&pods).saturating_sub(old);
            if old < fewest_old || ready_new > most_ready_new {
                patience.renew();
            }
            fewest_old = fewest_old.min(old);
            most_ready_new = most_ready_new.max(ready_new);

            let cause = match before.next(method, &pods, workload.desired()) {
                Next::Done if method == Method::Evictions || workload.is_rolled_out() => break,
                Next::Done => "its rollout has not ended".to_owned(),
                Next::Wait(cause) => cause,
                Next::Evict(pod) => self.evict(pod).await?,
                Next::StillLacking(pod) => {
                    bail!("its new pod {} has the wrong DNS settings too; run `dns-manager doctor`", pod.name)
                }
            };
            patience.wait(cause).await?;
        }
        Ok(())
    }

    /// The workload and its pods. `None` if it has been deleted.
    async fn look(&self) -> anyhow::Result<Option<(Workload, Vec<PodState>)>> {
        let Some(object) = self.id.api(self.client).get_opt(&self.id.name).await? else { return Ok(None) };
        let mut workload = Workload::new(self.id.clone(), object);
        let selected = ListParams::default().labels_from(&Selector::try_from(workload.selector())?);
        let owners = self.owners_of_pods(&workload, &selected).await?;
        let if_controlled = |pod: Pod| {
            // A selector may also pick another workload's pods.
            if !owners.contains(&controller_of(&pod.metadata)?.uid) {
                return None;
            }
            workload.has_pod_with(pod.labels().clone());
            Some(PodState {
                name: pod.name_any(),
                uid: pod.uid().unwrap_or_default(),
                is_ready: pod::is_ready(&pod),
                is_terminating: pod.metadata.deletion_timestamp.is_some(),
                lacks_settings: self.wanted.is_lacking_in(&pod),
            })
        };
        let pods = list::filter_map(&self.pods(), selected.fields(pod::UNFINISHED), if_controlled).await?;
        Ok(Some((workload, pods)))
    }

    /// The UIDs that a workload's pods name as their controller's: its own, or its ReplicaSets'.
    async fn owners_of_pods(&self, workload: &Workload, selected: &ListParams) -> kube::Result<Vec<String>> {
        if self.id.controller != Controller::Deployment {
            return Ok(vec![workload.uid().to_owned()]);
        }
        let sets =
            Api::<ReplicaSet>::namespaced(self.client.clone(), &self.id.namespace).list_metadata(selected).await?;
        let own = sets
            .into_iter()
            .filter(|set| controller_of(&set.metadata).is_some_and(|owner| owner.uid == workload.uid()));
        Ok(own.filter_map(|set| set.metadata.uid).collect())
    }

    async fn start_rollout(&self) -> anyhow::Result<()> {
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: Timestamp::now()}}}}});
        let params = PatchParams { field_manager: Some(names::MANAGER.into()), ..PatchParams::default() };
        let patched = self.id.api(self.client).patch(&self.id.name, &params, &Patch::Merge(patch)).await;
        patched.map(drop).context("cannot start its rollout")
    }

    /// Returns what is waited for next.
    async fn evict(&self, pod: &PodState) -> anyhow::Result<String> {
        // A StatefulSet's new pod has the old one's name.
        let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
        match self.pods().evict(&pod.name, &EvictParams { delete_options, ..EvictParams::default() }).await {
            Err(kube::Error::Api(status)) if status.code == 429 => {
                Ok(format!("a disruption budget does not let pod {} go", pod.name))
            }
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {
                Ok(format!("pod {} has gone", pod.name))
            }
            Err(error) => Err(error).with_context(|| format!("cannot evict pod {}", pod.name)),
            Ok(_) => Ok(format!("pod {} is stopping", pod.name)),
        }
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.id.namespace)
    }
}

/// Bounds a wait without progress, and says what is waited for.
struct Patience<'a> {
    id: &'a WorkloadId,
    timeout: Duration,
    last_progress: Instant,
    shown: String,
}

impl<'a> Patience<'a> {
    fn new(id: &'a WorkloadId, timeout: Duration) -> Self {
        Self { id, timeout, last_progress: Instant::now(), shown: String::new() }
    }

    fn renew(&mut self) {
        self.last_progress = Instant::now();
    }

    async fn wait(&mut self, cause: String) -> anyhow::Result<()> {
        let waited = self.last_progress.elapsed();
        if waited >= self.timeout {
            bail!("after {} without progress, {cause}", humantime::format_duration(self.timeout));
        }
        if waited >= QUIET && cause != self.shown {
            eprintln!("waiting for {}: {cause}", self.id);
            self.shown = cause;
        }
        sleep(INTERVAL).await;
        Ok(())
    }
}
