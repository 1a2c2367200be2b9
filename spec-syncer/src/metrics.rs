//! The syncer's Prometheus metrics.

use std::collections::HashSet;

use daemon::metrics::register;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    fitness::Fitness,
    kind::{Kind, SourceKey},
};

const WRONG_WORKSPACE: &str = "Whether the host namespace serves another workspace";
const ORPHANED_CLAIMS: &str = "Copies that stay although their claims have vanished";

type Labelled = Family<[(&'static str, &'static str); 2], Counter>;

pub(crate) struct Metrics {
    registry: Registry,
    syncs: Labelled,
    host_writes: Labelled,
    gate_open: Gauge,
    missing_rights: Gauge,
    wrong_workspace: Gauge,
    orphaned_claims: Gauge,
    /// The claims that have vanished, and whose copies stay.
    orphans: Mutex<HashSet<SourceKey>>,
    pub(crate) leader: Gauge,
    pub(crate) relay_failures: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("spec_syncer");
        Self {
            syncs: register(&mut registry, "syncs", "Passes over one object", Labelled::default()),
            host_writes: register(&mut registry, "host_writes", "Writes that the host accepted", Labelled::default()),
            gate_open: register(&mut registry, "gate_open", "Whether new Pods may go to the host", Gauge::default()),
            missing_rights: register(&mut registry, "missing_rights", "Rights that it waits for", Gauge::default()),
            wrong_workspace: register(&mut registry, "wrong_workspace", WRONG_WORKSPACE, Gauge::default()),
            orphaned_claims: register(&mut registry, "orphaned_claims", ORPHANED_CLAIMS, Gauge::default()),
            orphans: Mutex::default(),
            leader: register(&mut registry, "leader", "Whether this replica syncs", Gauge::default()),
            relay_failures: register(&mut registry, "relay_failures", "Connections not passed on", Counter::default()),
            registry,
        }
    }

    pub(crate) fn refresh(&self, is_gate_open: bool, fitness: &Fitness) -> &Registry {
        self.missing_rights.set(if let Fitness::Lacking(rights) = fitness { rights.len() as i64 } else { 0 });
        self.wrong_workspace.set(matches!(fitness, Fitness::Stranger(_)).into());
        self.orphaned_claims.set(self.orphans.lock().len() as i64);
        self.gate_open.set(is_gate_open.into());
        &self.registry
    }

    pub(crate) fn set_orphaned(&self, key: &SourceKey, is_orphaned: bool) {
        if is_orphaned {
            self.orphans.lock().insert(key.clone());
        } else {
            self.orphans.lock().remove(key);
        }
    }

    /// Forgets what only a leader knows.
    pub(crate) fn end_term(&self) {
        self.leader.set(0);
        self.orphans.lock().clear();
    }

    pub(crate) fn synced(&self, kind: Kind, result: &'static str) {
        self.syncs.get_or_create(&[("kind", kind.name()), ("result", result)]).inc();
    }

    pub(crate) fn wrote(&self, kind: Kind, verb: &'static str) {
        self.host_writes.get_or_create(&[("kind", kind.name()), ("verb", verb)]).inc();
    }
}
