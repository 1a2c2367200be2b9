//! Connects one tenant to the server's sockets: packets go in, and replies and upstream requests come out.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_proto::{
    op::{self, ResponseCode},
    serialize::binary::BinDecodable,
};
use hickory_server::net::xfer::Protocol;
use tokio::sync::oneshot;
use tracing::info;

use super::pace::{Backlog, Pace};
use crate::{
    cause::Cause,
    config::Destination,
    datagrams::{Outbox, ReturnPath},
    ids::{TenantId, WorkspaceId},
    metrics::Outcome,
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
}

/// The I/O that all of a server's tenants have in common.
pub(super) struct SharedIo {
    pub(super) outbox: Outbox,
    pub(super) pace: Pace,
    pub(super) exchanges: Exchanges<(TenantId, Key)>,
    pub(super) monitor: Arc<Monitor>,
}

/// The I/O that belongs to one tenant.
pub(super) struct TenantIo {
    pub(super) id: TenantId,
    pub(super) socket: UdpSocket,
    pub(super) groups: Groups,
    pub(super) backlog: Backlog,
    pub(super) query_log: Option<QueryLog>,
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
    pub(super) tenant_io: &'a TenantIo,
    pub(super) now: Instant,
}

impl SocketOutlet<'_> {
    pub(super) fn deliver(&mut self, packet: &[u8], client: Client, tenant: &mut Tenant<Client>) {
        let decode = || client.address().map(|(address, protocol)| Packet::decode(packet, address, protocol));
        match Query::parse_plain(packet).map(Packet::Query).or_else(decode) {
            Some(Packet::Query(query)) if self.shared.monitor.is_own_probe(&query) => {
                let key = Key::new(query.key(&mut KeyBuffer::new()));
                let encoded = Encoded::bare(&key, ResponseCode::Refused, &Cause::ForwardingLoop);
                tenant.metrics.count(Outcome::Rejected, ResponseCode::Refused);
                tenant::Outlet::reply(self, client, &query, &Reply::new(encoded), Outcome::Rejected);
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
        self.log(&client, &query.question, reply.code(), outcome);
        match client {
            Client::Udp(path) => {
                let wire = self.shared.outbox.push(&self.tenant_io.socket, path);
                reply.write(query, udp_limit(query.payload), rand::random(), wire);
            }
            Client::Tcp(_, sender) => _ = sender.send(Outgoing::Answer(query.clone().into_owned(), reply.clone())),
        }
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
