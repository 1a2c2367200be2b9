//! The installed manager: its settings, and the health of its pods and of the syncers beside it.

use clap::Parser;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::{ResourceExt, api::ListParams};

use super::{Cluster, finding::Finding};
use crate::model::{
    flags::Flags,
    labels::MANAGER_PODS,
    names::MANAGER,
    pod::{UNFINISHED, is_ready, problem},
    problem::{Problem, Reason},
};

pub(super) struct Manager {
    /// A ready pod's, since after a bad upgrade the old pods are the ones at work. Else the Deployment's.
    spec: PodSpec,
    pub(super) health: Vec<Finding>,
}

impl Manager {
    /// `None` if it is not installed.
    pub(super) async fn find(cluster: &Cluster) -> kube::Result<Option<Self>> {
        let Some(deployment) = cluster.within::<Deployment>(&cluster.sync_target).get_opt(MANAGER).await? else {
            return Ok(None);
        };
        let (health, pods) = match cluster.pods(MANAGER_PODS, UNFINISHED).await {
            Ok(pods) => (health(&cluster.sync_target, &pods), pods),
            Err(error) => (vec![Finding::not_checked("the manager's pods", &error.into())], Vec::new()),
        };
        let at_work = pods.into_iter().filter(is_ready).max_by_key(ResourceExt::creation_timestamp);
        let spec = at_work.and_then(|pod| pod.spec).or_else(|| deployment.spec?.template.spec);
        Ok(Some(Self { spec: spec.unwrap_or_default(), health }))
    }

    pub(super) fn account(&self) -> &str {
        self.spec.service_account_name.as_deref().unwrap_or("default")
    }

    pub(super) fn flags(&self) -> Result<Flags, Box<Finding>> {
        let args = self.spec.containers.first().and_then(|container| container.args.as_deref());
        let read = || {
            let mut flags = Flags::try_parse_from(args.unwrap_or_default())?;
            flags.nameserver.complete("")?;
            anyhow::Ok(flags)
        };
        read().map_err(|error| {
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            Box::new(Finding::warning(
                Reason::NotChecked,
                format!("cannot read the manager's flags, so of the rest only the workspaces are checked: {cause}"),
                "correct the flag, or use the dns-manager version that the cluster runs",
            ))
        })
    }
}

/// The namespaces in which a manager is installed.
pub(super) async fn sync_targets(cluster: &Cluster) -> kube::Result<Vec<String>> {
    let named = ListParams::default().fields(&format!("metadata.name={MANAGER}"));
    Ok(cluster.all::<Deployment>().list_metadata(&named).await?.iter().filter_map(ResourceExt::namespace).collect())
}

pub(super) async fn syncers(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    let pods = cluster.pods("app.kubernetes.io/name=spec-syncer", UNFINISHED).await?;
    Ok(pods
        .iter()
        .filter_map(|pod| trouble(pod, Reason::SyncerFailing, "correct its entry in the chart value syncers"))
        .collect())
}

fn health(sync_target: &str, pods: &[Pod]) -> Vec<Finding> {
    let summary = match pods.iter().filter(|pod| is_ready(pod)).count() {
        0 => {
            let remedy = format!("see `kubectl -n {sync_target} describe deployment {MANAGER}`, and any fault below");
            Finding::error(Reason::ManagerDown, "no replica of the manager is ready", remedy)
        }
        ready => Finding::ok("Manager", format!("ready replicas: {ready}")),
    };
    let remedy = "correct the chart's values, or roll the upgrade back";
    [summary].into_iter().chain(pods.iter().filter_map(|pod| trouble(pod, Reason::ManagerFailing, remedy))).collect()
}

/// An error if the kubelet says why the pod is not ready. Otherwise it may only be starting.
fn trouble(pod: &Pod, reason: Reason, remedy: &str) -> Option<Finding> {
    if is_ready(pod) {
        return None;
    }
    Some(match problem(pod).filter(|problem| problem.reason != Reason::Starting) {
        Some(problem) => Finding::of(Problem { reason, ..problem }, remedy),
        None => {
            let remedy = "if that lasts, see `kubectl describe` of it, and its log";
            Finding::warning(Reason::PodNotReady, format!("pod {} is not ready", pod.name_any()), remedy)
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(ready: bool, state: Value) -> Pod {
        let status = json!({
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [{"ready": ready, "state": state}],
        });
        serde_json::from_value(json!({"metadata": {"name": "p"}, "status": status})).unwrap()
    }

    #[test]
    fn a_pod_that_is_not_ready_shows_even_beside_one_that_is() {
        let waiting = |reason| pod(false, json!({"waiting": {"reason": reason}}));
        let ready = || pod(true, json!({"running": {}}));
        for (pods, expected) in [
            (vec![], "ManagerDown"),
            (vec![ready()], "Manager"),
            (vec![waiting("ErrImagePull")], "ManagerDown ManagerFailing"),
            (vec![ready(), pod(false, json!({"terminated": {"exitCode": 2}}))], "Manager ManagerFailing"),
            (vec![ready(), waiting("ContainerCreating")], "Manager PodNotReady"),
            (vec![ready(), pod(false, json!({"running": {}}))], "Manager PodNotReady"),
        ] {
            let causes: Vec<_> = health("home", &pods).into_iter().map(|finding| finding.cause).collect();
            assert_eq!(causes.join(" "), expected);
        }
    }
}
