//! All that bears on one workspace or one pool, copied out of the index so that planning needs no lock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dns_gate::{Mode, WorkspaceDNS, WorkspaceDNSSpec, WorkspaceDNSStatus, WorkspaceId};
use dns_mapping::{Entry, HostKey, Hosts};
use dns_record::{MappingData, Record, keys};

use super::{
    backend::{Backend, Endpoints, Traffic},
    flags::Flags,
    host::{HostNetwork, ServicePods},
    layers::Choice,
    membership::Workspace,
    memory::Memory,
    object::{Kind, Live, NamedObjects, Owned, record_of},
    pod::PodRow,
    pool::{Claim, Seat},
    problem::Problem,
    rows::{HelmRelease, NamespaceSettings, Precedence, ServiceRow},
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
    pub(crate) helm_release: Option<HelmRelease>,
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
    /// Its pods count only once the seat is held.
    pub(crate) pool: Backend,
}

impl Seating {
    /// Until it is, the port may yet turn out to be another workspace's.
    pub(crate) fn is_held(&self) -> bool {
        self.is_granted || self.is_in_use
    }
}

/// All that bears on one workspace.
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
    pub(crate) objects: NamedObjects,
    /// The workspace's own pods. A pooled one has none.
    pub(crate) own: Backend,
    pub(crate) seating: Option<Seating>,
    pub(crate) endpoints: Endpoints,
    /// That of its own pods and of its pool's.
    pub(crate) traffic: Traffic,
    pub(crate) admission: Admission,
    pub(crate) can_isolate: bool,
    /// The isolation policies that are the workspace's to keep or delete.
    pub(crate) isolation_policies: Vec<Arc<Live>>,
    /// The pods behind the Services that are shared with an isolated workspace.
    pub(crate) shared_pods: BTreeMap<HostKey, ServicePods>,
    pub(crate) memory: Memory,
}

/// All that bears on one pool.
pub(crate) struct PoolSnapshot {
    pub(crate) flags: Arc<Flags>,
    pub(crate) host: Arc<HostNetwork>,
    pub(crate) objects: NamedObjects,
    pub(crate) backend: Backend,
    /// Those of every Service that leads to the pool.
    pub(crate) endpoints: Endpoints,
    pub(crate) traffic: Traffic,
    pub(crate) claims: Vec<Claim>,
}

impl Snapshot {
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

    /// The back end that serves in one mode. `None` for a pool in which the workspace has no seat.
    pub(crate) fn backend(&self, mode: Mode) -> Option<&Backend> {
        match mode {
            Mode::Dedicated => Some(&self.own),
            Mode::Pooled => self.seating.as_ref().map(|seating| &seating.pool),
        }
    }

    pub(crate) fn pods_for(&self, mode: Mode) -> &[PodRow] {
        self.backend(mode).map_or(&[], |backend| &backend.pods)
    }

    /// Those of both back ends.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &PodRow> {
        self.own.pods.iter().chain(self.pods_for(Mode::Pooled))
    }

    /// Whether the workspace has pods of its own, or is about to.
    pub(crate) fn may_have_own_pods(&self) -> bool {
        self.settings.mode == Mode::Dedicated || self.own.deployment.is_some() || !self.own.pods.is_empty()
    }

    /// What the workspace's ConfigMap holds.
    pub(crate) fn record(&self) -> &Record {
        record_of(self.objects.get(Kind::ConfigMap))
    }

    /// The namespaces that are recorded as served but are no members now, whether or not they still exist.
    pub(crate) fn departed(&self) -> BTreeSet<String> {
        let on_service = self.objects.live(Kind::Service).and_then(|live| live.annotation(keys::SERVED_NAMESPACES));
        let mut departed = dns_record::split(on_service.unwrap_or_default());
        departed.extend(self.record().served_namespaces.iter().flatten().cloned());
        departed.extend(self.status.namespaces.keys().cloned());
        for member in &self.members {
            departed.remove(member.host());
        }
        departed
    }

    /// Whether the workspace's namespaces should have isolation policies.
    pub(crate) fn is_isolated(&self) -> bool {
        self.settings.isolation && self.can_isolate
    }

    /// What an isolated workspace may reach because it is shared.
    pub(crate) fn reachable_shares(&self) -> BTreeSet<HostKey> {
        if !self.is_isolated() {
            return BTreeSet::new();
        }
        self.settings.shares.iter().map(|share| share.host().clone()).collect()
    }

    /// The settings that the present pods may serve: the ConfigMap's, and what each last said.
    pub(crate) fn present_settings(&self) -> Vec<&dns_mapping::Settings> {
        if self.pods().next().is_none() {
            return Vec::new();
        }
        let reported = self.pods().filter_map(|pod| self.memory.reports.get(&pod.name)?.settings.as_ref());
        reported.chain(self.record().parsed_settings()).collect()
    }
}
