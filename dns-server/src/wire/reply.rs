//! Fits an encoded answer to one query by patching its bytes. A property test holds the result to hickory's encoding.

use hickory_proto::op::ResponseCode;

use super::{Encoded, HEADER, Query, opt, record, truncate};
use crate::answer::Trouble;

/// RFC 8767, section 4.
const STALE_TTL: u32 = 30;
/// RFC 8914, section 2.
const EXTENDED_ERROR: u16 = 15;

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) encoded: Encoded,
    /// The seconds by which its TTLs count down.
    pub(crate) age: u32,
    pub(crate) trouble: Option<Trouble>,
}

impl Reply {
    pub(crate) fn code(&self) -> ResponseCode {
        self.encoded.code()
    }

    /// Replaces `wire` with the reply to `query`, which must ask the answer's question.
    ///
    /// `rotation` picks the address that comes first in each set. The query's ID cannot, as it may never vary.
    pub(crate) fn write(&self, query: &Query<'_>, limit: u16, rotation: u16, wire: &mut Vec<u8>) {
        wire.clear();
        wire.extend_from_slice(&self.encoded.wire);
        let patched = self.patch(query, limit, rotation, wire);
        debug_assert!(patched.is_some(), "our own encoding is malformed");
    }

    fn patch(&self, query: &Query<'_>, limit: u16, rotation: u16, wire: &mut Vec<u8>) -> Option<()> {
        self.encoded.address_sets.rotate(&self.encoded.wire, wire, rotation)?;
        let records = HEADER + query.question.len();
        // The records of the asked name point at the question, and so take the client's spelling too.
        wire.get_mut(HEADER..records)?.copy_from_slice(&query.question);
        match self.trouble {
            Some(Trouble::Stale) => change_ttls(wire, records, |ttl| ttl.min(STALE_TTL))?,
            _ if self.age > 0 => change_ttls(wire, records, |ttl| ttl.saturating_sub(self.age))?,
            _ => {}
        }
        let header = wire.first_chunk_mut::<HEADER>()?;
        [header[0], header[1]] = query.id;
        header[2] |= u8::from(query.recursion_desired);
        if query.payload.is_some() {
            [header[10], header[11]] = (u16::from_be_bytes([header[10], header[11]]) + 1).to_be_bytes();
            let options = self.trouble.map(|trouble| extended_error(trouble, self.code())).unwrap_or_default();
            wire.extend(opt(query.dnssec.ok, options.len() as u16));
            wire.extend(options);
        }
        truncate(wire, limit.into(), query.payload.is_some())
    }
}

fn extended_error(trouble: Trouble, code: ResponseCode) -> Vec<u8> {
    let (info_code, text) = trouble.extended_error(code);
    let head = [EXTENDED_ERROR, 2 + text.len() as u16, info_code].map(u16::to_be_bytes);
    [head.as_flattened(), text.as_bytes()].concat()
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
