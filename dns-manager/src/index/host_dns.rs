//! Works out which servers make up the host's DNS, as tenants' NetworkPolicies can pick them.

use std::net::SocketAddr;

use daemon::{
    network_policy::{Labels, Server},
    watch::Change,
};
use k8s_openapi::api::core::v1::Pod;

use super::Index;
use crate::model::{
    host::HostNetwork,
    host_dns::{self, SystemPodRow},
    rows::NodeAgentRow,
};

impl Index {
    /// Takes in a change to the pods of one of the host's DNS namespaces. Returns whether a DNS pod has changed.
    pub(super) fn system_pod_changed(&mut self, namespace: String, change: Change<Pod>) -> bool {
        let changed = self.system_pods.entry(namespace).or_default().apply(change, SystemPodRow::of);
        changed.iter().any(|(_, pod)| is_dns_pod(pod, &self.host))
    }

    pub(super) fn dns_servers(&mut self, host: &HostNetwork) -> Vec<Server> {
        let mut services = self.flags.network.host_dns_services.iter();
        if services.any(|(namespace, name)| self.services.get(namespace, name).is_some()) {
            self.has_seen_dns_service = true;
        } else if self.has_seen_dns_service {
            // The Service is being made anew, and the policies that led to its pods still do.
            return self.host.dns_servers.clone();
        }

        let all_pods = self.system_pods.values().flat_map(|pods| pods.rows());
        let running = Vec::from_iter(all_pods.filter(|pod| is_dns_pod(pod, host)).cloned());
        // While the host's DNS is down, the policies that led to it must not lose their companions.
        if !running.is_empty() {
            self.last_dns_pods = running;
        }

        let mut servers = Vec::new();
        for service in &host.dns_pods {
            let namespace_labels = self.labels_of(&service.namespace);
            servers.extend(host_dns::behind_service(service, &namespace_labels, &self.last_dns_pods, !host.has_cilium));
        }
        let judged = host.dns_addresses.iter().copied().filter(|address| !self.is_replaced_first(*address));
        servers.extend(judged.map(host_dns::at_address));
        servers
    }

    /// Whether this is a Service's address that gives way to a pod's before any policy sees the packet.
    fn is_replaced_first(&self, address: SocketAddr) -> bool {
        let network = &self.flags.network;
        let mut services = network.host_dns_services.iter();
        let is_of_service =
            services.any(|(namespace, name)| self.cluster_addresses(namespace, name, 53).contains(&address));
        let has_local_cache = self.node_caches().any(|cache| cache.addresses.contains(&address.ip()));
        let plugin_judges_first = self.node_agents.rows().any(|agent| *agent == NodeAgentRow::Aws);
        is_of_service && !has_local_cache && !plugin_judges_first && !network.host_dns_addresses.contains(&address)
    }

    pub(super) fn labels_of(&self, namespace: &str) -> Labels {
        self.namespace(namespace).map(|row| row.labels.to_map()).unwrap_or_default()
    }
}

fn is_dns_pod(pod: &SystemPodRow, host: &HostNetwork) -> bool {
    host.dns_pods.iter().any(|service| pod.is_behind(service))
}
