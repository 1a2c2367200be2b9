//! What the manager knows of the cluster. Watch events go in, and the work that they call for comes out. No I/O.

mod dependents;
mod events;
pub(crate) mod host;
pub(crate) mod owned;
pub(crate) mod pod;
pub(crate) mod rows;
pub(crate) mod snapshot;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::{collections::HashMap, sync::Arc};

use kube::api::{DynamicObject, ObjectMeta};

pub(crate) use self::events::{Event, Task};
use self::{
    dependents::Dependents,
    host::HostNetwork,
    owned::{Owned, OwnedTable},
    pod::PodRow,
    rows::{GatedRow, NamespaceRow, NodeCacheRow, NodeRow, ServiceRow, SliceRow},
    table::Table,
};
use crate::{
    WorkspaceDNS, WorkspaceId,
    home::Home,
    kcp, labels,
    membership::Membership,
    object::Kind,
    plan::isolation,
    settings::{Feature, Settings},
};

pub(crate) struct Index {
    settings: Arc<Settings>,
    home: Home,
    host: Arc<HostNetwork>,
    namespaces: Table<NamespaceRow>,
    services: Table<ServiceRow>,
    owned: HashMap<Kind, OwnedTable>,
    pods: Table<PodRow>,
    nameserver_slices: Table<SliceRow>,
    host_slices: Table<SliceRow>,
    node_caches: Table<NodeCacheRow>,
    nodes: Table<NodeRow>,
    gated_pods: Table<GatedRow>,
    dependents: Dependents,
}

impl Index {
    pub(crate) fn new(settings: Arc<Settings>, home: Home) -> Self {
        Self {
            settings,
            home,
            host: Arc::default(),
            namespaces: Table::default(),
            services: Table::default(),
            owned: HashMap::new(),
            pods: Table::default(),
            nameserver_slices: Table::default(),
            host_slices: Table::default(),
            node_caches: Table::default(),
            nodes: Table::default(),
            gated_pods: Table::default(),
            dependents: Dependents::default(),
        }
    }

    fn workspace_of_namespace(&self, name: &str) -> Option<WorkspaceId> {
        match &self.namespace(name)?.membership {
            Membership::Member(workspace, _) => Some(workspace.id.clone()),
            _ => None,
        }
    }

    fn workspace_of_object(&self, name: &str) -> Option<WorkspaceId> {
        if !name.starts_with(kcp::PREFIX) {
            return WorkspaceId::from_object_name(name);
        }
        let member =
            self.namespaces.group(&format!("/{name}")).next().and_then(|(key, _)| self.workspace_of_namespace(&key.1));
        member.or_else(|| self.owned(Kind::ConfigMap, &self.home.namespace, name)?.workspace().map(WorkspaceId::stored))
    }

    /// The workspace for which this manager wrote a policy in a member namespace.
    fn isolating<'a>(&self, name: &str, policy: &'a Owned) -> Option<&'a str> {
        policy
            .workspace()
            .filter(|_| name == isolation::NAME && policy.live.label(labels::MANAGER) == Some(&self.home.namespace))
    }

    fn owned_table(&self, kind: Kind) -> Option<&Table<Owned>> {
        self.owned.get(&kind).map(|owned| &owned.table)
    }

    pub(crate) fn owned(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Owned> {
        self.owned_table(kind)?.get(namespace, name)
    }

    pub(crate) fn wrote(&mut self, kind: Kind, object: DynamicObject) {
        self.owned.entry(kind).or_default().wrote(object);
    }

    pub(crate) fn deleted(&mut self, kind: Kind, meta: &ObjectMeta) {
        self.owned.entry(kind).or_default().deleted(meta);
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&NamespaceRow> {
        self.namespaces.get("", name)
    }

    pub(crate) fn resource(&self, id: &WorkspaceId) -> Option<WorkspaceDNS> {
        self.owned(Kind::WorkspaceDNS, &self.home.namespace, id.as_str())?.live.parse()
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = WorkspaceDNS> {
        self.owned_table(Kind::WorkspaceDNS).into_iter().flat_map(Table::rows).filter_map(|row| row.live.parse())
    }

    /// The workspace that still publishes a namespace whose marks have broken, and its name for it.
    pub(crate) fn last_standing(&self, namespace: &str, membership: &Membership) -> Option<(WorkspaceId, String)> {
        self.resources().find_map(|resource| {
            let id = WorkspaceId::stored(resource.metadata.name.as_deref()?);
            membership.broken_in(&id)?;
            Some((id, resource.status?.namespaces.remove(namespace)?))
        })
    }

    pub(crate) fn gated_pods(&self, namespace: &str) -> Vec<String> {
        self.gated_pods.in_namespace(namespace).map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn gated_count(&self) -> usize {
        self.gated_pods.rows().count()
    }

    /// The names of the Deployments that are replacing serving pods.
    pub(crate) fn rolling(&self) -> impl Iterator<Item = &String> {
        self.owned_table(Kind::Deployment)
            .into_iter()
            .flat_map(|table| table.group(owned::ROLLING))
            .map(|(key, _)| &key.1)
    }

    /// Whether the flags turn a feature on, and `retire` has not since turned it off.
    pub(crate) fn runs(&self, feature: Feature) -> bool {
        let own_pod = self.pods.get(&self.home.namespace, &self.settings.pod_name);
        self.settings.enables(feature) && !own_pod.is_some_and(|pod| pod.retired.contains(feature.name()))
    }
}
