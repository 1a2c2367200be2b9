//! The UDP sockets that queries go out on, each from a port that the kernel picks at random.
//!
//! Opening one is much of a miss's cost, so queries that are under way together share it. A lone query has its own.

use std::{
    collections::HashMap,
    io,
    net::UdpSocket,
    os::fd::AsRawFd,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use socket2::{Domain, Socket, Type};

use super::group::Upstream;
use crate::{
    datagrams::{BATCH, BatchSender, LocalAddress},
    wire::{Dialect, Request},
};

/// A port carries so few queries that it is closed before a forger could find it.
const MOST_USES: usize = BATCH;
/// This is less than an upstream's head start, so that a second attempt has a new port: conntrack may pin a port to a
/// dead pod.
const LONGEST_USE: Duration = Duration::from_millis(100);

/// A port's token in epoll.
pub(super) type PortId = u64;

/// One query on one port.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    pub(super) port: PortId,
    pub(super) id: [u8; 2],
    pub(super) exchange: u64,
    pub(super) dialect: Dialect,
    pub(super) sent: Instant,
}

pub(super) struct Port {
    /// The socket is connected, so the kernel drops other senders' packets and reports a closed port at once.
    pub(super) socket: UdpSocket,
    pub(super) upstream: Arc<Upstream>,
    pub(super) attempts: Vec<Attempt>,
    opened: Instant,
    uses: usize,
    unsent: Vec<Vec<u8>>,
}

pub(super) struct Ports {
    epoll: Arc<Epoll>,
    open: HashMap<PortId, Port>,
    /// The port that each upstream's next query may use.
    newest: Vec<(Arc<Upstream>, PortId)>,
    /// The ports that the next flush looks at: they have queries to send, or may have become idle.
    touched: Vec<PortId>,
    last_id: PortId,
    sender: BatchSender,
}

impl Ports {
    /// The ports' epoll tokens come after `last_id`.
    pub(super) fn new(epoll: Arc<Epoll>, last_id: PortId) -> Self {
        Self {
            epoll,
            open: HashMap::new(),
            newest: Vec::new(),
            touched: Vec::new(),
            last_id,
            sender: BatchSender::new(),
        }
    }

    pub(super) fn get(&self, port: PortId) -> Option<&Port> {
        self.open.get(&port)
    }

    /// Queues a query with a random ID, for the next flush.
    pub(super) fn queue(
        &mut self,
        upstream: &Arc<Upstream>,
        request: &Request,
        dialect: Dialect,
        exchange: u64,
        now: Instant,
    ) -> io::Result<Attempt> {
        let newest = self.newest.iter().find(|(other, _)| Arc::ptr_eq(other, upstream)).map(|(_, port)| *port);
        let has_room = |port: &Port| port.uses < MOST_USES && now < port.opened + LONGEST_USE;
        let port_id = match newest.filter(|port| self.open.get(port).is_some_and(has_room)) {
            Some(port) => port,
            None => self.open(upstream, now)?,
        };
        let port = self.open.get_mut(&port_id).ok_or(io::ErrorKind::NotFound)?;
        let is_free = |id: &[u8; 2]| port.attempts.iter().all(|attempt| attempt.id != *id);
        let id = std::iter::repeat_with(rand::random).find(is_free).unwrap_or_default();
        let attempt = Attempt { port: port_id, id, exchange, dialect, sent: now };
        port.uses += 1;
        port.attempts.push(attempt);
        port.unsent.push(request.packet(id, dialect));
        if port.unsent.len() == 1 {
            self.touched.push(port_id);
        }
        Ok(attempt)
    }

    /// An attempt that goes over a kept connection. Its port's number is one that no socket will have.
    pub(super) fn without_port(&mut self, dialect: Dialect, exchange: u64, now: Instant) -> Attempt {
        self.last_id += 1;
        Attempt { port: self.last_id, id: [0; 2], exchange, dialect, sent: now }
    }

    fn open(&mut self, upstream: &Arc<Upstream>, now: Instant) -> io::Result<PortId> {
        let socket = Socket::new(Domain::for_address(upstream.address), Type::DGRAM, None)?;
        socket.connect(&upstream.address.into())?;
        self.last_id += 1;
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, self.last_id))?;
        let socket = socket.into();
        let attempts = Vec::new();
        let unsent = Vec::new();
        self.open
            .insert(self.last_id, Port { socket, upstream: upstream.clone(), attempts, opened: now, uses: 0, unsent });
        self.newest.retain(|(other, _)| !Arc::ptr_eq(other, upstream));
        self.newest.push((upstream.clone(), self.last_id));
        Ok(self.last_id)
    }

    /// Waits no longer for an attempt's reply.
    pub(super) fn forget(&mut self, attempt: &Attempt) {
        let Some(port) = self.open.get_mut(&attempt.port) else { return };
        port.attempts.retain(|other| other != attempt);
        if port.attempts.is_empty() {
            self.touched.push(attempt.port);
        }
    }

    /// Closes a port, and returns the attempts that were waiting on it.
    pub(super) fn close(&mut self, port: PortId) -> Vec<Attempt> {
        self.newest.retain(|(_, other)| *other != port);
        self.open.remove(&port).map(|port| port.attempts).unwrap_or_default()
    }

    /// Sends what is queued and closes the idle ports. Returns the attempts on ports that could not send.
    pub(super) fn flush(&mut self) -> Vec<Attempt> {
        static CONNECTED: [Option<nix::sys::socket::SockaddrStorage>; BATCH] = [None; BATCH];
        let mut failed = Vec::new();
        while let Some(id) = self.touched.pop() {
            let Some(port) = self.open.get_mut(&id) else { continue };
            // A send also takes the error that an earlier one caused, so its failure concerns them all.
            let has_failed = !port.unsent.is_empty()
                && self.sender.send(port.socket.as_raw_fd(), LocalAddress::OfSocket, &port.unsent, &CONNECTED)
                    < port.unsent.len();
            port.unsent.clear();
            if has_failed || port.attempts.is_empty() {
                failed.extend(self.close(id));
            }
        }
        failed
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::{Name, RecordType};
    use nix::sys::epoll::EpollCreateFlags;
    use prometheus_client::registry::Registry;

    use super::{
        super::group::{Group, Role},
        *,
    };
    use crate::metrics::UpstreamMetrics;

    #[test]
    fn a_port_is_shared_only_by_a_few_queries_that_are_under_way_together_and_briefly() {
        let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let metrics = UpstreamMetrics::new(&mut Registry::default());
        let group = Group::new(Role::Host, &[silent.local_addr().unwrap().into()], &Arc::default(), &metrics);
        let request = Request::new(&Name::root(), RecordType::A, Default::default());
        let now = Instant::now();
        let mut ports = Ports::new(Epoll::new(EpollCreateFlags::empty()).unwrap().into(), 0);
        let queue = |ports: &mut Ports, now| ports.queue(&group.upstreams[0], &request, Dialect::Edns, 0, now).unwrap();

        let lone = queue(&mut ports, now);
        ports.forget(&lone);
        assert!(ports.flush().is_empty() && ports.open.is_empty());
        let together = Vec::from_iter((0..=MOST_USES).map(|_| queue(&mut ports, now).port));
        assert_eq!(together, [vec![2; MOST_USES], vec![3]].concat());
        assert_eq!(queue(&mut ports, now + LONGEST_USE).port, 4);
    }
}
