//! Who claims and who holds the seats in the pools.

use daemon::watch::ObjectKey;
use dns_gate::WorkspaceId;

use super::{Index, dependents::Subject, table::Group};
use crate::model::{
    backend::{Backend, Endpoints, Traffic},
    object::{Kind, NamedObjects, Owned, record_of},
    owner::Owner,
    pool::{self, Claim, Ledger, Pool, Seat},
    snapshot::{PoolSnapshot, Seating},
};

const CLAIMING: [Kind; 2] = [Kind::Service, Kind::ConfigMap];

impl Index {
    fn grouped(&self, kind: Kind, group: Group) -> Vec<(&ObjectKey, &Owned)> {
        self.owned_table(kind).map(|table| table.group(group).collect()).unwrap_or_default()
    }

    fn of_pool(&self, kind: Kind, pool: Pool) -> Option<&Owned> {
        self.owned(kind, &self.sync_target.namespace, &pool.to_string())
    }

    pub(crate) fn ledger(&self, pool: Pool) -> Option<&Ledger> {
        self.of_pool(Kind::ConfigMap, pool)?.ledger.as_deref()
    }

    /// Whether no ledger has the port, and no workspace claims it but the one whose objects have this name.
    fn is_free(&self, port: u16, name: &str) -> bool {
        CLAIMING.into_iter().flat_map(|kind| self.grouped(kind, Group::Port(port))).all(|(key, _)| key.1 == name)
    }

    /// The seat that the workspace holds or can still get. Failing that, a new one if it wants one.
    pub(super) fn seating(&self, name: &str, objects: &NamedObjects, wants_one: bool) -> Option<Seating> {
        let [of_service, of_configmap] = CLAIMING.map(|kind| objects.get(kind)?.claim);
        let is_granted = |seat: &Seat| self.ledger(seat.pool).is_some_and(|ledger| ledger.grants(seat.port, name));
        let has_room = |pool| self.ledger(pool).is_none_or(|ledger| ledger.seats.len() < self.flags.pools.size.into());
        let can_be_granted =
            |seat: &Seat| self.is_free(seat.port, name) && (has_room(seat.pool) || Some(*seat) == of_service);
        let claims = || of_service.into_iter().chain(of_configmap);
        let new = || if wants_one { self.vacancy(name) } else { None };
        let seat = claims().find(is_granted).or_else(|| claims().find(can_be_granted)).or_else(new)?;
        // Somebody may have changed the Service's marks or its selector. Either says where it led.
        let selected = || objects.live(Kind::Service)?.field("/spec/selector/app");
        let mut seating = Seating {
            seat,
            is_granted: is_granted(&seat),
            is_in_use: of_service == Some(seat) || (is_granted(&seat) && selected() == Some(seat.pool.to_string())),
            is_open_in_pool: self
                .of_pool(Kind::NetworkPolicy, seat.pool)
                .is_some_and(|policy| policy.live.opens(seat.port)),
            pool: self.pool_backend(seat.pool),
        };
        if !seating.is_held() {
            seating.pool.pods.clear();
        }
        Some(seating)
    }

    fn pool_backend(&self, pool: Pool) -> Backend {
        let deployment = self.of_pool(Kind::Deployment, pool).filter(|found| found.ours);
        self.backend(Owner::Pool(pool), &pool.to_string(), deployment)
    }

    /// In the first pool that has room, and whose name no stranger's object has.
    fn vacancy(&self, name: &str) -> Option<Seat> {
        let flags = &self.flags;
        let configmaps = self.owned_table(Kind::ConfigMap);
        let is_open = |pool: &Pool| {
            let claims = configmaps.map_or(0, |table| table.group_size(Group::ClaimsIn(*pool)));
            claims.max(self.ledger(*pool).map_or(0, |ledger| ledger.seats.len())) < flags.pools.size.into()
                && Kind::NAMESERVER.iter().filter_map(|kind| self.of_pool(*kind, *pool)).all(|object| object.ours)
        };
        let is_usable = |port: &u16| *port != flags.nameserver.port && self.is_free(*port, name);
        let port = pool::ports_for(&self.sync_target.namespace, name).find(is_usable)?;
        Some(Seat { pool: (0..=u16::MAX).map(Pool).find(is_open)?, port })
    }

    /// The claims on a pool's seats, with those on Services before those on ConfigMaps.
    fn claims(&self, pool: Pool) -> Vec<Claim> {
        let of_kind = |kind| {
            self.grouped(kind, Group::ClaimsIn(pool)).into_iter().filter_map(move |((_, name), row)| {
                let port = row.claim?.port;
                let is_in_use = kind == Kind::Service;
                Some(Claim {
                    name: name.clone(),
                    port,
                    is_in_use,
                    is_free: self.is_free(port, name),
                    is_closed: self.is_closed(name),
                })
            })
        };
        CLAIMING.into_iter().flat_map(of_kind).collect()
    }

    /// A workspace's policy decides, since it must have its own rule before the pool's drops the port. A new workspace
    /// has no policy until its seat is granted.
    fn is_closed(&self, name: &str) -> bool {
        let own = |kind| self.owned(kind, &self.sync_target.namespace, name).filter(|object| object.ours);
        match own(Kind::NetworkPolicy) {
            Some(policy) => !policy.live.admits_anyone(),
            None => record_of(own(Kind::ConfigMap)).is_closed,
        }
    }

    pub(crate) fn pool_snapshot(&self, pool: Pool) -> PoolSnapshot {
        let backend = self.pool_backend(pool);
        let claims = self.claims(pool);
        let mut endpoints = Endpoints { serving: true, ..Endpoints::default() };
        for claim in &claims {
            let of_service = self.endpoints_of(&claim.name);
            // A Service that has just been switched away keeps its old endpoints for a moment.
            endpoints.routed.extend(of_service.routed);
            if claim.is_in_use {
                endpoints.serving &= of_service.serving;
                endpoints.ready.extend(of_service.ready);
            }
        }
        let fleet = &self.flags.nameserver;
        let stub_servers = fleet.stub_zones.iter().map(|(_, server)| server.address).collect();
        PoolSnapshot {
            flags: self.flags.clone(),
            host: self.host.clone(),
            objects: self.named_objects(&backend.name),
            traffic: self.with_server_pods(Traffic::new(fleet, &backend.pods, stub_servers)),
            backend,
            endpoints,
            claims,
        }
    }

    /// Like [`Self::note_dependencies`].
    pub(crate) fn note_pool_dependencies(&mut self, pool: &PoolSnapshot) {
        let addresses = pool.traffic.servers().into_iter().map(|server| Subject::Address(server.ip()));
        self.dependents.set(&pool.backend.owner, addresses.collect());
    }

    /// The workspaces that claim a seat in the pool, but for those that `earlier` grants it to.
    pub(crate) fn claimants(&self, pool: Pool, earlier: Option<&Ledger>) -> Vec<WorkspaceId> {
        let was_granted =
            |name, row: &Owned| earlier.zip(row.claim).is_some_and(|(ledger, seat)| ledger.grants(seat.port, name));
        let claims = self.grouped(Kind::ConfigMap, Group::ClaimsIn(pool)).into_iter();
        let waiting = claims.filter(|((_, name), row)| !was_granted(name, row));
        waiting.filter_map(|((_, name), _)| self.workspace_of_object(name)).collect()
    }

    /// The seats that a workspace's Service and ConfigMap claim.
    pub(crate) fn claims_of(&self, id: &WorkspaceId) -> Vec<Seat> {
        CLAIMING
            .into_iter()
            .flat_map(|kind| self.grouped(kind, Group::Workspace(id.clone())))
            .filter_map(|(_, row)| row.claim)
            .collect()
    }

    pub(crate) fn pools(&self) -> Vec<Pool> {
        self.grouped(Kind::ConfigMap, Group::Ledgers).iter().filter_map(|((_, name), _)| Pool::named(name)).collect()
    }

    /// The pool that a Service leads to, if one of its pods waits to leave the EndpointSlices.
    pub(super) fn pool_awaiting(&self, service: &str) -> Option<Pool> {
        let claim = |kind| self.owned(kind, &self.sync_target.namespace, service)?.claim;
        let pool = CLAIMING.into_iter().find_map(claim)?.pool;
        self.pods.group(Group::App(pool.to_string())).any(|(_, pod)| pod.terminating).then_some(pool)
    }
}
