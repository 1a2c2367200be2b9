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
    config::Destination,
    datagrams::{Outbox, ReturnPath},
    metrics::Outcome,
    resolve::Need,
    tenant::{self, Tenant},
    throttle::Throttle,
    upstream::{Exchanges, Groups, Monitor},
    wire::{Encoded, HEADER, Key, KeyBuffer, Packet, Query, Reply, udp_limit},
};

/// No two tenants ever get the same, so that a late reply for one that has gone reaches no other.
pub(crate) type TenantId = usize;

/// What to send to a TCP client.
pub(crate) enum Outgoing {
    /// It shares the cache's bytes until it is written.
    Answer(Query<'static>, Reply),
    Refusal(Vec<u8>),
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

/// What all of a server's tenants use.
pub(super) struct Shared {
    pub(super) outbox: Outbox,
    pub(super) pace: Pace,
    pub(super) exchanges: Exchanges<(TenantId, Key)>,
    pub(super) monitor: Arc<Monitor>,
}

/// What is one tenant's alone.
pub(super) struct Own {
    pub(super) id: TenantId,
    pub(super) socket: UdpSocket,
    pub(super) groups: Groups,
    pub(super) backlog: Backlog,
    pub(super) query_log: Option<QueryLog>,
}

pub(crate) struct QueryLog {
    /// `None` on a dedicated nameserver.
    workspace: Option<String>,
    throttle: Throttle,
}

impl QueryLog {
    pub(crate) fn new(workspace: Option<&str>) -> Self {
        Self { workspace: workspace.map(str::to_owned), throttle: Throttle::new(1000, Duration::from_secs(1)) }
    }
}

pub(super) struct Outlet<'a> {
    pub(super) shared: &'a mut Shared,
    pub(super) own: &'a Own,
    pub(super) now: Instant,
}

impl Outlet<'_> {
    pub(super) fn deliver(&mut self, packet: &[u8], client: Client, tenant: &mut Tenant<Client>) {
        let decode = || client.address().map(|(address, protocol)| Packet::decode(packet, address, protocol));
        match Query::parse_plain(packet).map(Packet::Query).or_else(decode) {
            Some(Packet::Query(query)) if self.shared.monitor.is_own_probe(&query) => {
                let encoded = Encoded::bare(&Key::new(query.key(&mut KeyBuffer::new())), ResponseCode::Refused);
                tenant.metrics.count(Outcome::Rejected, ResponseCode::Refused);
                tenant::Outlet::reply(
                    self,
                    client,
                    &query,
                    &Reply { encoded, age: 0, trouble: None },
                    Outcome::Rejected,
                );
            }
            Some(Packet::Query(query)) => tenant.query(client, query, self.now, self),
            Some(Packet::Refused { code, reply }) => {
                tenant.metrics.count(Outcome::Rejected, code);
                self.log(&client, reply.get(HEADER..).unwrap_or_default(), code, Outcome::Rejected);
                match client {
                    Client::Udp(path) => *self.shared.outbox.push(&self.own.socket, path) = reply,
                    Client::Tcp(_, sender) => _ = sender.send(Outgoing::Refusal(reply)),
                }
            }
            Some(Packet::Dropped) | None => _ = tenant.metrics.dropped.inc(),
        }
    }

    fn log(&self, client: &Client, question: &[u8], code: ResponseCode, outcome: Outcome) {
        if let Some(QueryLog { workspace, throttle }) = &self.own.query_log
            && let Some(suppressed) = throttle.admit()
            && let (Some((client, _)), Ok(query)) = (client.address(), op::Query::from_bytes(question))
        {
            let (client, name) = (client.ip().to_canonical(), query.name.to_ascii());
            let (kind, outcome) = (query.query_type, outcome.label());
            info!(workspace, %client, name, %kind, ?code, outcome, suppressed, "query");
        }
    }
}

impl tenant::Outlet<Client> for Outlet<'_> {
    fn reply(&mut self, client: Client, query: &Query<'_>, reply: &Reply, outcome: Outcome) {
        self.log(&client, &query.question, reply.code(), outcome);
        match client {
            Client::Udp(path) => {
                let wire = self.shared.outbox.push(&self.own.socket, path);
                reply.write(query, udp_limit(query.payload), rand::random(), wire);
            }
            Client::Tcp(_, sender) => _ = sender.send(Outgoing::Answer(query.clone().into_owned(), reply.clone())),
        }
    }

    fn is_flooded(&self, client: &Client) -> bool {
        matches!(client, Client::Udp(_)) && self.own.backlog.is_behind()
    }

    fn ask(&mut self, key: Key, need: Need, deadline: Instant) {
        let group = match &need.destination {
            Destination::Cluster => Some(&self.own.groups.cluster),
            Destination::Outside | Destination::Reverse => Some(&self.own.groups.outside),
            Destination::Stub(zone) => self.own.groups.stubs.get(zone),
        };
        self.shared.exchanges.start((self.own.id, key), group, need.request, deadline, self.now);
    }
}
