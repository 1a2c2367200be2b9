//! The full path: any packet, through hickory's decoder and encoder.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Instant,
};

use async_trait::async_trait;
use dns_mapping::WorkspaceName;
use hickory_server::{
    net::{
        NetError,
        runtime::{Time, TokioTime},
        xfer::Protocol,
    },
    proto::{
        ProtoError,
        op::{Edns, Header, HeaderCounts, Message, MessageType, Metadata, OpCode, Query, ResponseCode},
        rr::{DNSClass, Record, RecordType, rdata::opt::EdnsOption},
        serialize::binary::{BinDecodable, BinDecoder, BinEncodable, BinEncoder},
    },
    server::{Request, RequestHandler, ResponseHandler, ResponseInfo},
    zone_handler::{MessageResponse, MessageResponseBuilder},
};
use tracing::info;

use crate::{
    answer::{Answer, Dnssec, Question},
    metrics::Outcome,
    wire::{self, HEADER},
    workspace::Workspace,
};

/// The UDP payload that fits any path without fragments.
pub(crate) const ADVERTISED_PAYLOAD: u16 = 1232;
/// The longest query that we read, and the longest reply that we send over UDP.
pub(crate) const LONGEST_PACKET: u16 = 4096;
/// RFC 8914, section 2.
const EXTENDED_ERROR: u16 = 15;

/// How long a UDP reply may be, given the query's EDNS payload size (RFC 6891, section 6.2.5).
pub(crate) fn udp_limit(payload: Option<u16>) -> u16 {
    payload.unwrap_or(0).clamp(512, LONGEST_PACKET)
}

/// The reply to a packet, or `None` for silence.
pub(crate) async fn reply(
    workspace: Arc<Workspace>,
    packet: Vec<u8>,
    client: SocketAddr,
    protocol: Protocol,
    now: Instant,
) -> Option<Vec<u8>> {
    let mut decoder = BinDecoder::new(&packet);
    // Answering a response could start an endless exchange with another server.
    let Some(header) =
        Header::read(&mut decoder).ok().filter(|header| header.metadata.message_type == MessageType::Query)
    else {
        workspace.metrics.dropped.inc();
        return None;
    };
    let query = Query::read(&mut decoder).ok().filter(|_| header.counts.queries == 1);
    // A pointer in a question could only lead into the header, which the reply changes.
    let query = query
        .filter(|query| decoder.index() == HEADER + query.name.iter().map(|label| label.len() + 1).sum::<usize>() + 5);
    let (request, query) = match (Request::from_bytes(packet, client, protocol), query) {
        (Ok(request), Some(query)) => (request, query),
        (request, query) => {
            let edns = request.ok().and_then(|request| request.edns.as_ref().map(reply_edns));
            return reject_malformed(&workspace, &header.metadata, query, edns);
        }
    };
    let limit =
        if protocol == Protocol::Udp { udp_limit(request.edns.as_ref().map(Edns::max_payload)) } else { u16::MAX };
    let encoder = Encoder { query, wire: Arc::default() };
    let sent = encoder.wire.clone();
    Handler { workspace, now }.handle_request::<_, TokioTime>(&request, encoder).await;
    let mut reply = Arc::into_inner(sent)?.into_inner()?;
    wire::truncate(&mut reply, limit.into(), request.edns.is_some())?;
    Some(reply)
}

/// Clients drop a reply without their question, so it goes back if it could be read.
fn reject_malformed(
    workspace: &Workspace,
    request: &Metadata,
    query: Option<Query>,
    edns: Option<Edns>,
) -> Option<Vec<u8>> {
    let mut message = Message::response(request.id, request.op_code);
    message.metadata = Metadata::response_from_request(request);
    message.metadata.response_code = refuse_operation(request.op_code).unwrap_or(ResponseCode::FormErr);
    message.queries.extend(query);
    message.edns = edns;
    workspace.metrics.count(Outcome::Rejected, message.response_code);
    message.to_vec().ok()
}

fn refuse_operation(operation: OpCode) -> Option<ResponseCode> {
    match operation {
        OpCode::Query => None,
        OpCode::Update => Some(ResponseCode::Refused),
        _ => Some(ResponseCode::NotImp),
    }
}

/// The request's question, or the code that refuses it.
fn question(request: &Request) -> Result<Question, ResponseCode> {
    let query = request.request_info().map_err(|_| ResponseCode::FormErr)?.query.original();
    if request.version() > 0 {
        return Err(ResponseCode::BADVERS); // RFC 6891, section 6.1.3
    }
    refuse_operation(request.metadata.op_code).map_or(Ok(()), Err)?;
    match query.query_type {
        _ if request.signature.is_some() => Err(ResponseCode::NotAuth), // RFC 8945, section 5.2.1
        _ if query.query_class != DNSClass::IN => Err(ResponseCode::Refused),
        RecordType::AXFR | RecordType::IXFR => Err(ResponseCode::Refused),
        RecordType::OPT | RecordType::TSIG => Err(ResponseCode::FormErr),
        // The other meta-types, such as TKEY and MAILB (RFC 6895, section 3.1).
        kind if (128..255).contains(&u16::from(kind)) => Err(ResponseCode::NotImp),
        kind => {
            let dnssec = Dnssec {
                ok: request.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok),
                checking_disabled: request.metadata.checking_disabled,
                authentic_data: request.metadata.authentic_data,
            };
            Ok(Question { name: WorkspaceName::new(&query.name), kind, dnssec })
        }
    }
}

fn reply_edns(request: &Edns) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(ADVERTISED_PAYLOAD).set_dnssec_ok(request.flags().dnssec_ok);
    edns
}

/// Handles a request that arrived at `now`.
struct Handler {
    workspace: Arc<Workspace>,
    now: Instant,
}

#[async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(&self, request: &Request, mut sender: R) -> ResponseInfo {
        let (outcome, mut answer) = match question(request) {
            Ok(question) => self.workspace.answer(question, self.now).await,
            Err(code) => (Outcome::Rejected, Answer::bare(code)),
        };
        self.workspace.metrics.count(outcome, answer.code);
        if let Some(query) = request.queries.queries().first().map(|query| query.original()) {
            self.log(request, query, outcome, &answer);
            shape(&mut answer, query, request.metadata.id);
        }

        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.response_code = answer.code;
        metadata.authoritative = answer.authoritative;
        metadata.authentic_data = answer.authentic;
        metadata.recursion_available = true;
        let mut edns = request.edns.as_ref().map(reply_edns);
        if let (Some(edns), Some(trouble)) = (&mut edns, answer.trouble) {
            let (code, text) = trouble.extended_error(answer.code);
            edns.options_mut()
                .insert(EdnsOption::Unknown(EXTENDED_ERROR, [&code.to_be_bytes(), text.as_bytes()].concat()));
        }
        let builder = || MessageResponseBuilder::new(&request.queries, edns.as_ref());
        let response = builder().build(metadata, &answer.answers, &answer.authorities, [], &answer.additionals);
        match sender.send_response(response).await {
            Ok(sent) => Ok(sent),
            // An upstream's record that hickory can read but not write.
            Err(_) => sender.send_response(builder().error_msg(&request.metadata, ResponseCode::ServFail)).await,
        }
        .unwrap_or_else(|_| Header { metadata, counts: HeaderCounts::default() }.into())
    }
}

impl Handler {
    fn log(&self, request: &Request, query: &Query, outcome: Outcome, answer: &Answer) {
        if let Some(suppressed) = self.workspace.query_log.as_ref().and_then(|log| log.admit()) {
            let (client, name, code) = (request.src().ip().to_canonical(), query.name.to_ascii(), answer.code);
            info!(%client, name, kind = %query.query_type, ?code, outcome = outcome.label(), suppressed, "query");
        }
    }
}

/// Fits a shared answer to one query.
fn shape(answer: &mut Answer, query: &Query, id: u16) {
    let lower_case = query.name.to_lowercase();
    // Clients take the first address, so vary it as CoreDNS's loadbalance plugin does. The ID is random enough.
    if answer.is_address_set(&lower_case) {
        let count = answer.answers.len();
        answer.answers.rotate_left(usize::from(id) % count);
    }
    // Only the same spelling compresses.
    if !lower_case.eq_case(&query.name) {
        answer
            .records_mut()
            .filter(|record| record.name == query.name)
            .for_each(|record| record.name = query.name.clone());
    }
}

/// Keeps a response as bytes.
#[derive(Clone)]
struct Encoder {
    query: Query,
    wire: Arc<OnceLock<Vec<u8>>>,
}

impl Encoder {
    /// hickory-server copies the question as opaque bytes, so that no name would compress against it. Writing it
    /// once beforehand, in the same place, teaches the encoder its labels.
    fn prime(&self, encoder: &mut BinEncoder<'_>) -> Result<(), ProtoError> {
        encoder.emit_vec(&[0; HEADER])?;
        self.query.emit(encoder)?;
        encoder.set_offset(0);
        Ok(())
    }
}

#[async_trait]
impl ResponseHandler for Encoder {
    async fn send_response<'a>(
        &mut self,
        response: MessageResponse<
            '_,
            'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
        >,
    ) -> Result<ResponseInfo, NetError> {
        let mut wire = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut wire);
        self.prime(&mut encoder)?;
        let sent = response.destructive_emit(&mut encoder)?;
        self.wire.get_or_init(|| wire);
        Ok(sent)
    }
}
