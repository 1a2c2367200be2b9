//! The host's DNS as a network plugin sees it, which decides whether a tenant's NetworkPolicy leads there.

use std::net::{IpAddr, SocketAddr};

use daemon::network_policy::{Labels, Port, Server, ServerPod};
use k8s_openapi::{
    api::core::v1::{ContainerPort, Pod},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{host::ServicePods, parse::parse_all};

/// A pod that has an address, in a namespace where the host's DNS may run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SystemPodRow {
    namespace: String,
    labels: Labels,
    addresses: Vec<IpAddr>,
    is_on_host_network: bool,
    /// The ports that its spec declares.
    ports: Vec<Port>,
}

impl SystemPodRow {
    pub(crate) fn of(pod: Pod) -> Option<Self> {
        let spec = pod.spec?;
        let declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        let row = Self {
            namespace: pod.metadata.namespace?,
            labels: pod.metadata.labels.unwrap_or_default(),
            addresses: parse_all(pod.status?.pod_ips?.iter().map(|address| &address.ip)),
            is_on_host_network: spec.host_network == Some(true),
            ports: declared.filter_map(port_of).collect(),
        };
        // Most of a large cluster's system pods are node agents, which need not be kept.
        let is_node_agent = row.is_on_host_network && !row.ports.iter().any(|port| port.protocol == "UDP");
        (!is_node_agent).then_some(row)
    }

    pub(crate) fn is_behind(&self, service: &ServicePods) -> bool {
        self.namespace == service.namespace
            && service.selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

fn port_of(declared: &ContainerPort) -> Option<Port> {
    Some(Port {
        protocol: dns_protocol(declared.protocol.as_deref().unwrap_or("TCP"))?,
        name: declared.name.clone().unwrap_or_default().into(),
        number: declared.container_port.try_into().ok()?,
    })
}

fn dns_protocol(name: &str) -> Option<&'static str> {
    ["UDP", "TCP"].into_iter().find(|protocol| *protocol == name)
}

/// The servers behind one Service of the host's DNS. While none of `pods` is, the Service's selector stands for them.
///
/// Under Cilium, `ip_blocks_match_pods` is false.
pub(crate) fn behind_service(
    service: &ServicePods,
    namespace_labels: &Labels,
    pods: &[SystemPodRow],
    ip_blocks_match_pods: bool,
) -> Vec<Server> {
    let identity = |labels: &Labels| ServerPod::new(&service.namespace, namespace_labels, labels.clone());
    let mut servers: Vec<Server> = Vec::new();
    for pod in pods.iter().filter(|pod| pod.is_behind(service)) {
        let has_visible_address = pod.is_on_host_network || ip_blocks_match_pods;
        let server = Server {
            pod: (!pod.is_on_host_network).then(|| identity(&pod.labels)),
            addresses: Some(if has_visible_address { pod.addresses.clone() } else { Vec::new() }),
            ports: target_ports(service, &pod.ports),
        };
        match servers.iter_mut().find(|known| known.pod == server.pod && known.ports == server.ports) {
            Some(alike) => alike.addresses.get_or_insert_default().extend(server.addresses.into_iter().flatten()),
            None => servers.push(server),
        }
    }
    if servers.is_empty() {
        let ports = target_ports(service, &Port::dns(53));
        let addresses = if ip_blocks_match_pods { None } else { Some(Vec::new()) };
        servers.push(Server { pod: Some(identity(&service.selector)), addresses, ports });
    }
    servers
}

/// A server that only an `ipBlock` can pick, such as a node-local cache.
pub(crate) fn at_address(address: SocketAddr) -> Server {
    Server { pod: None, addresses: Some(vec![address.ip()]), ports: Port::unnamed_dns(address.port()).into() }
}

/// Where a Service leads on a pod that declares these ports.
fn target_ports(service: &ServicePods, declared: &[Port]) -> Vec<Port> {
    let target_port = |(protocol, target): &(String, IntOrString)| {
        let protocol = dns_protocol(protocol)?;
        let mut declared = declared.iter().filter(|port| port.protocol == protocol);
        match target {
            IntOrString::String(name) => declared.find(|port| port.name == *name).cloned(),
            IntOrString::Int(number) => {
                let number = u16::try_from(*number).ok()?;
                let unnamed = Port { protocol, name: "".into(), number };
                Some(declared.find(|port| port.number == number).cloned().unwrap_or(unnamed))
            }
        }
    };
    service.ports.iter().filter_map(target_port).collect()
}
