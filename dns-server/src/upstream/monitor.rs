//! Knows every group, and probes it: at start, and after a query meets trouble. While all is well it does nothing.
//!
//! A probe's name starts with a label that only this process knows, so one that arrives here has gone round a loop.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dns_mapping::{StubZones, Zone};
use futures::future::join_all;
use hickory_proto::{
    op::ResponseCode,
    rr::{Name, RecordType},
    serialize::binary::BinDecodable,
};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::{
    net::UdpSocket,
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::group::{Group, Groups, Server, StubGroups};
use crate::{
    answer::Dnssec,
    metrics::UpstreamMetrics,
    throttle::Throttle,
    wire::{Query, Request},
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const STARTING_PAUSE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Monitor {
    host: Arc<Group>,
    /// By tenant.
    stubs: Mutex<BTreeMap<usize, StubGroups>>,
    has_host_answered: AtomicBool,
    label: String,
    /// A name that met trouble since the last round. A loop may carry only some names.
    suspect: Mutex<Option<(Arc<Group>, Name)>>,
    wake: Notify,
    metrics: UpstreamMetrics,
    loop_log: Throttle,
}

impl Monitor {
    pub(crate) fn new(host_zone: &Zone, upstreams: &[SocketAddr], metrics: UpstreamMetrics) -> Self {
        Self {
            host: Group::new(host_zone, upstreams, true, &metrics),
            stubs: Mutex::default(),
            has_host_answered: AtomicBool::new(false),
            label: format!("probe-{:016x}", rand::random::<u64>()),
            suspect: Mutex::default(),
            wake: Notify::new(),
            metrics,
            loop_log: Throttle::new(10, Duration::from_secs(60)),
        }
    }

    /// For a new tenant.
    pub(crate) fn groups(&self, tenant: usize, zones: &StubZones) -> Groups {
        let addresses = Vec::from_iter(self.host.servers.iter().map(|server| server.address));
        let [cluster, outside] = [(); 2].map(|()| Group::new(&self.host.zone, &addresses, true, &self.metrics));
        Groups { cluster, outside, stubs: self.set_stub_zones(tenant, zones) }
    }

    /// Replaces a tenant's stub groups. A server that no group has any longer leaves the metrics.
    pub(crate) fn set_stub_zones(&self, tenant: usize, zones: &StubZones) -> StubGroups {
        let group = |(zone, servers): (&Zone, &Vec<_>)| (zone.clone(), Group::new(zone, servers, false, &self.metrics));
        let groups = StubGroups::from_iter(zones.iter().map(group));
        let old = self.stubs.lock().remove(&tenant).unwrap_or_default();
        if !groups.is_empty() {
            self.stubs.lock().insert(tenant, groups.clone());
            self.wake.notify_one();
        }
        let servers = self.servers();
        for server in old.values().flat_map(|group| &group.servers) {
            if servers.iter().all(|(_, other)| other.address != server.address) {
                self.metrics.forget(server.address);
            }
        }
        groups
    }

    fn servers(&self) -> Vec<(Arc<Group>, Arc<Server>)> {
        let stubs = self.stubs.lock();
        let groups = [&self.host].into_iter().chain(stubs.values().flat_map(StubGroups::values));
        groups.flat_map(|group| group.servers.iter().map(|server| (group.clone(), server.clone()))).collect()
    }

    pub(crate) fn has_host_answered(&self) -> bool {
        self.has_host_answered.load(Relaxed)
    }

    /// Each of the host's servers, and whether it is healthy.
    pub(crate) fn health(&self) -> impl Iterator<Item = (SocketAddr, bool)> {
        self.host.servers.iter().map(|server| (server.address, server.is_healthy()))
    }

    /// Records whether a server replies, and logs a change.
    pub(super) fn note(&self, server: &Server, result: Result<(), String>) {
        if server.is_hosts && result.is_ok() {
            self.has_host_answered.store(true, Relaxed);
        }
        let changed = server.healthy.set(result.is_ok().into()) != i64::from(result.is_ok());
        // Only a probe finds a server dead, so there are at most two lines for each in a round.
        if changed {
            match result {
                Ok(()) => info!(upstream = %server.address, "an upstream answers again"),
                Err(cause) => warn!(upstream = %server.address, cause, "an upstream does not answer"),
            }
        }
    }

    pub(super) fn suspect(&self, group: &Arc<Group>, request: &Request) {
        let mut suspect = self.suspect.lock();
        if suspect.is_none() {
            *suspect = request.name().map(|name| (group.clone(), name));
            self.wake.notify_one();
        }
    }

    /// Whether `query` is one of our probes. If so, the loop is reported.
    pub(crate) fn is_own_probe(&self, query: &Query<'_>) -> bool {
        let looped = query.question.get(1..).is_some_and(|name| name.starts_with(self.label.as_bytes()));
        if looped {
            self.metrics.loops.inc();
            if self.loop_log.admit().is_some() {
                let name = Name::from_bytes(&query.question).unwrap_or_default().base_name().to_ascii();
                error!(name, "forwarding loop: an upstream sends our queries back to us");
            }
        }
        looped
    }

    /// Runs the probes.
    pub(crate) async fn run(&self) -> Infallible {
        loop {
            let (suspect, servers) = (self.suspect.lock().take(), self.servers());
            let checks = servers
                .iter()
                .map(async |(group, server)| self.note(server, self.probe(server, group.zone.name()).await));
            let loop_probes =
                suspect.iter().flat_map(|(group, name)| group.servers.iter().map(|server| self.probe(server, name)));
            tokio::join!(join_all(checks), join_all(loop_probes));

            sleep(if self.has_host_answered() { PAUSE } else { STARTING_PAUSE }).await;
            if servers.iter().all(|(_, server)| server.is_healthy()) {
                self.wake.notified().await;
            }
        }
    }

    async fn probe(&self, server: &Server, under: &Name) -> Result<(), String> {
        let name = under.prepend_label(self.label.as_bytes()).map_err(|error| error.to_string())?;
        let (request, loops) = (Request::new(&name, RecordType::A, Dnssec::default()), self.metrics.loops.get());
        match timeout(PROBE_TIMEOUT, response_code(server.address, &request)).await {
            Ok(Ok(code)) if code != ResponseCode::NXDomain && self.metrics.loops.get() > loops => {
                Err("it forwards to us".into())
            }
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("no reply within a second".into()),
        }
    }
}

/// hickory's own UDP client does not connect its socket, and so could not tell a closed port from silence.
async fn response_code(server: SocketAddr, request: &Request) -> io::Result<ResponseCode> {
    let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&server.into())?;
    let (socket, id, mut buffer) = (UdpSocket::from_std(socket.into())?, rand::random(), [0; 512]);
    socket.send(&request.with_id(id)).await?;
    loop {
        let length = socket.recv(&mut buffer).await?;
        if buffer.starts_with(&id) && request.is_answered_by(&buffer[..length]) {
            return Ok(ResponseCode::from_low(buffer[3] & 0x0f));
        }
    }
}
