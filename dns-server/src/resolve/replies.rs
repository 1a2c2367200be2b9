//! What the upstreams have said towards one question's answer.

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::Name,
    serialize::binary::BinDecodable,
};

use crate::{
    answer::{Dnssec, is_failure},
    wire::{HEADER, Received, Request},
};

/// The replies are in the host's terms, so they hold under any mapping. They stay encoded, which is far smaller.
#[derive(Clone, Default)]
pub(crate) struct UpstreamReplies(Vec<Box<[u8]>>);

impl UpstreamReplies {
    /// Returns the decoded form, which [`resolve`](super::resolve) takes so as not to decode it again.
    pub(crate) fn add(&mut self, received: Received) -> Message {
        self.push(received.wire);
        received.message
    }

    /// Notes that `request` would get this code and no records, without its being sent.
    pub(crate) fn add_empty(&mut self, request: &Request, code: ResponseCode) {
        self.push(request.empty_reply(code));
    }

    fn push(&mut self, wire: Box<[u8]>) {
        self.0.reserve_exact(1);
        self.0.push(wire);
    }

    /// The reply to `request`, and whether it is the newest.
    pub(super) fn find(&self, request: &Request) -> Option<(&[u8], bool)> {
        let (position, wire) = self.0.iter().enumerate().find(|(_, wire)| request.is_question_of(wire))?;
        Some((wire, position + 1 == self.0.len()))
    }

    pub(crate) fn show_addresses_of(&self, request: &Request) -> bool {
        self.0.iter().any(|wire| request.has_addresses_in(wire))
    }

    pub(crate) fn show_absence_of(&self, request: &Request) -> bool {
        self.0.iter().any(|wire| request.is_absent_in(wire))
    }

    /// Whether one of these is to the same question as a newer reply, and disagrees on whether the name exists.
    pub(crate) fn are_outdated_by(&self, newer: &Message, dnssec: Dnssec) -> bool {
        let older = |asked: &Query| self.find(&Request::new(&asked.name, asked.query_type, dnssec));
        let Some((wire, _)) = newer.queries.first().and_then(older) else { return false };
        let older_code = wire.get(3).map(|flags| ResponseCode::from_low(flags & 0x0f));
        !is_failure(newer.response_code) && older_code != Some(newer.response_code)
    }

    /// The names that were asked.
    pub(crate) fn names(&self) -> impl Iterator<Item = Name> {
        self.0.iter().filter_map(|wire| Name::from_bytes(wire.get(HEADER..)?).ok())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|wire| wire.len()).sum()
    }
}
