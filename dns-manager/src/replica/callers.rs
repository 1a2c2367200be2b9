//! The route on which every replica tells nameservers who is calling. It answers no other pod.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use daemon::{
    callers::{LARGEST_BODY, MOST_QUESTIONS, Question, ROUTE},
    connections,
    http::{self, Response},
};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, StatusCode, body::Incoming};
use k8s_openapi::jiff::Timestamp;
use tokio::{net::TcpListener, time::timeout};

use super::Replica;

/// A nameserver keeps one while it has callers. Beyond this the oldest is closed, and its nameserver connects again.
const MAX_CONNECTIONS: usize = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn serve(replica: &Arc<Replica>, listener: TcpListener) -> Infallible {
    connections::accept(&listener, MAX_CONNECTIONS, |stream, peer| {
        let replica = replica.clone();
        let peer = peer.ip().to_canonical();
        async move { http::converse(stream, IDLE_TIMEOUT, |request| respond(&replica, peer, request)).await }
    })
    .await
}

async fn respond(replica: &Replica, peer: IpAddr, request: Request<Incoming>) -> Response {
    let refuse = |status, line: &str| http::respond(status, "text/plain", format!("{line}\n"));
    let judge = |questions: &[Question]| replica.index.lock().judge_callers(peer, questions, Timestamp::now());
    if !*replica.listed.borrow() {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first lists from the API server");
    }
    // Nobody else's body is read.
    if judge(&[]).is_none() {
        return refuse(StatusCode::FORBIDDEN, "only a nameserver's pod may ask");
    }
    if request.uri().path() != ROUTE {
        return refuse(StatusCode::NOT_FOUND, "not found");
    }
    match read(request.into_body()).await {
        Some(questions) => {
            let verdicts = judge(&questions).unwrap_or_default();
            http::respond(StatusCode::OK, "application/json", serde_json::json!(verdicts).to_string())
        }
        None => refuse(StatusCode::BAD_REQUEST, &format!("expected a list of at most {MOST_QUESTIONS} questions")),
    }
}

async fn read(body: Incoming) -> Option<Vec<Question>> {
    let body = timeout(READ_TIMEOUT, Limited::new(body, LARGEST_BODY).collect()).await.ok()?.ok()?;
    let questions: Vec<Question> = serde_json::from_slice(&body.to_bytes()).ok()?;
    (questions.len() <= MOST_QUESTIONS).then_some(questions)
}
