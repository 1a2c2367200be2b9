//! Which namespace belongs to which workspace, and the check of that.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    WorkspaceDNS,
    diagnose::{Cluster, finding::Finding},
    labels,
    membership::{Membership, Workspace},
    settings::Settings,
};

pub(super) struct Tenants {
    /// Every namespace of the host.
    pub(super) namespaces: Vec<ObjectMeta>,
    /// By host namespace.
    pub(super) members: BTreeMap<String, Workspace>,
    /// Those of the sync-target namespace, by which policies select it.
    pub(super) home_labels: BTreeMap<String, String>,
    /// Why each namespace that is meant to be a member is none.
    broken: Vec<String>,
    /// By ID.
    pub(super) resources: BTreeMap<String, WorkspaceDNS>,
}

impl Tenants {
    pub(super) async fn read(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Self> {
        let mut tenants = Self {
            members: BTreeMap::new(),
            home_labels: [(labels::NAMESPACE_NAME.into(), cluster.home.clone())].into(),
            broken: Vec::new(),
            resources: cluster.workspaces().await?.into_iter().map(|found| (found.name_any(), found)).collect(),
            namespaces: cluster.namespaces().await?,
        };
        for namespace in &tenants.namespaces {
            let name = namespace.name.clone().unwrap_or_default();
            match settings.rules.membership(namespace, &cluster.home) {
                Membership::Member(workspace, _) if namespace.deletion_timestamp.is_none() => {
                    tenants.members.insert(name, workspace);
                }
                Membership::Broken(_, reason) => tenants.broken.push(reason),
                _ if name == cluster.home => tenants.home_labels = namespace.labels.clone().unwrap_or_default(),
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

    pub(super) fn check(&self) -> Vec<Finding> {
        let ready = self.resources.values().filter(|resource| resource.ready().is_ok()).count();
        let (total, members) = (self.resources.len(), self.members.len());
        let summary = format!("{ready} of {total} are ready, with {members} member namespaces");
        let broken = |reason: &String| Finding::reported("InvalidMembership", reason, "correct its labels");
        [Finding::ok("Workspaces", summary)].into_iter().chain(self.broken.iter().map(broken)).collect()
    }
}
