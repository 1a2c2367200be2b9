//! Fits an encoded answer to one query by patching its bytes. A property test holds the result to hickory's encoding.

use hickory_proto::op::ResponseCode;

use super::{Encoded, HEADER, OPT, Query, opt, record, truncate};
use crate::cause::{EXTENDED_ERROR, info_code};

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;
/// An EDNS option's code and length.
const OPTION_HEADER: usize = 4;

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) encoded: Encoded,
    /// The seconds by which its TTLs count down.
    pub(crate) age: u32,
    /// Whether the answer is past its TTL, and stands in for one that no upstream gives.
    pub(crate) is_stale: bool,
}

impl Reply {
    /// The reply with an answer that has just been worked out.
    pub(crate) fn new(encoded: Encoded) -> Self {
        Self { encoded, age: 0, is_stale: false }
    }

    pub(crate) fn code(&self) -> ResponseCode {
        self.encoded.code()
    }

    /// Replaces `wire` with the reply to `query`, which must ask the answer's question.
    ///
    /// `rotation` picks the address that comes first in each set. The query's ID cannot, as it may never vary.
    pub(crate) fn write(&self, query: &Query<'_>, limit: u16, rotation: u16, wire: &mut Vec<u8>) {
        wire.clear();
        wire.extend_from_slice(self.encoded.message());
        let patched = self.patch(query, limit, rotation, wire);
        debug_assert!(patched.is_some(), "our own encoding is malformed");
    }

    fn patch(&self, query: &Query<'_>, limit: u16, rotation: u16, wire: &mut Vec<u8>) -> Option<()> {
        self.encoded.address_sets.rotate(self.encoded.message(), wire, rotation)?;
        let records = HEADER + query.question.len();
        // The records of the asked name point at the question, and so take the client's spelling too.
        wire.get_mut(HEADER..records)?.copy_from_slice(&query.question);
        if self.is_stale {
            change_ttls(wire, records, |ttl| ttl.min(STALE_TTL))?;
        } else if self.age > 0 {
            change_ttls(wire, records, |ttl| ttl.saturating_sub(self.age))?;
        }
        let header = wire.first_chunk_mut::<HEADER>()?;
        [header[0], header[1]] = query.id;
        header[2] |= u8::from(query.recursion_desired);
        if query.payload.is_some() {
            [header[10], header[11]] = (u16::from_be_bytes([header[10], header[11]]) + 1).to_be_bytes();
            append_opt(wire, query.dnssec.ok, self.extended_error(), limit.into());
        }
        truncate(wire, limit.into(), query.payload.is_some())
    }

    /// A stale answer's own cause may no longer hold, so the reply only says that it is stale.
    fn extended_error(&self) -> &[u8] {
        const STALE_ANSWER: [u8; 2] = info_code::STALE_ANSWER.to_be_bytes();
        const STALE_NXDOMAIN: [u8; 2] = info_code::STALE_NXDOMAIN.to_be_bytes();
        if !self.is_stale {
            return self.encoded.extended_error();
        }
        if self.code() == ResponseCode::NXDomain { &STALE_NXDOMAIN } else { &STALE_ANSWER }
    }
}

/// The extended error gives way to any record (RFC 8914, section 3). Its loss does not set TC, although that section
/// suggests it, because a client would then repeat over TCP a lookup whose whole answer it has.
fn append_opt(wire: &mut Vec<u8>, dnssec_ok: bool, extended_error: &[u8], limit: usize) {
    let option_length = OPTION_HEADER + extended_error.len();
    if extended_error.is_empty() || wire.len() + OPT + option_length > limit {
        return wire.extend(opt(dnssec_ok, 0));
    }
    wire.extend(opt(dnssec_ok, option_length as u16));
    wire.extend_from_slice([EXTENDED_ERROR, extended_error.len() as u16].map(u16::to_be_bytes).as_flattened());
    wire.extend_from_slice(extended_error);
}

fn change_ttls(wire: &mut [u8], mut at: usize, change: impl Fn(u32) -> u32) -> Option<()> {
    while at < wire.len() {
        let (ttl, end) = record(wire, at)?;
        let ttl = wire.get_mut(ttl..)?.first_chunk_mut()?;
        *ttl = change(u32::from_be_bytes(*ttl)).to_be_bytes();
        at = end;
    }
    Some(())
}
