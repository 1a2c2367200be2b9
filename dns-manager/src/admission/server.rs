//! The webhook's HTTPS endpoint. It writes nothing, so a dry run has no side effects.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use daemon::{
    http::{self, Response},
    process::one_line,
};
use http_body_util::BodyExt;
use hyper::{Request, StatusCode, body::Incoming};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};

use super::{
    Webhook,
    admit::{Admitted, admit},
    review::Review,
    tls,
};

/// The API server opens one for each pod that waits.
const MAX_CONNECTIONS: usize = 1024;
/// The API server's own limit on a request.
const LARGEST_REVIEW: usize = 3 << 20;
/// Every connection may hold a review of this size.
const SMALL_REVIEW: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never sends into one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

impl Webhook {
    pub(crate) async fn serve(self: &Arc<Self>, listener: TcpListener) -> anyhow::Result<Infallible> {
        let tls = tls::acceptor(self.certificate.clone())?;
        let serve = |stream, _| {
            let handshake = timeout(READ_TIMEOUT, tls.accept(stream));
            let webhook = self.clone();
            async move {
                if let Ok(Ok(stream)) = handshake.await {
                    http::converse(stream, IDLE_TIMEOUT, |request| handle(&webhook, request)).await;
                }
            }
        };
        Ok(daemon::connections::accept(&listener, MAX_CONNECTIONS, serve).await)
    }
}

/// Counts a request while it lasts, even if its client goes away.
struct Counted<'a>(&'a watch::Sender<usize>);

impl<'a> Counted<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

async fn handle(webhook: &Webhook, request: Request<Incoming>) -> Response {
    let start = Instant::now();
    if !webhook.path.admits(request.uri().path(), start.into_std()) {
        return http::respond(StatusCode::NOT_FOUND, "text/plain", "not found\n");
    }
    let _counted = Counted::new(&webhook.in_admission);
    let (result, response) = respond(webhook, request).await;
    webhook.replica.metrics.admissions.get_or_create(&[("result", result)]).inc();
    webhook.replica.metrics.admission_seconds.observe(start.elapsed().as_secs_f64());
    response
}

/// With the result's word for the metrics.
async fn respond(webhook: &Webhook, request: Request<Incoming>) -> (&'static str, Response) {
    let read = timeout(READ_TIMEOUT, read(&webhook.large_reviews, request.into_body()));
    let review = match read.await.context("the review took too long to arrive").flatten() {
        Ok(review) => review,
        Err(error) => {
            return ("malformed", http::respond(StatusCode::BAD_REQUEST, "text/plain", one_line(error.as_ref())));
        }
    };
    let (result, reply) = match admit(&webhook.replica, &review).await {
        Ok(Admitted { patch, .. }) if patch.is_empty() => ("unchanged", review.allow(&[], &[])),
        Ok(Admitted { patch, gated, warnings }) => {
            (if gated { "gated" } else { "patched" }, review.allow(&patch, &warnings))
        }
        Err(reason) => {
            ("denied", review.deny(&format!("the pod cannot start in namespace {}: {reason}", review.namespace)))
        }
    };
    (result, http::respond(StatusCode::OK, "application/json", reply.to_string()))
}

/// Large reviews take turns, so that they neither fill the memory nor delay an ordinary pod's.
async fn read(large_reviews: &Semaphore, mut body: Incoming) -> anyhow::Result<Review> {
    let mut bytes = Vec::new();
    let mut turn = None;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame?.into_data() else { continue };
        let length = bytes.len() + data.len();
        ensure!(length <= LARGEST_REVIEW, "the review is larger than 3 MiB");
        if length > SMALL_REVIEW && turn.is_none() {
            turn = Some(large_reviews.acquire().await?);
        }
        bytes.extend_from_slice(&data);
    }
    Review::parse(&bytes)
}
