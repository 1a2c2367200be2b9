//! The requests that are under way. Each makes attempts until one upstream replies well, all fail, or its deadline
//! comes.

use std::{
    collections::{HashMap, VecDeque},
    io,
    net::SocketAddr,
    sync::Arc,
    time::Instant,
};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use tokio::{runtime, task::AbortHandle};

use super::{
    Group, Monitor,
    failover::Failover,
    group::Upstream,
    ports::{Attempt, PortId, Ports},
    tcp::{self, TcpReply},
};
use crate::{
    answer::is_failure,
    datagrams::{Datagram, Inbox},
    mailbox,
    wire::{self, Dialect, Received, Request},
};

struct Exchange<Owner> {
    owner: Owner,
    group: Arc<Group>,
    request: Request,
    deadline: Instant,
    failover: Failover<Arc<Upstream>>,
    attempts: Vec<Attempt>,
    /// The tasks of the attempts that went on over TCP.
    tasks: Vec<AbortHandle>,
    /// A reply such as SERVFAIL, which counts only if no upstream does better.
    failure: Option<Box<[u8]>>,
    /// The upstreams that have turned EDNS down. The next exchange offers it again, so that one name which an upstream
    /// fails on cannot cost the other names their DNSSEC records and large replies.
    without_edns: Vec<SocketAddr>,
}

impl<Owner> Exchange<Owner> {
    fn dialect_for(&self, upstream: &Upstream) -> Dialect {
        if self.without_edns.contains(&upstream.address) { Dialect::WithoutEdns } else { Dialect::Edns }
    }
}

type TcpOutcome = (Attempt, Arc<Upstream>, Option<TcpReply>);

pub(crate) struct Exchanges<Owner> {
    open: HashMap<u64, Exchange<Owner>>,
    last_id: u64,
    finished: VecDeque<(Owner, Option<Received>)>,
    ports: Ports,
    /// The inbox is taken out of here while its packets are dealt with.
    inbox: Option<Inbox>,
    monitor: Arc<Monitor>,
    runtime: runtime::Handle,
    tcp_token: u64,
    tcp_outcomes: (mailbox::Sender<TcpOutcome>, mailbox::Receiver<TcpOutcome>),
}

impl<Owner> Exchanges<Owner> {
    /// The exchanges use the epoll tokens from `first_token` up.
    pub(crate) fn new(
        epoll: Arc<Epoll>,
        first_token: u64,
        monitor: Arc<Monitor>,
        runtime: runtime::Handle,
    ) -> io::Result<Self> {
        let tcp_outcomes = mailbox::channel()?;
        epoll.add(&tcp_outcomes.1, EpollEvent::new(EpollFlags::EPOLLIN, first_token))?;
        let open = HashMap::new();
        let finished = VecDeque::new();
        let ports = Ports::new(epoll, first_token);
        Ok(Self {
            open,
            last_id: 0,
            finished,
            ports,
            inbox: None,
            monitor,
            runtime,
            tcp_token: first_token,
            tcp_outcomes,
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// An exchange that has ended, with its reply if it got one.
    pub(crate) fn next_finished(&mut self) -> Option<(Owner, Option<Received>)> {
        self.finished.pop_front()
    }

    pub(crate) fn start(
        &mut self,
        owner: Owner,
        group: Option<&Arc<Group>>,
        request: Request,
        deadline: Instant,
        now: Instant,
    ) {
        let group = match group {
            Some(group) if now < deadline => group.clone(),
            _ => return self.finished.push_back((owner, None)),
        };
        let failover = Failover::new(&group.upstreams, |upstream| upstream.is_healthy(), now);
        let attempts = Vec::with_capacity(1);
        let tasks = Vec::new();
        self.last_id += 1;
        self.open.insert(
            self.last_id,
            Exchange {
                owner,
                group,
                request,
                deadline,
                failover,
                attempts,
                tasks,
                failure: None,
                without_edns: Vec::new(),
            },
        );
        self.next_attempt(self.last_id, now);
    }

    /// Deals with an epoll token from `first_token` up.
    pub(crate) fn ready(&mut self, token: u64, now: Instant) {
        if token == self.tcp_token {
            // A large reply takes milliseconds to rewrite, so other queries get a turn between two.
            self.tcp_outcomes.1.take(1).into_iter().for_each(|outcome| self.take_tcp(outcome, now));
            return;
        }
        let mut inbox = self.inbox.take().unwrap_or_else(Inbox::new);
        match self.ports.get(token).map(|port| inbox.receive(&port.socket)) {
            Some(Ok(datagrams)) => datagrams.for_each(|datagram| _ = self.take_udp(token, &datagram, now)),
            Some(Err(_)) => self.ports.close(token).iter().for_each(|attempt| self.fail(attempt, now)),
            None => {}
        }
        self.inbox = Some(inbox);
    }

    /// Passes over a packet with another ID or question.
    fn take_udp(&mut self, port: PortId, datagram: &Datagram<'_>, now: Instant) -> Option<()> {
        let port = self.ports.get(port)?;
        let attempt = *port.attempts.iter().find(|attempt| datagram.bytes.starts_with(&attempt.id))?;
        self.open.get(&attempt.exchange).filter(|open| open.request.is_answered_by(datagram.bytes))?;
        let upstream = port.upstream.clone();
        self.ports.forget(&attempt);
        if datagram.is_cut || wire::is_truncated(datagram.bytes) {
            self.go_over_tcp(attempt, upstream);
        } else {
            self.take_reply(&attempt, &upstream, datagram.bytes, now);
        }
        Some(())
    }

    fn go_over_tcp(&mut self, attempt: Attempt, upstream: Arc<Upstream>) {
        let Some(exchange) = self.open.get_mut(&attempt.exchange) else { return };
        let request = exchange.request.packet(rand::random(), attempt.dialect);
        let outcomes = self.tcp_outcomes.0.clone();
        let task = async move { outcomes.send((attempt, upstream.clone(), tcp::attempt(upstream, request).await)) };
        exchange.tasks.push(self.runtime.spawn(task).abort_handle());
    }

    /// Sends an exchange's request to one upstream, in the way that this upstream is asked. Returns whether it could.
    fn attempt(&mut self, id: u64, upstream: &Arc<Upstream>, now: Instant) -> bool {
        let Some(exchange) = self.open.get_mut(&id) else { return false };
        let dialect = exchange.dialect_for(upstream);
        if upstream.stream.is_some() {
            let attempt = self.ports.without_port(dialect, id, now);
            exchange.attempts.push(attempt);
            self.go_over_tcp(attempt, upstream.clone());
            return true;
        }
        let queued = self.ports.queue(upstream, &exchange.request, dialect, id, now);
        queued.map(|attempt| exchange.attempts.push(attempt)).is_ok()
    }

    /// A reply that is truncated even over TCP holds all that a message can, so it is taken as it is.
    fn take_tcp(&mut self, (attempt, upstream, reply): TcpOutcome, now: Instant) {
        let Some(exchange) = self.open.get(&attempt.exchange) else { return };
        match reply.filter(|reply| exchange.request.is_answered_by(&reply.packet)) {
            Some(reply) => self.take_reply(&attempt, &upstream, &reply.packet, now),
            None => self.fail(&attempt, now),
        }
    }

    fn take_reply(&mut self, attempt: &Attempt, upstream: &Arc<Upstream>, packet: &[u8], now: Instant) {
        let Some(exchange) = self.open.get_mut(&attempt.exchange) else { return };
        let Some(received) = exchange.request.decode_reply(packet) else { return self.fail(attempt, now) };
        upstream.seconds.observe(now.duration_since(attempt.sent).as_secs_f64());
        self.monitor.note(&exchange.group, upstream, Ok(()));
        if attempt.dialect == Dialect::Edns && received.may_reject_edns() {
            self.retry_without_edns(attempt, upstream, now);
        } else if is_failure(received.message.response_code) {
            exchange.failure = Some(received.wire);
            self.fail(attempt, now);
        } else {
            self.finish(attempt.exchange, Some(received));
        }
    }

    /// Asks the same upstream again (RFC 6891, section 6.2.2). The new attempt takes the place of the rejected one.
    fn retry_without_edns(&mut self, rejected: &Attempt, upstream: &Arc<Upstream>, now: Instant) {
        let Some(exchange) = self.open.get_mut(&rejected.exchange) else { return };
        exchange.without_edns.push(upstream.address);
        exchange.attempts.retain(|other| other != rejected);
        if !self.attempt(rejected.exchange, upstream, now) {
            self.fail(rejected, now);
        }
    }

    fn fail(&mut self, attempt: &Attempt, now: Instant) {
        let Some(exchange) = self.open.get_mut(&attempt.exchange) else { return };
        exchange.attempts.retain(|other| other != attempt);
        self.monitor.suspect(&exchange.group, &exchange.request);
        self.next_attempt(attempt.exchange, now);
    }

    /// Asks the next upstream, or ends the exchange if there is none to ask or to wait for.
    fn next_attempt(&mut self, id: u64, now: Instant) {
        let Some(exchange) = self.open.get_mut(&id) else { return };
        // A connection loses no packet, so silence there earns no second attempt.
        let may_have_lost_one =
            !exchange.attempts.is_empty() && exchange.group.upstreams.iter().any(|upstream| upstream.stream.is_none());
        if let Some(upstream) = exchange.failover.next(may_have_lost_one, now) {
            if !self.attempt(id, &upstream, now)
                && let Some(exchange) = self.open.get(&id)
            {
                self.monitor.suspect(&exchange.group, &exchange.request);
                self.next_attempt(id, now);
            }
        } else if exchange.attempts.is_empty() {
            let failure = exchange.failure.take().and_then(|wire| exchange.request.decode_reply(&wire));
            self.finish(id, failure);
        }
    }

    fn finish(&mut self, id: u64, reply: Option<Received>) {
        let Some(exchange) = self.open.remove(&id) else { return };
        exchange.attempts.iter().for_each(|attempt| self.ports.forget(attempt));
        exchange.tasks.iter().for_each(AbortHandle::abort);
        self.finished.push_back((exchange.owner, reply));
    }

    /// Fails over and gives up where it is time to. It must be called often until [`Self::is_idle`].
    pub(crate) fn tick(&mut self, now: Instant) {
        let due = self.open.iter().filter(|(_, exchange)| now >= exchange.deadline || exchange.failover.is_due(now));
        let due = due.map(|(id, exchange)| {
            self.monitor.suspect(&exchange.group, &exchange.request);
            (*id, now >= exchange.deadline)
        });
        for (id, is_late) in Vec::from_iter(due) {
            if is_late { self.finish(id, None) } else { self.next_attempt(id, now) }
        }
    }

    /// Sends the queries that have been queued. Returns whether any failed, which makes more to do.
    pub(crate) fn flush(&mut self, now: Instant) -> bool {
        let failed = self.ports.flush();
        failed.iter().for_each(|attempt| self.fail(attempt, now));
        !failed.is_empty()
    }
}
