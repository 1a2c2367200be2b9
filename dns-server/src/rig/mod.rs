//! A tenant with a scripted upstream and no sockets, for the unit tests, the property tests and the fuzzer.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a broken rig should stop the test")]

#[cfg(test)]
mod denied_names;
#[cfg(test)]
mod properties;
mod reference;
#[cfg(test)]
mod short_search;

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use dns_mapping::{Mapping, Settings, Unmapped, Zone};
use hickory_proto::op::Message;
use hickory_server::net::xfer::Protocol;

#[cfg(test)]
pub(crate) use self::properties::{question, record};
use crate::{
    answer::Answer,
    cause::Cause,
    config::Config,
    metrics::{self, Families, Outcome, Series, TenantMetrics},
    resolve::{Need, UpstreamReplies, resolve},
    tenant::{Limits, Outlet, Tenant},
    wire::{Key, KeyBuffer, Packet, Query, Received, Reply, Request, udp_limit},
};

/// What a tenant has sent and nobody has taken yet.
#[derive(Default)]
pub(crate) struct Sent {
    pub(crate) replies: VecDeque<(Vec<u8>, Outcome)>,
    pub(crate) asks: VecDeque<(Key, Need)>,
}

impl Outlet<()> for Sent {
    fn reply(&mut self, (): (), query: &Query<'_>, reply: &Reply, outcome: Outcome) {
        let mut wire = Vec::new();
        // With the ID as the rotation, a test can tell which order is due.
        reply.write(query, udp_limit(query.payload), u16::from_be_bytes(query.id), &mut wire);
        self.replies.push_back((wire, outcome));
    }

    fn is_flooded(&self, (): &()) -> bool {
        false
    }

    fn ask(&mut self, key: Key, need: Need, _: Instant) {
        self.asks.push_back((key, need));
    }
}

/// The host's zone is `host`.
pub(crate) fn config(settings: Settings, entries: &[(&str, &str)]) -> Arc<Config> {
    Config::new(settings, "host".parse().unwrap(), Some(Mapping::parse(entries.iter().copied()).0)).into()
}

pub(crate) fn tenant<Client>(config: Arc<Config>) -> Tenant<Client> {
    let limits = Limits { cache_bytes: 1 << 20, max_in_flight: 8, counted_names: 8 };
    Tenant::new(config, limits, TenantMetrics::new(Series::new(Families::new(&mut metrics::registry()), None)))
}

/// `message`'s code and records, as the reply to `request`.
pub(crate) fn received(request: &Request, message: &Message) -> Option<Received> {
    let mut reply = message.clone().into_response();
    reply.queries = Message::from_vec(&request.with_id([0; 2])).unwrap().queries;
    request.decode_reply(&reply.to_vec().ok()?)
}

/// Reads a packet as the server does. Panics if the plain parser reads it otherwise than hickory.
fn decode(packet: &[u8]) -> Packet<'_> {
    let decoded = Packet::decode(packet, SocketAddr::from(([127, 0, 0, 1], 53)), Protocol::Udp);
    if let Some(plain) = Query::parse_plain(packet) {
        assert_eq!(Packet::Query(plain), decoded);
    }
    decoded
}

/// Gives any bytes to what reads an upstream's packets.
pub fn exercise_upstream_packet(query: &[u8], packet: &[u8]) {
    let Packet::Query(query) = decode(query) else { return };
    let question = Key::new(query.key(&mut KeyBuffer::new())).question().unwrap();
    let request = Request::new(&question.name, question.kind, question.dnssec);
    request.has_addresses_in(packet);
    if let Some(reply) = request.is_answered_by(packet).then(|| request.decode_reply(packet)).flatten() {
        let [asked] = &reply.message.queries[..] else { panic!("{}", reply.message) };
        assert!(asked.name == *question.name && asked.query_type == question.kind, "{asked}");
    }
}

/// Sends `packet` to a new tenant and, `age` seconds and a change of the mapping later, once more.
///
/// Returns the first reply. Panics if either differs from what hickory encodes for the answer that is due.
pub fn exercise(zone: &str, script: &[Message], packet: &[u8], age: u8) -> Option<Message> {
    let query = match decode(packet) {
        Packet::Query(query) => query,
        Packet::Rejected { reply, .. } => return Some(Message::from_vec(&reply).unwrap()),
        Packet::Dropped => return None,
    };
    let settings = Settings::new(zone.parse::<Zone>().unwrap(), Unmapped::Hide, []);
    let entries = [("shop", "h1"), ("api.flat", "api-x.h3"), ("later", "h3")];
    // The same request always gets the same reply, so that what is due does not depend on what is cached.
    let upstream = |request: &Request| {
        let sum: usize = request.with_id([0; 2]).into_iter().map(usize::from).sum();
        received(request, script.get(sum.checked_rem(script.len())?)?)
    };
    let start = Instant::now();
    let mut tenant = tenant(config(settings.clone(), &[]));
    let mut sent = Sent::default();
    let mut ask = |config: Arc<Config>, age: u8| {
        let now = start + Duration::from_secs(age.into());
        tenant.configure(config.clone());
        tenant.query((), query.clone(), now, &mut sent);
        while let Some((key, need)) = sent.asks.pop_front() {
            tenant.exchanged(key, upstream(&need.request), now, &mut sent);
        }
        let [(wire, outcome)] = <[_; 1]>::try_from(Vec::from_iter(sent.replies.drain(..))).unwrap();
        let age = if outcome == Outcome::Cached { age } else { 0 };
        if outcome != Outcome::Stale {
            reference::check(&wire, packet, due(&config, &query, upstream), age.into());
        }
        Message::from_vec(&wire).ok()
    };
    let first = ask(config(settings.clone(), &entries[..2]), 0);
    ask(config(settings, &entries[usize::from(age % 2)..]), age);
    first
}

/// The answer without a cache.
fn due(config: &Config, query: &Query<'_>, upstream: impl Fn(&Request) -> Option<Received>) -> Answer {
    let question = Key::new(query.key(&mut KeyBuffer::new())).question().unwrap();
    let mut replies = UpstreamReplies::default();
    loop {
        match resolve(config, &question, &replies, None) {
            Ok(answer) => return answer,
            Err(need) => match upstream(&need.request) {
                Some(received) => _ = replies.add(received),
                None => return Answer::failure(Cause::Unreachable(need.destination)),
            },
        }
    }
}
