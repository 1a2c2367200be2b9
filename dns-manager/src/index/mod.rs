//! What the manager knows of the cluster. Watch events go in, and the work that they call for comes out. No I/O.

mod addresses;
mod admission;
mod callers;
mod companions;
mod dependents;
mod events;
mod groups;
mod host;
mod host_dns;
mod owned;
mod pools;
mod previews;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;
mod vcluster;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use dns_gate::{WorkspaceDNS, WorkspaceId};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ObjectMeta};

pub(crate) use self::events::{Event, Task, Work};
use self::{
    addresses::PodAddresses,
    dependents::Dependents,
    owned::OwnedTable,
    table::{Group, Table},
};
use crate::model::{
    flags::{Feature, Flags},
    host::HostNetwork,
    host_dns::SystemPodRow,
    kcp, labels,
    membership::Membership,
    names::{self, ISOLATION_POLICY},
    notices::Notice,
    object::{Kind, Owned},
    owner::Owner,
    pod::PodRow,
    pod_dns::DnsChoice,
    rows::{GatedRow, NamespaceRow, NodeAgentRow, NodeRow, ServiceRangeRow, ServiceRow, SliceRow},
    sync_target::SyncTarget,
    vcluster::CopyRow,
};

pub(crate) struct Index {
    flags: Arc<Flags>,
    sync_target: SyncTarget,
    host: Arc<HostNetwork>,
    namespaces: Table<NamespaceRow>,
    services: Table<ServiceRow>,
    owned: HashMap<Kind, OwnedTable>,
    pods: Table<PodRow>,
    nameserver_slices: Table<SliceRow>,
    host_slices: Table<SliceRow>,
    /// By namespace, since each has a watch of its own.
    system_pods: BTreeMap<String, Table<SystemPodRow>>,
    /// The pods of the host's DNS, when it last had any.
    last_dns_pods: Vec<SystemPodRow>,
    /// Whether the host's DNS has had a Service at any time since this manager started.
    has_seen_dns_service: bool,
    node_agents: Table<NodeAgentRow>,
    nodes: Table<NodeRow>,
    service_ranges: Table<ServiceRangeRow>,
    gated_pods: Table<GatedRow>,
    dns_choices: Table<DnsChoice>,
    /// The pods of vclusters' tenants, under the source `vcluster`.
    copies: Table<CopyRow>,
    addresses: PodAddresses,
    /// Whether the manager has the right without which the API server does not call its webhook.
    may_admit: bool,
    dependents: Dependents,
}

impl Index {
    pub(crate) fn new(flags: Arc<Flags>, sync_target: SyncTarget) -> Self {
        Self {
            flags,
            sync_target,
            host: Arc::default(),
            namespaces: Table::default(),
            services: Table::default(),
            owned: HashMap::new(),
            pods: Table::default(),
            nameserver_slices: Table::default(),
            host_slices: Table::default(),
            system_pods: BTreeMap::new(),
            last_dns_pods: Vec::new(),
            has_seen_dns_service: false,
            node_agents: Table::default(),
            nodes: Table::default(),
            service_ranges: Table::default(),
            gated_pods: Table::default(),
            dns_choices: Table::default(),
            copies: Table::default(),
            addresses: PodAddresses::default(),
            may_admit: true,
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
            return names::workspace_of(name);
        }
        let member = self
            .namespaces
            .group(Group::ServedBy(name.into()))
            .next()
            .and_then(|(key, _)| self.workspace_of_namespace(&key.1));
        member.or_else(|| self.owned(Kind::ConfigMap, &self.sync_target.namespace, name)?.workspace())
    }

    /// The workspace for which this manager wrote a policy in a member namespace.
    fn isolating(&self, name: &str, policy: &Owned) -> Option<WorkspaceId> {
        let is_ours =
            name == ISOLATION_POLICY && policy.live.label(labels::MANAGER) == Some(&self.sync_target.namespace);
        if is_ours { policy.workspace() } else { None }
    }

    fn owned_table(&self, kind: Kind) -> Option<&Table<Owned>> {
        self.owned.get(&kind).map(|owned| &owned.table)
    }

    pub(crate) fn owned(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Owned> {
        self.owned_table(kind)?.get(namespace, name)
    }

    pub(crate) fn wrote(&mut self, kind: Kind, object: DynamicObject) {
        self.owned.entry(kind).or_default().wrote(kind, object);
    }

    pub(crate) fn deleted(&mut self, kind: Kind, meta: &ObjectMeta) {
        self.owned.entry(kind).or_default().deleted(meta);
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&NamespaceRow> {
        self.namespaces.get("", name)
    }

    pub(crate) fn resource(&self, id: &WorkspaceId) -> Option<Arc<WorkspaceDNS>> {
        self.owned(Kind::WorkspaceDNS, &self.sync_target.namespace, id.as_str())?.resource.clone()
    }

    pub(crate) fn resource_of_namespace(&self, name: &str) -> Option<Arc<WorkspaceDNS>> {
        self.resource(&self.workspace_of_namespace(name)?)
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &WorkspaceDNS> {
        self.owned_table(Kind::WorkspaceDNS).into_iter().flat_map(Table::rows).filter_map(|row| row.resource.as_deref())
    }

    /// What the workspace's members should know of its faults. A namespace that is being deleted takes no Events.
    pub(crate) fn notice(&self, id: &WorkspaceId) -> Notice {
        let members = self.namespaces.group(Group::Workspace(id.clone()));
        let lasting = members.filter(|(_, row)| !row.precedence.terminating).map(|((_, name), _)| name.clone());
        Notice::new(self.resource(id).as_deref(), lasting.collect())
    }

    /// The workspace that still publishes a namespace whose marks have broken, and its name for it.
    pub(crate) fn last_membership(&self, namespace: &str, membership: &Membership) -> Option<(WorkspaceId, String)> {
        self.resources().find_map(|resource| {
            let name = resource.status.as_ref()?.namespaces.get(namespace)?;
            let id = WorkspaceId::stored(resource.metadata.name.as_deref()?);
            membership.broken_in(&id)?;
            Some((id, name.clone()))
        })
    }

    /// The workspaces or pools with a pod of `revision` of the fleet's settings that has crashed lately.
    pub(crate) fn crashing(&self, revision: &str, now: Timestamp) -> BTreeSet<Owner> {
        let crashed = self.pods.group(Group::Crashed).map(|(_, pod)| pod);
        let blamed = crashed.filter(|pod| pod.revision.as_deref() == Some(revision) && pod.has_crashed_lately(now));
        let owner_of = |pod: &PodRow| match pod.pool {
            Some(pool) => Some(Owner::Pool(pool)),
            None => self.workspace_of_object(pod.app.as_ref()?).map(Owner::Workspace),
        };
        blamed.filter_map(owner_of).collect()
    }

    /// Drops what only a leader keeps up to date.
    pub(crate) fn stop_leading(&mut self) {
        self.dependents = Dependents::default();
    }

    /// Whether the flags turn a feature on, and `retire` has not since turned it off.
    pub(crate) fn runs(&self, feature: Feature) -> bool {
        let own_pod = self.pods.get(&self.sync_target.namespace, &self.flags.pod_name);
        self.flags.enables(feature) && !own_pod.is_some_and(|pod| pod.retired.contains(feature.name()))
    }
}
