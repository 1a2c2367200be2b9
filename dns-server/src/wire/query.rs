//! A client's query, and the parser for the everyday kind, which allocates nothing.

use std::borrow::Cow;

use super::key::{Key, KeyBuffer};
use crate::answer::Dnssec;

/// hickory decides about names near the limit of 255 bytes.
const LONGEST_PLAIN_NAME: usize = 250;

/// A question that we answer, and what of its packet bears on the reply.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Query<'a> {
    pub(crate) id: [u8; 2],
    pub(crate) recursion_desired: bool,
    /// The question section, uncompressed and as the client spelt it.
    pub(crate) question: Cow<'a, [u8]>,
    pub(crate) dnssec: Dnssec,
    /// The UDP payload size, if the query has EDNS.
    pub(crate) payload: Option<u16>,
}

impl<'a> Query<'a> {
    /// Reads an everyday query, and declines any other. A property test checks that hickory reads the same.
    pub(crate) fn parse_plain(packet: &'a [u8]) -> Option<Self> {
        // RFC 1035, section 4.1.1: a standard query with one question, and at most an OPT record after it.
        let (&[id_high, id_low, flags @ 0..=7, more_flags, 0, 1, 0, 0, 0, 0, 0, additionals], body) =
            packet.split_first_chunk()?
        else {
            return None;
        };
        let (question, rest) = body.split_at_checked(plain_name_length(body)? + 4)?;
        // Class IN, and neither OPT nor a meta-type other than ANY (RFC 6895, section 3.1).
        let &[type_high, type_low, 0, 1] = question.last_chunk()? else { return None };
        if matches!(u16::from_be_bytes([type_high, type_low]), 41 | 128..255) {
            return None;
        }
        let (payload, ok) = match (additionals, rest) {
            (0, []) => (None, false),
            // RFC 6891, section 6.1.2: version 0, with no option or only a client's cookie.
            (
                1,
                &[0, 0, 41, high, low, 0, 0, ok, _, 0, 0]
                | &[0, 0, 41, high, low, 0, 0, ok, _, 0, 12, 0, 10, 0, 8, _, _, _, _, _, _, _, _],
            ) => (Some(u16::from_be_bytes([high, low]).max(512)), ok & 0x80 != 0),
            _ => return None,
        };
        Some(Self {
            id: [id_high, id_low],
            recursion_desired: flags & 1 != 0,
            question: question.into(),
            dnssec: Dnssec { ok, checking_disabled: more_flags & 0x10 != 0, authentic_data: more_flags & 0x20 != 0 },
            payload,
        })
    }

    pub(crate) fn into_owned(self) -> Query<'static> {
        Query { question: self.question.into_owned().into(), ..self }
    }

    /// The question's name, in wire format.
    pub(crate) fn name(&self) -> &[u8] {
        &self.question[..self.question.len().saturating_sub(4)]
    }

    /// The bytes of the question's [`Key`].
    pub(crate) fn key<'b>(&self, buffer: &'b mut KeyBuffer) -> &'b [u8] {
        Key::write(&self.question, self.dnssec, buffer)
    }
}

/// The length of the uncompressed name that `wire` starts with.
fn plain_name_length(wire: &[u8]) -> Option<usize> {
    let mut at = 0;
    while at < LONGEST_PLAIN_NAME {
        match *wire.get(at)? {
            0 => return Some(at + 1),
            length @ 1..=63 => at += 1 + usize::from(length),
            _ => return None,
        }
    }
    None
}
