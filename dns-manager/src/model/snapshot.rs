//! All that bears on one workspace, copied out of the index so that planning needs no lock.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use dns_gate::{Mode, WorkspaceDNS, WorkspaceDNSSpec, WorkspaceDNSStatus, WorkspaceId};
use dns_mapping::{Entry, HostKey, Hosts};

use super::{
    flags::Flags,
    host::{Backends, HostNetwork},
    kcp, labels,
    layers::Choice,
    membership::{Source, Workspace},
    memory::Memory,
    object::{Kind, Live, Owned},
    pod::PodRow,
    pool::{Claim, Pool, Seat},
    problem::Problem,
    report::MappingData,
    rows::{NamespaceSettings, Precedence, ServiceRow},
    server::{self, ServerArguments},
    settings::Settings,
    sync_target::SyncTarget,
};

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) entry: Entry,
    pub(crate) uid: Option<String>,
    pub(crate) precedence: Precedence,
    /// Set if its marks have since become unreadable, and it keeps the name that it last had.
    pub(crate) broken: Option<Problem>,
    pub(crate) services: BTreeMap<String, ServiceRow>,
    pub(crate) isolation_policy: Option<Owned>,
    pub(crate) other_policies: Vec<String>,
    /// The pods that want cluster DNS and do not ask the workspace's nameserver.
    pub(crate) unserved_pods: Vec<String>,
    /// Whether the webhook's selector, as it is registered, leaves the namespace out.
    pub(crate) bypasses_webhook: bool,
    pub(crate) helm_release: Option<[String; 2]>,
    pub(crate) settings: Option<NamespaceSettings>,
}

impl Member {
    pub(crate) fn host(&self) -> &str {
        self.entry.host().as_str()
    }
}

/// The workspace whose Services stand in for those that a preview lacks.
pub(crate) struct Base {
    pub(crate) id: WorkspaceId,
    /// With only their labelled Services.
    pub(crate) members: Vec<Member>,
    /// Its own entries as they are published, which settle a tie between two claims to a name.
    pub(crate) published: MappingData,
    pub(crate) has_base: bool,
    pub(crate) hosts: BaseHosts,
}

/// What a base mocks, which its previews must not call for real.
pub(crate) enum BaseHosts {
    Known(Hosts),
    /// The base has namespaces, and its ConfigMap is still to be written.
    Starting,
    /// It has no namespaces, or waits for usable settings itself.
    Unknown,
}

/// Whether the API server calls the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// The flags do not ask for it.
    Off,
    On,
    /// They do, but `retire` has stopped it.
    Retired,
    /// Its configuration is gone, or the manager lacks the right that the configuration asks of it.
    Missing,
}

/// A workspace's seat, or the one that it can claim.
#[derive(Clone, Debug)]
pub(crate) struct Seating {
    pub(crate) seat: Seat,
    pub(crate) is_granted: bool,
    /// Whether its Service leads there.
    pub(crate) is_in_use: bool,
    /// The pool's.
    pub(crate) deployment: Option<Owned>,
}

impl Seating {
    /// Until it is, the port may yet turn out to be another workspace's.
    pub(crate) fn is_held(&self) -> bool {
        self.is_granted || self.is_in_use
    }
}

/// A pool is planned from one too, as a nameserver that has no members and no WorkspaceDNS.
pub(crate) struct Snapshot {
    pub(crate) flags: Arc<Flags>,
    pub(crate) sync_target: SyncTarget,
    pub(crate) host: Arc<HostNetwork>,
    pub(crate) workspace: Workspace,
    pub(crate) resource: Option<Arc<WorkspaceDNS>>,
    /// The same as it is stored, for deleting it.
    pub(crate) stored_resource: Option<Arc<Live>>,
    /// Why the resource's spec cannot be read, if so. `spec` and `settings` then do without it.
    pub(crate) unreadable: Option<String>,
    /// The resource's, over the accepted annotation's.
    pub(crate) spec: WorkspaceDNSSpec,
    pub(crate) annotations: Choice,
    pub(crate) settings: Settings,
    pub(crate) status: WorkspaceDNSStatus,
    pub(crate) members: Vec<Member>,
    pub(crate) base: Option<Base>,
    /// For an isolated workspace: the member namespaces of those that have it as their base.
    pub(crate) previews: BTreeSet<String>,
    /// Namespaces that have left but still exist. Their pods may still use the nameserver.
    pub(crate) former: BTreeSet<String>,
    /// Whatever has the workspace's objects' name, ours or not.
    pub(crate) objects: BTreeMap<Kind, Owned>,
    pub(crate) seating: Option<Seating>,
    /// Whether the Service has a ready endpoint. For a pool: whether every Service that leads to it has.
    pub(crate) serving: bool,
    /// The pods of those endpoints.
    pub(crate) endpoints: BTreeSet<String>,
    /// The pods that kube-proxy may still send a flow to, terminating or not.
    pub(crate) routed: BTreeSet<String>,
    /// Its own, and its pool's once it has a seat.
    pub(crate) pods: Vec<PodRow>,
    pub(crate) admission: Admission,
    pub(crate) can_isolate: bool,
    /// The isolation policies that are the workspace's to keep or delete.
    pub(crate) isolation_policies: Vec<Arc<Live>>,
    /// The pods behind the Services that are shared with an isolated workspace.
    pub(crate) shared_pods: BTreeMap<HostKey, Backends>,
    /// The pods behind those upstreams and stub servers that are Services.
    pub(crate) server_pods: BTreeMap<SocketAddr, Backends>,
    pub(crate) memory: Memory,
}

/// All that bears on one pool.
pub(crate) struct PoolSnapshot {
    pub(crate) nameserver: Snapshot,
    pub(crate) claims: Vec<Claim>,
}

impl Snapshot {
    /// The pool that this is a snapshot of, if it is no workspace's.
    pub(crate) fn as_pool(&self) -> Option<Pool> {
        Pool::with_id(&self.workspace.id)
    }

    pub(crate) fn seat(&self) -> Option<Seat> {
        self.seating.as_ref().map(|seating| seating.seat)
    }

    pub(crate) fn held_seat(&self) -> Option<Seat> {
        self.seating.as_ref().filter(|seating| seating.is_held()).map(|seating| seating.seat)
    }

    /// The seat that the Service leads to.
    pub(crate) fn seat_in_use(&self) -> Option<Seat> {
        self.seating.as_ref().filter(|seating| seating.is_in_use).map(|seating| seating.seat)
    }

    /// The mode that the Service is in, which may not yet be that of the settings.
    pub(crate) fn present_mode(&self) -> Mode {
        if self.seat_in_use().is_some() { Mode::Pooled } else { Mode::Dedicated }
    }

    /// The pods that serve in one mode. A pool's own pods are its dedicated ones.
    pub(crate) fn pods_for(&self, mode: Mode) -> impl Iterator<Item = &PodRow> {
        let own = self.as_pool();
        self.pods.iter().filter(move |pod| (pod.pool == own) == (mode == Mode::Dedicated))
    }

    /// Whether the workspace has pods of its own, or is about to.
    pub(crate) fn may_have_own_pods(&self) -> bool {
        self.settings.mode == Mode::Dedicated
            || self.object(Kind::Deployment).is_some()
            || self.pods_for(Mode::Dedicated).next().is_some()
    }

    pub(crate) fn deployment_for(&self, mode: Mode) -> Option<&Owned> {
        match mode {
            Mode::Dedicated => self.object(Kind::Deployment),
            Mode::Pooled => self.seating.as_ref()?.deployment.as_ref(),
        }
    }

    /// One of the workspace's objects, unless a stranger's has its name. kcp's are ours to adopt.
    pub(crate) fn object(&self, kind: Kind) -> Option<&Owned> {
        self.objects.get(&kind).filter(|object| object.ours || self.adopts())
    }

    pub(crate) fn live(&self, kind: Kind) -> Option<&Live> {
        self.object(kind).map(|object| &*object.live)
    }

    /// A stranger's object is never written, and neither is one that would use a stranger's ServiceAccount or Role.
    pub(crate) fn may_write(&self, kind: Kind) -> bool {
        let taken = |kind| self.objects.contains_key(&kind) && self.object(kind).is_none();
        let uses_account = matches!(kind, Kind::RoleBinding | Kind::Deployment);
        !(taken(kind) || (uses_account && (taken(Kind::ServiceAccount) || taken(Kind::Role))))
    }

    /// Whether the objects have kcp's name, and so are ours even without our mark.
    pub(crate) fn adopts(&self) -> bool {
        self.flags.rules.source == Source::Kcp && self.workspace.object_name.starts_with(kcp::PREFIX)
    }

    /// What the ConfigMap records under an annotation.
    pub(crate) fn recorded(&self, key: &str) -> Option<&str> {
        self.live(Kind::ConfigMap)?.annotation(key)
    }

    /// The namespaces that are recorded as served but are no members now, whether or not they still exist.
    pub(crate) fn departed(&self) -> BTreeSet<&str> {
        let members: BTreeSet<_> = self.members.iter().map(Member::host).collect();
        let annotations = [Kind::ConfigMap, Kind::Service].map(|kind| self.live(kind)?.annotation(labels::SERVED));
        let recorded = annotations.into_iter().flatten().flat_map(|names| names.split(','));
        recorded
            .chain(self.status.namespaces.keys().map(String::as_str))
            .filter(|name| !members.contains(name))
            .collect()
    }

    /// Whether the workspace's namespaces should have isolation policies.
    pub(crate) fn is_isolated(&self) -> bool {
        self.settings.isolation && self.can_isolate
    }

    /// What an isolated workspace may reach because it is shared.
    pub(crate) fn reachable_shares(&self) -> BTreeSet<HostKey> {
        let shares = self.settings.shares.iter().filter(|_| self.is_isolated());
        shares.map(|share| share.host().clone()).collect()
    }

    /// The settings in the ConfigMap.
    pub(crate) fn published_settings(&self) -> Option<dns_mapping::Settings> {
        server::parse_live(self.recorded(dns_mapping::Settings::ANNOTATION))
    }

    /// The settings that the present pods may serve: the ConfigMap's, and what each last said.
    pub(crate) fn present_settings(&self) -> Vec<dns_mapping::Settings> {
        if self.pods.is_empty() {
            return Vec::new();
        }
        let reported = self.pods.iter().filter_map(|pod| self.memory.reports.get(&pod.name)?.settings.clone());
        reported.chain(self.published_settings()).collect()
    }

    /// The stub servers of the present and the next settings. The policies must allow for all of them.
    pub(crate) fn stub_servers(&self) -> BTreeSet<SocketAddr> {
        let present = self.present_settings();
        let all = present.iter().chain([&self.settings.server]);
        all.flat_map(|settings| settings.stub_servers().map(|(_, server)| server)).collect()
    }

    /// The arguments of the present pods and of the next. The policies must allow for all of them.
    pub(crate) fn server_arguments(&self) -> Vec<ServerArguments> {
        let fleet = &self.flags.nameserver;
        let next = ServerArguments { port: fleet.port, upstreams: fleet.upstreams.clone(), ..Default::default() };
        self.pods.iter().map(|pod| pod.arguments.clone()).chain([next]).collect()
    }

    /// Every upstream and stub server that is named by its address.
    pub(crate) fn servers(&self) -> BTreeSet<SocketAddr> {
        let upstreams = self.server_arguments().into_iter().flat_map(|arguments| arguments.upstreams);
        upstreams.chain(self.stub_servers()).collect()
    }
}
