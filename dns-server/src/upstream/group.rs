//! The servers for one destination.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use dns_mapping::Zone;
use prometheus_client::metrics::{gauge::Gauge, histogram::Histogram};
use tokio::sync::Semaphore;

use crate::metrics::{UpstreamLabels, UpstreamMetrics};

/// With one server for one destination. Each may bring 64 KiB.
const MOST_TCP_EXCHANGES: usize = 8;

pub(crate) type StubGroups = BTreeMap<Zone, Arc<Group>>;

/// Where one tenant's queries go. No two groups share a port or a TCP turn, so a slow name holds up only its own.
pub(crate) struct Groups {
    /// The host's DNS twice: for its own zone, and for the names that it forwards.
    pub(crate) cluster: Arc<Group>,
    pub(crate) outside: Arc<Group>,
    pub(crate) stubs: StubGroups,
}

/// What a group's servers are asked for. Health is kept for each role, since a server can fail in one alone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The host's DNS, which all tenants have in common.
    Host,
    /// One stub zone of one tenant.
    Stub { tenant: usize, zone: Zone, workspace: Option<String> },
}

impl Role {
    fn labels(&self, address: SocketAddr) -> UpstreamLabels {
        match self {
            Self::Host => UpstreamLabels { address, stub_zone: None, workspace: None },
            Self::Stub { zone, workspace, .. } => {
                UpstreamLabels { address, stub_zone: Some(zone.clone()), workspace: workspace.clone() }
            }
        }
    }
}

/// One address in one group.
pub(super) struct Server {
    pub(super) address: SocketAddr,
    pub(super) labels: UpstreamLabels,
    /// 1 or 0. It starts at 1, and only a failed probe clears it. Servers with the same labels share it.
    pub(super) healthy: Gauge,
    pub(super) seconds: Histogram,
    pub(super) tcp_turns: Arc<Semaphore>,
}

impl Server {
    pub(super) fn is_healthy(&self) -> bool {
        self.healthy.get() == 1
    }
}

pub(crate) struct Group {
    pub(super) role: Role,
    pub(super) servers: Vec<Arc<Server>>,
}

impl Group {
    pub(super) fn new(role: Role, addresses: &[SocketAddr], metrics: &UpstreamMetrics) -> Arc<Self> {
        let server = |&address: &SocketAddr| {
            let labels = role.labels(address);
            let (healthy, seconds) = metrics.of(&labels);
            let tcp_turns = Semaphore::new(MOST_TCP_EXCHANGES).into();
            Arc::new(Server { address, labels, healthy, seconds, tcp_turns })
        };
        let servers = addresses.iter().map(server).collect();
        Arc::new(Self { role, servers })
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.servers.iter().all(|server| server.is_healthy())
    }
}
