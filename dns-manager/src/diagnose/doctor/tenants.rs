//! The workspaces and their member namespaces, and the check of those.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ListParams};

use crate::{
    WorkspaceDNS,
    diagnose::{
        Cluster, conditions,
        finding::{Finding, some_of},
        list_workspaces, manager,
        nameserver::Nameserver,
    },
    labels,
    membership::{Membership, Workspace},
    settings::Settings,
};

/// How many workspaces' pods are asked about their state. Those that are not ready go first.
const EXAMINED: usize = 10;

pub(super) struct Tenants {
    /// By host namespace.
    pub(super) members: BTreeMap<String, Workspace>,
    /// Those of the sync-target namespace, by which policies select it.
    pub(super) home_labels: BTreeMap<String, String>,
    /// Why each namespace that is meant to be a member is none.
    broken: Vec<String>,
    resources: BTreeMap<String, WorkspaceDNS>,
}

impl Tenants {
    pub(super) async fn read(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Self> {
        let mut tenants = Self {
            members: BTreeMap::new(),
            home_labels: [(labels::NAMESPACE_NAME.into(), cluster.home.clone())].into(),
            broken: Vec::new(),
            resources: cluster.workspaces().await?.into_iter().map(|found| (found.name_any(), found)).collect(),
        };
        for namespace in cluster.all::<Namespace>().list_metadata(&ListParams::default()).await? {
            match settings.rules.membership(&namespace.metadata, &cluster.home) {
                Membership::Member(workspace, _) if namespace.metadata.deletion_timestamp.is_none() => {
                    tenants.members.insert(namespace.name_any(), workspace);
                }
                Membership::Broken(_, reason) => tenants.broken.push(reason),
                _ if namespace.name_any() == cluster.home => tenants.home_labels = namespace.labels().clone(),
                _ => {}
            }
        }
        Ok(tenants)
    }

    pub(super) fn resource_of(&self, namespace: &str) -> Option<&WorkspaceDNS> {
        self.resources.get(self.members.get(namespace)?.id.as_str())
    }

    pub(super) fn a_ready_namespace(&self) -> Option<&str> {
        let is_open = |name: &&str| self.resource_of(name).is_some_and(|resource| resource.gate(name).is_ok());
        self.members.keys().map(String::as_str).find(is_open)
    }

    pub(super) async fn check(&self, cluster: &Cluster) -> Vec<Finding> {
        let (ready, unready): (Vec<_>, Vec<_>) = self.resources.values().partition(|found| found.ready().is_ok());
        let (total, members) = (self.resources.len(), self.members.len());
        let summary = format!("{} of {total} are ready, with {members} member namespaces", ready.len());
        let mut findings = vec![Finding::ok("Workspaces", summary)];
        let broken = self.broken.iter();
        findings.extend(broken.map(|reason| Finding::reported("InvalidMembership", reason, "correct its labels")));
        let resources = [unready, ready].concat();
        findings.extend(resources.iter().flat_map(|resource| conditions::findings(resource)));
        for id in resources.iter().take(EXAMINED).map(|resource| resource.name_any()) {
            match Nameserver::find(cluster, &id).await {
                Ok(Some(nameserver)) => findings.extend(nameserver.examine().await),
                Ok(None) => {}
                Err(error) => findings.push(Finding::not_checked(&format!("the nameserver of {id}"), &error)),
            }
        }
        findings
    }
}

/// WorkspaceDNS objects that were written where no manager looks.
pub(super) async fn misplaced(cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
    let (resources, mut homes) = (list_workspaces(&cluster.all()).await?, manager::homes(cluster).await?);
    homes.push(cluster.home.clone());
    let unseen = resources.iter().filter(|resource| resource.status.is_none()).map(daemon::watch::key);
    let names =
        some_of(unseen.filter(|(namespace, _)| !homes.contains(namespace)).map(|key| format!("{}/{}", key.0, key.1)));
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let message = format!("these WorkspaceDNS objects have no effect, since no manager runs beside them: {names}");
    Ok(vec![Finding::warning("MisplacedWorkspaceDNS", message, format!("move them to namespace {}", cluster.home))])
}
