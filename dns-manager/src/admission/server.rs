//! The webhook's HTTPS endpoint. It writes nothing, so a dry run has no side effects.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use daemon::{
    http::{self, Response},
    process::one_line,
};
use dns_gate::{Clients, PodDns, WorkspaceDNS, WorkspaceId};
use http_body_util::BodyExt;
use hyper::{Request, StatusCode, body::Incoming};
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Webhook,
    decision::{self, Decision, Namespace},
    namespace::{self, EffectiveMembership},
    preview::Clearance,
    review::Review,
    tls,
};
use crate::{
    model::{object::Kind, settings::Settings},
    plan,
    replica::Replica,
};

/// The API server opens one for each pod that waits.
const MAX_CONNECTIONS: usize = 1024;
/// The API server's own limit on a request.
const LARGEST_REVIEW: usize = 3 << 20;
/// Every connection may hold a review of this size.
const SMALL_REVIEW: usize = 64 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a pod that waits in admission is looked at although the index has not changed.
const RECHECK: Duration = Duration::from_millis(500);
/// Longer than the API server keeps an idle connection, so that it never sends into one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

const HOST_NETWORK_WARNING: &str = "this pod has its node's address, which its workspace's nameserver does not \
    admit, so its lookups can fail; set the WorkspaceDNS's spec.clients to Anyone, or the pod's dnsPolicy to Default";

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

#[derive(Default)]
struct Admitted {
    patch: Vec<Value>,
    gated: bool,
    warnings: Vec<String>,
}

async fn admit(replica: &Replica, review: &Review) -> Result<Admitted, String> {
    let is_nameserver = |address: &str| replica.index.lock().is_nameserver(address);
    if let Some(old) = &review.old_spec {
        let resource = replica.index.lock().resource_of_namespace(&review.namespace);
        let dns = PodDns::of_status(&resource.and_then(|resource| resource.status.clone()).unwrap_or_default(), "");
        let patch = decision::keep_settings(review, old, &dns, is_nameserver);
        return Ok(Admitted { patch, ..Admitted::default() });
    }
    let Some(spec) = decision::authors_spec(review, is_nameserver) else { return Ok(Admitted::default()) };
    let deadline = Instant::now() + replica.flags.admission.admission_wait;
    let (id, name) = match namespace::membership(replica, &review.namespace).await.map_err(|error| one_line(&error))? {
        EffectiveMembership::Member(id, name) => (id, name),
        EffectiveMembership::Broken(problem) => return Err(problem.message()),
        EffectiveMembership::Outsider => return Ok(Admitted::default()),
    };
    loop {
        let changed = pin!(replica.index_changed.notified());
        let reason = match try_admit(replica, review, &spec, &id, &name).await {
            Ok(admitted) => return Ok(admitted),
            Err(reason) => reason,
        };
        // No event says that a nameserver's pod has taken up a new mapping.
        let _ = timeout_at(deadline.min(Instant::now() + RECHECK), changed).await;
        if Instant::now() >= deadline {
            return Err(reason);
        }
    }
}

/// Stands in for a WorkspaceDNS that the pod's own creator may be about to declare, and so cannot be waited for. Its
/// gate is shut, and it has an address only if the Service has been made ahead.
fn undeclared(replica: &Replica, id: &WorkspaceId) -> WorkspaceDNS {
    let snapshot = replica.index.lock().snapshot_without_memory(id);
    let mut resource = WorkspaceDNS::new(id.as_str(), Default::default());
    if snapshot.nameserver.objects.get(Kind::ConfigMap).is_none() {
        resource.status = Some(plan::pod_settings(&snapshot));
    }
    resource
}

/// The error says why the pod cannot be admitted yet. `name` is the workspace's name for the pod's namespace.
async fn try_admit(
    replica: &Replica,
    review: &Review,
    spec: &PodSpec,
    id: &WorkspaceId,
    name: &str,
) -> Result<Admitted, String> {
    let mut resource = replica.index.lock().resource(id);
    if resource.is_none() && review.is_bare {
        resource = Some(undeclared(replica, id).into());
    }
    let holds_every_pod = replica.index.lock().overrides_names(id);
    let searches_host_domain =
        PodDns::has_full_name(spec) && replica.index.lock().both_spellings_agree(id, name, &review.namespace);
    let host_zone = searches_host_domain.then_some(replica.flags.nameserver.host_zone.as_str());
    let namespace = Namespace { name, resource: resource.as_deref(), holds_every_pod, host_zone };
    let mut admitted = match decision::decide(review, spec, &namespace, &replica.sync_target.namespace) {
        Decision::Admit { patch, gated, warnings } => Admitted { patch, gated, warnings },
        Decision::Wait(reason) => return Err(reason),
    };
    if let Some(why_no_gate) = decision::why_no_gate(review)
        && holds_every_pod
    {
        // Each check asks the API server, and the index may change many times a second.
        sleep(RECHECK).await;
        let mut clearance = Clearance::ask(replica, id, &review.namespace).await;
        if let Some(problem) = clearance.obstacle(&review.origin).await {
            return Err(format!("{why_no_gate}, and {problem}"));
        }
    }
    let is_closed = || {
        let spec = replica.index.lock().recorded_spec(id);
        spec.is_some_and(|spec| Settings::resolve(&replica.flags, &spec).clients == Clients::Workspace)
    };
    if spec.host_network == Some(true) && is_closed() {
        admitted.warnings.push(HOST_NETWORK_WARNING.into());
    }
    Ok(admitted)
}
