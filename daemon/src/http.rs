//! The probe and metrics routes, and the little HTTP that serves them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Request, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};

/// The manager may ask a pool about 64 workspaces at once.
const MAX_CONNECTIONS: usize = 128;

/// A response with its whole body.
pub type Response = hyper::Response<Full<Bytes>>;

/// What a program shows over HTTP.
pub trait Observed: Send + Sync + 'static {
    /// For `/readyz`: `Err` says what the program is waiting for.
    fn ready(&self) -> Result<(), &'static str>;
    /// For `/healthz`: `Err` says which part hangs, so that only a restart can help. It fails `/readyz` too.
    ///
    /// The thread that serves HTTP needs no check, since a probe gets no reply while that thread hangs.
    fn alive(&self) -> impl Future<Output = Result<(), &'static str>> + Send {
        std::future::ready(Ok(()))
    }
    /// For `/metrics`, with gauges brought up to date.
    fn metrics(&self) -> &Registry;
    /// For `/status`, as JSON, if the program has one.
    fn status(&self) -> Option<String> {
        None
    }
    /// For `/status/NAME`, if the program has a part of that name.
    fn status_of(&self, _name: &str) -> Option<String> {
        None
    }
    /// JSON at a path that only clients on the loopback interface may read, such as a port forward.
    fn private(&self, _path: &str) -> impl Future<Output = Option<String>> + Send {
        std::future::ready(None)
    }
}

/// Builds a response.
pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Serves HTTP/1.1 on one connection until it ends or goes quiet for `idle`.
pub async fn converse<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    idle: Duration,
    handle: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response>,
{
    let service = service_fn(|request| futures::FutureExt::map(handle(request), Ok::<_, Infallible>));
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(32 * 1024);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}

/// Serves `/healthz`, `/readyz`, `/metrics` and `/status`.
pub async fn serve(listener: TcpListener, program: Arc<impl Observed>) -> Infallible {
    crate::connections::accept(&listener, MAX_CONNECTIONS, |stream, peer| {
        let program = program.clone();
        let is_local = peer.ip().to_canonical().is_loopback();
        converse(stream, Duration::from_secs(10), move |request| {
            let program = program.clone();
            async move {
                let path = request.uri().path();
                if is_local && let Some(json) = program.private(path).await {
                    return respond(StatusCode::OK, "application/json", json);
                }
                route(path, &*program).await
            }
        })
    })
    .await
}

async fn route(path: &str, program: &impl Observed) -> Response {
    let text = |status, line: &str| respond(status, "text/plain", format!("{line}\n"));
    let verdict = |result| match result {
        Ok(()) => text(StatusCode::OK, "ok"),
        Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE, reason),
    };
    match path {
        "/healthz" => verdict(program.alive().await),
        "/readyz" => verdict(program.alive().await.and_then(|()| program.ready())),
        "/metrics" => {
            let mut body = String::new();
            match prometheus_client::encoding::text::encode(&mut body, program.metrics()) {
                Ok(()) => respond(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", body),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            }
        }
        "/status" if let Some(status) = program.status() => respond(StatusCode::OK, "application/json", status),
        _ if let Some(status) = path.strip_prefix("/status/").and_then(|name| program.status_of(name)) => {
            respond(StatusCode::OK, "application/json", status)
        }
        _ => text(StatusCode::NOT_FOUND, "not found"),
    }
}
