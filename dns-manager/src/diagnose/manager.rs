//! The installed manager: its settings, and the health of its pods and of the syncers beside it.

use clap::Parser;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec},
};
use kube::{ResourceExt, api::ListParams};

use super::{Cluster, finding::Finding};
use crate::{
    index::pod::PodRow,
    labels::{MANAGER_NAME, MANAGER_PODS},
    plan::Problem,
    settings::Settings,
};

pub(super) struct Manager {
    /// A ready pod's, since after a bad upgrade the old pods are the ones at work. Else the Deployment's.
    spec: PodSpec,
    pods: Vec<PodRow>,
}

impl Manager {
    /// `None` if it is not installed.
    pub(super) async fn find(cluster: &Cluster) -> kube::Result<Option<Self>> {
        let Some(deployment) = cluster.within::<Deployment>(&cluster.home).get_opt(MANAGER_NAME).await? else {
            return Ok(None);
        };
        let pods = pods(cluster, MANAGER_PODS).await?;
        let ready = pods.iter().filter(|pod| PodRow::from((*pod).clone()).ready);
        let at_work = ready.max_by_key(|pod| pod.creation_timestamp()).and_then(|pod| pod.spec.clone());
        let spec = at_work.or_else(|| deployment.spec?.template.spec).unwrap_or_default();
        Ok(Some(Self { spec, pods: pods.into_iter().map(PodRow::from).collect() }))
    }

    pub(super) fn account(&self) -> &str {
        self.spec.service_account_name.as_deref().unwrap_or("default")
    }

    pub(super) fn settings(&self) -> Result<Settings, Finding> {
        let args = self.spec.containers.first().and_then(|container| container.args.as_deref());
        Settings::try_parse_from(args.unwrap_or_default()).map_err(|error| {
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            Finding::warning(
                "NotChecked",
                format!("cannot read the manager's flags, which the other checks need: {cause}"),
                "correct the flag, or use the dns-manager version that the cluster runs",
            )
        })
    }

    pub(super) fn health(&self, home: &str) -> Finding {
        let ready = self.pods.iter().filter(|pod| pod.ready).count();
        let see = format!("see `kubectl -n {home} describe deployment,pods -l {MANAGER_PODS}`, and the pods' logs");
        let mend = "correct the chart's values, or roll the upgrade back";
        match (ready, self.pods.iter().find_map(fault)) {
            (0, None) => Finding::error("ManagerDown", "no replica of the manager is ready", see),
            (0, Some(fault)) => Finding::reported("ManagerDown", &format!("no replica is ready: {fault}"), mend),
            (_, Some(fault)) => Finding::reported("ManagerFailing", &format!("{ready} ready, but {fault}"), mend),
            (_, None) => Finding::ok("Manager", format!("ready replicas: {ready}")),
        }
    }
}

/// The namespaces in which a manager is installed.
pub(super) async fn homes(cluster: &Cluster) -> kube::Result<Vec<String>> {
    let named = ListParams::default().fields(&format!("metadata.name={MANAGER_NAME}"));
    Ok(cluster.all::<Deployment>().list_metadata(&named).await?.iter().filter_map(ResourceExt::namespace).collect())
}

pub(super) async fn syncers(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    let pods = pods(cluster, "app.kubernetes.io/name=spec-syncer").await?.into_iter().map(PodRow::from);
    let finding =
        |fault: &str| Finding::reported("SyncerFailing", fault, "correct its entry in the chart value syncers");
    Ok(pods.filter_map(|pod| fault(&pod).map(finding)).collect())
}

async fn pods(cluster: &Cluster, selector: &str) -> kube::Result<Vec<Pod>> {
    Ok(cluster.within(&cluster.home).list(&ListParams::default().labels(selector)).await?.items)
}

/// What keeps a pod from running, unless it is only starting.
fn fault(pod: &PodRow) -> Option<&str> {
    pod.problem.as_ref().filter(|problem| problem.reason != Problem::STARTING).map(|problem| problem.message.as_str())
}
