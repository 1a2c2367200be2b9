//! Pools, and the seats in them.
//!
//! A workspace claims a seat with marks on its ConfigMap, and on its Service once that leads there. The pool grants it
//! in its ledger, which is its own ConfigMap and all that its pods go by. The API server orders the writes to that one
//! object, so no port is ever two workspaces', whatever a leader believes.

use std::fmt;

pub(crate) use daemon::nameserver::POOL_PORTS as PORTS;
pub(crate) use dns_record::Ledger;
use sha2::{Digest, Sha256};

use super::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pool(pub(crate) u16);

impl Pool {
    /// From the name of its objects.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(Self(name.strip_prefix("pool-")?.parse().ok()?)).filter(|pool| pool.to_string() == name)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool-{}", self.0)
    }
}

/// No two workspaces have the same port, even in different pools: a pod's address may pass from one pool to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) pool: Pool,
    pub(crate) port: u16,
}

/// Every port, from a start that is particular to the workspace, so that two that choose at once seldom choose alike.
pub(crate) fn ports_for(sync_target: &str, name: &str) -> impl Iterator<Item = u16> {
    let hash = Sha256::digest(format!("{sync_target}/{name}"));
    let start = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) as usize % PORTS.len();
    PORTS.skip(start).chain(PORTS.take(start))
}

/// One workspace's claim, as its pool sees it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claim {
    /// The name of the claiming workspace's objects.
    pub(crate) name: String,
    pub(crate) port: u16,
    /// Whether its Service leads there. Such a claim is granted even in a full pool, as after the loss of the ledger.
    pub(crate) is_in_use: bool,
    /// Whether no other claim and no ledger has the port.
    pub(crate) is_free: bool,
    /// Whether the pool's policy must leave the port out, so that the workspace's own says who may ask.
    pub(crate) is_closed: bool,
}

/// What a pool's last reconcile found, for its workspaces' conditions.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PoolNotes {
    /// Whether it waits for its turn in a rollout.
    pub(crate) is_waiting: bool,
    /// Whether its pods' crashes hold a rollout back.
    pub(crate) holds_back: bool,
    pub(crate) refusals: Vec<Problem>,
}
