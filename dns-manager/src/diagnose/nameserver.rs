//! A workspace's nameserver, seen from outside. Port forwarding reaches its pods whatever the NetworkPolicies say.

use std::time::Duration;

use anyhow::Context;
use daemon::nameserver::{Lookups, Status};
use dns_mapping::{Mapping, Settings, View, WorkspaceName};
use dns_record::{DarkNames, Record};
use hickory_proto::{
    op::{Message, Query},
    rr::RecordType,
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{Api, ResourceExt, api::ListParams};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    Cluster,
    finding::{Finding, checked_all},
};
use crate::model::{
    flags::HTTP_PORT,
    labels,
    layers::Accepted,
    object::{Kind, Live},
    pod,
    problem::Reason,
    server::{ServerArguments, parse_live},
};

const PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Nameserver {
    /// The published mapping, under the published settings.
    pub(super) view: View,
    pub(super) settings: Settings,
    pub(super) annotation: Option<Accepted>,
    /// The name of the profile that applies.
    pub(super) profile: Option<String>,
    pub(super) dark: DarkNames,
    /// In a pool: the workspace's ID and its port.
    pooled: Option<(String, u16)>,
    api: Api<Pod>,
    running: Vec<Pod>,
    pending: Vec<Pod>,
}

impl Nameserver {
    /// `None` if the workspace has no Deployment, of its own or its pool's.
    pub(super) async fn find(cluster: &Cluster, id: &str) -> anyhow::Result<Option<Self>> {
        let (managed_by, manager) = labels::MANAGED_BY;
        let labelled = ListParams::default().labels(&format!("{}={id},{managed_by}={manager}", labels::WORKSPACE));
        let service = Kind::Service.api(&cluster.client, &cluster.sync_target).list(&labelled).await?.items.pop();
        let service = service.map(Live::from);
        let seat = service.as_ref().and_then(Live::claim);
        let of_pool = seat.map(|seat| ListParams::default().fields(&format!("metadata.name={}", seat.pool)));
        let deployments = cluster.within::<Deployment>(&cluster.sync_target);
        let Some(deployment) = deployments.list(&of_pool.unwrap_or(labelled)).await?.items.pop() else {
            return Ok(None);
        };
        let app = deployment.name_any();
        let name = service.map_or_else(|| app.clone(), |service| service.name().to_owned());
        let configmap = cluster.within::<ConfigMap>(&cluster.sync_target).get_opt(&name).await?.unwrap_or_default();
        let server = ServerArguments::of_pod(deployment.spec.and_then(|spec| spec.template.spec).as_ref());
        let record = Record::read(&configmap.metadata, configmap.data.unwrap_or_default());
        let settings = record.parsed_settings().cloned().unwrap_or_default();
        let mapping = Mapping::parse(&record.entries).0.with_own_namespaces(&record.own_namespaces_text());
        let view = View::new(mapping, &settings, server.host_zone);
        let is_running =
            |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"));
        let (running, pending) =
            cluster.pods(&format!("app={app}"), pod::UNFINISHED).await?.into_iter().partition(is_running);
        let api = cluster.within(&cluster.sync_target);
        let pooled = seat.map(|seat| (id.to_owned(), seat.port));
        Ok(Some(Self {
            view,
            settings,
            annotation: record.accepted,
            profile: record.profile,
            dark: record.dark_names,
            pooled,
            api,
            running,
            pending,
        }))
    }

    /// Asks each running pod about its mapping and its upstreams.
    pub(super) async fn examine(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pod in self.running.iter().map(Pod::name_any) {
            let judged = self.status(&pod).await.map(|status| self.judge(&pod, &status));
            findings.extend(checked_all(&format!("pod {pod}"), judged));
        }
        findings.extend(self.shared_node());
        if self.running.is_empty() {
            return findings;
        }
        // Beside a running pod, no condition shows a replica that fits no node.
        let problems = self.pending.iter().filter_map(pod::problem);
        for problem in problems.filter(|problem| problem.reason == Reason::Unschedulable) {
            findings.push(Finding::of(problem, "make room for it on another node").only_warning_if(true));
        }
        findings
    }

    /// Replicas end up together where there is no other node for them, and nothing moves them apart later.
    fn shared_node(&self) -> Option<Finding> {
        let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
        let [first, others @ ..] = &self.running[..] else { return None };
        let node = node_of(first)?;
        let version = first.labels().get("pod-template-hash");
        let is_beside =
            |pod: &Pod| node_of(pod).as_ref() == Some(&node) && pod.labels().get("pod-template-hash") == version;
        if others.is_empty() || !others.iter().all(is_beside) {
            return None;
        }
        let name = first.labels().get("app")?;
        Some(Finding::warning(
            Reason::ReplicasShareNode,
            format!("every pod of Deployment {name} runs on node {node}"),
            "once another node can take one, run `kubectl rollout restart` on the Deployment",
        ))
    }

    fn judge(&self, pod: &str, status: &Status) -> Vec<Finding> {
        const RECONNECT: &str =
            "read its log; it must reach the API server, past its NetworkPolicy (see network.apiServerByPort)";
        let mut findings = Vec::new();
        let whose = self.pooled.as_ref().map(|(id, _)| format!(" for workspace {id}")).unwrap_or_default();
        if status.is_cut_off()
            && let Some(seconds) = status.api_silence_seconds
        {
            let message =
                format!("pod {pod} has not heard from the API server for {seconds} s, and serves its last mapping");
            findings.push(Finding::error(Reason::CutOff, message, RECONNECT));
        }
        if status.mapping_digest != Some(self.view.mapping.digest()) {
            let holds = if status.mapping_digest.is_some() {
                "a mapping that differs from the published one"
            } else {
                "no mapping"
            };
            let message = format!("pod {pod} holds {holds}{whose}");
            findings.push(Finding::error(Reason::MappingDiffers, message, RECONNECT));
        }
        if parse_live(status.settings.as_deref()).is_some_and(|held| held != self.settings) {
            let message = format!("pod {pod} holds settings that differ from the published ones{whose}");
            findings.push(Finding::error(Reason::MappingDiffers, message, RECONNECT));
        }
        if let Some(error) = &status.manager_error {
            let message =
                format!("pod {pod} cannot ask a manager who is calling, and answers new callers unchecked: {error}");
            let remedy = "see that a manager is ready, and that nameservers may reach the Service dns-manager-callers";
            findings.push(Finding::error(Reason::CallersUnchecked, message, remedy));
        }
        let silent: Vec<_> =
            status.upstreams.iter().filter(|(_, healthy)| !**healthy).map(|(address, _)| address.as_str()).collect();
        if !silent.is_empty() {
            let message = format!("pod {pod} gets no reply from {}", silent.join(", "));
            let remedy =
                "check the host's DNS, the chart value nameserver.upstreams, and the nameserver's NetworkPolicy";
            let others_reply = silent.len() < status.upstreams.len();
            findings.push(Finding::error(Reason::UpstreamUnreachable, message, remedy).only_warning_if(others_reply));
        }
        findings
    }

    async fn connect(&self, pod: &str, port: u16) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        self.api.portforward(pod, &[port]).await?.take_stream(port).context("the port was not forwarded")
    }

    async fn status(&self, pod: &str) -> anyhow::Result<Status> {
        let workspace = self.pooled.as_ref().map(|(id, _)| id.as_str());
        timeout(PATIENCE, async { Status::fetch(self.connect(pod, HTTP_PORT).await?, workspace).await }).await?
    }

    /// Each running pod's name, and what it has counted.
    pub(super) async fn lookups(&self) -> Vec<(String, anyhow::Result<Lookups>)> {
        let workspace = self.pooled.as_ref().map(|(id, _)| id.as_str());
        let fetch = async |pod: &str| {
            let lookups =
                timeout(PATIENCE, async { Lookups::fetch(self.connect(pod, HTTP_PORT).await?, workspace).await });
            lookups.await??.context("it does not serve the workspace")
        };
        futures::future::join_all(self.running.iter().map(async |pod| (pod.name_any(), fetch(&pod.name_any()).await)))
            .await
    }

    /// What a running pod answers. `None` if none runs.
    pub(super) async fn ask(&self, name: &WorkspaceName, kind: RecordType) -> anyhow::Result<Option<Message>> {
        let Some(pod) = self.running.first() else { return Ok(None) };
        let port =
            self.pooled.as_ref().map_or_else(|| ServerArguments::of_pod(pod.spec.as_ref()).port, |(_, port)| *port);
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
