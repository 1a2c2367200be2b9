//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use daemon::connections::parse_listen;
use dns_mapping::{Server, Settings, Unmapped, Zone, parse_stub_zone};
use dns_record::Callers;

use crate::{tenant::Limits, upstream::Trust};

const EXAMPLES: &str = "Examples:
  # In a pod, following a ConfigMap through the API
  NAMESPACE=workspace-dns dns-server --configmap-name nameserver-team-a

  # Anywhere, following a file
  dns-server --mapping mapping.yaml --listen 127.0.0.1:5353 --upstream 127.0.0.1:1053
  dig -p 5353 @127.0.0.1 web.shop.svc.cluster.local";

/// Answers one workspace's DNS questions, as CoreDNS would on a cluster of its own
#[derive(Debug, clap::Parser)]
#[command(name = "dns-server", version, after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Options {
    /// Follow the mapping in this ConfigMap, through the API
    #[arg(long, env = "CONFIGMAP_NAME", value_name = "NAME", group = "source")]
    pub(crate) configmap_name: Option<String>,
    /// Serve a pool's workspaces, each on the port that the ConfigMap of this name gives it, at --listen's address
    #[arg(long, env = "POOL", value_name = "NAME", group = "source")]
    pub(crate) pool: Option<String>,
    /// The ConfigMap's namespace [default: the pod's own]
    #[arg(long, short, env = "NAMESPACE")]
    pub(crate) namespace: Option<String>,
    /// Follow the mapping in a YAML or JSON map, a ConfigMap manifest, or a mounted ConfigMap's folder
    #[arg(long, env = "MAPPING", value_name = "PATH", group = "source")]
    pub(crate) mapping: Option<PathBuf>,
    /// Where to serve DNS, over UDP and TCP; a bare port means every address
    #[arg(long, env = "LISTEN", default_value = "5353", value_name = "[IP:]PORT", value_parser = parse_listen)]
    pub(crate) listen: SocketAddr,
    /// Where to serve /healthz, /readyz, /metrics and /status
    #[arg(long, env = "HTTP_LISTEN", default_value = "8080", value_name = "[IP:]PORT", value_parser = parse_listen)]
    pub(crate) http_listen: SocketAddr,
    /// The host's DNS, as IP[:PORT], tcp://IP or tls://IP#NAME; repeat it for failover [default: the nameservers of
    /// /etc/resolv.conf]
    #[arg(long, env = "UPSTREAM", value_name = "SERVER", value_delimiter = ',')]
    upstream: Vec<Server>,
    /// The certificates of authorities to trust for tls:// servers beside the system's, as PEM text
    #[arg(long, env = "TLS_AUTHORITIES", value_name = "PEM", allow_hyphen_values = true)]
    tls_authorities: Option<String>,
    /// The workspace's cluster domain
    #[arg(long, env = "ZONE", default_value = "cluster.local")]
    zone: Zone,
    /// The host's cluster domain
    #[arg(long, env = "HOST_ZONE", default_value = "cluster.local", value_name = "ZONE")]
    pub(crate) host_zone: Zone,
    /// Send a zone's questions to a server of its own, or with . all outside ones; repeat it for more zones or servers
    #[arg(long, env = "STUB_ZONE", value_name = "ZONE=SERVER", value_delimiter = ',')]
    #[arg(value_parser = parse_stub_zone)]
    stub_zone: Vec<(Zone, Server)>,
    /// Cluster names outside the mapping: hide them, or forward them and show other tenants' names
    #[arg(long, env = "UNMAPPED", default_value = "hide", value_parser = unmapped_parser(), ignore_case = true)]
    unmapped: Unmapped,
    /// With --mapping: more settings, as JSON in the form of the ConfigMap's annotation, such as outside and queryLog
    #[arg(long, env = "SETTINGS", value_name = "JSON", conflicts_with_all = ["configmap_name", "pool"])]
    settings: Option<String>,
    /// With --mapping: whom to ask about callers, as JSON in the form of the ConfigMap's annotation
    #[arg(long, env = "CALLERS", value_name = "JSON", conflicts_with_all = ["configmap_name", "pool"])]
    #[arg(value_parser = |json: &str| serde_json::from_str::<Callers>(json))]
    pub(crate) callers: Option<Callers>,
    /// The most memory that a workspace's cached answers may take
    #[arg(long, env = "CACHE_BYTES", default_value_t = 2 << 20, value_name = "BYTES")]
    cache_bytes: u32,
    /// The most lookups that may wait, for each of cluster, outside, reverse and stub names; more get SERVFAIL at once
    #[arg(long, env = "MAX_IN_FLIGHT", default_value_t = 512, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_in_flight: u16,
    /// The most TCP connections; one more closes the oldest [default: 256, or 32 for each workspace of a pool]
    #[arg(long, env = "MAX_TCP_CONNECTIONS", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_tcp_connections: Option<u16>,
    /// How many of a workspace's names to count for `dns-manager lookups`; 0 keeps none
    #[arg(long, env = "COUNTED_NAMES", default_value_t = 1024, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=8192))]
    counted_names: u16,
    /// How long to keep answering after SIGTERM and any handover, while kube-proxy turns traffic away
    #[arg(long, env = "LAME_DUCK", default_value = "15s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) lame_duck: Duration,
    /// How long to wait after SIGTERM for the ConfigMap to name this pod as replaced, and then as unrouted
    #[arg(long, env = "HANDOVER", value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[arg(requires = "pod_name", conflicts_with = "mapping")]
    pub(crate) handover: Option<Duration>,
    /// This pod's name, for --handover
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pub(crate) pod_name: Option<String>,
    /// Log each query, up to 1,000 a second
    #[arg(long, env = "LOG_QUERIES")]
    pub(crate) log_queries: bool,
    #[command(flatten)]
    pub(crate) log: daemon::log::Options,
}

impl Options {
    /// The settings that hold until the ConfigMap gives others.
    pub(crate) fn settings(&self) -> anyhow::Result<Settings> {
        let settings = Settings::new(self.zone.clone(), self.unmapped, self.stub_zone.clone());
        let settings = settings.with_json(self.settings.as_deref().unwrap_or("{}")).context("--settings")?;
        settings.check(&self.host_zone).context("--stub-zone")?;
        Ok(settings)
    }

    pub(crate) fn trust(&self) -> anyhow::Result<Trust> {
        self.tls_authorities.as_deref().map_or(Ok(Trust::default()), Trust::with_pem).context("--tls-authorities")
    }

    pub(crate) fn upstreams(&self) -> anyhow::Result<Vec<Server>> {
        if !self.upstream.is_empty() {
            return Ok(self.upstream.clone());
        }
        let text = std::fs::read("/etc/resolv.conf").map_err(anyhow::Error::from);
        text.and_then(|text| nameservers_in(&String::from_utf8_lossy(&text)))
            .context("cannot take upstreams from /etc/resolv.conf; give --upstream")
    }

    pub(crate) fn max_tcp_connections(&self) -> usize {
        self.max_tcp_connections.unwrap_or(if self.pool.is_some() { 32 } else { 256 }).into()
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            cache_bytes: self.cache_bytes.into(),
            max_in_flight: self.max_in_flight.into(),
            counted_names: self.counted_names.into(),
        }
    }
}

fn unmapped_parser() -> impl TypedValueParser<Value = Unmapped> {
    let parse = |word: String| if word.eq_ignore_ascii_case("forward") { Unmapped::Forward } else { Unmapped::Hide };
    PossibleValuesParser::new(["hide", "forward"]).map(parse)
}

/// Reads only the `nameserver` lines, since hickory may refuse a node's search domains and options.
fn nameservers_in(resolv_conf: &str) -> anyhow::Result<Vec<Server>> {
    let lines = resolv_conf.lines().filter(|line| line.trim_start().starts_with("nameserver"));
    let (config, _) = hickory_resolver::system_conf::parse_resolv_conf(Vec::from_iter(lines).join("\n"))?;
    Ok(config.name_servers().iter().map(|server| SocketAddr::new(server.ip, 53).into()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nameservers_of_resolv_conf_need_be_valid() {
        let text = "search a..b -x_ .\r\noptions ndots:many\r\nnameserver 192.0.2.1\r\n";
        assert_eq!(nameservers_in(text).unwrap(), ["192.0.2.1:53".parse().unwrap()]);
        assert!(nameservers_in("search example\n").is_err());
    }
}
