//! What the manager knows of the cluster. Watch events go in, and the work that they call for comes out. No I/O.

pub(crate) mod host;
pub(crate) mod owned;
pub(crate) mod pod;
pub(crate) mod rows;
pub(crate) mod snapshot;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use daemon::watch::{Change, Key};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Node, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    api::{DynamicObject, ObjectMeta},
    core::PartialObjectMeta,
};

use self::{
    host::HostNetwork,
    owned::{Owned, OwnedTable},
    pod::PodRow,
    rows::{GatedRow, NamespaceRow, NodeCacheRow, NodeRow, ServiceRow, SliceRow},
    table::Table,
};
use crate::{
    WorkspaceDNS, WorkspaceId, kcp, labels,
    membership::Membership,
    object::Kind,
    plan::isolation,
    retire::Feature,
    settings::{Isolation, Settings},
};

/// Where the manager itself runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Home {
    /// The sync-target namespace.
    pub(crate) namespace: String,
    pub(crate) uid: String,
    /// The nameservers that the kubelet gave this pod.
    pub(crate) nameservers: Vec<IpAddr>,
}

/// What one of the watches saw.
#[allow(clippy::large_enum_variant, reason = "each is applied at once, and none is stored")]
pub(crate) enum Event {
    Namespace(Change<PartialObjectMeta<Namespace>>),
    Service(Change<Service>),
    Owned(Kind, Change<DynamicObject>),
    Pod(Change<Pod>),
    NameserverSlice(Change<EndpointSlice>),
    HostSlice(Change<EndpointSlice>),
    NodeCache(Change<DaemonSet>),
    Node(Change<Node>),
    GatedPod(Change<PartialObjectMeta<Pod>>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    Workspace(WorkspaceId),
    /// Say that a namespace cannot join.
    Report(String),
    /// Lift a namespace's scheduling gates, if they may be.
    Ungate(String),
    /// Maintain the webhook's certificate and configuration.
    Webhook,
}

#[derive(Default)]
struct Dependents {
    by_subject: HashMap<String, BTreeSet<WorkspaceId>>,
    by_workspace: HashMap<WorkspaceId, Vec<String>>,
}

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
    /// Which workspaces last looked at a namespace that is not theirs, or at a Service's address.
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

    pub(crate) fn apply(&mut self, event: Event) -> Vec<Task> {
        match event {
            Event::Namespace(change) => self.namespace_changed(change),
            Event::Service(change) => self.service_changed(change),
            Event::Owned(kind, change) => {
                let changed = self.owned.entry(kind).or_default().apply(change);
                changed.iter().flat_map(|(key, row)| self.owned_changed(kind, key, row)).collect()
            }
            Event::Pod(change) => {
                let changed = self.pods.apply(change, |pod| Some(pod.into()));
                changed
                    .iter()
                    .filter_map(|(_, pod)| self.workspace_of_object(pod.app.as_ref()?))
                    .map(Task::Workspace)
                    .collect()
            }
            Event::NameserverSlice(change) => {
                let changed = self.nameserver_slices.apply(change, SliceRow::new);
                changed
                    .iter()
                    .filter_map(|(_, slice)| self.workspace_of_object(&slice.service))
                    .map(Task::Workspace)
                    .collect()
            }
            Event::HostSlice(change) => {
                let changed = self.host_slices.apply(change, SliceRow::new);
                self.resurvey(!changed.is_empty())
            }
            Event::NodeCache(change) => {
                let changed = self.node_caches.apply(change, |daemon_set| Some(daemon_set.into()));
                self.resurvey(!changed.is_empty())
            }
            Event::Node(change) => {
                let changed = self.nodes.apply(change, |node| Some(node.into()));
                self.resurvey(!changed.is_empty())
            }
            Event::GatedPod(change) => {
                let changed = self.gated_pods.apply(change, |_| Some(GatedRow));
                changed.into_iter().map(|((namespace, _), _)| Task::Ungate(namespace)).collect()
            }
        }
    }

    fn namespace_changed(&mut self, change: Change<PartialObjectMeta<Namespace>>) -> Vec<Task> {
        let changed = self.namespaces.apply(change, |namespace| {
            let meta = namespace.metadata;
            let membership = self.settings.rules.membership(&meta, &self.home.namespace);
            Some(NamespaceRow { seniority: (&meta).into(), uid: meta.uid, membership })
        });
        let mut tasks = Vec::new();
        for ((_, name), row) in changed {
            tasks.extend(self.dependents_of(&name).chain(self.ungate(&name)));
            tasks.extend(match row.membership {
                Membership::Member(workspace, _) => Some(Task::Workspace(workspace.id)),
                Membership::Broken(..) => Some(Task::Report(name)),
                Membership::Outsider => None,
            });
        }
        tasks
    }

    fn service_changed(&mut self, change: Change<Service>) -> Vec<Task> {
        let (mut tasks, mut of_host) = (Vec::new(), false);
        for (key, row) in self.services.apply(change, |service| Some(service.into())) {
            tasks.extend(self.workspace_of_namespace(&key.0).map(Task::Workspace));
            let subjects = [key.0.clone(), format!("{}.{}", key.1, key.0)]
                .into_iter()
                .chain(row.addresses.iter().map(IpAddr::to_string));
            subjects.for_each(|subject| tasks.extend(self.dependents_of(&subject)));
            of_host |= key.0 == "default" || self.settings.network.host_dns_services.contains(&key);
        }
        tasks.extend(self.resurvey(of_host));
        tasks
    }

    fn owned_changed(&self, kind: Kind, (namespace, name): &Key, row: &Owned) -> Vec<Task> {
        let workspaces = match kind {
            Kind::Secret | Kind::MutatingWebhookConfiguration => return vec![Task::Webhook],
            Kind::WorkspaceDNS => {
                let ungates = self.namespaces.group(name).filter_map(|(key, _)| self.ungate(&key.1));
                return ungates.chain([Task::Workspace(WorkspaceId::stored(name))]).collect();
            }
            _ if *namespace == self.home.namespace => {
                [self.workspace_of_object(name), row.workspace().map(WorkspaceId::stored)]
            }
            _ => [self.workspace_of_namespace(namespace), self.isolating(name, row).map(WorkspaceId::stored)],
        };
        workspaces.into_iter().flatten().map(Task::Workspace).collect()
    }

    fn resurvey(&mut self, needed: bool) -> Vec<Task> {
        let Some(host) = needed.then(|| self.survey_host()).filter(|host| *host != *self.host) else {
            return Vec::new();
        };
        self.host = Arc::new(host);
        let resources =
            self.owned_table(Kind::WorkspaceDNS).into_iter().flat_map(|table| table.in_namespace(&self.home.namespace));
        resources.map(|(name, _)| Task::Workspace(WorkspaceId::stored(name))).collect()
    }

    fn dependents_of(&self, subject: &str) -> impl Iterator<Item = Task> + use<'_> {
        self.dependents.by_subject.get(subject).into_iter().flatten().cloned().map(Task::Workspace)
    }

    fn depend(&mut self, id: &WorkspaceId, subjects: Vec<String>) {
        let Dependents { by_subject, by_workspace } = &mut self.dependents;
        for subject in by_workspace.remove(id).into_iter().flatten() {
            if by_subject.get_mut(&subject).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                by_subject.remove(&subject);
            }
        }
        if !subjects.is_empty() {
            subjects.iter().for_each(|subject| _ = by_subject.entry(subject.clone()).or_default().insert(id.clone()));
            by_workspace.insert(id.clone(), subjects);
        }
    }

    fn ungate(&self, namespace: &str) -> Option<Task> {
        self.gated_pods.in_namespace(namespace).next().map(|_| Task::Ungate(namespace.to_owned()))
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
        let enabled = match feature {
            Feature::Admission => self.settings.admission.enabled,
            Feature::Isolation => self.settings.network.isolation != Isolation::Disabled,
        };
        let own_pod = self.pods.get(&self.home.namespace, &self.settings.pod_name);
        enabled && !own_pod.is_some_and(|pod| pod.retired.contains(feature.name()))
    }
}
