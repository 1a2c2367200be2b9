//! The webhook's HTTPS endpoint. It writes nothing, so a dry run has no side effects.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use daemon::{
    http::{self, Response},
    process::one_line,
};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, StatusCode, body::Incoming};
use k8s_openapi::api::core::v1::Pod;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use super::{
    certificate::{Served, provider},
    decision::{Decision, Place, decide},
    standing::{Standing, standing},
};
use crate::{PodDns, fleet::Manager};

/// The API server opens one for each pod that waits.
const MAX_CONNECTIONS: usize = 1024;
/// The API server's own limit on a request.
const LARGEST_REVIEW: usize = 3 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never sends into one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) fn tls(certificate: Arc<Served>) -> anyhow::Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(certificate)).into())
}

pub(crate) async fn serve(listener: TcpListener, tls: TlsAcceptor, manager: Arc<Manager>) -> Infallible {
    daemon::connections::accept(&listener, MAX_CONNECTIONS, |stream, _| {
        let (handshake, manager) = (timeout(READ_TIMEOUT, tls.accept(stream)), manager.clone());
        async move {
            if let Ok(Ok(stream)) = handshake.await {
                http::converse(stream, IDLE_TIMEOUT, |request| handle(&manager, request)).await;
            }
        }
    })
    .await
}

/// Counts a request while it lasts, even if its client goes away.
struct Counted<'a>(&'a Gauge);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

async fn handle(manager: &Manager, request: Request<Incoming>) -> Response {
    manager.metrics.admissions_waiting.inc();
    let _counted = Counted(&manager.metrics.admissions_waiting);
    match review(manager, request).await {
        Ok(response) => http::respond(StatusCode::OK, "application/json", json!(response.into_review()).to_string()),
        Err(error) => http::respond(StatusCode::BAD_REQUEST, "text/plain", one_line(error.as_ref())),
    }
}

async fn review(manager: &Manager, request: Request<Incoming>) -> anyhow::Result<AdmissionResponse> {
    let body = timeout(READ_TIMEOUT, Limited::new(request.into_body(), LARGEST_REVIEW).collect()).await?;
    let review: AdmissionReview<Pod> = serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?;
    let request: AdmissionRequest<Pod> = review.try_into()?;
    let (pod, namespace) =
        request.object.as_ref().zip(request.namespace.as_deref()).context("the review has no pod")?;

    let response = AdmissionResponse::from(&request);
    let (result, response) = match admit(manager, pod, namespace).await {
        Ok(None) => ("unchanged", response),
        Ok(Some((patch, gated))) => {
            (if gated { "gated" } else { "patched" }, response.with_patch(serde_json::from_value(json!(patch))?)?)
        }
        Err(reason) => ("denied", response.deny(format!("the pod cannot start in namespace {namespace}: {reason}"))),
    };
    manager.metrics.admissions.get_or_create(&[("result", result)]).inc();
    Ok(response)
}

async fn admit(manager: &Manager, pod: &Pod, host: &str) -> Result<Option<(Vec<Value>, bool)>, String> {
    let Some(spec) = pod.spec.as_ref().filter(|spec| PodDns::applies_to(spec)) else { return Ok(None) };
    let deadline = Instant::now() + manager.settings.admission.admission_wait;
    let (id, name) = match standing(manager, host).await.map_err(|error| one_line(&error))? {
        Standing::Member(id, name) => (id, name),
        Standing::Broken(reason) => return Err(reason),
        Standing::Outsider => return Ok(None),
    };
    let place = Place { host, name: &name };
    loop {
        let changed = pin!(manager.index_changed.notified());
        let resource = manager.index.lock().resource(&id);
        match decide(pod, spec, &place, resource.as_ref(), &manager.home.namespace) {
            Decision::Admit { patch, gated } => return Ok(Some((patch, gated))),
            Decision::Wait(reason) => timeout_at(deadline, changed).await.map_err(|_| reason)?,
        }
    }
}
