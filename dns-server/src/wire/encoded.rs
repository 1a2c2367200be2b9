//! An answer, encoded once for all the clients that ask its question.

use std::sync::Arc;

use hickory_proto::{
    ProtoError,
    op::ResponseCode,
    rr::{Name, Record},
    serialize::binary::{BinEncodable, BinEncoder},
};

use super::{
    HEADER, Key, TRUNCATED,
    address_sets::{AddressSets, Placed},
};
use crate::{
    answer::{Answer, Question, SearchEnd, Unlisted},
    cause::Cause,
};

/// A compression pointer to the question's name.
const QUESTION_NAME: u16 = 0xc000 | HEADER as u16;

#[derive(Clone)]
pub(crate) struct Encoded {
    /// The message and then the data of its extended error, in one allocation so that a clone stays cheap.
    bytes: Arc<[u8]>,
    message_length: usize,
    pub(super) address_sets: AddressSets,
    pub(crate) unlisted: Option<Arc<Unlisted>>,
    pub(crate) search_end: Option<Arc<SearchEnd>>,
}

impl Encoded {
    /// A reply without records, and why it has none.
    pub(crate) fn bare(key: &Key, code: ResponseCode, cause: &Cause) -> Self {
        let (question, dnssec) = key.parts();
        let header = header(&Answer::bare(code), dnssec.checking_disabled);
        Self::from_parts([&header, question].concat(), Some(cause), AddressSets::default())
    }

    fn from_parts(mut message: Vec<u8>, cause: Option<&Cause>, address_sets: AddressSets) -> Self {
        let message_length = message.len();
        message.extend(cause.map(Cause::option_data).unwrap_or_default());
        Self { bytes: message.into(), message_length, address_sets, unlisted: None, search_end: None }
    }

    /// Fails for an upstream's record that hickory can read but not write.
    pub(crate) fn new(question: &Question, answer: &Answer) -> Result<Self, ProtoError> {
        let mut header = header(answer, question.dnssec.checking_disabled);
        let mut wire = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut wire);
        encoder.emit_vec(&header)?;
        question.name.emit(&mut encoder)?;
        encoder.emit_u16(question.kind.into())?;
        encoder.emit_u16(1)?;

        let mut counts = [0_u16; 3];
        let mut end = encoder.offset();
        let mut addresses = Vec::new();
        let sections = [&answer.answers, &answer.authorities, &answer.additionals].into_iter().enumerate();
        for (section, record) in sections.flat_map(|(n, records)| records.iter().map(move |record| (n, record))) {
            match emit(record, &question.name, &mut encoder) {
                Ok(()) => {
                    counts[section] += 1;
                    end = encoder.offset();
                    addresses.extend(Placed::new(record, section, end));
                }
                Err(ProtoError::MaxBufferSizeExceeded(_)) => {
                    header[2] |= TRUNCATED;
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        header[6..].copy_from_slice(counts.map(u16::to_be_bytes).as_flattened());
        wire[..HEADER].copy_from_slice(&header);
        wire.truncate(end);
        let encoded = Self::from_parts(wire, answer.cause.as_ref(), AddressSets::among(&addresses));
        Ok(Self { unlisted: answer.unlisted.clone(), search_end: answer.search_end.clone(), ..encoded })
    }

    /// The whole reply, with no ID, no RD bit and no OPT record.
    pub(super) fn message(&self) -> &[u8] {
        &self.bytes[..self.message_length]
    }

    /// The INFO-CODE and EXTRA-TEXT, or nothing.
    pub(super) fn extended_error(&self) -> &[u8] {
        &self.bytes[self.message_length..]
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that the answer takes.
    pub(crate) fn bytes(&self) -> usize {
        let unlisted = self.unlisted.as_ref().map_or(0, |unlisted| size_of::<Unlisted>() + unlisted.name.len());
        let search_end = self
            .search_end
            .as_ref()
            .map_or(0, |end| size_of::<SearchEnd>() + end.typed.capacity() + end.found.capacity());
        self.bytes.len() + self.address_sets.bytes() + unlisted + search_end
    }

    pub(crate) fn code(&self) -> ResponseCode {
        ResponseCode::from_low(self.bytes[3] & 0x0f)
    }

    pub(crate) fn has_answers(&self) -> bool {
        self.bytes[6..8] != [0, 0]
    }

    /// Whether the answer was more than any message holds.
    pub(crate) fn is_truncated(&self) -> bool {
        self.bytes[2] & TRUNCATED != 0
    }
}

/// RFC 1035, section 4.1.1, and RFC 4035, section 3.2: a response with one question, and recursion available.
fn header(answer: &Answer, checking_disabled: bool) -> [u8; HEADER] {
    let flags = 0x80 | u8::from(answer.authoritative) << 2;
    let more_flags = 0x80 | u8::from(answer.authentic) << 5 | u8::from(checking_disabled) << 4 | answer.code.low();
    [0, 0, flags, more_flags, 0, 1, 0, 0, 0, 0, 0, 0]
}

/// hickory compresses only a message's first 120 names, so a large Service's records would not fit where CoreDNS's do.
fn emit(record: &Record, asked: &Name, encoder: &mut BinEncoder<'_>) -> Result<(), ProtoError> {
    if record.name != *asked {
        return record.emit(encoder);
    }
    encoder.emit_u16(QUESTION_NAME)?;
    record.record_type().emit(encoder)?;
    record.dns_class.emit(encoder)?;
    encoder.emit_u32(record.ttl)?;
    let place = encoder.place::<u16>()?;
    record.data.emit(encoder)?;
    let length = encoder.len_since_place(&place);
    place.replace(encoder, length as u16)
}
