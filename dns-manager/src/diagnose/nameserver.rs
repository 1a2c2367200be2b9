//! A workspace's nameserver, seen from outside. Port forwarding reaches its pods whatever the NetworkPolicies say.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use dns_mapping::{Mapping, View, WorkspaceName, Zone};
use hickory_proto::{
    op::{Message, Query},
    rr::RecordType,
};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{Api, ResourceExt, api::ListParams};
use serde::Deserialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    Cluster,
    finding::{Finding, checked_all},
};
use crate::{labels, plan::server_args::ServerArgs, settings::HTTP_PORT};

const PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Nameserver {
    /// The published mapping, under the Deployment's settings.
    pub(super) view: View,
    pub(super) stub_zones: Vec<Zone>,
    api: Api<Pod>,
    running: Vec<Pod>,
}

/// What dns-server shows at `/status`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    mapping_digest: Option<String>,
    upstreams: BTreeMap<String, bool>,
}

impl Nameserver {
    /// `None` if the workspace has no Deployment.
    pub(super) async fn find(cluster: &Cluster, id: &str) -> anyhow::Result<Option<Self>> {
        let (managed_by, manager) = labels::MANAGED_BY;
        let labelled = ListParams::default().labels(&format!("{}={id},{managed_by}={manager}", labels::WORKSPACE));
        let Some(deployment) = cluster.within::<Deployment>(&cluster.home).list(&labelled).await?.items.pop() else {
            return Ok(None);
        };
        let name = deployment.name_any();
        let args = ServerArgs::of_pod(deployment.spec.and_then(|spec| spec.template.spec).as_ref());
        let data =
            cluster.within::<ConfigMap>(&cluster.home).get_opt(&name).await?.and_then(|configmap| configmap.data);
        let view = View {
            mapping: Mapping::parse(data.unwrap_or_default()).0,
            zone: args.zone.unwrap_or_default(),
            host_zone: args.host_zone.unwrap_or_default(),
            unmapped: args.unmapped,
        };
        let running = cluster.pods(&format!("app={name}"), "status.phase=Running").await?;
        let stub_zones = args.stub_zones.into_iter().map(|(zone, _)| zone).collect();
        Ok(Some(Self { view, stub_zones, api: cluster.within(&cluster.home), running }))
    }

    /// Asks each running pod about its mapping and its upstreams.
    pub(super) async fn examine(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pod in self.running.iter().map(Pod::name_any) {
            let judged = self.status(&pod).await.map(|status| self.judge(&pod, &status));
            findings.extend(checked_all(&format!("pod {pod}"), judged));
        }
        findings
    }

    fn judge(&self, pod: &str, status: &Status) -> Vec<Finding> {
        let mut findings = Vec::new();
        if status.mapping_digest != Some(self.view.mapping.digest()) {
            let holds = if status.mapping_digest.is_some() {
                "a mapping that differs from the published one"
            } else {
                "no mapping"
            };
            let remedy =
                "read its log; it must reach the API server, past its NetworkPolicy (see network.apiServerByPort)";
            findings.push(Finding::error("MappingDiffers", format!("pod {pod} holds {holds}"), remedy));
        }
        let silent: Vec<_> =
            status.upstreams.iter().filter(|(_, healthy)| !**healthy).map(|(address, _)| address.as_str()).collect();
        if !silent.is_empty() {
            let message = format!("pod {pod} gets no reply from {}", silent.join(", "));
            let remedy =
                "check the host's DNS, the chart value nameserver.upstreams, and the nameserver's NetworkPolicy";
            let others_reply = silent.len() < status.upstreams.len();
            findings.push(Finding::error("UpstreamUnreachable", message, remedy).only_warning_if(others_reply));
        }
        findings
    }

    async fn connect(&self, pod: &str, port: u16) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        self.api.portforward(pod, &[port]).await?.take_stream(port).context("the port was not forwarded")
    }

    async fn status(&self, pod: &str) -> anyhow::Result<Status> {
        let fetch = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.connect(pod, HTTP_PORT).await?)).await?;
            tokio::spawn(connection);
            let response = sender.send_request(hyper::Request::get("/status").body(Empty::<Bytes>::new())?).await?;
            Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
        };
        timeout(PATIENCE, fetch).await?
    }

    /// What a running pod answers. `None` if none runs.
    pub(super) async fn ask(&self, name: &WorkspaceName, kind: RecordType) -> anyhow::Result<Option<Message>> {
        let Some(pod) = self.running.first() else { return Ok(None) };
        let port = ServerArgs::of_pod(pod.spec.as_ref()).port();
        let query = Message::query().add_query(Query::query((**name).clone(), kind)).to_vec()?;
        let exchange = async {
            let mut stream = self.connect(&pod.name_any(), port).await?;
            stream.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
            let mut reply = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut reply).await?;
            Ok(Some(Message::from_vec(&reply)?))
        };
        timeout(PATIENCE, exchange).await?
    }
}
