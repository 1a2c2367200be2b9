//! The end of a workspace. A freed address can be claimed by a stranger, so every doubt keeps the objects.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Namespace, Pod},
    jiff::Timestamp,
};
use kube::{Api, api::ListParams};

use super::{Manager, write::Failure};
use crate::{
    WorkspaceId,
    index::snapshot::Snapshot,
    labels,
    membership::Membership,
    object::{Kind, Live},
    plan::address,
    pod_dns,
};

/// Pods outside any workspace are not watched, so we look again at this interval.
const IN_USE_RECHECK: Duration = Duration::from_secs(10);

/// Whether it is just as the manager made it, so that deleting it loses nobody's work.
fn is_untouched(resource: &Live) -> bool {
    let marks = resource.meta.labels.iter().chain(&resource.meta.annotations).flatten();
    resource.meta.generation == Some(1) && marks.map(|(key, _)| key).eq([labels::MANAGED])
}

impl Manager {
    /// For a workspace without namespaces. Returns how long until the next look, unless its objects are gone.
    pub(super) async fn wind_down(
        &self,
        snapshot: &Snapshot,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<Option<Duration>, Failure> {
        // The ConfigMap goes last, since it records how far we are.
        let mut kinds: Vec<_> =
            Kind::NAMESERVER.into_iter().rev().filter(|kind| snapshot.object(*kind).is_some()).collect();
        kinds.sort_by_key(|kind| *kind == Kind::ConfigMap);
        // With both of these gone, the address is too, and what remains has nothing to wait for.
        if kinds.contains(&Kind::Service) || kinds.contains(&Kind::ConfigMap) {
            let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
            if waited < self.settings.deletion_grace {
                return Ok(Some(self.settings.deletion_grace - waited));
            }
            if self.has_members(snapshot).await? || self.address_in_use(snapshot).await? {
                return Ok(Some(IN_USE_RECHECK));
            }
        }
        for (kind, live) in kinds.into_iter().filter_map(|kind| Some((kind, snapshot.live(kind)?))) {
            self.delete(kind, live).await?;
        }
        let resource =
            self.index.lock().owned(Kind::WorkspaceDNS, &self.home.namespace, snapshot.workspace.id.as_str()).cloned();
        if let Some(resource) = resource.filter(|resource| is_untouched(&resource.live)) {
            self.delete(Kind::WorkspaceDNS, &resource.live).await?;
        }
        Ok(None)
    }

    /// Asks the API server itself, in case our watch has fallen behind.
    async fn has_members(&self, snapshot: &Snapshot) -> kube::Result<bool> {
        let (rules, home, workspace) = (&self.settings.rules, &self.home.namespace, &snapshot.workspace);
        // A hashed ID without its WorkspaceDNS no longer tells the workspace's name.
        let selector =
            rules.members_of(&workspace.name, home).filter(|_| WorkspaceId::of(&workspace.name) == workspace.id);
        let params = ListParams::default().labels_from(&selector.unwrap_or_default());
        let namespaces = Api::<Namespace>::all(self.client.clone()).list_metadata(&params).await?;
        let mut memberships = namespaces.iter().map(|namespace| rules.membership(&namespace.metadata, home));
        Ok(memberships.any(|membership| matches!(membership, Membership::Member(of, _) if of.id == workspace.id)))
    }

    async fn address_in_use(&self, snapshot: &Snapshot) -> kube::Result<bool> {
        let addresses: Vec<_> = address::pinned(snapshot).iter().map(ToString::to_string).collect();
        for namespace in &snapshot.former {
            let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
            let uses =
                |pod: Pod| pod_dns::nameservers(&pod.spec?).iter().any(|used| addresses.contains(used)).then_some(());
            if !daemon::list::filter_map(&api, ListParams::default().fields(pod_dns::UNFINISHED), uses)
                .await?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
