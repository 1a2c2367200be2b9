//! Replies to the common UDP query from the cache's bytes, with no decoding and no allocation.
//!
//! It declines whatever it is unsure of. A property test holds each reply, byte for byte, to the full path's.

use std::time::Instant;

use crate::{
    answer::Dnssec,
    cache::{self, Cache},
    wire::{ADVERTISED_PAYLOAD, HEADER, name_end, record, udp_limit},
};

/// A name, its type and class, and the cache's flags.
const LONGEST_KEY: usize = 255 + 4 + 1;

/// Writes the reply to `packet` into `reply` and returns its code, or returns `None` to leave it to the full path.
pub(crate) fn reply(cache: &Cache, packet: &[u8], now: Instant, reply: &mut Vec<u8>) -> Option<u8> {
    // RFC 1035, section 4.1.1: a standard query with one question, and at most an OPT record after it.
    let (&[id_high, id_low, flags @ 0..=7, more_flags, 0, 1, 0, 0, 0, 0, 0, additionals], body) =
        packet.split_first_chunk()?
    else {
        return None;
    };
    let (question, rest) = body.split_at_checked(name_end(body, 0)? + 4)?;
    let edns = match (additionals, rest) {
        (0, []) => None,
        // RFC 6891, section 6.1.2: version 0, with no option or only a client's cookie.
        (
            1,
            &[0, 0, 41, high, low, 0, 0, ok, _, 0, 0]
            | &[0, 0, 41, high, low, 0, 0, ok, _, 0, 12, 0, 10, 0, 8, _, _, _, _, _, _, _, _],
        ) => Some((u16::from_be_bytes([high, low]), ok & 0x80)),
        _ => return None,
    };

    // Keys are lower-case and uncompressed, so any other spelling of a question simply misses.
    let mut key = [0; LONGEST_KEY];
    let (key_flags, key_question) = key.get_mut(..=question.len())?.split_last_mut()?;
    key_question.copy_from_slice(question);
    *key_flags = cache::flags(Dnssec {
        ok: edns.is_some_and(|(_, ok)| ok != 0),
        checking_disabled: more_flags & 0x10 != 0,
        authentic_data: more_flags & 0x20 != 0,
    });
    let entry = cache.get(key.get(..=question.len())?)?;
    let age = entry.fresh_age(now)?;

    reply.clear();
    reply.extend_from_slice(&entry.wire);
    let records = HEADER + question.len();
    if age > 0 {
        count_down(reply, records, age)?;
    }
    if entry.is_address_set {
        rotate(reply, records, u16::from_be_bytes([id_high, id_low]))?;
    }
    let header = reply.first_chunk_mut::<HEADER>()?;
    (header[0], header[1]) = (id_high, id_low);
    header[2] |= flags & 1;
    let code = header[3] & 0x0f;
    if let Some((_, ok)) = edns {
        header[11] = header[11].checked_add(1)?;
        let [high, low] = ADVERTISED_PAYLOAD.to_be_bytes();
        reply.extend_from_slice(&[0, 0, 41, high, low, 0, 0, ok, 0, 0, 0]);
    }
    (reply.len() <= udp_limit(edns.map(|(payload, _)| payload)).into()).then_some(code)
}

fn count_down(wire: &mut [u8], mut at: usize, age: u32) -> Option<()> {
    while at < wire.len() {
        let (ttl, end) = record(wire, at)?;
        let ttl = wire.get_mut(ttl..)?.first_chunk_mut()?;
        *ttl = u32::from_be_bytes(*ttl).saturating_sub(age).to_be_bytes();
        at = end;
    }
    Some(())
}

/// Rotates the answers as the full path does. They must all be one size, which they are until compression gives out.
fn rotate(wire: &mut [u8], at: usize, id: u16) -> Option<()> {
    let count = usize::from(*wire.get(7).filter(|count| wire.get(6) == Some(&0) && **count <= 100)?);
    let size = record(wire, at)?.1 - at;
    wire.get_mut(at..at + count * size)?.rotate_left(usize::from(id).checked_rem(count)? * size);
    Some(())
}
