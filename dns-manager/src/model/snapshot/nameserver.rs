//! A workspace's nameserver as it is now: its objects, its address, and the pods that serve it.

use std::sync::Arc;

use dns_gate::Mode;
use dns_record::Record;

use super::Addresses;
use crate::model::{
    backend::{Backend, Endpoints, Traffic},
    object::{Kind, NamedObjects, record_of},
    pod::PodRow,
    pool::Seat,
    report::Reports,
};

/// During a move, a nameserver has two back ends: its own pods, and a seat in a pool.
pub(crate) struct Nameserver {
    pub(crate) objects: NamedObjects,
    pub(crate) addresses: Addresses,
    /// The mode of the settings.
    pub(crate) wanted_mode: Mode,
    /// The workspace's own pods. A pooled workspace has none.
    pub(crate) dedicated: Backend,
    pub(crate) seating: Option<Seating>,
    pub(crate) endpoints: Endpoints,
    /// The traffic of both back ends.
    pub(crate) traffic: Traffic,
    /// What each pod said when the leader last asked it.
    pub(crate) reports: Arc<Reports>,
}

/// A workspace's seat, or the one that it can claim.
#[derive(Clone, Debug)]
pub(crate) struct Seating {
    pub(crate) seat: Seat,
    pub(crate) is_granted: bool,
    /// Whether its Service leads there.
    pub(crate) is_in_use: bool,
    /// Whether the pool's policy opens the port to anyone.
    pub(crate) is_open_in_pool: bool,
    /// Its pods count only once the seat is held.
    pub(crate) pool: Backend,
}

impl Seating {
    /// Whether the seat is granted or in use. Until then its port may turn out to be another workspace's.
    pub(crate) fn is_held(&self) -> bool {
        self.is_granted || self.is_in_use
    }
}

impl Nameserver {
    /// Whether it has a seat whose port the pool's policy opens to anyone.
    pub(crate) fn is_open_in_pool(&self) -> bool {
        self.seating.as_ref().is_some_and(|seating| seating.is_open_in_pool)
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

    /// The back end that serves in one mode. `None` for a pool in which the workspace has no seat.
    pub(crate) fn backend(&self, mode: Mode) -> Option<&Backend> {
        match mode {
            Mode::Dedicated => Some(&self.dedicated),
            Mode::Pooled => self.seating.as_ref().map(|seating| &seating.pool),
        }
    }

    pub(crate) fn pods_for(&self, mode: Mode) -> &[PodRow] {
        self.backend(mode).map_or(&[], |backend| &backend.pods)
    }

    /// The pods of both back ends.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &PodRow> {
        self.dedicated.pods.iter().chain(self.pods_for(Mode::Pooled))
    }

    /// Whether the workspace has pods of its own, or is about to.
    pub(crate) fn may_have_dedicated_pods(&self) -> bool {
        self.wanted_mode == Mode::Dedicated || self.dedicated.deployment.is_some() || !self.dedicated.pods.is_empty()
    }

    /// What the workspace's ConfigMap holds.
    pub(crate) fn record(&self) -> &Record {
        record_of(self.objects.get(Kind::ConfigMap))
    }

    /// The settings that the present pods may serve: the ConfigMap's, and what each last said.
    pub(crate) fn present_settings(&self) -> Vec<&dns_mapping::Settings> {
        if self.pods().next().is_none() {
            return Vec::new();
        }
        let reported = self.pods().filter_map(|pod| self.reports.get(&pod.name)?.settings.as_deref());
        reported.chain(self.record().parsed_settings()).collect()
    }
}
