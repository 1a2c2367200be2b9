//! Encoded messages (RFC 1035, section 4.1). hickory decodes and encodes records; the everyday query and what differs
//! between two replies to one question are read and written in place.

mod address_sets;
mod encoded;
mod key;
mod query;
mod reply;
mod request;
mod unusual;

pub(crate) use self::{
    encoded::Encoded,
    key::{Key, KeyBuffer, KeyEnding},
    query::Query,
    reply::Reply,
    request::{Dialect, Received, Request, is_truncated},
    unusual::Packet,
};

pub(crate) const HEADER: usize = 12;
/// The length of an OPT record without options.
const OPT: usize = 11;
/// The TC bit, in the header's third byte.
const TRUNCATED: u8 = 2;
/// The UDP payload that fits any path without fragments.
pub(crate) const ADVERTISED_PAYLOAD: u16 = 1232;
/// The longest query that we read.
pub(crate) const LONGEST_QUERY: u16 = 4096;
/// What one UDP datagram holds over IPv4.
const LONGEST_DATAGRAM: u16 = 65507;

/// How long a UDP reply may be, given the query's EDNS payload size (RFC 6891, section 6.2.5).
pub(crate) fn udp_limit(payload: Option<u16>) -> u16 {
    payload.unwrap_or(0).clamp(512, LONGEST_DATAGRAM)
}

/// The offset after the name that starts at `at`.
fn name_end(wire: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *wire.get(at)? {
            0 => return Some(at + 1),
            0xc0.. => return Some(at + 2),
            length => at += 1 + usize::from(length),
        }
    }
}

/// The offset of the TTL in the record that starts at `at`, and the offset after that record.
fn record(wire: &[u8], at: usize) -> Option<(usize, usize)> {
    let ttl = name_end(wire, at)? + 4;
    let length = u16::from_be_bytes(*wire.get(ttl + 4..)?.first_chunk()?);
    Some((ttl, ttl + 6 + usize::from(length)))
}

/// Our OPT record, up to its options (RFC 6891, section 6.1.2).
fn opt(dnssec_ok: bool, options_length: u16) -> [u8; OPT] {
    let [high, low] = ADVERTISED_PAYLOAD.to_be_bytes();
    let [length_high, length_low] = options_length.to_be_bytes();
    [0, 0, 41, high, low, 0, 0, u8::from(dnssec_ok) << 7, 0, length_high, length_low]
}

/// Cuts a reply to the whole records that fit in `limit`, keeping its final OPT record if it has one.
///
/// hickory's own limit counts each name before compressing it, and so truncates replies that would fit.
fn truncate(wire: &mut Vec<u8>, limit: usize, has_opt: bool) -> Option<()> {
    if wire.len() <= limit {
        return Some(());
    }
    let first = name_end(wire, HEADER)? + 4;
    let mut bounds: Vec<_> = std::iter::successors(Some(first), |at| Some(record(wire, *at)?.1)).collect();
    bounds.truncate(bounds.len() - usize::from(has_opt));
    let opt = wire.split_off(*bounds.last()?);
    let mut kept = bounds.iter().rposition(|end| end + opt.len() <= limit)? as u16;
    // Compression only points backwards, so what is left stands on its own.
    wire.truncate(*bounds.get(usize::from(kept))?);
    wire.extend(opt);
    wire[2] |= TRUNCATED;
    let (counts, _) = wire[6..HEADER].as_chunks_mut();
    for (count, opts) in counts.iter_mut().zip([0, 0, u16::from(has_opt)]) {
        let records = kept.min(u16::from_be_bytes(*count) - opts);
        kept -= records;
        *count = (records + opts).to_be_bytes();
    }
    Some(())
}
