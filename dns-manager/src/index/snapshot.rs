//! Copies all that bears on one workspace out of the tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daemon::network_policy::selects;
use dns_gate::{WorkspaceDNSSpec, WorkspaceDNSStatus, WorkspaceId};
use dns_mapping::{Entry, Hosts};

use super::{Index, groups, previews};
use crate::model::{
    flags::Feature,
    kcp,
    layers::Layers,
    membership::{Membership, Workspace},
    memory::Memory,
    names::{self, ISOLATION_POLICY},
    object::{Kind, Live},
    pool::Pool,
    rows::{NamespaceRow, ServiceRow, parse_all},
    settings::Settings,
    snapshot::{BaseHosts, Member, Snapshot},
};

impl Index {
    pub(crate) fn snapshot(&self, id: &WorkspaceId, memory: Memory) -> Snapshot {
        let sync_target = self.sync_target.namespace.as_str();
        let stored = self.owned(Kind::WorkspaceDNS, sync_target, id.as_str());
        let resource = self.resource(id);
        let spec = resource.as_ref().map(|resource| resource.spec.clone()).unwrap_or_default();
        let status = resource.as_ref().and_then(|resource| resource.status.clone()).unwrap_or_default();
        let workspace = self.identify(id, &spec);
        let name = workspace.object_name.as_str();
        let objects: BTreeMap<_, _> = Kind::NAMESERVER
            .iter()
            .filter_map(|kind| Some((*kind, self.owned(*kind, sync_target, name)?.clone())))
            .collect();
        let members = self.members(id, &status, |_| true);
        let annotations = self.choose_annotation(id, &members);
        let spec = Layers { resource: &spec, annotation: annotations.accepted.as_ref() }.merged();
        let base = match &spec.base {
            // Pods that stayed behind in a namespace that has left must not get the base's Services in place of theirs.
            Some(base) if !members.is_empty() => Some(self.base(&WorkspaceId::from_name_or_id(base), id)),
            _ => None,
        };
        let base_hosts = match base.as_ref().map(|base| &base.hosts) {
            Some(BaseHosts::Known(hosts)) => hosts,
            _ => &Hosts::new(),
        };
        let settings = Settings::resolve_over(&self.flags, base_hosts, &self.with_api_server(id, spec.clone()));
        let slices = || self.nameserver_slices.group(name).map(|(_, slice)| slice);
        let mut snapshot = Snapshot {
            flags: self.flags.clone(),
            settings,
            annotations,
            base,
            previews: BTreeSet::new(),
            sync_target: self.sync_target.clone(),
            host: self.host.clone(),
            unreadable: stored.and_then(|row| row.unreadable.clone()),
            stored_resource: stored.map(|row| row.live.clone()),
            memory,
            former: BTreeSet::new(),
            objects,
            seating: None,
            serving: slices().any(|slice| slice.serving),
            endpoints: slices().flat_map(|slice| slice.serving_pods.iter().cloned()).collect(),
            routed: slices().flat_map(|slice| slice.routed_pods.iter().cloned()).collect(),
            pods: self.pods.group(name).map(|(_, pod)| pod.clone()).collect(),
            admission: self.admission(),
            can_isolate: self.runs(Feature::Isolation),
            isolation_policies: self.isolation_policies(id, &members),
            members,
            shared_pods: BTreeMap::new(),
            server_pods: BTreeMap::new(),
            workspace,
            resource,
            spec,
            status,
        };
        if snapshot.as_pool().is_none() {
            snapshot.seating = self.seating(&snapshot);
        }
        if let Some(seating) = snapshot.seating.as_ref().filter(|seating| seating.is_held()) {
            snapshot.pods.extend(self.pods.group(&seating.seat.pool.to_string()).map(|(_, pod)| pod.clone()));
        }
        let former = snapshot.departed().into_iter().filter(|name| self.namespace(name).is_some());
        snapshot.former = former.map(str::to_owned).collect();

        if snapshot.is_isolated() {
            snapshot.previews = self.namespaces_of(&self.previews_of(id));
        }
        for host in snapshot.reachable_shares() {
            let backends = host.service().and_then(|service| self.backends(host.namespace(), service, None));
            snapshot.shared_pods.extend(backends.map(|backends| (host, backends)));
        }
        for server in snapshot.servers() {
            let backends = self
                .services
                .group(&server.ip().to_string())
                .find_map(|(key, _)| self.backends(&key.0, &key.1, Some(server.port())));
            snapshot.server_pods.extend(backends.map(|backends| (server, backends)));
        }
        snapshot
    }

    /// Notes what else a snapshot has looked at, so that a change there has its workspace reconciled again.
    pub(crate) fn note_dependencies(&mut self, snapshot: &Snapshot) {
        let id = &snapshot.workspace.id;
        let broken = snapshot.members.iter().filter(|member| member.broken.is_some()).map(Member::host);
        let mut subjects: Vec<_> = snapshot.former.iter().cloned().chain(broken.map(str::to_owned)).collect();
        subjects.extend(snapshot.base.iter().map(|base| previews::subject(base.id.as_str())));
        if snapshot.is_isolated() {
            subjects.extend(self.previews_of(id).into_iter().map(previews::subject));
        }
        subjects.extend(snapshot.reachable_shares().iter().map(ToString::to_string));
        subjects.extend(snapshot.servers().iter().map(|server| server.ip().to_string()));
        self.dependents.set(id, subjects);
    }

    /// A syncer's Service takes the place of the fleet's `kubernetes.default`, unless the workspace shares its own.
    fn with_api_server(&self, id: &WorkspaceId, mut spec: WorkspaceDNSSpec) -> WorkspaceDNSSpec {
        const NAME: &str = "kubernetes.default";
        let mut services = self.services.group(&groups::api_server_of(id.as_str())).map(|(key, _)| key);
        let service = services.find(|(namespace, _)| *namespace == self.sync_target.namespace);
        if let Some((namespace, name)) =
            service.filter(|_| !spec.shares.keys().any(|key| key.eq_ignore_ascii_case(NAME)))
        {
            spec.shares.insert(NAME.into(), format!("{name}.{namespace}"));
        }
        spec
    }

    /// The policies in its members, whoever wrote them, and those that it wrote in namespaces that are now nobody's.
    ///
    /// So a namespace that moves has its policy replaced in one write, and one whose marks break keeps it.
    fn isolation_policies(&self, id: &WorkspaceId, members: &[Member]) -> Vec<Arc<Live>> {
        let written = self.owned_table(Kind::NetworkPolicy).into_iter().flat_map(|table| table.group(id.as_str()));
        let abandoned = written.filter(|((namespace, name), _)| {
            name == ISOLATION_POLICY
                && self.namespace(namespace).is_none_or(|row| row.membership == Membership::Outsider)
        });
        let policies = members.iter().flat_map(|member| &member.isolation_policy).chain(abandoned.map(|(_, row)| row));
        policies.filter(|row| self.isolating(ISOLATION_POLICY, row).is_some()).map(|row| row.live.clone()).collect()
    }

    /// A workspace without members is known only by what it left behind.
    fn identify(&self, id: &WorkspaceId, spec: &WorkspaceDNSSpec) -> Workspace {
        if let Some(pool) = Pool::with_id(id) {
            return Workspace { id: id.clone(), name: pool.to_string(), object_name: pool.to_string() };
        }
        if let Some((_, row)) = self.namespaces.group(id.as_str()).next()
            && let Membership::Member(workspace, _) = &row.membership
        {
            return workspace.clone();
        }
        let mut labelled = Kind::NAMESERVER
            .iter()
            .filter_map(|kind| self.owned_table(*kind))
            .flat_map(|table| table.group(id.as_str()));
        let kcp_name = labelled.find(|(key, _)| key.0 == self.sync_target.namespace && key.1.starts_with(kcp::PREFIX));
        let object_name = kcp_name.map_or_else(|| names::nameserver(id), |(key, _)| key.1.clone());
        Workspace { id: id.clone(), name: spec.workspace.clone().unwrap_or_else(|| id.to_string()), object_name }
    }

    pub(super) fn members(
        &self,
        id: &WorkspaceId,
        status: &WorkspaceDNSStatus,
        is_wanted: fn(&ServiceRow) -> bool,
    ) -> Vec<Member> {
        let current = self.namespaces.group(id.as_str()).filter_map(|(_, row)| match &row.membership {
            Membership::Member(_, entry) => Some((row, entry.clone(), None)),
            _ => None,
        });
        let broken = status.namespaces.iter().filter_map(|(host, name)| {
            let row = self.namespace(host)?;
            let problem = row.membership.broken_in(id)?;
            Some((row, Entry::new(name, host).ok()?, Some(problem.clone())))
        });
        let (nameservers, selector) = (parse_all(&status.nameservers), self.webhook_selector());
        let member = |(row, entry, broken): (&NamespaceRow, Entry, _)| {
            let host = entry.host().to_string();
            let policies =
                self.owned_table(Kind::NetworkPolicy).into_iter().flat_map(|table| table.in_namespace(&host));
            Member {
                uid: row.uid.clone(),
                precedence: row.precedence,
                broken,
                unserved_pods: self.unserved_in(&host, &nameservers).map(|(pod, _)| pod.clone()).collect(),
                bypasses_webhook: selector.as_ref().is_some_and(|selector| !selects(selector, &row.labels)),
                helm_release: row.helm_release.clone(),
                settings: row.settings.clone(),
                services: self
                    .services
                    .in_namespace(&host)
                    .filter(|(_, service)| is_wanted(service))
                    .map(|(name, service)| (name.clone(), service.clone()))
                    .collect(),
                isolation_policy: self.owned(Kind::NetworkPolicy, &host, ISOLATION_POLICY).cloned(),
                other_policies: policies
                    .map(|(name, _)| name.clone())
                    .filter(|name| name != ISOLATION_POLICY)
                    .collect(),
                entry,
            }
        };
        current.chain(broken).map(member).collect()
    }
}
