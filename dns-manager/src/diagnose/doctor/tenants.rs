//! Which namespace belongs to which workspace, and the check of that.

use std::collections::{BTreeMap, BTreeSet};

use dns_gate::{WorkspaceDNS, WorkspaceDNSSpec};
use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    diagnose::{Cluster, finding::Finding},
    model::{
        annotation,
        flags::Flags,
        labels,
        layers::{Accepted, Layers},
        membership::{Membership, Source, Workspace, tenant_labelled_by},
        problem::{Problem, Reason},
        profile::{Profile, Profiles},
        settings::Settings,
    },
};

pub(super) struct Tenants {
    /// Every namespace of the host.
    pub(super) namespaces: Vec<ObjectMeta>,
    /// By host namespace.
    pub(super) members: BTreeMap<String, Workspace>,
    /// Those of the sync-target namespace, by which policies select it.
    pub(super) sync_target_labels: BTreeMap<String, String>,
    /// Why each namespace that is meant to be a member is none.
    broken: Vec<Problem>,
    /// By ID.
    pub(super) resources: BTreeMap<String, WorkspaceDNS>,
    annotations: BTreeMap<String, Accepted>,
    profiles: Profiles,
}

impl Tenants {
    pub(super) async fn read(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Self> {
        let mut tenants = Self {
            members: BTreeMap::new(),
            sync_target_labels: [(labels::NAMESPACE_NAME.into(), cluster.sync_target.clone())].into(),
            broken: Vec::new(),
            profiles: flags.profiles.clone(),
            resources: cluster.workspaces().await?.into_iter().map(|found| (found.name_any(), found)).collect(),
            namespaces: cluster.namespaces().await?,
            // They only refine one check, so it runs without the right to read them too.
            annotations: cluster.accepted_annotations().await.unwrap_or_default(),
        };
        for namespace in &tenants.namespaces {
            let name = namespace.name.clone().unwrap_or_default();
            match flags.rules.membership(namespace, &cluster.sync_target) {
                Membership::Member(workspace, _) if namespace.deletion_timestamp.is_none() => {
                    tenants.members.insert(name, workspace);
                }
                Membership::Broken(_, problem) => tenants.broken.push(problem),
                _ if name == cluster.sync_target => {
                    tenants.sync_target_labels = namespace.labels.clone().unwrap_or_default()
                }
                _ => {}
            }
        }
        Ok(tenants)
    }

    pub(super) fn resource_of(&self, namespace: &str) -> Option<&WorkspaceDNS> {
        self.resources.get(self.members.get(namespace)?.id.as_str())
    }

    /// A member namespace's workspace's settings.
    pub(super) fn settings_of(&self, namespace: &str, flags: &Flags) -> Option<Settings> {
        Some(Settings::resolve(flags, &self.spec_of(self.resource_of(namespace)?)))
    }

    /// What a workspace's WorkspaceDNS, its annotation and its profile say together.
    pub(super) fn spec_of(&self, resource: &WorkspaceDNS) -> WorkspaceDNSSpec {
        let annotation = self.annotations.get(&resource.name_any());
        Layers { resource: &resource.spec, annotation, profile: self.profile_of(resource) }.merged()
    }

    fn profile_of(&self, resource: &WorkspaceDNS) -> Option<&Profile> {
        let members = resource.status.iter().flat_map(|status| status.namespaces.keys());
        let labels = Vec::from_iter(members.map(|namespace| self.labels_of(namespace)));
        self.profiles.picking(&dns_gate::WorkspaceId::stored(&resource.name_any()), labels.iter())
    }

    pub(super) fn a_ready_namespace(&self) -> Option<&str> {
        let is_open = |name: &&str| self.resource_of(name).is_some_and(|resource| resource.gate(name).is_ok());
        self.members.keys().map(String::as_str).find(is_open)
    }

    pub(super) fn labels_of(&self, name: &str) -> BTreeMap<String, String> {
        let namespace = self.namespaces.iter().find(|namespace| namespace.name.as_deref() == Some(name));
        namespace.and_then(|namespace| namespace.labels.clone()).unwrap_or_default()
    }

    /// Whether the source suits the platform.
    fn check_source(&self, flags: &Flags) -> Option<Finding> {
        if self.members.contains_key("kube-system") {
            let fault = "kube-system is a member, so the host's own pods would wait for a nameserver that needs them";
            let remedy = "remove its marks, or correct the chart value rancher.systemProject";
            return Some(Finding::error(Reason::SystemNamespaceIsMember, fault, remedy));
        }
        if flags.rules.source != Source::Labels {
            return None;
        }
        let platform = self.namespaces.iter().find_map(tenant_labelled_by)?;
        let fault =
            format!("this cluster runs {platform}, whose tenants can label their namespaces into any workspace");
        let remedy =
            format!("set the chart value source to {platform}, or forbid them the labels under workspacedns.dev/");
        Some(Finding::warning(Reason::TenantsCanJoin, fault, remedy))
    }

    /// A namespace whose membership label is misspelt is no member, so no workspace has a condition for it.
    fn check_outsiders(&self, sync_target: &str) -> Option<Finding> {
        let misspelt = self.namespaces.iter().filter(|namespace| annotation::stray_label(namespace).is_some());
        let names = misspelt.filter_map(|namespace| namespace.name.as_ref());
        let fault = "these namespaces are not served, and have a label that looks like one of ours and is none";
        let remedy = format!("correct it; the labels are {} and {}", labels::WORKSPACE, labels::NAMESPACE);
        let outsiders = names.filter(|name| *name != sync_target && !self.members.contains_key(*name));
        Finding::warning(Reason::InvalidMembership, fault, remedy).about_any(outsiders)
    }

    /// A profile whose selector has a typo restricts nobody. But it may also wait for its first workspace.
    fn check_profiles(&self) -> Option<Finding> {
        let used = BTreeSet::from_iter(self.resources.values().filter_map(|one| Some(&self.profile_of(one)?.name)));
        let unused = self.profiles.iter().map(|profile| &profile.name).filter(|name| !used.contains(name));
        Finding::ok("ProfilesUnused", "no workspace takes its settings from these profiles now").about_any(unused)
    }

    pub(super) fn check(&self, flags: &Flags, sync_target: &str) -> Vec<Finding> {
        let ready = self.resources.values().filter(|resource| resource.ready().is_ok()).count();
        let total = self.resources.len();
        let members = self.members.len();
        let summary = format!("{ready} of {total} are ready, with {members} member namespaces");
        let broken = |problem: &Problem| Finding::of(problem.clone(), "correct its labels");
        [Finding::ok("Workspaces", summary)]
            .into_iter()
            .chain(self.broken.iter().map(broken))
            .chain(self.check_outsiders(sync_target))
            .chain(self.check_source(flags))
            .chain(self.check_profiles())
            .collect()
    }
}
