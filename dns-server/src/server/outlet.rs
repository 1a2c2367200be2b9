//! Connects one tenant to the server's sockets: packets go in, and replies and upstream requests come out.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use daemon::callers::Question;
use dns_record::Callers;
use hickory_proto::{
    op::{self, ResponseCode},
    serialize::binary::BinDecodable,
};
use hickory_server::net::xfer::Protocol;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use super::pace::{Backlog, Pace};
use crate::{
    callers::{Admission, CallerTable, Inquiry},
    cause::Cause,
    config::Destination,
    datagrams::{Outbox, ReturnPath},
    ids::{TenantId, WorkspaceId},
    metrics::Outcome,
    query_log::PodLog,
    resolve::Need,
    tenant::{self, Tenant},
    throttle::Throttle,
    upstream::{Exchanges, Groups, Monitor},
    wire::{Encoded, HEADER, Key, KeyBuffer, Packet, Query, Reply, udp_limit},
};

/// What to send to a TCP client.
pub(crate) enum Outgoing {
    /// An answer shares the cache's bytes until it is written.
    Answer(Query<'static>, Reply),
    Rejection(Vec<u8>),
}

pub(crate) enum Client {
    Udp(ReturnPath),
    Tcp(SocketAddr, oneshot::Sender<Outgoing>),
}

impl Client {
    fn address(&self) -> Option<(SocketAddr, Protocol)> {
        match self {
            Self::Udp(path) => Some((path.remote()?, Protocol::Udp)),
            Self::Tcp(address, _) => Some((*address, Protocol::Tcp)),
        }
    }

    fn ip(&self) -> Option<IpAddr> {
        self.address().map(|(address, _)| address.ip().to_canonical())
    }
}

/// The I/O that all of a server's tenants have in common.
pub(super) struct SharedIo {
    pub(super) outbox: Outbox,
    pub(super) pace: Pace,
    pub(super) exchanges: Exchanges<(TenantId, Key)>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) inquiries: mpsc::UnboundedSender<Inquiry>,
    /// The tenants that may have a query or a line of the log that waits to learn who sent it.
    pub(super) awaiting_callers: BTreeSet<TenantId>,
}

/// The I/O that belongs to one tenant.
pub(super) struct TenantIo {
    pub(super) id: TenantId,
    pub(super) socket: UdpSocket,
    pub(super) groups: Groups,
    pub(super) backlog: Backlog,
    pub(super) query_log: Option<QueryLog>,
    /// What the ConfigMap says about checking callers.
    pub(super) callers: Option<Callers>,
    pub(super) caller_table: CallerTable<(Vec<u8>, Client)>,
    /// This is made when the tenant first has a query log.
    pub(super) pod_log: Option<PodLog>,
}

/// What a tenant does about who is asking.
pub(crate) struct CallerSettings {
    pub(crate) callers: Option<Callers>,
    /// Which queries it logs, and the count of those that it leaves out. `None` if it logs none.
    pub(crate) log: Option<(dns_mapping::QueryLog, Counter)>,
}

impl TenantIo {
    pub(super) fn take_up(&mut self, CallerSettings { callers, log }: CallerSettings) {
        if let Some((_, unlogged)) = &log {
            self.pod_log.get_or_insert_with(|| PodLog::new(unlogged.clone()));
        }
        // A log that is turned off stays, for the lines that still wait.
        if let Some(pod_log) = &mut self.pod_log {
            pod_log.level = log.map(|(level, _)| level).unwrap_or_default();
            pod_log.workspace = callers.as_ref().map(|callers| callers.workspace.clone());
        }
        self.callers = callers;
    }

    fn awaits_callers(&self) -> bool {
        self.caller_table.is_waiting() || self.pod_log.as_ref().is_some_and(PodLog::is_waiting)
    }
}

pub(crate) struct QueryLog {
    /// `None` on a dedicated nameserver.
    workspace: Option<WorkspaceId>,
    throttle: Throttle,
}

impl QueryLog {
    pub(crate) fn new(workspace: Option<WorkspaceId>) -> Self {
        Self { workspace, throttle: Throttle::new(1000, Duration::from_secs(1)) }
    }
}

pub(super) struct SocketOutlet<'a> {
    pub(super) shared: &'a mut SharedIo,
    pub(super) tenant_io: &'a mut TenantIo,
    pub(super) now: Instant,
}

impl SocketOutlet<'_> {
    /// Takes a packet in. It must be followed by [`Self::send_inquiries`].
    pub(super) fn deliver(&mut self, packet: &[u8], client: Client, tenant: &mut Tenant<Client>) {
        let TenantIo { id, callers, caller_table, .. } = &mut *self.tenant_io;
        let checks = callers.as_ref().is_some_and(|callers| callers.refuses_strangers);
        let checked_address = if checks { client.ip() } else { None };
        let Some(address) = checked_address else { return self.dispose(packet, client, Admission::Answer, tenant) };
        match caller_table.admit(address, self.now) {
            Admission::Hold => {
                self.shared.awaiting_callers.insert(*id);
                if let Some(((_, client), admission)) =
                    caller_table.hold(address, (packet.to_vec(), client), packet.len(), self.now)
                {
                    self.dispose(packet, client, admission, tenant);
                }
            }
            admission => self.dispose(packet, client, admission, tenant),
        }
    }

    /// Carries on with the queries and the lines of the log whose wait is over.
    pub(super) fn attend_to_callers(&mut self, tenant: &mut Tenant<Client>) {
        for ((packet, client), admission) in self.tenant_io.caller_table.release(self.now) {
            self.dispose(&packet, client, admission, tenant);
        }
        if let Some(log) = &mut self.tenant_io.pod_log {
            log.flush(&mut self.tenant_io.caller_table, self.now);
        }
        self.send_inquiries();
        if !self.tenant_io.awaits_callers() {
            self.shared.awaiting_callers.remove(&self.tenant_io.id);
        }
    }

    pub(super) fn send_inquiries(&mut self) {
        let TenantIo { id, callers, caller_table, .. } = &mut *self.tenant_io;
        for address in caller_table.take_due() {
            let inquiry = callers.as_ref().and_then(|callers| {
                let question = Question { workspace: callers.workspace.clone(), address };
                Some(Inquiry { tenant: *id, manager: callers.manager?, question })
            });
            if inquiry.is_none_or(|inquiry| self.shared.inquiries.send(inquiry).is_err()) {
                caller_table.learn(address, None, self.now);
            }
        }
    }

    fn dispose(&mut self, packet: &[u8], client: Client, admission: Admission, tenant: &mut Tenant<Client>) {
        let is_refused = admission == Admission::Refuse;
        if admission == Admission::Drop || (is_refused && tenant::Outlet::is_flooded(self, &client)) {
            tenant.metrics.dropped.inc();
            return;
        }
        let decode = || client.address().map(|(address, protocol)| Packet::decode(packet, address, protocol));
        match Query::parse_plain(packet).map(Packet::Query).or_else(decode) {
            Some(Packet::Query(query)) if self.shared.monitor.is_own_probe(&query) => {
                self.refuse(client, &query, &Cause::ForwardingLoop, Outcome::Rejected, tenant);
            }
            Some(Packet::Query(query)) if is_refused => {
                self.refuse(client, &query, &Cause::Stranger, Outcome::Refused, tenant);
            }
            Some(Packet::Query(query)) => tenant.query(client, query, self.now, self),
            Some(Packet::Rejected { code, reply }) => {
                tenant.metrics.count(Outcome::Rejected, code);
                self.log(&client, reply.get(HEADER..).unwrap_or_default(), code, Outcome::Rejected);
                match client {
                    Client::Udp(path) => *self.shared.outbox.push(&self.tenant_io.socket, path) = reply,
                    Client::Tcp(_, sender) => _ = sender.send(Outgoing::Rejection(reply)),
                }
            }
            Some(Packet::Dropped) | None => _ = tenant.metrics.dropped.inc(),
        }
    }

    /// The query uses none of the tenant's cache, shares or counts of names, and is not in its log.
    fn refuse(&mut self, client: Client, query: &Query<'_>, cause: &Cause, outcome: Outcome, tenant: &Tenant<Client>) {
        let key = Key::new(query.key(&mut KeyBuffer::new()));
        tenant.metrics.count(outcome, ResponseCode::Refused);
        self.send(client, query, &Reply::new(Encoded::bare(&key, ResponseCode::Refused, cause)), outcome);
    }

    fn send(&mut self, client: Client, query: &Query<'_>, reply: &Reply, outcome: Outcome) {
        self.log(&client, &query.question, reply.code(), outcome);
        match client {
            Client::Udp(path) => {
                let wire = self.shared.outbox.push(&self.tenant_io.socket, path);
                reply.write(query, udp_limit(query.payload), rand::random(), wire);
            }
            Client::Tcp(_, sender) => _ = sender.send(Outgoing::Answer(query.clone().into_owned(), reply.clone())),
        }
    }

    fn log(&self, client: &Client, question: &[u8], code: ResponseCode, outcome: Outcome) {
        if let Some(QueryLog { workspace, throttle }) = &self.tenant_io.query_log
            && let Some(suppressed) = throttle.admit()
            && let Some((client, _)) = client.address()
            && let Ok(query) = op::Query::from_bytes(question)
        {
            let client = client.ip().to_canonical();
            let name = query.name.to_ascii();
            let kind = query.query_type;
            let outcome = outcome.label();
            let workspace = workspace.as_deref();
            info!(workspace, %client, name, %kind, ?code, outcome, suppressed, "query");
        }
    }
}

impl tenant::Outlet<Client> for SocketOutlet<'_> {
    fn reply(&mut self, client: Client, query: &Query<'_>, reply: &Reply, outcome: Outcome) {
        if let Some(log) = self.tenant_io.pod_log.as_mut().filter(|log| log.takes(reply))
            && let Some(address) = client.ip()
        {
            log.record(address, &query.question, reply, self.now);
            self.shared.awaiting_callers.insert(self.tenant_io.id);
        }
        self.send(client, query, reply, outcome);
    }

    fn is_flooded(&self, client: &Client) -> bool {
        matches!(client, Client::Udp(_)) && self.tenant_io.backlog.is_behind()
    }

    fn ask(&mut self, key: Key, need: Need, deadline: Instant) {
        let group = match &need.destination {
            Destination::Cluster => Some(&self.tenant_io.groups.cluster),
            Destination::Outside | Destination::Reverse => Some(&self.tenant_io.groups.outside),
            Destination::Stub(zone) => self.tenant_io.groups.stubs.get(zone),
        };
        self.shared.exchanges.start((self.tenant_io.id, key), group, need.request, deadline, self.now);
    }
}
