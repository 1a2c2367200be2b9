//! The fleet's settings, which are the flags of `dns-manager run`.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::Context;
use clap::{ArgAction, Args, ValueEnum, value_parser};
use daemon::{connections::parse_listen, watch::ObjectKey};
use dns_gate::{Clients, Mode, Search, Unmapped};
use dns_mapping::{Entry, HostPattern, HostTarget, Server, Zone, parse_server};
use humantime::parse_duration;
use ipnet::IpNet;
use k8s_openapi::api::{
    core::v1::{LocalObjectReference, ResourceRequirements, Toleration},
    networking::v1::NetworkPolicyPeer,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    membership::{Rules, Source},
    names::API_SERVER,
    permit::{Permit, Permits},
    profile::Profiles,
    server::{Argument, split_arguments},
};

/// Where a nameserver serves its probes and metrics.
pub(crate) const HTTP_PORT: u16 = 8080;
const HANDOVER_SECONDS: u16 = 120;
/// Those of kubeadm, Kubespray, RKE2 and OpenShift.
const HOST_DNS_SERVICES: &str =
    "kube-system/kube-dns,kube-system/coredns,kube-system/rke2-coredns-rke2-coredns,openshift-dns/dns-default";

#[derive(Clone, Debug, clap::Parser)]
// The chart's `manager.extraArgs` come last, and may repeat a flag that a value now sets.
#[command(args_override_self = true)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(crate) rules: Rules,
    /// A mapping entry for every workspace; an empty value means none
    #[arg(long = "share", env = "SHARE", value_name = "NAME=HOST_NAME")]
    #[arg(default_value = "kubernetes.default=kubernetes.default", value_delimiter = ',', value_parser = parse_share)]
    pub(crate) shares: Vec<Share>,
    /// An outside name that leads to an address or to SERVICE.NAMESPACE in every workspace; repeat it for more
    #[arg(long, env = "HOSTS", value_name = "NAME=TARGET", value_delimiter = ',', value_parser = parse_host)]
    pub(crate) hosts: Vec<(String, String)>,
    /// The fields that a namespace's annotation may set, or base=WORKSPACE for one base; an empty value means none
    /// [default: all with --source labels or vcluster, else none]
    #[arg(long, env = "NAMESPACE_SETTINGS", value_name = "FIELD", value_delimiter = ',', value_parser = Permit::parse)]
    pub(crate) namespace_settings: Vec<MaybePermit>,
    /// Settings for the workspaces whose namespaces have certain labels, as a JSON list of {name, selector, settings}
    #[arg(long, env = "PROFILES", default_value = "[]", value_name = "JSON", value_parser = Profiles::parse)]
    pub(crate) profiles: Profiles,
    /// How many nameserver pods a workspace gets by default
    #[arg(long, env = "REPLICAS", default_value_t = 1, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(i32).range(1..=50))]
    pub(crate) replicas: i32,
    /// Who may query a nameserver by default; a workspace with stub zones of its own defaults to workspace
    #[arg(long, env = "CLIENTS", default_value = "checked", ignore_case = true)]
    pub(crate) clients: Clients,
    /// Who walks a new pod's search path by default: its resolver (full), or the nameserver (short)
    #[arg(long, env = "SEARCH", default_value = "full", ignore_case = true)]
    pub(crate) search: Search,
    /// How many workspaces may be upgrading, or changing their mode, at a time
    #[arg(long, env = "MAX_CONCURRENT_ROLLOUTS", default_value_t = 5, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(crate) max_concurrent_rollouts: u16,
    /// How long an upgraded pod must stay ready before the old one stops and the next workspace has its turn
    #[arg(long, env = "ROLLOUT_SOAK_SECONDS", default_value_t = 30, value_name = "SECONDS")]
    pub(crate) rollout_soak_seconds: u16,
    /// How often every workspace is reconciled although nothing has changed
    #[arg(long, env = "RESYNC_INTERVAL", default_value = "10m", value_name = "DURATION", value_parser = parse_period)]
    pub(crate) resync_interval: Duration,
    /// How long a workspace's objects outlive its last namespace
    #[arg(long, env = "DELETION_GRACE", default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) deletion_grace: Duration,
    /// How long the gate waits for kube-proxy after a first ready endpoint; keep it above its minSyncPeriod
    #[arg(long, env = "GATE_DELAY", default_value = "1500ms", value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) gate_delay: Duration,
    /// How many workspaces to reconcile at a time
    #[arg(long, env = "CONCURRENCY", default_value_t = 16, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(crate) concurrency: u16,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "HTTP_LISTEN", default_value = "8080", value_name = "[IP:]PORT", value_parser = parse_listen)]
    pub(crate) http_listen: SocketAddr,
    /// Where to tell nameservers who is calling, behind the Service named dns-manager-callers
    #[arg(long, env = "CALLERS_LISTEN", default_value = "8081", value_name = "[IP:]PORT", value_parser = parse_listen)]
    pub(crate) callers_listen: SocketAddr,
    /// This replica's name, for the lease and for `retire`
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    #[arg(default_value_t = format!("dns-manager-{}", std::process::id()), hide_default_value = true)]
    pub(crate) pod_name: String,
    #[command(flatten)]
    pub(crate) log: daemon::log::Options,
    #[command(flatten, next_help_heading = "Nameservers (a change of their pods rolls through the fleet)")]
    pub(crate) nameserver: NameserverFlags,
    #[command(flatten, next_help_heading = "Pools")]
    pub(crate) pools: Pools,
    #[command(flatten, next_help_heading = "Admission")]
    pub(crate) admission: AdmissionFlags,
    #[command(flatten, next_help_heading = "Network policies")]
    pub(crate) network: Network,
}

/// All that shapes a nameserver's pod. Each Deployment records the version that it was made from, so a new field
/// needs a serde default.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NameserverFlags {
    /// The image that holds dns-server [default: this pod's]
    #[arg(long, env = "IMAGE", default_value = "", hide_default_value = true)]
    pub(crate) image: String,
    /// The host's cluster domain
    #[arg(long, env = "HOST_ZONE", default_value = "cluster.local", value_name = "ZONE", value_parser = parse_zone)]
    pub(crate) host_zone: String,
    /// A workspace's cluster domain by default
    #[arg(long, env = "ZONE", default_value = "cluster.local", value_parser = parse_zone)]
    pub(crate) zone: String,
    /// What becomes of cluster names outside a mapping by default
    #[arg(long, env = "UNMAPPED", default_value = "hide", ignore_case = true)]
    pub(crate) unmapped: Unmapped,
    /// A stub zone for every workspace
    #[arg(long = "stub-zone", env = "STUB_ZONE", value_name = "ZONE=SERVER", value_delimiter = ',')]
    #[arg(value_parser = parse_stub)]
    pub(crate) stub_zones: Vec<(String, Server)>,
    /// The host's DNS, as IP[:PORT], tcp://IP or tls://IP#NAME [default: what the kubelet gives each pod]
    #[arg(long = "upstream", env = "UPSTREAM", value_name = "SERVER", value_delimiter = ',')]
    pub(crate) upstreams: Vec<Server>,
    /// The port that nameserver pods listen on
    #[arg(long = "nameserver-port", env = "NAMESERVER_PORT", default_value_t = 5353, value_parser = parse_port)]
    pub(crate) port: u16,
    /// How long a stopping nameserver waits for another pod to be ready, and then for the EndpointSlices to drop it
    #[arg(long, env = "HANDOVER_SECONDS", default_value_t = HANDOVER_SECONDS, value_name = "SECONDS")]
    #[serde(default = "handover_seconds")]
    pub(crate) handover_seconds: u16,
    /// How long it keeps answering after that, while kube-proxy turns traffic away
    #[arg(long, env = "LAME_DUCK_SECONDS", default_value_t = 15, value_name = "SECONDS")]
    pub(crate) lame_duck_seconds: u16,
    /// More pod settings, as JSON: resources, nodeSelector, tolerations, priorityClassName, imagePullSecrets,
    /// imagePullPolicy and extraArgs
    #[arg(long = "nameserver-pod", env = "NAMESERVER_POD", default_value = "{}", value_name = "JSON")]
    #[arg(value_parser = parse_json::<PodOptions>)]
    pub(crate) pod: PodOptions,
    /// The resources of a pool's pods, as JSON [default: 32Mi to 512Mi of memory]
    #[arg(long, env = "POOL_RESOURCES", value_name = "JSON", value_parser = parse_json::<ResourceRequirements>)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pool_resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, Args)]
pub(crate) struct Pools {
    /// Whether a workspace gets pods of its own by default, or a port on a pool's
    #[arg(long, env = "MODE", default_value = "dedicated", ignore_case = true)]
    pub(crate) mode: Mode,
    /// How many workspaces a pool takes
    #[arg(long = "pool-size", env = "POOL_SIZE", default_value_t = 100, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    pub(crate) size: u16,
    /// How many pods each pool has
    #[arg(
        id = "pool-replicas",
        long = "pool-replicas",
        env = "POOL_REPLICAS",
        default_value_t = 2,
        value_name = "COUNT"
    )]
    #[arg(value_parser = value_parser!(i32).range(1..=50))]
    pub(crate) replicas: i32,
}

fn handover_seconds() -> u16 {
    HANDOVER_SECONDS
}

impl NameserverFlags {
    /// Takes in the manager's own image, which is empty outside a pod, and the extra arguments that repeat a flag.
    pub(crate) fn complete(&mut self, own_image: &str) -> anyhow::Result<()> {
        if self.image.is_empty() {
            own_image.clone_into(&mut self.image);
        }
        let extra_args = std::mem::take(&mut self.pod.extra_args);
        for argument in split_arguments(&extra_args) {
            self.take(&argument).with_context(|| format!("the nameserver's extra argument {}", argument.flag))?;
        }
        Ok(())
    }

    /// An extra argument that gives a setting is one of the fleet's defaults, so a workspace's own wins over it.
    fn take(&mut self, argument: &Argument<'_>) -> anyhow::Result<()> {
        let value = argument.value;
        match argument.flag {
            "--zone" => self.zone = parse_zone(value)?,
            "--host-zone" => self.host_zone = parse_zone(value)?,
            "--unmapped" => self.unmapped = Unmapped::from_str(value, true).map_err(anyhow::Error::msg)?,
            "--stub-zone" => self.stub_zones.extend(parse_list(value, parse_stub)?),
            "--upstream" => self.upstreams.extend(parse_list(value, |server| Ok(server.parse()?))?),
            "--listen" => self.port = parse_port(value)?,
            "--lame-duck" => self.lame_duck_seconds = parse_duration(value)?.as_secs().try_into()?,
            "--handover" => self.handover_seconds = parse_duration(value)?.as_secs().try_into()?,
            _ => self.pod.extra_args.extend_from_slice(argument.words),
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(crate) struct PodOptions {
    pub(crate) resources: Option<ResourceRequirements>,
    pub(crate) node_selector: BTreeMap<String, String>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) priority_class_name: String,
    pub(crate) image_pull_secrets: Vec<LocalObjectReference>,
    pub(crate) image_pull_policy: Option<String>,
    pub(crate) extra_args: Vec<String>,
}

#[derive(Clone, Debug, Args)]
pub(crate) struct AdmissionFlags {
    /// Serve the pod webhook, behind the Service named dns-manager
    #[arg(id = "admission", long = "admission", env = "ADMISSION", value_name = "BOOL", default_value_t = false)]
    #[arg(num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) enabled: bool,
    /// Where to serve it
    #[arg(long, env = "WEBHOOK_LISTEN", default_value = "8443", value_name = "[IP:]PORT", value_parser = parse_listen)]
    pub(crate) webhook_listen: SocketAddr,
    /// How long a pod may wait for its nameserver's address before it is denied; the API server allows 30s
    #[arg(long, env = "ADMISSION_WAIT", default_value = "25s", value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) admission_wait: Duration,
    /// How often the webhook's certificate is replaced
    #[arg(long, env = "CERTIFICATE_ROTATION", default_value = "30d", value_name = "DURATION")]
    #[arg(value_parser = parse_period)]
    pub(crate) certificate_rotation: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum IsolationMode {
    /// Not available; the manager needs no rights for it
    Disabled,
    /// For workspaces that set spec.isolation
    OptIn,
    /// For every workspace that does not set spec.isolation to false
    OptOut,
}

#[derive(Clone, Debug, Args)]
pub(crate) struct Network {
    /// Keep a companion, which leads to the workspace's nameserver, for each NetworkPolicy that allows the host's DNS
    #[arg(long, env = "COMPANION_POLICIES", value_name = "BOOL", default_value_t = false)]
    #[arg(num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) companion_policies: bool,
    /// Which workspaces get an isolation policy in each namespace
    #[arg(long, env = "ISOLATION", default_value = "disabled", ignore_case = true)]
    pub(crate) isolation: IsolationMode,
    /// Who else may reach isolated pods, as a JSON list of NetworkPolicy peers
    #[arg(long, env = "ISOLATION_PEERS", default_value = "[]", value_name = "JSON", value_parser = parse_json::<Peers>)]
    pub(crate) isolation_peers: Peers,
    /// Who may read the nameservers' metrics, as a JSON list of NetworkPolicy peers
    #[arg(long, env = "METRICS_PEERS", default_value = "[]", value_name = "JSON", value_parser = parse_json::<Peers>)]
    pub(crate) metrics_peers: Peers,
    /// The pod network [default: the Nodes' spec.podCIDRs]
    #[arg(long = "pod-cidr", env = "POD_CIDR", value_name = "CIDR", value_delimiter = ',')]
    pub(crate) pod_cidrs: Vec<IpNet>,
    /// The Service network, which is no part of the outside [default: the ServiceCIDR objects]
    #[arg(long = "service-cidr", env = "SERVICE_CIDR", value_name = "CIDR", value_delimiter = ',')]
    pub(crate) service_cidrs: Vec<IpNet>,
    /// A ClusterRole that the isolation policies are deleted with [default: they go with the sync-target namespace]
    #[arg(long, env = "ISOLATION_OWNER", value_name = "NAME")]
    pub(crate) isolation_owner: Option<String>,
    /// The Services in front of the host's DNS; those that do not exist are ignored
    #[arg(long = "host-dns-service", env = "HOST_DNS_SERVICE", value_name = "NAMESPACE/NAME", value_delimiter = ',')]
    #[arg(default_value = HOST_DNS_SERVICES, value_parser = parse_service)]
    pub(crate) host_dns_services: Vec<ObjectKey>,
    /// Where else the host's DNS listens [default: NodeLocal DNSCache's addresses, and this pod's nameservers]
    #[arg(long = "host-dns-address", env = "HOST_DNS_ADDRESS", value_name = "IP[:PORT]", value_delimiter = ',')]
    #[arg(value_parser = parse_server)]
    pub(crate) host_dns_addresses: Vec<SocketAddr>,
    /// The API server's addresses [default: those of the kubernetes Service]
    #[arg(long = "api-server-address", env = "API_SERVER_ADDRESS", value_name = "IP:PORT", value_delimiter = ',')]
    pub(crate) api_server_addresses: Vec<SocketAddr>,
    /// Allow the API server's ports at any address, for network plugins that match no node by ipBlock
    #[arg(long, env = "API_SERVER_BY_PORT")]
    pub(crate) api_server_by_port: bool,
}

/// What needs rights of its own across the cluster, and so can be turned off and retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Feature {
    /// The webhook, its certificate, and the scheduling gates on pods
    Admission,
    /// The isolation policies
    Isolation,
}

impl Feature {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::Isolation => "isolation",
        }
    }
}

/// Aliases, because clap reads a meaning of its own into `Vec` and `Option`.
type Peers = Vec<NetworkPolicyPeer>;
pub(crate) type Share = Option<Entry>;
type MaybePermit = Option<Permit>;

impl Flags {
    pub(crate) fn enables(&self, feature: Feature) -> bool {
        match feature {
            Feature::Admission => self.admission.enabled,
            Feature::Isolation => self.network.isolation != IsolationMode::Disabled,
        }
    }

    pub(crate) fn shares(&self) -> impl Iterator<Item = &Entry> {
        // A vcluster has an API server of its own, and its tenant's tokens must never be led to the host's.
        let is_replaced = |share: &Entry| self.rules.serves_vclusters() && share.workspace().as_str() == API_SERVER;
        self.shares.iter().flatten().filter(move |share| !is_replaced(share))
    }

    /// Under these sources, whoever may annotate a namespace may also choose its workspace, and is trusted.
    pub(crate) fn permits(&self) -> Permits {
        match (&self.namespace_settings[..], self.rules.source) {
            ([], Source::Labels | Source::Vcluster) => Permits::all(),
            (given, _) => Permits(given.iter().flatten().cloned().collect()),
        }
    }

    #[cfg(test)]
    pub(crate) fn for_test(flags: &str) -> Self {
        let mut flags: Self = clap::Parser::parse_from(["run"].into_iter().chain(flags.split_whitespace()));
        flags.nameserver.complete("image:1").unwrap();
        flags
    }
}

fn parse_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

fn parse_list<T>(text: &str, parse: impl Fn(&str) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    text.split(',').map(parse).collect()
}

fn parse_zone(text: &str) -> anyhow::Result<String> {
    Ok(text.parse::<Zone>()?.to_string())
}

pub(crate) fn parse_share(text: &str) -> anyhow::Result<Share> {
    if text.is_empty() {
        return Ok(None);
    }
    let (name, host_name) = text.split_once('=').context("expected NAME=HOST_NAME")?;
    Ok(Some(Entry::new(name, host_name)?))
}

fn parse_host(text: &str) -> anyhow::Result<(String, String)> {
    let (name, target) = text.split_once('=').context("expected NAME=TARGET")?;
    HostTarget::parse(&[target.into()])?;
    Ok((name.parse::<HostPattern>()?.to_string(), target.into()))
}

fn parse_stub(text: &str) -> anyhow::Result<(String, Server)> {
    let (zone, server) = dns_mapping::parse_stub_zone(text)?;
    Ok((zone.to_string(), server))
}

fn parse_port(text: &str) -> anyhow::Result<u16> {
    let port = text.parse().ok().filter(|port| ![0, HTTP_PORT].contains(port));
    port.context("expected a port other than 8080, which serves the probes")
}

fn parse_period(text: &str) -> anyhow::Result<Duration> {
    let period = parse_duration(text)?;
    anyhow::ensure!((1..=366 * 86400).contains(&period.as_secs()), "expected between a second and a year");
    Ok(period)
}

fn parse_service(text: &str) -> anyhow::Result<ObjectKey> {
    let key = text
        .split_once('/')
        .filter(|(namespace, name)| dns_mapping::is_label(namespace) && dns_mapping::is_label(name));
    key.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).context("expected NAMESPACE/NAME")
}
