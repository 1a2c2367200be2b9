//! Where the host's DNS, its API server and its pods are, as far as network policies need to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use daemon::network_policy::{Labels, Server};
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// The pods behind a Service. Most network plugins see these, and not the Service's address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServicePods {
    pub(crate) namespace: String,
    pub(crate) selector: BTreeMap<String, String>,
    /// Protocols and target ports.
    pub(crate) ports: Vec<(String, IntOrString)>,
}

/// The Service through which nameservers ask the managers who is calling.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CallersService {
    pub(crate) address: SocketAddr,
    pub(crate) pods: ServicePods,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HostNetwork {
    pub(crate) callers_service: Option<CallersService>,
    pub(crate) dns_pods: Vec<ServicePods>,
    /// Where the host's DNS listens outside the pod network.
    pub(crate) dns_addresses: BTreeSet<SocketAddr>,
    /// The addresses of the host's DNS that are known to be a node's.
    pub(crate) node_addresses: BTreeSet<IpAddr>,
    /// The host's DNS as tenants' policies can pick it.
    pub(crate) dns_servers: Vec<Server>,
    /// The labels by which tenants' policies can pick the sync-target namespace.
    pub(crate) sync_target_labels: Labels,
    pub(crate) has_cilium: bool,
    pub(crate) api_addresses: BTreeSet<SocketAddr>,
    /// The ports that the API server itself listens on.
    pub(crate) api_ports: BTreeSet<u16>,
    pub(crate) pod_cidrs: Vec<IpNet>,
    pub(crate) service_cidrs: Vec<IpNet>,
}

impl HostNetwork {
    /// Whether a DNS server at this address runs on a node's own network.
    pub(crate) fn is_on_a_node(&self, address: IpAddr) -> bool {
        is_link_local(address) || self.node_addresses.contains(&address)
    }
}

/// Node-local caches listen on such an address.
pub(crate) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
