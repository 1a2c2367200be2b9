//! Passes one checked request on to the host's API server, and streams whatever follows in both directions.

use std::sync::Arc;

use anyhow::Context;
use http_body_util::{BodyExt, Limited};
use hyper::{HeaderMap, Request, Response, StatusCode, body::Incoming, header::HeaderName, upgrade};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use tokio::{io::copy_bidirectional, sync::Semaphore};

use crate::renaming::Renaming;

const LARGEST_ERROR: usize = 64 << 10;

pub(super) fn refusal(code: StatusCode, text: impl Into<String>) -> Response<Body> {
    let mut response = Response::new(text.into().into_bytes().into());
    *response.status_mut() = code;
    response
}

/// Only the headers that set a stream up. The caller's credentials stay here, and it cannot impersonate anyone.
fn stream_headers(headers: &HeaderMap) -> HeaderMap {
    let is_needed = |name: &HeaderName| {
        ["connection", "upgrade", "x-stream-protocol-version"].contains(&name.as_str())
            || name.as_str().starts_with("sec-websocket-")
    };
    headers.iter().filter(|(name, _)| is_needed(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) async fn pass_on(
    mut request: Request<Incoming>,
    host: &Client,
    uri: String,
    renaming: &Renaming,
    streams: &Arc<Semaphore>,
) -> anyhow::Result<Response<Body>> {
    let Ok(place) = streams.clone().try_acquire_owned() else {
        return Ok(refusal(StatusCode::TOO_MANY_REQUESTS, "too many exec, attach and port-forward sessions"));
    };
    let mut outgoing = Request::builder().method(request.method()).uri(uri).body(Body::empty())?;
    *outgoing.headers_mut() = stream_headers(request.headers());
    let mut reply = host.send(outgoing).await.context("cannot reach the host's API server")?;
    let code = reply.status();
    if code == StatusCode::SWITCHING_PROTOCOLS {
        let mut response = refusal(code, "");
        *response.headers_mut() = stream_headers(reply.headers());
        let caller = upgrade::on(&mut request);
        let host = upgrade::on(&mut reply);
        tokio::spawn(async move {
            if let Ok((caller, host)) = futures::try_join!(caller, host) {
                let _ = copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(host)).await;
            }
            drop(place);
        });
        return Ok(response);
    }
    if code.is_success() {
        return Ok(Response::new(reply.into_body()));
    }
    let body =
        Limited::new(reply.into_body(), LARGEST_ERROR).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let status: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Ok(refusal(code, renaming.text(status["message"].as_str().unwrap_or(&String::from_utf8_lossy(&body)))))
}
