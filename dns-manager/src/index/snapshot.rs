//! Copies all that bears on one workspace out of the tables.

use std::{collections::BTreeSet, sync::Arc};

use daemon::network_policy::selects;
use dns_gate::{Mode, OutsideMode, Search, WorkspaceDNSSpec, WorkspaceDNSStatus, WorkspaceId};
use dns_mapping::{Entry, HostKey, Hosts};
use dns_record::keys;

use super::{Index, dependents::Subject, table::Group};
use crate::model::{
    backend::{Backend, Endpoints, Traffic},
    flags::Feature,
    kcp,
    layers::Layers,
    membership::{Membership, Source, Workspace},
    memory::Memory,
    names::{self, ISOLATION_POLICY},
    object::{Kind, Live, NamedObjects, Owned, record_of},
    owner::Owner,
    parse::parse_all,
    pod_dns,
    report::Reports,
    rows::{NamespaceRow, ServiceRow},
    settings::Settings,
    snapshot::{Addresses, BaseHosts, Declared, Installation, Isolation, Member, Nameserver, Namespaces, Snapshot},
};

impl Index {
    /// All that the cluster shows of a workspace. The leader adds its memory, and the reports of the pods.
    pub(crate) fn snapshot(&self, id: &WorkspaceId, memory: Memory, reports: Arc<Reports>) -> Snapshot {
        let resource = self.resource(id);
        let spec = resource.as_ref().map(|resource| resource.spec.clone()).unwrap_or_default();
        let status = resource.as_ref().and_then(|resource| resource.status.clone()).unwrap_or_default();
        let workspace = self.identify(id, &spec);
        let members = self.members(id, &status, |_| true);

        let stored = self.owned(Kind::WorkspaceDNS, &self.sync_target.namespace, id.as_str());
        let mut annotations = self.choose_annotation(id, &members);
        let profile = self.profile_of(id, members.iter().map(Member::host));
        let mut merged = Layers { resource: &spec, annotation: annotations.accepted.as_ref(), profile }.merged();
        // A list that cannot be read must not leave every name allowed.
        let mut rows = members.iter().filter_map(|member| self.namespace(member.host()));
        if spec.outside.is_none() && rows.any(|row| row.has_unusable_list) {
            merged.outside.get_or_insert_default().mode = Some(OutsideMode::Enforce);
            for (_, problem) in &mut annotations.refused {
                problem.fault.push_str("; meanwhile every outside name is denied that no good list allows");
            }
        }
        let declared = Declared {
            spec: merged,
            profile: profile.map(|profile| profile.name.clone()),
            unreadable: stored.and_then(|row| row.unreadable.clone()),
            api_server: self.api_server_of(&workspace),
            stored_resource: stored.map(|row| row.live.clone()),
            resource,
            annotations,
            status,
        };
        let base = match &declared.spec.base {
            // Pods that stayed behind in a namespace that has left must not get the base's Services in place of theirs.
            Some(base) if !members.is_empty() => Some(self.base(&WorkspaceId::from_name_or_id(base), id)),
            _ => None,
        };
        let base_hosts = match base.as_ref().map(|base| &base.hosts) {
            Some(BaseHosts::Known(hosts)) => hosts,
            _ => &Hosts::new(),
        };
        let mut settings = Settings::resolve_over(&self.flags, base_hosts, &with_api_server(&declared));
        let with_base = members.iter().chain(base.iter().flat_map(|base| &base.members));
        let vclusters = with_base.filter(|member| member.vcluster.is_some());
        settings.server.hidden_namespaces = vclusters.map(|member| member.host().to_owned()).collect();
        let installation = self.installation();
        if settings.search == Search::Short {
            settings.server.short_search = pod_dns::short_search_path(installation.node_searches());
        }
        if settings.server.needs_networks() {
            settings.server.networks = [&self.host.pod_cidrs[..], &self.host.service_cidrs].concat();
        }

        let nameserver = self.nameserver(&workspace, &declared, &settings, reports);
        let namespaces = self.namespaces_with(members, &workspace, &nameserver, &declared.status);
        Snapshot {
            installation,
            isolation: self.isolation(id, &settings, &namespaces.members),
            policies: self.tenant_policies(id, &namespaces),
            workspace,
            declared,
            settings,
            namespaces,
            base,
            nameserver,
            memory,
        }
    }

    /// A snapshot for a replica that need not be the leader.
    pub(crate) fn snapshot_without_memory(&self, id: &WorkspaceId) -> Snapshot {
        self.snapshot(id, Memory::default(), Arc::default())
    }

    /// Notes what else a snapshot has looked at, so that a change there has its workspace reconciled again.
    pub(crate) fn note_dependencies(&mut self, snapshot: &Snapshot) {
        let Snapshot { workspace, namespaces, base, nameserver, isolation, .. } = snapshot;
        let broken = namespaces.members.iter().filter(|member| member.broken.is_some());
        let mut subjects = Vec::from_iter(broken.map(|member| Subject::Namespace(member.host().into())));
        subjects.extend(namespaces.former.iter().cloned().map(Subject::Namespace));
        subjects.extend(base.iter().map(|base| Subject::Workspace(base.id.clone())));
        if isolation.is_on {
            subjects.extend(self.previews_of(&workspace.id).into_iter().map(Subject::Workspace));
        }
        for share in &isolation.shares {
            let namespace = share.namespace().to_owned();
            subjects.push(match share.service() {
                Some(name) => Subject::Service { namespace, name: name.into() },
                None => Subject::Namespace(namespace),
            });
        }
        subjects.extend(nameserver.traffic.servers().iter().map(|server| Subject::Address(server.ip())));
        self.dependents.set(&nameserver.dedicated.owner, subjects);
    }

    fn installation(&self) -> Installation {
        Installation {
            flags: self.flags.clone(),
            sync_target: self.sync_target.clone(),
            host: self.host.clone(),
            admission: self.admission(),
            can_isolate: self.runs(Feature::Isolation),
        }
    }

    fn nameserver(
        &self,
        workspace: &Workspace,
        declared: &Declared,
        settings: &Settings,
        reports: Arc<Reports>,
    ) -> Nameserver {
        let name = workspace.object_name.as_str();
        let objects = self.named_objects(name);
        let wants_a_seat = settings.mode == Mode::Pooled && declared.unreadable.is_none();
        let mut nameserver = Nameserver {
            addresses: Addresses::of(&objects, &declared.status),
            wanted_mode: settings.mode,
            dedicated: self.backend(Owner::Workspace(workspace.id.clone()), name, objects.get(Kind::Deployment)),
            seating: self.seating(name, &objects, wants_a_seat),
            endpoints: self.endpoints_of(name),
            traffic: Traffic::default(),
            objects,
            reports,
        };
        let all_settings = nameserver.present_settings().into_iter().chain([&settings.server]);
        let stub_servers =
            all_settings.flat_map(|settings| settings.stub_servers()).map(|(_, server)| server).collect();
        nameserver.traffic =
            self.with_server_pods(Traffic::new(&self.flags.nameserver, nameserver.pods(), stub_servers));
        nameserver
    }

    /// Adds to the members the namespaces that the Service, the ConfigMap or the status records as served.
    fn namespaces_with(
        &self,
        members: Vec<Member>,
        workspace: &Workspace,
        nameserver: &Nameserver,
        status: &WorkspaceDNSStatus,
    ) -> Namespaces {
        let service = nameserver.objects.live(Kind::Service);
        let on_service = service.and_then(|service| service.annotation(keys::SERVED_NAMESPACES));
        let mut departed = dns_record::split(on_service.unwrap_or_default());
        departed.extend(nameserver.record().served_namespaces.iter().flatten().cloned());
        departed.extend(status.namespaces.keys().cloned());
        for member in &members {
            departed.remove(member.host());
        }
        let former = departed.iter().filter(|name| self.namespace(name).is_some()).cloned().collect();
        let selector = self.flags.rules.members_of(&workspace.name, &self.sync_target.namespace);
        Namespaces { members, departed, former, selector }
    }

    fn isolation(&self, id: &WorkspaceId, settings: &Settings, members: &[Member]) -> Isolation {
        let policies = self.isolation_policies(id, members);
        if !settings.isolation || !self.runs(Feature::Isolation) {
            return Isolation { policies, ..Isolation::default() };
        }
        let shares = BTreeSet::from_iter(settings.shares.iter().map(|share| share.host().clone()));
        let with_its_pods = |share: &HostKey| {
            let pods = self.service_pods(share.namespace(), share.service()?, None)?;
            Some((share.clone(), pods))
        };
        let shared_pods = shares.iter().filter_map(with_its_pods).collect();
        Isolation {
            is_on: true,
            closes_outside_dns: settings.enforces_a_list(),
            policies,
            shares,
            shared_pods,
            previews: self.namespaces_of(self.previews_of(id)),
        }
    }

    pub(super) fn named_objects(&self, name: &str) -> NamedObjects {
        let named = |kind| Some((kind, self.owned(kind, &self.sync_target.namespace, name)?.clone()));
        NamedObjects {
            by_kind: Kind::NAMESERVER.into_iter().filter_map(named).collect(),
            adopts: self.flags.rules.source == Source::Kcp && name.starts_with(kcp::PREFIX),
        }
    }

    pub(super) fn backend(&self, owner: Owner, name: &str, deployment: Option<&Owned>) -> Backend {
        Backend {
            owner,
            namespace: self.sync_target.namespace.clone(),
            name: name.into(),
            pods: self.pods.group(Group::App(name.into())).map(|(_, pod)| pod.clone()).collect(),
            deployment: deployment.cloned(),
        }
    }

    /// Those of a nameserver's Service.
    pub(super) fn endpoints_of(&self, service: &str) -> Endpoints {
        Endpoints::of_service(self.nameserver_slices.group(Group::Service(service.into())).map(|(_, slice)| slice))
    }

    pub(super) fn with_server_pods(&self, mut traffic: Traffic) -> Traffic {
        for server in traffic.servers() {
            let mut services = self.services.group(Group::Address(server.ip()));
            let pods =
                services.find_map(|((namespace, name), _)| self.service_pods(namespace, name, Some(server.port())));
            traffic.server_pods.extend(pods.map(|pods| (server, pods)));
        }
        traffic
    }

    /// A syncer's Service, which is remembered once it has gone. Its pods run on with their workspace's tokens, and
    /// would otherwise send them to the host's API server.
    fn api_server_of(&self, workspace: &Workspace) -> Option<String> {
        let sync_target = &self.sync_target.namespace;
        let mut services = self.services.group(Group::ApiServerOf(workspace.id.clone())).map(|(key, _)| key);
        match services.find(|(namespace, _)| namespace == sync_target) {
            Some((namespace, name)) => Some(format!("{name}.{namespace}")),
            None => record_of(self.owned(Kind::ConfigMap, sync_target, &workspace.object_name)).api_server.clone(),
        }
    }

    /// The policies in its members, whoever wrote them, and those that it wrote in namespaces that are now nobody's.
    ///
    /// So a namespace that moves has its policy replaced in one write, and one whose marks break keeps it.
    fn isolation_policies(&self, id: &WorkspaceId, members: &[Member]) -> Vec<Arc<Live>> {
        let written = self
            .owned_table(Kind::NetworkPolicy)
            .into_iter()
            .flat_map(|table| table.group(Group::Workspace(id.clone())));
        let abandoned = written.filter(|((namespace, name), _)| {
            name == ISOLATION_POLICY
                && self.namespace(namespace).is_none_or(|row| row.membership == Membership::Outsider)
        });
        let policies = members.iter().flat_map(|member| &member.isolation_policy).chain(abandoned.map(|(_, row)| row));
        policies.filter(|row| self.isolating(ISOLATION_POLICY, row).is_some()).map(|row| row.live.clone()).collect()
    }

    /// A workspace without members is known only by what it left behind.
    fn identify(&self, id: &WorkspaceId, spec: &WorkspaceDNSSpec) -> Workspace {
        if let Some((_, row)) = self.namespaces.group(Group::Workspace(id.clone())).next()
            && let Membership::Member(workspace, _) = &row.membership
        {
            return workspace.clone();
        }
        let mut labelled = Kind::NAMESERVER
            .iter()
            .filter_map(|kind| self.owned_table(*kind))
            .flat_map(|table| table.group(Group::Workspace(id.clone())));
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
        let current =
            self.namespaces.group(Group::Workspace(id.clone())).filter_map(|(_, row)| match &row.membership {
                Membership::Member(_, entry) => Some((row, entry.clone(), None)),
                _ => None,
            });
        let broken = status.namespaces.iter().filter_map(|(host, name)| {
            let row = self.namespace(host)?;
            let problem = row.membership.broken_in(id)?;
            Some((row, Entry::new(name, host).ok()?, Some(problem.clone())))
        });
        let nameservers = parse_all(&status.nameservers);
        let selector = self.webhook_selector();
        let member = |(row, entry, broken): (&NamespaceRow, Entry, _)| {
            let host = entry.host().to_string();
            let policies =
                self.owned_table(Kind::NetworkPolicy).into_iter().flat_map(|table| table.in_namespace(&host));
            let is_companion =
                |name: &str, policy: &Owned| policy.ours && self.companion_names(id, &host).includes(name);
            Member {
                uid: row.uid.clone(),
                precedence: row.precedence,
                broken,
                unserved_pods: self.unserved_in(&host, &nameservers).map(|(pod, _)| pod.clone()).collect(),
                renamed_pods: self.renamed_in(&host, entry.workspace().as_str()).cloned().collect(),
                bypasses_webhook: selector.as_ref().is_some_and(|selector| !selects(selector, &row.labels.to_map())),
                helm_release: row.helm_release.clone(),
                settings: row.settings.clone(),
                vcluster: self.vcluster_in(&host, id),
                services: self
                    .services
                    .in_namespace(&host)
                    .filter(|(_, service)| is_wanted(service))
                    .map(|(name, service)| (name.clone(), service.clone()))
                    .collect(),
                isolation_policy: self.owned(Kind::NetworkPolicy, &host, ISOLATION_POLICY).cloned(),
                other_policies: policies
                    .filter(|(name, policy)| *name != ISOLATION_POLICY && !is_companion(name, policy))
                    .map(|(name, _)| name.clone())
                    .collect(),
                entry,
            }
        };
        current.chain(broken).map(member).collect()
    }
}

/// A syncer's Service takes the place of the fleet's `kubernetes.default`, unless the workspace shares its own.
fn with_api_server(declared: &Declared) -> WorkspaceDNSSpec {
    let mut spec = declared.spec.clone();
    let has_own_share = spec.shares.keys().any(|key| key.eq_ignore_ascii_case(names::API_SERVER));
    if let Some(service) = &declared.api_server
        && !has_own_share
    {
        spec.shares.insert(names::API_SERVER.into(), service.clone());
    }
    spec
}
