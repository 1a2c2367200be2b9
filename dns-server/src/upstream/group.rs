//! The upstreams for one destination.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use dns_mapping::{Server, Zone};
use prometheus_client::metrics::{gauge::Gauge, histogram::Histogram};
use tokio::sync::Semaphore;

use super::stream::{Stream, Trust};
use crate::{
    ids::{TenantId, WorkspaceId},
    metrics::{UpstreamLabels, UpstreamMetrics},
};

/// How many TCP exchanges one upstream of one group may have under way. Each may bring 64 KiB.
const MOST_TCP_EXCHANGES: usize = 8;

pub(crate) type StubGroups = BTreeMap<Zone, Arc<Group>>;

/// Where one tenant's queries go. No two groups share a port or a TCP permit, so none holds up another.
pub(crate) struct Groups {
    /// The host's DNS, as it is asked for the cluster zone.
    pub(crate) cluster: Arc<Group>,
    /// The same upstreams, as they are asked for the names that they forward.
    pub(crate) outside: Arc<Group>,
    pub(crate) stubs: StubGroups,
}

/// What a group's upstreams are asked for. Health is kept for each role, since an upstream can fail in one alone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The host's DNS, which all tenants have in common.
    Host,
    /// One stub zone of one tenant.
    Stub { tenant: TenantId, zone: Zone, workspace: Option<WorkspaceId> },
}

impl Role {
    fn labels(&self, server: Server) -> UpstreamLabels {
        match self {
            Self::Host => UpstreamLabels { server, stub_zone: None, workspace: None },
            Self::Stub { zone, workspace, .. } => {
                UpstreamLabels { server, stub_zone: Some(zone.clone()), workspace: workspace.clone() }
            }
        }
    }
}

/// One address in one group.
pub(super) struct Upstream {
    pub(super) address: SocketAddr,
    pub(super) labels: UpstreamLabels,
    /// This gauge starts at 1, and only a failed probe sets it to 0. Upstreams with the same labels share the gauge.
    pub(super) healthy: Gauge,
    pub(super) seconds: Histogram,
    pub(super) tcp_permits: Arc<Semaphore>,
    /// The kept connection, for a server that is not asked over UDP.
    pub(super) stream: Option<Stream>,
}

impl Upstream {
    pub(super) fn is_healthy(&self) -> bool {
        self.healthy.get() == 1
    }
}

pub(crate) struct Group {
    pub(super) role: Role,
    pub(super) upstreams: Vec<Arc<Upstream>>,
}

impl Group {
    pub(super) fn new(role: Role, servers: &[Server], trust: &Arc<Trust>, metrics: &UpstreamMetrics) -> Arc<Self> {
        let upstream = |server: &Server| {
            let labels = role.labels(server.clone());
            let (healthy, seconds) = metrics.of(&labels);
            let stream = Stream::to(server, trust);
            let most_exchanges = if stream.is_some() { Stream::MOST_EXCHANGES } else { MOST_TCP_EXCHANGES };
            let tcp_permits = Semaphore::new(most_exchanges).into();
            Arc::new(Upstream { address: server.address, labels, healthy, seconds, tcp_permits, stream })
        };
        let upstreams = servers.iter().map(upstream).collect();
        Arc::new(Self { role, upstreams })
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.upstreams.iter().all(|upstream| upstream.is_healthy())
    }
}
