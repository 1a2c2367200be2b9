//! Works out the host's network from its Services, EndpointSlices, Nodes and node-local caches.

use std::net::{IpAddr, SocketAddr};

use daemon::watch::ObjectKey;
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Index, table::Group};
use crate::model::{
    host::{CallersService, HostNetwork, ServicePods},
    names,
    rows::{NodeAgentRow, NodeCacheRow, ServiceRow, SliceRow},
};

impl Index {
    pub(super) fn survey_host(&mut self) -> HostNetwork {
        let flags = &self.flags.clone().network;
        let pod_cidrs = if flags.pod_cidrs.is_empty() {
            self.nodes.rows().flat_map(|node| node.pod_cidrs.clone()).collect()
        } else {
            flags.pod_cidrs.clone()
        };
        let service_cidrs = self.service_ranges.rows().flat_map(|range| &range.0).chain(&flags.service_cidrs);
        let mut host = HostNetwork {
            pod_cidrs: IpNet::aggregate(&pod_cidrs),
            service_cidrs: IpNet::aggregate(&service_cidrs.copied().collect()),
            has_cilium: self.node_agents.rows().any(|agent| *agent == NodeAgentRow::Cilium),
            callers_service: self.callers_service(),
            ..HostNetwork::default()
        };

        // A pod's address counts only if it is known to be a node's. Others change often, and a selector covers them.
        let on_a_node = |address: IpAddr| {
            let family = || pod_cidrs.iter().filter(move |cidr| cidr.addr().is_ipv4() == address.is_ipv4());
            family().next().is_some() && !family().any(|cidr| cidr.contains(&address))
        };
        for (namespace, name) in &flags.host_dns_services {
            host.dns_pods.extend(self.service_pods(namespace, name, Some(53)));
            host.dns_addresses.extend(self.cluster_addresses(namespace, name, 53));
            for (server, is_pod) in self.endpoints(namespace, name, 53) {
                if !is_pod {
                    host.dns_addresses.insert(server);
                } else if on_a_node(server.ip()) {
                    host.dns_addresses.insert(server);
                    host.node_addresses.insert(server.ip());
                }
            }
        }
        if flags.host_dns_addresses.is_empty() {
            let addresses = self.node_caches().flat_map(|cache| &cache.addresses).chain(&self.sync_target.nameservers);
            host.dns_addresses.extend(addresses.map(|address| SocketAddr::new(*address, 53)));
        }
        host.dns_addresses.extend(&flags.host_dns_addresses);
        for cache in self.node_caches().filter(|cache| cache.is_on_host_network) {
            host.node_addresses.extend(&cache.addresses);
        }
        for selector in self.node_caches().filter_map(|cache| cache.pod_labels.clone()) {
            let ports = ["UDP", "TCP"].map(|protocol| (protocol.into(), IntOrString::Int(53))).into();
            host.dns_pods.push(ServicePods { namespace: "kube-system".into(), selector, ports });
        }
        if flags.companion_policies {
            host.dns_servers = self.dns_servers(&host);
            host.sync_target_labels = self.labels_of(&self.sync_target.namespace);
        }

        let endpoints = self.endpoints("default", "kubernetes", 443);
        host.api_addresses = if !flags.api_server_addresses.is_empty() {
            flags.api_server_addresses.iter().copied().collect()
        } else if endpoints.is_empty() && !self.host.api_addresses.is_empty() {
            // An API server removes itself as it stops, and nameservers must reach it the moment that it is back.
            self.host.api_addresses.clone()
        } else {
            endpoints
                .into_iter()
                .map(|(address, _)| address)
                .chain(self.cluster_addresses("default", "kubernetes", 443))
                .collect()
        };
        let service_addresses = self.cluster_addresses("default", "kubernetes", 443);
        let listening = host.api_addresses.iter().filter(|address| !service_addresses.contains(address));
        host.api_ports = listening.map(SocketAddr::port).collect();
        host
    }

    fn callers_service(&self) -> Option<CallersService> {
        let namespace = &self.sync_target.namespace;
        let service = self.services.get(namespace, names::CALLERS_SERVICE)?;
        let port = service.ports.first()?.port.try_into().ok()?;
        let pods = self.service_pods(namespace, names::CALLERS_SERVICE, Some(port))?;
        Some(CallersService { address: SocketAddr::new(*service.addresses.first()?, port), pods })
    }

    /// One of these addresses, if a Service other than `owner` has it and is not being deleted.
    pub(crate) fn taken_by_another(&self, addresses: &[IpAddr], owner: &ObjectKey) -> Option<IpAddr> {
        addresses.iter().copied().find(|address| {
            let mut holders = self.services.group(Group::Address(*address));
            holders.any(|(key, service)| key != owner && !service.precedence.terminating)
        })
    }

    pub(super) fn node_caches(&self) -> impl Iterator<Item = &NodeCacheRow> {
        self.node_agents.rows().filter_map(|agent| match agent {
            NodeAgentRow::Cache(cache) => Some(cache),
            NodeAgentRow::Cilium | NodeAgentRow::Aws => None,
        })
    }

    /// The pods behind one port of a Service, or behind all of them.
    pub(super) fn service_pods(&self, namespace: &str, name: &str, port: Option<u16>) -> Option<ServicePods> {
        let service = self.services.get(namespace, name)?;
        let selector = service.selector.unpack()?;
        let ports = service
            .ports
            .iter()
            .filter(|candidate| port.is_none_or(|port| candidate.port == i32::from(port)))
            .map(|port| {
                // Some network plugins know no named ports, so a number is better where we have one.
                let number = self
                    .slices(namespace, name)
                    .flat_map(|slice| &slice.ports)
                    .find(|found| found.name == port.name)
                    .and_then(|found| found.port);
                let target =
                    number.map(IntOrString::Int).or(port.target_port.clone()).unwrap_or(IntOrString::Int(port.port));
                (port.protocol.clone().unwrap_or("TCP".into()), target)
            });
        let behind = ServicePods { namespace: namespace.into(), selector, ports: ports.collect() };
        // A headless Service may have no ports, and then it stands for all of them.
        Some(behind).filter(|behind| port.is_none() || !behind.ports.is_empty())
    }

    pub(super) fn cluster_addresses(&self, namespace: &str, name: &str, port: u16) -> Vec<SocketAddr> {
        let addresses =
            self.services.get(namespace, name).into_iter().flat_map(|service: &ServiceRow| &service.addresses);
        addresses.map(|address| SocketAddr::new(*address, port)).collect()
    }

    /// Where one port of a Service leads, and whether a pod has that address.
    fn endpoints(&self, namespace: &str, name: &str, port: u16) -> Vec<(SocketAddr, bool)> {
        let Some(service) = self.services.get(namespace, name) else { return Vec::new() };
        self.slices(namespace, name).flat_map(|slice| slice.behind(service, port)).collect()
    }

    fn slices<'a>(&'a self, namespace: &'a str, name: &str) -> impl Iterator<Item = &'a SliceRow> + use<'a> {
        self.host_slices
            .group(Group::Service(name.into()))
            .filter(move |(key, _)| key.0 == namespace)
            .map(|(_, slice)| slice)
    }
}
