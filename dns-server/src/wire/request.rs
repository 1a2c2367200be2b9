//! Our query to an upstream, and the check that a packet replies to it.

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RecordType},
    serialize::binary::BinDecodable,
};

use super::{HEADER, OPT, TRUNCATED, name_end, opt};
use crate::answer::{Dnssec, is_failure};

/// Where an OPT record holds the high bits of the response code (RFC 6891, section 6.1.3).
const EXTENDED_CODE: usize = 5;

/// An encoded query that holds nothing of the client's but its DNSSEC bits. Each attempt gives it an ID.
#[derive(Clone)]
pub(crate) struct Request(Vec<u8>);

/// An upstream's reply, both as it came and decoded.
pub(crate) struct Received {
    pub(crate) wire: Box<[u8]>,
    pub(crate) message: Message,
}

impl Received {
    /// Whether the code is one with which servers turn EDNS down (RFC 6891, sections 6.1.3 and 7).
    pub(crate) fn may_reject_edns(&self) -> bool {
        // hickory reads BADVERS as BADSIG, which has the same number.
        use ResponseCode::{BADSIG, BADVERS, FormErr, NotImp};
        matches!(self.message.response_code, FormErr | NotImp | BADVERS | BADSIG)
    }
}

/// Whether a request is sent with its OPT record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Edns,
    WithoutEdns,
}

impl Request {
    pub(crate) fn new(name: &Name, kind: RecordType, dnssec: Dnssec) -> Self {
        let mut wire = Vec::with_capacity(HEADER + name.len() + 6 + OPT);
        let dnssec_flags = u8::from(dnssec.authentic_data) << 5 | u8::from(dnssec.checking_disabled) << 4;
        // Recursion desired, one question, and an OPT record.
        wire.extend([0, 0, 1, dnssec_flags, 0, 1, 0, 0, 0, 0, 0, 1]);
        for label in name.iter() {
            wire.push(label.len() as u8);
            wire.extend(label);
        }
        let [high, low] = u16::from(kind).to_be_bytes();
        wire.extend([0, high, low, 0, 1]);
        wire.extend(opt(dnssec.ok, 0));
        Self(wire)
    }

    pub(crate) fn with_id(&self, id: [u8; 2]) -> Vec<u8> {
        [&id, &self.0[2..]].concat()
    }

    /// The packet to send.
    pub(crate) fn packet(&self, id: [u8; 2], dialect: Dialect) -> Vec<u8> {
        let mut packet = self.with_id(id);
        if dialect == Dialect::WithoutEdns {
            packet.truncate(packet.len() - OPT);
            // The header ends with the count of additional records.
            packet[HEADER - 1] = 0;
        }
        packet
    }

    pub(crate) fn name(&self) -> Option<Name> {
        Name::from_bytes(self.question()).ok()
    }

    fn question(&self) -> &[u8] {
        &self.0[HEADER..self.0.len() - OPT]
    }

    /// The type and class of the question in `wire`, if that is about our name.
    fn type_and_class_in<'a>(&self, wire: &'a [u8]) -> Option<&'a [u8]> {
        let ours = self.question();
        let (name, type_and_class) = wire.get(HEADER..HEADER + ours.len())?.split_at(ours.len() - 4);
        (wire[4..6] == [0, 1] && name.eq_ignore_ascii_case(&ours[..name.len()])).then_some(type_and_class)
    }

    pub(crate) fn is_question_of(&self, wire: &[u8]) -> bool {
        self.type_and_class_in(wire).is_some_and(|ending| self.question().ends_with(ending))
    }

    /// Whether a packet with our ID is a response to our question. Some servers leave the question out of an error.
    pub(crate) fn is_answered_by(&self, packet: &[u8]) -> bool {
        let is_response = matches!(packet.first_chunk::<HEADER>(), Some([_, _, 0x80..=0x87, ..]));
        is_response && (self.is_question_of(packet) || (lacks_question(packet) && error_code(packet).is_some()))
    }

    /// Decodes a packet that answers this request. `None` if it is malformed, and no error.
    pub(crate) fn decode_reply(&self, packet: &[u8]) -> Option<Received> {
        if self.is_question_of(packet)
            && let Ok(message) = Message::from_vec(packet)
        {
            return Some(Received { wire: packet.into(), message });
        }
        // A server that cannot read a query often garbles the error too, so only the code is taken.
        let wire = self.empty_reply(error_code(packet)?);
        Some(Received { message: Message::from_vec(&wire).ok()?, wire })
    }

    /// A reply with this response code and no records.
    pub(crate) fn empty_reply(&self, code: ResponseCode) -> Box<[u8]> {
        let needs_opt = code.high() > 0;
        let mut wire = [&[0, 0, 0x80, code.low(), 0, 1, 0, 0, 0, 0, 0, needs_opt.into()], self.question()].concat();
        if needs_opt {
            let mut record = opt(false, 0);
            record[EXTENDED_CODE] = code.high();
            wire.extend(record);
        }
        wire.into()
    }

    /// Whether `reply`, to a question of any type, is a plain NXDOMAIN for our name.
    pub(crate) fn is_absent_in(&self, reply: &[u8]) -> bool {
        self.type_and_class_in(reply).is_some()
            && reply[3] & 0x0f == ResponseCode::NXDomain.low()
            && reply[6..8] == [0, 0]
    }

    /// Whether `reply`, to a question of any type, shows that our name has addresses and so is no alias.
    pub(crate) fn has_addresses_in(&self, reply: &[u8]) -> bool {
        let first_type =
            || Some(u16::from_be_bytes(*reply.get(name_end(reply, self.0.len() - OPT)?..)?.first_chunk()?));
        // The host's DNS puts an alias's CNAME ahead of its target's addresses.
        self.type_and_class_in(reply).is_some()
            && reply[6..8] != [0, 0]
            && first_type().is_some_and(|kind| RecordType::from(kind).is_ip_addr())
    }
}

/// Some servers send back the query's header alone, which still counts a question.
fn lacks_question(packet: &[u8]) -> bool {
    packet.len() == HEADER || packet.get(4..6) == Some(&[0, 0])
}

/// The packet's response code, if that is an error.
fn error_code(packet: &[u8]) -> Option<ResponseCode> {
    let code = match Message::from_vec(packet) {
        Ok(message) => message.response_code,
        Err(_) => ResponseCode::from_low(packet.get(3)? & 0x0f),
    };
    is_failure(code).then_some(code)
}

pub(crate) fn is_truncated(packet: &[u8]) -> bool {
    packet.get(2).is_some_and(|flags| flags & TRUNCATED != 0)
}
