//! The full path: any packet, through hickory's decoder and encoder.

mod encoder;
mod request;

use std::{net::SocketAddr, sync::Arc, time::Instant};

use async_trait::async_trait;
use hickory_server::{
    net::{
        runtime::{Time, TokioTime},
        xfer::Protocol,
    },
    proto::{
        op::{Edns, Header, HeaderCounts, Message, MessageType, Metadata, Query, ResponseCode},
        rr::rdata::opt::EdnsOption,
        serialize::binary::{BinDecodable, BinDecoder},
    },
    server::{Request, RequestHandler, ResponseHandler, ResponseInfo},
    zone_handler::MessageResponseBuilder,
};
use tracing::info;

use self::{
    encoder::Encoder,
    request::{question, refuse_operation},
};
use crate::{
    answer::Answer,
    metrics::Outcome,
    wire::{self, ADVERTISED_PAYLOAD, HEADER, udp_limit},
    workspace::Workspace,
};

/// RFC 8914, section 2.
const EXTENDED_ERROR: u16 = 15;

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
