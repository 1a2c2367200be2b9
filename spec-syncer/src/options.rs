//! The command line.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use clap::builder::NonEmptyStringValueParser;

const EXAMPLES: &str = "Examples:
  spec-syncer --workspace team-a --workspace-kubeconfig team-a.conf --host-namespace team-a
  spec-syncer --context host -n workspace-dns --workspace Team_B --workspace-kubeconfig b.conf --host-namespace team-b

The host namespace must belong to the workspace, and enforce baseline or restricted Pod Security.";

/// Syncs one workspace's workloads into a host namespace, through the DNS gate
#[derive(Debug, clap::Parser)]
#[command(name = "spec-syncer", version, after_help = EXAMPLES, group = clap::ArgGroup::new("node").multiple(true))]
pub struct Options {
    /// The workspace's name, as dns-manager knows it
    #[arg(long, env = "WORKSPACE", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) workspace: String,
    /// The kubeconfig file of the workspace's API server
    #[arg(long, env = "WORKSPACE_KUBECONFIG", value_name = "FILE")]
    pub(crate) workspace_kubeconfig: PathBuf,
    /// The host namespace that receives the copies
    #[arg(long, env = "HOST_NAMESPACE", value_name = "NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) host_namespace: String,
    /// The address at which the workspace's API server reaches this process, for logs, exec and port-forward
    #[arg(long, env = "NODE_ADDRESS", value_name = "IP", group = "node")]
    pub(crate) node_address: Option<IpAddr>,
    /// A Service in the sync-target namespace that leads to this process; its ClusterIP is that address's default
    #[arg(long, env = "NODE_SERVICE", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(group = "node")]
    pub(crate) node_service: Option<String>,
    /// Where to serve those, with --node-address or --node-service
    #[arg(long, env = "KUBELET_LISTEN", default_value = "10250", value_name = "[IP:]PORT")]
    #[arg(value_parser = daemon::connections::parse_listen)]
    pub(crate) kubelet_listen: SocketAddr,
    /// A folder with tls.crt and tls.key for that port [default: a self-signed certificate]
    #[arg(long, env = "KUBELET_TLS", value_name = "FOLDER", requires = "node")]
    pub(crate) kubelet_tls: Option<PathBuf>,
    /// Give pods tokens, and pass connections to this port on to the workspace's API server; the workspace's
    /// kubernetes.default must lead here
    #[arg(long, env = "API_LISTEN", value_name = "[IP:]PORT", value_parser = daemon::connections::parse_listen)]
    pub(crate) api_listen: Option<SocketAddr>,
    /// Sync only while holding a Lease in the host namespace, so that several replicas can run
    #[arg(long, env = "LEADER_ELECT")]
    pub(crate) leader_elect: bool,
    /// This replica's name, for the Lease
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    #[arg(default_value_t = format!("spec-syncer-{}", std::process::id()), hide_default_value = true)]
    pub(crate) pod_name: String,
    /// A pod label that copies also carry under its own key, where the host's controllers and webhooks see it
    #[arg(long = "keep-label", env = "KEEP_LABEL", value_name = "KEY", value_delimiter = ',')]
    pub(crate) kept_labels: Vec<String>,
    /// Copy every Secret, and not only those that pods use
    #[arg(long, env = "ALL_SECRETS")]
    pub(crate) all_secrets: bool,
    /// An image with this program, which gives each pod with a subdomain its workspace's name in /etc/hosts; the
    /// host namespace must be able to pull it [default: none, and such a pod has its copy's name]
    #[arg(long, env = "HOSTS_IMAGE", value_name = "IMAGE")]
    pub(crate) hosts_image: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "HTTP_LISTEN", default_value = "8080", value_name = "[IP:]PORT")]
    #[arg(value_parser = daemon::connections::parse_listen)]
    pub(crate) http_listen: SocketAddr,
    #[command(flatten)]
    pub(crate) log: daemon::log::Options,
    /// The host's kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's credentials]
    #[arg(long, env = "SPEC_SYNCER_KUBECONFIG", value_name = "FILE", help_heading = "Host")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The context in the host's kubeconfig
    #[arg(long, env = "SPEC_SYNCER_CONTEXT", value_name = "NAME", help_heading = "Host")]
    pub(crate) context: Option<String>,
    /// The sync-target namespace [default: the pod's own, else workspace-dns]
    #[arg(long, short, env = "NAMESPACE", help_heading = "Host")]
    pub(crate) namespace: Option<String>,
}

impl Options {
    pub(crate) fn serves_kubelet(&self) -> bool {
        self.node_address.is_some() || self.node_service.is_some()
    }
}
