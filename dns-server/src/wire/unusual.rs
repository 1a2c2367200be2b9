//! Any packet, through hickory-server: which are questions that we answer, and the reply that rejects each other.

use std::net::SocketAddr;

use hickory_proto::{
    op::{self, Edns, Header, Message, MessageType, Metadata, OpCode, ResponseCode},
    rr::{DNSClass, RecordType, rdata::opt::EdnsOption},
    serialize::binary::{BinDecodable, BinDecoder, BinEncoder},
};
use hickory_server::{net::xfer::Protocol, server::Request, zone_handler::MessageResponseBuilder};

use super::{ADVERTISED_PAYLOAD, HEADER, Query};
use crate::{
    answer::Dnssec,
    cause::{Cause, EXTENDED_ERROR},
};

#[derive(Debug, PartialEq)]
pub(crate) enum Packet<'a> {
    Query(Query<'a>),
    Rejected {
        code: ResponseCode,
        reply: Vec<u8>,
    },
    /// The packet gets no reply.
    Dropped,
}

impl<'a> Packet<'a> {
    pub(crate) fn decode(packet: &'a [u8], client: SocketAddr, protocol: Protocol) -> Self {
        decode(packet, client, protocol).unwrap_or(Self::Dropped)
    }
}

fn decode(packet: &[u8], client: SocketAddr, protocol: Protocol) -> Option<Packet<'_>> {
    let mut decoder = BinDecoder::new(packet);
    // Answering a response could start an endless exchange with another server.
    let header = Header::read(&mut decoder).ok().filter(|header| header.metadata.message_type == MessageType::Query)?;
    let query = if header.counts.queries == 1 { op::Query::read(&mut decoder).ok() } else { None };
    let question = packet.get(HEADER..decoder.index())?;
    // A pointer in a question could only lead into the header, which the reply changes.
    let query = query.filter(|query| is_spelt_out(query, question));
    let (request, query) = match (Request::from_bytes(packet.to_vec(), client, protocol), query) {
        (Ok(request), Some(query)) => (request, query),
        (request, query) => {
            return malformed(&header.metadata, query, request.ok().and_then(|request| request.edns.clone()));
        }
    };
    if let Some((code, cause)) = rejection(&request, &query) {
        return reject(&request, code, &cause);
    }
    let metadata = &request.metadata;
    let edns = request.edns.as_ref();
    Some(Packet::Query(Query {
        id: metadata.id.to_be_bytes(),
        recursion_desired: metadata.recursion_desired,
        question: question.into(),
        dnssec: Dnssec {
            ok: edns.is_some_and(|edns| edns.flags().dnssec_ok),
            checking_disabled: metadata.checking_disabled,
            authentic_data: metadata.authentic_data,
        },
        payload: edns.map(Edns::max_payload),
    }))
}

fn is_spelt_out(query: &op::Query, question: &[u8]) -> bool {
    let labels: usize = query.name.iter().map(|label| label.len() + 1).sum();
    question.len() == labels + 5 && question.get(labels) == Some(&0)
}

fn reject_operation(operation: OpCode) -> Option<(ResponseCode, Cause)> {
    match operation {
        OpCode::Query => None,
        OpCode::Update => Some((ResponseCode::Refused, Cause::Unsupported("updates"))),
        _ => Some((ResponseCode::NotImp, Cause::Unsupported("operations other than queries"))),
    }
}

fn rejection(request: &Request, query: &op::Query) -> Option<(ResponseCode, Cause)> {
    if request.version() > 0 {
        // RFC 6891, section 6.1.3.
        return Some((ResponseCode::BADVERS, Cause::Unsupported("EDNS versions other than 0")));
    }
    reject_operation(request.metadata.op_code).or(match query.query_type {
        // RFC 8945, section 5.2.1.
        _ if request.signature.is_some() => Some((ResponseCode::NotAuth, Cause::Unsupported("signed queries"))),
        _ if query.query_class != DNSClass::IN => {
            Some((ResponseCode::Refused, Cause::Unsupported("classes other than IN")))
        }
        RecordType::AXFR | RecordType::IXFR => Some((ResponseCode::Refused, Cause::Unsupported("zone transfers"))),
        RecordType::OPT | RecordType::TSIG => Some((ResponseCode::FormErr, Cause::MalformedQuery)),
        // The other meta-types, such as TKEY and MAILB (RFC 6895, section 3.1).
        kind if (128..255).contains(&u16::from(kind)) => Some((ResponseCode::NotImp, Cause::Unsupported("meta-types"))),
        _ => None,
    })
}

fn reject(request: &Request, code: ResponseCode, cause: &Cause) -> Option<Packet<'static>> {
    let mut metadata = Metadata::response_from_request(&request.metadata);
    metadata.response_code = code;
    metadata.recursion_available = true;
    let edns = request.edns.as_ref().map(|asked| reply_edns(asked, cause));
    let mut reply = Vec::new();
    let response = MessageResponseBuilder::new(&request.queries, edns.as_ref()).build_no_records(metadata);
    response.destructive_emit(&mut BinEncoder::new(&mut reply)).ok()?;
    Some(Packet::Rejected { code, reply })
}

/// Clients drop a reply without their question, so the reply repeats the question if that could be read.
fn malformed(request: &Metadata, query: Option<op::Query>, edns: Option<Edns>) -> Option<Packet<'static>> {
    let (code, cause) = reject_operation(request.op_code).unwrap_or((ResponseCode::FormErr, Cause::MalformedQuery));
    let mut message = Message::response(request.id, request.op_code);
    message.metadata = Metadata::response_from_request(request);
    message.metadata.response_code = code;
    message.queries.extend(query);
    message.edns = edns.map(|asked| reply_edns(&asked, &cause));
    Some(Packet::Rejected { code, reply: message.to_vec().ok()? })
}

/// These causes are short, so a rejection fits in 512 bytes even with the longest question.
fn reply_edns(asked: &Edns, cause: &Cause) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(ADVERTISED_PAYLOAD).set_dnssec_ok(asked.flags().dnssec_ok);
    edns.options_mut().insert(EdnsOption::Unknown(EXTENDED_ERROR, cause.option_data()));
    edns
}
