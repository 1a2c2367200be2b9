//! The servers that pods outside workspaces ask: the pods behind the host's DNS Services, and node-local caches.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use daemon::{
    network_policy::{self, Port, egress_rules, protocols_reaching},
    watch::ObjectKey,
};
use ipnet::IpNet;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Pod, Service, ServicePort},
        networking::v1::NetworkPolicy,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{ResourceExt, api::ListParams};

use super::{
    ends::Server,
    selector::{Endpoint, Labels},
};
use crate::{
    diagnose::{Cluster, doctor::tenants::Tenants},
    model::{
        flags::Flags,
        host::ServicePods,
        host_dns::{self, SystemPodRow},
        rows::{NodeAgentRow, ServiceRow, SliceRow},
    },
};

const SYSTEM: &str = "kube-system";

#[derive(Default)]
pub(super) struct HostDns {
    pub(super) servers: Vec<Server>,
    /// The same servers in the form by which the manager decides on companions.
    pub(super) as_the_manager_sees: Vec<network_policy::Server>,
    pub(super) has_cilium: bool,
}

impl HostDns {
    pub(super) async fn read(cluster: &Cluster, flags: &Flags, tenants: &Tenants) -> kube::Result<Self> {
        let labelled = ListParams::default().labels(NodeAgentRow::SELECTOR);
        let agents = cluster.within::<DaemonSet>(SYSTEM).list(&labelled).await?;
        let agents = Vec::from_iter(agents.into_iter().map(NodeAgentRow::from));
        let mut found = Self { has_cilium: agents.contains(&NodeAgentRow::Cilium), ..Self::default() };
        let mut addresses = BTreeSet::from_iter(flags.network.host_dns_addresses.iter().copied());
        let mut not_pods = Vec::new();
        let on_port_53 = |address: &IpAddr| SocketAddr::new(*address, 53);

        for key @ (namespace, name) in &flags.network.host_dns_services {
            let Some(service) = cluster.within::<Service>(namespace).get_opt(name).await? else { continue };
            let service = ServiceRow::from(service);
            // Other network plugins judge a packet only after the Service's address has given way to a pod's.
            if agents.contains(&NodeAgentRow::Aws) {
                addresses.extend(service.addresses.iter().map(on_port_53));
            }
            if let Some(selector) = service.selector.unpack() {
                let ports = service.ports.iter().filter(|port| port.port == 53).map(target).collect();
                let behind = ServicePods { namespace: namespace.clone(), selector, ports };
                let pods = running_pods(cluster, &behind).await?;
                found.add_pods(&behind, tenants.labels_of(namespace), &pods, Some(key.clone()));
            } else {
                for slice in cluster.slices(namespace, name).await?.into_iter().filter_map(SliceRow::new) {
                    let others = slice.behind(&service, 53).into_iter().filter(|(_, is_pod)| !is_pod);
                    not_pods.extend(others.map(|(server, _)| server));
                }
            }
        }
        if found.servers.is_empty() && not_pods.is_empty() {
            found.add_usual(tenants.labels_of(SYSTEM), &[]);
            // The manager makes no such guess. It knows only the address in its own `resolv.conf`, which we do not.
            let somewhere = network_policy::Server { pod: None, addresses: None, ports: Port::unnamed_dns(53).into() };
            found.as_the_manager_sees = vec![somewhere];
        }
        for agent in agents {
            let NodeAgentRow::Cache(cache) = agent else { continue };
            addresses.extend(cache.addresses.iter().map(on_port_53));
            if let Some(selector) = cache.pod_labels {
                found.add_pods(&system_pods(selector), tenants.labels_of(SYSTEM), &[], None);
            }
        }
        addresses.extend(not_pods);
        for address in addresses {
            let endpoint = Endpoint { network: Some(address.ip().into()), ..Endpoint::default() };
            found.servers.push(Server { endpoint, ports: Port::unnamed_dns(address.port()) });
            found.as_the_manager_sees.push(host_dns::at_address(address));
        }
        Ok(found)
    }

    /// Adds what policies take the host's DNS to be, for where we find no Service in front of it.
    pub(super) fn add_usual(&mut self, namespace_labels: Labels, pods: &[Pod]) {
        let behind = system_pods([("k8s-app".into(), "kube-dns".into())].into());
        self.add_pods(&behind, namespace_labels, pods, Some((SYSTEM.into(), "kube-dns".into())));
    }

    fn add_pods(&mut self, behind: &ServicePods, namespace_labels: Labels, pods: &[Pod], service: Option<ObjectKey>) {
        let rows = Vec::from_iter(pods.iter().cloned().filter_map(SystemPodRow::of));
        let servers = host_dns::behind_service(behind, &namespace_labels, &rows, !self.has_cilium);
        let port = |usual: Port| {
            let mut declared = servers.iter().flat_map(|server| &server.ports);
            declared.find(|port| port.protocol == usual.protocol).cloned().unwrap_or(usual)
        };
        let pod = pods.first();
        let address = pod.and_then(|pod| pod.status.as_ref()?.pod_ips.as_ref()?.first()?.ip.parse::<IpAddr>().ok());
        let endpoint = Endpoint {
            namespace_labels,
            labels: pod.map_or(&behind.selector, |pod| pod.labels()).clone(),
            account: pod.and_then(|pod| pod.spec.as_ref()?.service_account_name.clone()).unwrap_or_default(),
            network: address.map(Into::into),
            service,
        };
        self.servers.push(Server { endpoint, ports: Port::dns(53).map(port) });
        self.as_the_manager_sees.extend(servers);
    }

    /// Whether a policy leads here, and so gets a companion.
    pub(super) fn is_reached_by(&self, policy: &NetworkPolicy) -> bool {
        let rules = policy.spec.as_ref().and_then(egress_rules).unwrap_or_default();
        !protocols_reaching(rules, &policy.namespace().unwrap_or_default(), &self.as_the_manager_sees).is_empty()
    }

    /// The 256 addresses around one of these pods. A block that holds the pod network holds them all, and one that is
    /// meant for that pod alone does not.
    pub(super) fn neighbourhood(&self) -> Option<IpNet> {
        let address = self.servers.iter().find(|server| server.endpoint.service.is_some())?.endpoint.network?;
        Some(IpNet::new(address.addr(), address.max_prefix_len() - 8).ok()?.trunc())
    }
}

fn system_pods(selector: Labels) -> ServicePods {
    let ports = ["UDP", "TCP"].map(|protocol| (protocol.into(), IntOrString::Int(53))).into();
    ServicePods { namespace: SYSTEM.into(), selector, ports }
}

fn target(port: &ServicePort) -> (String, IntOrString) {
    (port.protocol.clone().unwrap_or("TCP".into()), port.target_port.clone().unwrap_or(IntOrString::Int(port.port)))
}

/// A few are enough, since the pods behind one Service are alike.
async fn running_pods(cluster: &Cluster, behind: &ServicePods) -> kube::Result<Vec<Pod>> {
    let labels = Vec::from_iter(behind.selector.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    let running = ListParams::default().labels(&labels).fields("status.phase=Running").limit(10);
    Ok(cluster.within::<Pod>(&behind.namespace).list(&running).await?.items)
}
