//! A question as bytes, under which it is cached and looked up: its lower-case question section, then its DNSSEC bits.

use std::{borrow::Borrow, sync::Arc};

use dns_mapping::WorkspaceName;
use hickory_proto::{op::Query, rr::RecordType, serialize::binary::BinDecodable};

use crate::answer::{Dnssec, Question};

/// What follows the name: the type, the class and the DNSSEC bits.
pub(crate) type KeyEnding = [u8; ENDING];
const ENDING: usize = 5;

/// Room in which to build a key without allocating.
pub(crate) type KeyBuffer = Vec<u8>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(Arc<[u8]>);

impl Key {
    pub(super) fn write<'b>(question: &[u8], dnssec: Dnssec, buffer: &'b mut KeyBuffer) -> &'b [u8] {
        let (name, type_and_class) = question.split_at(question.len().saturating_sub(4));
        buffer.clear();
        // A label's length is below every letter, so it passes unchanged.
        buffer.extend(name.iter().map(u8::to_ascii_lowercase));
        buffer.extend(type_and_class);
        buffer
            .push(u8::from(dnssec.ok) | u8::from(dnssec.checking_disabled) << 1 | u8::from(dnssec.authentic_data) << 2);
        buffer
    }

    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn name_and_ending(&self) -> (&[u8], KeyEnding) {
        self.0.split_last_chunk().map(|(name, ending)| (name, *ending)).unwrap_or_default()
    }

    /// The question section, and the DNSSEC bits.
    pub(super) fn parts(&self) -> (&[u8], Dnssec) {
        let (bits, section) = self.0.split_last().unwrap_or((&0, &[]));
        (section, Dnssec { ok: bits & 1 != 0, checking_disabled: bits & 2 != 0, authentic_data: bits & 4 != 0 })
    }

    pub(crate) fn question(&self) -> Option<Question> {
        let (section, dnssec) = self.parts();
        let query = Query::from_bytes(section).ok()?;
        Some(Question { name: WorkspaceName::new(&query.name), kind: query.query_type, dnssec })
    }

    /// For an A question, the same one for AAAA, and the reverse.
    pub(crate) fn other_family(&self) -> Option<Self> {
        let (name, [high, low, rest @ ..]) = self.name_and_ending();
        let other = match RecordType::from(u16::from_be_bytes([high, low])) {
            RecordType::A => RecordType::AAAA,
            RecordType::AAAA => RecordType::A,
            _ => return None,
        };
        Some(Self::new(&[name, &u16::from(other).to_be_bytes(), &rest].concat()))
    }
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}
