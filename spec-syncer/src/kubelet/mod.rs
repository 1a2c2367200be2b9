//! The kubelet's routes for logs, exec, attach and port-forward, served from a Pod's copy.
//!
//! A request names a Pod of the workspace. The copy's name is worked out here, so no request can name another's.

mod caller;
mod proxy;
mod route;
mod tls;

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use daemon::{connections, process::one_line};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header::AUTHORIZATION, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{Client, Config, api::DynamicObject, client::Body};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use self::{proxy::refusal, route::Route, tls::Identity};
use crate::{
    kind::Kind,
    names,
    renaming::Renaming,
    skim::{Allowance, Remote},
    translate::Target,
};

/// A followed log holds one.
const MAX_CONNECTIONS: usize = 256;
const MAX_STREAMS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never sends into one that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The host's client has no timeout of its own, and a read may hold the turn for heavy objects.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the certificate and the workspace's authorities are read again.
const REFRESH: Duration = Duration::from_secs(30);

pub(crate) struct Kubelet {
    workspace: Client,
    host: Client,
    target: Target,
    streams: Arc<Semaphore>,
}

impl Kubelet {
    pub(crate) fn new(workspace: Client, mut host: Config, target: Target) -> kube::Result<Self> {
        // A log or a shell may be silent for hours. A caller that goes away ends its request.
        host.read_timeout = None;
        host.write_timeout = None;
        host.default_retry = false;
        Ok(Self { workspace, host: host.try_into()?, target, streams: Semaphore::new(MAX_STREAMS).into() })
    }

    pub(crate) async fn serve(self, listener: TcpListener, folder: Option<&Path>) -> anyhow::Result<Infallible> {
        let kubelet = Arc::new(self);
        let self_signed = Identity::self_signed()?;
        let identity = || folder.map_or_else(|| Ok(self_signed.clone()), Identity::read);
        let acceptor = Mutex::new(tls::acceptor(&identity()?, "")?);
        let refresh = async {
            loop {
                let authorities = tls::client_authorities(&kubelet.workspace).await;
                let pause = if authorities.is_ok() { REFRESH } else { REFRESH / 10 };
                // The watches and the check of rights say so when the workspace cannot be read.
                match authorities.map(|authorities| tls::acceptor(&identity()?, &authorities)) {
                    Ok(Ok(fresh)) => *acceptor.lock() = fresh,
                    Ok(Err(error)) => warn!(error = one_line(error.as_ref()), "cannot load the kubelet's certificate"),
                    Err(_) => {}
                }
                tokio::time::sleep(pause).await;
            }
        };
        let converse = |stream, _| kubelet.clone().converse(acceptor.lock().clone(), stream);
        tokio::select! {
            never = connections::accept(&listener, MAX_CONNECTIONS, converse) => Ok(never),
            never = refresh => Ok(never),
        }
    }

    async fn converse(self: Arc<Self>, acceptor: TlsAcceptor, stream: TcpStream) {
        let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await else { return };
        let certified = stream.get_ref().1.peer_certificates().and_then(|chain| caller::of_certificate(chain.first()?));
        let service = service_fn(|request| async {
            let response = self.respond(request, certified.clone()).await;
            Ok::<_, Infallible>(
                response.unwrap_or_else(|error| refusal(StatusCode::BAD_GATEWAY, one_line(error.as_ref()))),
            )
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(256 << 10);
        let _ = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }

    async fn respond(&self, request: Request<Incoming>, certified: Option<UserInfo>) -> anyhow::Result<Response<Body>> {
        let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let user = match (certified, token) {
            (None, Some(token)) => caller::of_token(&self.workspace, token).await?,
            (certified, _) => certified,
        };
        let Some(user) = user else { return Ok(refusal(StatusCode::UNAUTHORIZED, "Unauthorized")) };
        let route = match request.method().as_str() {
            "GET" | "POST" => Route::parse(request.uri()),
            _ => None,
        };
        let Some(route) = route else {
            return Ok(refusal(StatusCode::NOT_FOUND, "this node serves only logs, exec, attach and port-forward"));
        };
        let name = user.username.clone().unwrap_or_default();
        let verb = route.verb();
        if !caller::may(&self.workspace, user, verb).await? {
            return Ok(refusal(StatusCode::FORBIDDEN, format!("{name} may not {verb} nodes/proxy of {}", names::NODE)));
        }
        let Route { namespace, pod, subresource, query, .. } = &route;
        let Some(renaming) = self.find(&route).await? else {
            let text = format!("pod {namespace}/{pod} has no copy with that container on the host; see its Events");
            return Ok(refusal(StatusCode::BAD_REQUEST, text));
        };
        info!(user = name, namespace, pod, subresource, "passing a request on");
        let host_namespace = &self.target.host_namespace;
        let copy = names::host_name(namespace, pod);
        let uri = format!("/api/v1/namespaces/{host_namespace}/pods/{copy}/{subresource}?{query}");
        proxy::pass_on(request, &self.host, uri, &renaming, &self.streams).await
    }

    /// `None` unless the Pod has a copy and the container. One that the host has injected is not the tenant's.
    async fn find(&self, Route { namespace, pod, container, .. }: &Route) -> anyhow::Result<Option<Renaming>> {
        let allowance = Allowance::default();
        let source = Remote::new(&self.workspace, Kind::Pod, namespace, &allowance).find(pod).await?;
        let copies = Remote::new(&self.host, Kind::Pod, &self.target.host_namespace, &allowance);
        let copy = timeout(READ_TIMEOUT, copies.find(&names::host_name(namespace, pod))).await??;
        let is_right = |(source, copy): &(DynamicObject, DynamicObject)| {
            let lists = ["containers", "initContainers"].map(|list| source.data["spec"][list].as_array());
            let mut own = lists.into_iter().flatten().flatten();
            names::source_of(Kind::Pod, &copy.metadata, &self.target.workspace).is_some()
                && names::is_copy_of(copy, source)
                && container.as_ref().is_none_or(|name| own.any(|container| container["name"] == **name))
        };
        Ok(source.zip(copy).filter(is_right).map(|(source, copy)| Renaming::new(&source, &copy)))
    }
}
