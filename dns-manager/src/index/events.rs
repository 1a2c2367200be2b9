//! Which work each watch event calls for.

use std::{collections::BTreeSet, sync::Arc};

use daemon::{
    queue::Priority,
    watch::{Change, ObjectKey},
};
use dns_gate::{WorkspaceId, condition::READY};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Node, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::ServiceCIDR,
    rbac::v1::ClusterRole,
};
use kube::{api::DynamicObject, core::PartialObjectMeta};

use super::{Index, admission::nameservers_of, dependents::Subject, table::Group};
use crate::model::{
    annotation,
    flags::Feature,
    host::HostNetwork,
    membership::Membership,
    names::{CALLERS_SERVICE, ISOLATION_POLICY},
    object::{Kind, Owned},
    owner::Owner,
    pod_dns::DnsChoice,
    pool::Pool,
    rows::{GatedRow, NamespaceRow, ServiceRow, SliceRow},
};

/// What one of the watches saw.
#[allow(clippy::large_enum_variant, reason = "each is applied at once, and none is stored")]
pub(crate) enum Event {
    Namespace(Change<PartialObjectMeta<Namespace>>),
    Service(Change<Service>),
    Owned(Kind, Change<DynamicObject>),
    Pod(Change<Pod>),
    NameserverSlice(Change<EndpointSlice>),
    HostSlice(Change<EndpointSlice>),
    /// A pod in this namespace, which is one where the host's DNS may run.
    SystemPod(String, Change<Pod>),
    NodeAgent(Change<DaemonSet>),
    Node(Change<Node>),
    ServiceRange(Change<ServiceCIDR>),
    IsolationOwner(Change<PartialObjectMeta<ClusterRole>>),
    AnyPod(Change<Pod>),
    /// Whether the manager has the right that the webhook's configuration asks of it.
    MayAdmit(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Reconcile a workspace.
    Workspace(WorkspaceId),
    /// Reconcile a pool.
    Pool(Pool),
    /// Say that a namespace cannot join.
    ReportNamespace(String),
    /// Release a namespace's gated pods, if they may start.
    Release(String),
    /// Maintain the webhook's certificate and configuration.
    Webhook,
}

/// The tasks that an event calls for.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Work {
    /// A tenant's change, a repair, or a gate that may open.
    pub(crate) urgent: Vec<Task>,
    /// What a rollout, a change to the whole fleet, or our own writes bring about.
    pub(crate) bulk: Vec<Task>,
}

impl Work {
    fn add(&mut self, urgent: bool, tasks: impl IntoIterator<Item = Task>) {
        if urgent { &mut self.urgent } else { &mut self.bulk }.extend(tasks);
    }
}

impl Index {
    pub(crate) fn apply(&mut self, event: Event) -> Work {
        let mut work = Work::default();
        let admission = self.admission();
        match event {
            Event::Namespace(change) => work = self.namespace_changed(change),
            Event::Service(change) => work = self.service_changed(change),
            Event::Owned(kind, change) => {
                let changed = self.owned.entry(kind).or_default().apply(kind, change);
                let is_edit =
                    !matches!(&changed[..], [(old_key, old), (key, new)] if old_key == key && is_unedited(old, new));
                work.add(is_edit, changed.iter().flat_map(|(key, row)| self.owned_changed(kind, key, row)));
                if kind == Kind::ConfigMap {
                    changed.iter().for_each(|(_, row)| self.configmap_changed(row, &mut work));
                }
                if kind == Kind::MutatingWebhookConfiguration && !changed.is_empty() {
                    work.bulk.extend(self.every_workspace());
                }
            }
            Event::Pod(change) => {
                let changed = self.pods.apply(change, |pod| Some(pod.into()));
                let workspaces = changed.iter().filter_map(|(_, pod)| self.workspace_of_object(pod.app.as_ref()?));
                work.bulk = workspaces.map(Task::Workspace).collect();
                for pool in BTreeSet::from_iter(changed.iter().filter_map(|(_, pod)| pod.pool)) {
                    work.urgent.push(Task::Pool(pool));
                    work.bulk.extend(self.claimants(pool, None).into_iter().map(Task::Workspace));
                }
            }
            Event::NameserverSlice(change) => {
                let changed = self.nameserver_slices.apply(change, SliceRow::new);
                let same_readiness = matches!(&changed[..], [(_, old), (_, new)] if old.serving == new.serving);
                let workspaces = changed.iter().filter_map(|(_, slice)| self.workspace_of_object(&slice.service));
                work.add(!same_readiness, workspaces.map(Task::Workspace));
                work.bulk
                    .extend(changed.iter().filter_map(|(_, slice)| self.pool_awaiting(&slice.service)).map(Task::Pool));
            }
            Event::HostSlice(change) => {
                let changed = self.host_slices.apply(change, SliceRow::new);
                work.bulk = self.resurvey(!changed.is_empty());
            }
            Event::SystemPod(namespace, change) => {
                let concerns_dns = self.system_pod_changed(namespace, change);
                work.bulk = self.resurvey(concerns_dns);
            }
            Event::NodeAgent(change) => {
                let changed = self.node_agents.apply(change, |daemon_set| Some(daemon_set.into()));
                work.bulk = self.resurvey(!changed.is_empty());
            }
            Event::Node(change) => {
                let changed = self.nodes.apply(change, |node| Some(node.into()));
                work.bulk = self.resurvey(!changed.is_empty());
            }
            Event::ServiceRange(change) => {
                let changed = self.service_ranges.apply(change, |range| Some(range.into()));
                work.bulk = self.resurvey(!changed.is_empty());
            }
            Event::IsolationOwner(Change::Put(role)) => {
                let owner = role.metadata.name.zip(role.metadata.uid);
                if std::mem::replace(&mut self.sync_target.isolation_owner, owner.clone()) != owner {
                    work.urgent = self.every_workspace();
                }
            }
            // With the role, the rights to write the policies have gone too.
            Event::IsolationOwner(_) => {}
            Event::AnyPod(change) => work = self.any_pod_changed(&change),
            Event::MayAdmit(may) => self.may_admit = may,
        }
        if self.admission() != admission {
            work.bulk.extend(self.every_workspace());
        }
        work
    }

    /// Every task there is, for a new leader and for the periodic resync.
    pub(crate) fn all_work(&self) -> Work {
        let mut tasks = BTreeSet::new();
        for ((_, name), row) in self.namespaces.iter() {
            tasks.extend(self.namespace_tasks(name, row));
        }
        for (kind, owned) in &self.owned {
            tasks.extend(owned.table.iter().flat_map(|(key, row)| self.owned_changed(*kind, key, row)));
        }
        let mut work = Work::default();
        for task in tasks {
            let urgent = match &task {
                Task::Workspace(id) => self.is_waited_for(id) || self.lacks_objects(id),
                task => matches!(task, Task::Release(_) | Task::Pool(_)),
            };
            work.add(urgent, [task]);
        }
        work
    }

    /// For work that follows from other work on a workspace.
    pub(crate) fn priority(&self, id: &WorkspaceId) -> Priority {
        let is_ready = self.resource(id).is_some_and(|it| it.condition(READY).is_some_and(|it| it.status == "True"));
        if !is_ready || self.is_waited_for(id) { Priority::Begun } else { Priority::Bulk }
    }

    /// Whether a member namespace has gated pods, or is not yet in the status.
    fn is_waited_for(&self, id: &WorkspaceId) -> bool {
        let resource = self.resource(id);
        let status = resource.as_ref().and_then(|resource| resource.status.as_ref());
        self.namespaces.group(Group::Workspace(id.clone())).any(|((_, name), _)| {
            self.release_task(name).is_some() || status.is_none_or(|status| !status.namespaces.contains_key(name))
        })
    }

    fn lacks_objects(&self, id: &WorkspaceId) -> bool {
        let object = |kind| Some(self.owned_table(kind)?.group(Group::Workspace(id.clone())).next()?.1);
        let is_pooled = object(Kind::Service).is_some_and(|service| service.claim.is_some());
        let is_needed =
            |kind: &Kind| *kind != Kind::PodDisruptionBudget && !(is_pooled && Kind::FOR_PODS.contains(kind));
        Kind::NAMESERVER.into_iter().filter(is_needed).any(|kind| object(kind).is_none())
    }

    fn any_pod_changed(&mut self, change: &Change<Pod>) -> Work {
        self.addresses.apply(change);
        let mut work = Work { urgent: Vec::new(), bulk: self.copy_changed(change) };
        if !self.flags.admission.enabled {
            return work;
        }
        let gated = self.gated_pods.observe(change, |pod| GatedRow::of(pod, &self.sync_target.namespace));
        work.urgent.extend(gated.into_iter().map(|((namespace, _), _)| Task::Release(namespace)));
        let choice = |pod: &Pod| if self.flags.rules.covers_pod(&pod.metadata) { DnsChoice::of(pod) } else { None };
        let changed = self.dns_choices.observe(change, choice);
        work.bulk.extend(changed.iter().filter_map(|((namespace, _), choice)| self.if_unserved(namespace, choice)));
        work
    }

    fn configmap_changed(&self, configmap: &Owned, work: &mut Work) {
        // A new preview's pods need their base's policy.
        work.urgent.extend(configmap.base().cloned().map(Task::Workspace));
        let Some(id) = configmap.workspace() else { return };
        // A preview's pods wait for its mapping.
        let members = self.namespaces.group(Group::Workspace(id.clone()));
        work.urgent.extend(members.filter_map(|((_, name), _)| self.release_task(name)));
        // A base may have hundreds of previews, so only those with waiting pods go first.
        for task in self.dependents_of(&Subject::Workspace(id)) {
            let is_urgent = matches!(&task, Task::Workspace(preview) if self.is_waited_for(preview));
            work.add(is_urgent, [task]);
        }
    }

    fn namespace_changed(&mut self, change: Change<PartialObjectMeta<Namespace>>) -> Work {
        let changed = self.namespaces.apply(change, |namespace| {
            let membership = self.flags.rules.membership(&namespace.metadata, &self.sync_target.namespace);
            let settings = match membership {
                Membership::Outsider => None,
                _ => annotation::of_namespace(&namespace.metadata, &self.flags).map(Arc::new),
            };
            let has_unusable_list = settings.as_deref().is_some_and(Result::is_err)
                && annotation::means_to_enforce(&namespace.metadata, &self.flags);
            Some(NamespaceRow { has_unusable_list, ..NamespaceRow::new(namespace.metadata, membership, settings) })
        });
        let urgent = changed.iter().flat_map(|((_, name), row)| self.namespace_tasks(name, row)).collect();
        // Tenants' policies pick these namespaces by their labels.
        let runs_dns = |name: &String| {
            *name == self.sync_target.namespace || self.host.dns_pods.iter().any(|pods| pods.namespace == *name)
        };
        let concerns_dns = changed.iter().any(|((_, name), _)| runs_dns(name));
        Work { urgent, bulk: self.resurvey(concerns_dns) }
    }

    fn namespace_tasks(&self, name: &str, row: &NamespaceRow) -> Vec<Task> {
        let own = match &row.membership {
            Membership::Member(workspace, _) => Some(Task::Workspace(workspace.id.clone())),
            Membership::Broken(..) => Some(Task::ReportNamespace(name.to_owned())),
            Membership::Outsider => None,
        };
        let policy = self.owned(Kind::NetworkPolicy, name, ISOLATION_POLICY);
        let isolating = policy.and_then(|policy| self.isolating(ISOLATION_POLICY, policy));
        let related = match &row.membership {
            Membership::Member(workspace, _) => Some(self.dependents_of(&Subject::Workspace(workspace.id.clone()))),
            _ => None,
        };
        self.dependents_of(&Subject::Namespace(name.into()))
            .chain(self.release_task(name))
            .chain(own)
            .chain(isolating.map(Task::Workspace))
            .chain(related.into_iter().flatten())
            .collect()
    }

    fn service_changed(&mut self, change: Change<Service>) -> Work {
        let mut tasks = Vec::new();
        let mut of_host = false;
        let source = self.flags.rules.source;
        for (key, row) in self.services.apply(change, |service| Some(ServiceRow::under(source, service))) {
            tasks.extend(self.workspace_of_namespace(&key.0).map(Task::Workspace));
            if key.0 == self.sync_target.namespace {
                tasks.extend(row.api_server_of.as_deref().map(WorkspaceId::stored).map(Task::Workspace));
            }
            let service = Subject::Service { namespace: key.0.clone(), name: key.1.clone() };
            let addresses = row.addresses.iter().copied().map(Subject::Address);
            let subjects = [Subject::Namespace(key.0.clone()), service].into_iter().chain(addresses);
            subjects.for_each(|subject| tasks.extend(self.dependents_of(&subject)));
            of_host |= key.0 == "default" || self.flags.network.host_dns_services.contains(&key);
            of_host |= key.0 == self.sync_target.namespace && key.1 == CALLERS_SERVICE;
        }
        Work { urgent: tasks, bulk: self.resurvey(of_host) }
    }

    fn owned_changed(&self, kind: Kind, (namespace, name): &ObjectKey, row: &Owned) -> Vec<Task> {
        let workspaces = match kind {
            Kind::Secret | Kind::MutatingWebhookConfiguration => return vec![Task::Webhook],
            Kind::WorkspaceDNS => {
                // The status also has the namespaces whose marks have broken since they joined.
                let status = row.resource.iter().flat_map(|resource| &resource.status);
                let members = self.namespaces.group(Group::Workspace(WorkspaceId::stored(name))).map(|(key, _)| &key.1);
                let namespaces = members.chain(status.flat_map(|status| status.namespaces.keys()));
                let releases = namespaces.filter_map(|namespace| self.release_task(namespace));
                return releases.chain([Task::Workspace(WorkspaceId::stored(name))]).collect();
            }
            _ if *namespace == self.sync_target.namespace
                && let Some(pool) = Pool::named(name) =>
            {
                // This is called with the old ledger and with the new one. So a workspace is reconciled unless both
                // ledgers grant its seat.
                let concerns_them = matches!(kind, Kind::ConfigMap | Kind::Deployment | Kind::NetworkPolicy);
                let claimants = concerns_them.then(|| self.claimants(pool, row.ledger.as_deref()));
                return claimants.into_iter().flatten().map(Task::Workspace).chain([Task::Pool(pool)]).collect();
            }
            _ if *namespace == self.sync_target.namespace => [self.workspace_of_object(name), row.workspace()],
            _ => {
                let writer = self.isolating(name, row);
                let workspaces = self.workspace_of_namespace(namespace).into_iter().chain(writer);
                // A workspace that the namespace has left may still keep companions there.
                let former = self.dependents_of(&Subject::Namespace(namespace.clone()));
                return workspaces.map(Task::Workspace).chain(former).collect();
            }
        };
        let mut seats = Vec::from_iter(row.claim);
        // A pool's policy leaves out the ports that their workspaces' own policies close.
        if kind == Kind::NetworkPolicy {
            seats.extend(row.workspace().iter().flat_map(|id| self.claims_of(id)));
        }
        let pools = seats.into_iter().map(|seat| Task::Pool(seat.pool));
        workspaces.into_iter().flatten().map(Task::Workspace).chain(pools).collect()
    }

    fn resurvey(&mut self, needed: bool) -> Vec<Task> {
        let Some(host) = needed.then(|| self.survey_host()).filter(|host| *host != *self.host) else {
            return Vec::new();
        };
        let has_only_new_nodes = HostNetwork { pod_cidrs: self.host.pod_cidrs.clone(), ..host.clone() } == *self.host;
        self.host = Arc::new(host);
        // Nodes come and go all day, and without isolation few workspaces care.
        if has_only_new_nodes && !self.flags.enables(Feature::Isolation) {
            let cares =
                |id: &WorkspaceId| self.record(id).parsed_settings().is_some_and(|found| found.needs_networks());
            let mut tasks = self.every_workspace();
            tasks.retain(|task| matches!(task, Task::Workspace(id) if cares(id)));
            return tasks;
        }
        self.pools().into_iter().map(Task::Pool).chain(self.every_workspace()).collect()
    }

    /// The workspace to reconcile for a pod that came or went. One that has the right settings changes nothing.
    fn if_unserved(&self, namespace: &str, choice: &DnsChoice) -> Option<Task> {
        let Membership::Member(workspace, entry) = &self.namespace(namespace)?.membership else { return None };
        let nameservers = nameservers_of(&*self.resource(&workspace.id)?);
        let has_fault =
            self.fault_of(choice, &nameservers).is_some() || choice.searches_a_former_name(entry.workspace().as_str());
        has_fault.then(|| Task::Workspace(workspace.id.clone()))
    }

    fn every_workspace(&self) -> Vec<Task> {
        let resources = self
            .owned_table(Kind::WorkspaceDNS)
            .into_iter()
            .flat_map(|table| table.in_namespace(&self.sync_target.namespace));
        resources.map(|(name, _)| Task::Workspace(WorkspaceId::stored(name))).collect()
    }

    fn dependents_of(&self, subject: &Subject) -> impl Iterator<Item = Task> + use<'_> {
        self.dependents.of(subject).cloned().map(|owner| match owner {
            Owner::Workspace(id) => Task::Workspace(id),
            Owner::Pool(pool) => Task::Pool(pool),
        })
    }

    fn release_task(&self, namespace: &str) -> Option<Task> {
        self.gated_pods.in_namespace(namespace).next().map(|_| Task::Release(namespace.to_owned()))
    }
}

/// Whether the watch only echoes our own write, or shows a new status.
fn is_unedited(old: &Owned, new: &Owned) -> bool {
    let old = &old.live.meta;
    let new = &new.live.meta;
    let same_spec = old.generation.is_some() && (&old.uid, old.generation) == (&new.uid, new.generation);
    same_spec || old.resource_version == new.resource_version
}
