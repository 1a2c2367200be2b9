//! Which work each watch event calls for.

use std::{net::IpAddr, sync::Arc};

use daemon::watch::{Change, Key};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Namespace, Node, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{api::DynamicObject, core::PartialObjectMeta};

use super::{
    Index,
    owned::Owned,
    rows::{GatedRow, NamespaceRow, SliceRow},
};
use crate::{WorkspaceId, membership::Membership, object::Kind};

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

impl Index {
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
        self.dependents.of(subject).cloned().map(Task::Workspace)
    }

    fn ungate(&self, namespace: &str) -> Option<Task> {
        self.gated_pods.in_namespace(namespace).next().map(|_| Task::Ungate(namespace.to_owned()))
    }
}
