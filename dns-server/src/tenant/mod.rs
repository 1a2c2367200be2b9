//! One workspace inside a server: its configuration, cache, lookups and counters. It is given the time, and has no I/O.

mod cache;
mod flight;
mod names;
mod other_family;
mod shares;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_proto::op::{Message, ResponseCode};
use tracing::warn;

use self::{
    cache::{Cache, CachedAnswer},
    flight::{Flight, PATIENCE, State},
    names::Names,
    other_family::Shortcut,
    shares::Shares,
};
pub(crate) use self::{flight::DEADLINE, names::Counted};
use crate::{
    answer::{Answer, Question, is_failure},
    cause::Cause,
    config::{Config, Destination},
    metrics::{Outcome, TenantMetrics},
    resolve::{Need, UpstreamReplies, resolve},
    throttle::Throttle,
    wire::{Encoded, Key, KeyBuffer, Query, Received, Reply},
};

/// Where a tenant's replies and its requests to upstreams go.
pub(crate) trait Outlet<Client> {
    fn reply(&mut self, client: Client, query: &Query<'_>, reply: &Reply, outcome: Outcome);
    /// Whether this client's packets come faster than they are answered.
    fn is_flooded(&self, client: &Client) -> bool;
    /// Starts an exchange. That must lead to one call of [`Tenant::exchanged`] with this key, by about the deadline.
    fn ask(&mut self, key: Key, need: Need, deadline: Instant);
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) cache_bytes: u64,
    pub(crate) max_in_flight: usize,
    pub(crate) counted_names: usize,
}

pub(crate) struct Tenant<Client> {
    pub(crate) metrics: TenantMetrics,
    config: Arc<Config>,
    /// Counts the changes of `config`.
    version: u64,
    cache: Cache,
    flights: HashMap<Key, Flight<Client>>,
    shares: Shares,
    names: Names,
    is_closed: bool,
    key_buffer: KeyBuffer,
    unmapped_log: Throttle,
}

impl<Client> Tenant<Client> {
    pub(crate) fn new(config: Arc<Config>, limits: Limits, metrics: TenantMetrics) -> Self {
        Self {
            metrics,
            version: 0,
            cache: Cache::new(limits.cache_bytes),
            flights: HashMap::new(),
            shares: Shares::new(limits.max_in_flight, config.settings.stub_zones.len()),
            names: Names::new(limits.counted_names),
            is_closed: false,
            key_buffer: KeyBuffer::new(),
            unmapped_log: Throttle::new(20, Duration::from_secs(60)),
            config,
        }
    }

    /// Applies a configuration from the next reply on, and returns the old one.
    ///
    /// Cached answers stay. Each is worked out again from its upstream replies when it is next asked for.
    pub(crate) fn configure(&mut self, config: Arc<Config>) -> Arc<Config> {
        // The networks decide which reverse names the root zone's servers get.
        if config.settings.stub_zones != self.config.settings.stub_zones
            || config.settings.networks != self.config.settings.networks
        {
            // What a server said is of no use once its names go to another.
            let still_hold = |replies: &UpstreamReplies| {
                replies.names().all(|name| config.stub_servers(&name) == self.config.stub_servers(&name))
            };
            self.cache.retain(|entry| still_hold(&entry.replies));
            for flight in self.flights.values_mut() {
                let asks_cluster = flight.claim.as_ref().is_some_and(|claim| claim.destination == Destination::Cluster);
                if !asks_cluster || !still_hold(&flight.replies) {
                    flight.replies = UpstreamReplies::default();
                    if flight.state == State::Asking {
                        flight.state = State::AskingOldServer;
                    }
                }
            }
            self.note_cache_size();
            self.shares.stub_zones = config.settings.stub_zones.len();
        }
        self.version += 1;
        std::mem::replace(&mut self.config, config)
    }

    pub(crate) fn counted_names(&self) -> Vec<Counted> {
        self.names.all()
    }

    /// Starts no more lookups.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Fails every lookup under way, so that its clients ask again at once and do not wait for their timeouts.
    pub(crate) fn abandon_lookups(&mut self, now: Instant, out: &mut impl Outlet<Client>) {
        for (key, flight) in std::mem::take(&mut self.flights) {
            let reply = Reply::new(Encoded::bare(&key, ResponseCode::ServFail, &Cause::Departed));
            self.land(&key, flight, &reply, Outcome::Failed, now, out);
        }
    }

    /// The client gets one reply, now or later, unless it is past its share in a flood.
    pub(crate) fn query(&mut self, client: Client, query: Query<'_>, now: Instant, out: &mut impl Outlet<Client>) {
        let key = query.key(&mut self.key_buffer);
        let cached = self.cache.get(key).filter(|entry| entry.version == self.version);
        match cached.and_then(|entry| entry.fresh(now)) {
            Some(reply) => self.reply(client, &query, &reply, Outcome::Cached, now, out),
            None => {
                let key = Key::new(key);
                self.miss(key, client, query, now, out);
            }
        }
    }

    fn miss(&mut self, key: Key, client: Client, query: Query<'_>, now: Instant, out: &mut impl Outlet<Client>) {
        if let Some((reply, outcome)) = self.cached(&key).and_then(|entry| entry.without_asking(now)) {
            return self.reply(client, &query, &reply, outcome, now, out);
        }
        if let Some(flight) = self.flights.get_mut(&key) {
            let places = flight.places(flight.clients.len() + 1);
            if !self.is_closed && flight.claim.as_mut().is_some_and(|claim| self.shares.grow(claim, places)) {
                self.metrics.in_flight.inc();
                return flight.clients.push((client, query.into_owned()));
            }
            let (reply, outcome) = self.overloaded(&key, now);
            return self.reply(client, &query, &reply, outcome, now, out);
        }
        let Some(question) = key.question() else {
            let reply = Reply::new(Encoded::bare(&key, ResponseCode::FormErr, &Cause::MalformedQuery));
            return self.reply(client, &query, &reply, Outcome::Rejected, now, out);
        };
        let (reply, outcome) = match resolve(&self.config, &question, &UpstreamReplies::default(), None) {
            Ok(answer) => self.conclude(&key, &question, &answer, UpstreamReplies::default(), now, now),
            Err(_) if self.is_closed => self.overloaded(&key, now),
            Err(need) => {
                let mut flight = Flight::new(question, now);
                flight.clients.push((client, query.into_owned()));
                self.metrics.in_flight.inc();
                return self.ask(key, flight, need, now, out);
            }
        };
        self.reply(
            client,
            &query,
            &reply,
            if outcome == Outcome::Forwarded { Outcome::Local } else { outcome },
            now,
            out,
        );
    }

    /// Takes the end of an exchange: its reply, or `None` if no server gave one.
    pub(crate) fn exchanged(&mut self, key: Key, reply: Option<Received>, now: Instant, out: &mut impl Outlet<Client>) {
        let Some(mut flight) = self.flights.remove(&key) else { return };
        match reply {
            _ if flight.state == State::AskingOldServer => {
                // The old server may have been silent for all of the time.
                flight.started = now;
                self.advance(key, flight, None, now, out);
            }
            Some(received) => {
                let newest = flight.replies.add(received);
                if self.config.short_search(&flight.question.name).is_some() {
                    self.forget_if_outdated(&key, &flight.question, &newest);
                }
                self.advance(key, flight, Some(newest), now, out);
            }
            None => {
                let destination = flight.claim.as_ref().map_or(Destination::Cluster, |claim| claim.destination.clone());
                self.finish(&key, flight, &Answer::failure(Cause::Unreachable(destination)), now, out);
            }
        }
    }

    /// A search goes on past a name that has gone. Should a later step fail, the old address must not stand in.
    fn forget_if_outdated(&mut self, key: &Key, question: &Question, reply: &Message) {
        if self.cache.get(key.bytes()).is_some_and(|entry| entry.replies.are_outdated_by(reply, question.dnssec)) {
            self.cache.rework(key, |_| None);
            self.note_cache_size();
        }
    }

    /// Ends the waits that have lasted long enough. It must be called often while an exchange is under way.
    pub(crate) fn tick(&mut self, now: Instant, out: &mut impl Outlet<Client>) {
        let is_overdue = |flight: &Flight<Client>| now >= flight.started + PATIENCE && !flight.clients.is_empty();
        let due =
            self.flights.iter().filter(|(_, flight)| flight.state == State::AwaitingOtherFamily || is_overdue(flight));
        for key in Vec::from_iter(due.map(|(key, _)| key.clone())) {
            self.resume(&key, now, out);
            if self.flights.get(&key).is_some_and(is_overdue)
                && let Some(stale) = self.stale(&key, now)
                && let Some(flight) = self.flights.get_mut(&key)
            {
                let clients = std::mem::take(&mut flight.clients);
                self.reply_to_all(clients, &stale, Outcome::Stale, now, out);
            }
        }
    }

    /// Carries on with a lookup, if it waits for the same name's lookup in the other IP family.
    fn resume(&mut self, key: &Key, now: Instant, out: &mut impl Outlet<Client>) {
        if self.flights.get(key).is_some_and(|flight| flight.state == State::AwaitingOtherFamily)
            && let Some((key, flight)) = self.flights.remove_entry(key)
        {
            self.advance(key, flight, None, now, out);
        }
    }

    /// Works the answer out from the replies so far, under the present configuration, or asks for the next reply.
    fn advance(
        &mut self,
        key: Key,
        flight: Flight<Client>,
        newest: Option<Message>,
        now: Instant,
        out: &mut impl Outlet<Client>,
    ) {
        match resolve(&self.config, &flight.question, &flight.replies, newest) {
            Ok(answer) => self.finish(&key, flight, &answer, now, out),
            Err(need) => self.ask(key, flight, need, now, out),
        }
    }

    fn ask(&mut self, key: Key, mut flight: Flight<Client>, need: Need, now: Instant, out: &mut impl Outlet<Client>) {
        let shortcut = self.shortcut(&key, &flight, &need, now);
        if let Some(Shortcut::Known(code)) = shortcut {
            flight.replies.add_empty(&need.request, code);
            return self.advance(key, flight, None, now, out);
        }
        // An alias may lead to another destination, whose share then bears the wait.
        self.shares.give_back(flight.claim.take());
        flight.claim = self.shares.take(&need.destination, flight.places(flight.clients.len()));
        if flight.claim.is_none() {
            let (reply, outcome) = self.overloaded(&key, now);
            return self.land(&key, flight, &reply, outcome, now, out);
        }
        flight.state = if shortcut.is_some() { State::AwaitingOtherFamily } else { State::Asking };
        if flight.state == State::Asking {
            out.ask(key.clone(), need, flight.started + DEADLINE);
        }
        self.flights.insert(key, flight);
    }

    fn finish(
        &mut self,
        key: &Key,
        mut flight: Flight<Client>,
        answer: &Answer,
        now: Instant,
        out: &mut impl Outlet<Client>,
    ) {
        if answer.shows_unmapped {
            self.metrics.unmapped.inc();
            if let Some(suppressed) = self.unmapped_log.admit() {
                let workspace = self.metrics.workspace();
                let name = &flight.question.name;
                warn!(workspace, %name, suppressed, "the host answered for a name outside the mapping");
            }
        }
        let replies = std::mem::take(&mut flight.replies);
        let (reply, outcome) = self.conclude(key, &flight.question, answer, replies, flight.started, now);
        self.land(key, flight, &reply, outcome, now, out);
    }

    /// Ends a lookup that is no longer among the flights.
    fn land(
        &mut self,
        key: &Key,
        flight: Flight<Client>,
        reply: &Reply,
        outcome: Outcome,
        now: Instant,
        out: &mut impl Outlet<Client>,
    ) {
        self.shares.give_back(flight.claim);
        self.reply_to_all(flight.clients, reply, outcome, now, out);
        if let Some(other) = key.other_family() {
            self.resume(&other, now, out);
        }
    }

    /// Caches the answer of a lookup that began at `asked`, and returns what its clients get.
    fn conclude(
        &mut self,
        key: &Key,
        question: &Question,
        answer: &Answer,
        replies: UpstreamReplies,
        asked: Instant,
        now: Instant,
    ) -> (Reply, Outcome) {
        let encoded = Encoded::new(question, answer)
            .unwrap_or_else(|_| Encoded::bare(key, ResponseCode::ServFail, &Cause::UnusableReply));
        let reply = Reply::new(encoded.clone());
        if is_failure(reply.code()) {
            self.cache.note_failure(key, asked);
            return self.stale(key, now).map_or((reply, Outcome::Failed), |stale| (stale, Outcome::Stale));
        }
        self.cache.update(
            key,
            reply.code(),
            CachedAnswer::new(question, answer, encoded, replies, self.version, asked),
        );
        self.note_cache_size();
        (reply, Outcome::Forwarded)
    }

    /// The cached answer, in the terms of the present configuration.
    fn cached(&mut self, key: &Key) -> Option<&CachedAnswer> {
        if self.cache.get(key.bytes())?.version != self.version {
            self.cache.rework(key, |entry| entry.under(&self.config, self.version, &key.question()?));
            self.note_cache_size();
        }
        self.cache.get(key.bytes())
    }

    fn stale(&mut self, key: &Key, now: Instant) -> Option<Reply> {
        self.cached(key)?.stale(now)
    }

    fn overloaded(&mut self, key: &Key, now: Instant) -> (Reply, Outcome) {
        self.stale(key, now).map(|stale| (stale, Outcome::Stale)).unwrap_or_else(|| {
            (Reply::new(Encoded::bare(key, ResponseCode::ServFail, &Cause::Overloaded)), Outcome::Overloaded)
        })
    }

    fn reply(
        &mut self,
        client: Client,
        query: &Query<'_>,
        reply: &Reply,
        outcome: Outcome,
        now: Instant,
        out: &mut impl Outlet<Client>,
    ) {
        let name = reply.encoded.search_end.as_ref().map_or(query.name(), |end| &end.found);
        self.names.count(name, reply.code(), reply.encoded.has_answers(), now);
        if let Some(unlisted) = &reply.encoded.unlisted {
            self.names.note_unlisted(name, unlisted);
            self.metrics.count_unlisted(unlisted.mode);
        }
        // Sending is most of a query's cost, and a flood must not push other queries out of the socket.
        if outcome == Outcome::Overloaded && out.is_flooded(&client) {
            self.metrics.dropped.inc();
            return;
        }
        self.metrics.count(outcome, reply.code());
        out.reply(client, query, reply, outcome);
    }

    fn reply_to_all(
        &mut self,
        clients: Vec<(Client, Query<'_>)>,
        reply: &Reply,
        outcome: Outcome,
        now: Instant,
        out: &mut impl Outlet<Client>,
    ) {
        self.metrics.in_flight.dec_by(clients.len() as i64);
        clients.into_iter().for_each(|(client, query)| self.reply(client, &query, reply, outcome, now, out));
    }

    fn note_cache_size(&self) {
        let (entries, bytes) = self.cache.size();
        self.metrics.cache_entries.set(entries as i64);
        self.metrics.cache_bytes.set(bytes as i64);
    }
}
