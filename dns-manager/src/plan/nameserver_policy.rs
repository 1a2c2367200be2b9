//! The nameserver's own NetworkPolicy: DNS in from its clients, and out to its upstreams, the API server and
//! the managers.

use std::{collections::BTreeSet, net::SocketAddr};

use dns_gate::Clients;
use k8s_openapi::api::networking::v1::{NetworkPolicyEgressRule as Egress, NetworkPolicyIngressRule as Ingress};
use kube::core::Expression;

use super::{
    freshness, pod_template,
    rules::{self, DNS},
};
use crate::model::{
    backend::Traffic,
    flags::{HTTP_PORT, Network},
    host::HostNetwork,
    labels, names,
    object::{Desired, Kind},
    pool::{PORTS, Seat},
    selector,
    settings::Settings,
    snapshot::{Nameserver, Namespaces, PoolSnapshot},
};

/// What a workspace's nameserver policy is made from.
pub(super) struct PolicyInputs<'a> {
    pub(super) nameserver: &'a Nameserver,
    pub(super) namespaces: &'a Namespaces,
    pub(super) settings: &'a Settings,
    pub(super) host: &'a HostNetwork,
    pub(super) network: &'a Network,
}

impl PolicyInputs<'_> {
    /// With a seat, the policy selects the pool's pods too, and allows them this workspace's stub servers. It has a
    /// rule for the seat's port only while that is closed, or the pool's own policy has yet to open it.
    pub(super) fn policy(&self, seat: Option<Seat>) -> Desired {
        let Nameserver { dedicated, traffic, .. } = self.nameserver;
        let is_open_in_pool = seat.is_some() && self.is_open_to_anyone() && self.nameserver.is_open_in_pool();
        let own_port = |seat: Seat| if is_open_in_pool { None } else { Some(seat.port) };
        let for_dedicated_pods = |pods, seat_port: Option<u16>| {
            let dns = self.dns_ingress(traffic.ports.iter().copied().chain(seat_port));
            let ingress = dns.into_iter().chain([http_ingress(&dedicated.namespace, self.network)]);
            rules::policy(pods, ingress.collect(), egress(traffic, self.host, self.network))
        };
        let policy = match seat {
            None => for_dedicated_pods(pod_template::selector(&dedicated.name), None),
            Some(seat) if self.nameserver.may_have_dedicated_pods() => {
                let both = Expression::In("app".into(), [dedicated.name.clone(), seat.pool.to_string()].into());
                for_dedicated_pods(selector::to_api(both.into()), own_port(seat))
            }
            Some(seat) => {
                let pool = pod_template::selector(&seat.pool.to_string());
                let dns = own_port(seat).and_then(|port| self.dns_ingress([port]));
                rules::policy(pool, Vec::from_iter(dns), to_stub_servers(traffic, self.host))
            }
        };
        dedicated.desired(&policy).annotate_some(labels::OPEN_IN_POOL, is_open_in_pool.then_some("true"))
    }

    /// Whether the policy is as it should be. Without it, a port in a pool is closed.
    pub(super) fn is_in_place(&self, seat: Option<Seat>) -> bool {
        let existing = self.nameserver.objects.get(Kind::NetworkPolicy);
        existing.is_some_and(|existing| self.policy(seat).write(Some(&existing.live)).is_none())
    }

    fn dns_ingress(&self, ports: impl IntoIterator<Item = u16>) -> Option<Ingress> {
        let ports = Some(rules::ports(DNS, BTreeSet::from_iter(ports)));
        if self.is_open_to_anyone() {
            return Some(Ingress { from: None, ports });
        }
        // With no members there is no name left to hide, and pods that stayed behind still need the internet's.
        let former = || rules::namespaces(self.namespaces.former.iter().map(String::as_str));
        let clients = rules::workspace(self.namespaces).or_else(former)?;
        Some(Ingress { from: Some(vec![clients]), ports })
    }

    /// A policy that is closed stays so while a pod may still serve a stub zone that the settings have dropped.
    fn is_open_to_anyone(&self) -> bool {
        if self.settings.clients == Clients::Workspace {
            return false;
        }
        let wanted = Vec::from_iter(self.settings.server.stub_servers());
        let present = self.nameserver.present_settings();
        let mut served = present.iter().flat_map(|settings| settings.stub_servers());
        let serves_only_wanted = served.all(|stub| wanted.contains(&stub));
        match self.nameserver.objects.live(Kind::NetworkPolicy) {
            None => serves_only_wanted,
            Some(policy) => {
                (serves_only_wanted && freshness::knows_all_settings(self.nameserver)) || policy.admits_anyone()
            }
        }
    }
}

/// One rule opens all of a pool's ports but the closed ones. AWS's plugin keeps only 24 ports or ranges for a source.
pub(super) fn of_pool(pool: &PoolSnapshot) -> Desired {
    let PoolSnapshot { backend, traffic, host, flags, .. } = pool;
    let closed = pool.claims.iter().filter(|claim| claim.is_closed).map(|claim| claim.port).collect();
    let dns = Ingress { from: None, ports: Some(rules::ports_but(PORTS, &closed)) };
    let ingress = vec![dns, http_ingress(&backend.namespace, &flags.network)];
    backend.desired(&rules::policy(
        pod_template::selector(&backend.name),
        ingress,
        egress(traffic, host, &flags.network),
    ))
}

fn http_ingress(sync_target: &str, network: &Network) -> Ingress {
    // The manager asks each pod which mapping it holds.
    let manager = rules::pods(sync_target, selector::matching("app.kubernetes.io/name", names::MANAGER));
    let readers = network.metrics_peers.iter().cloned().chain([manager]);
    Ingress { from: Some(readers.collect()), ports: Some(rules::ports(&["TCP"], [HTTP_PORT])) }
}

fn to_stub_servers(traffic: &Traffic, host: &HostNetwork) -> Vec<Egress> {
    let services = traffic.server_pods.iter().filter(|(server, _)| traffic.stub_servers.contains(server));
    let to_pods = services.map(|(_, pods)| rules::to_service_pods(pods));
    to_pods.chain(to_servers(host, traffic.stub_servers.clone())).collect()
}

fn egress(traffic: &Traffic, host: &HostNetwork, network: &Network) -> Vec<Egress> {
    let mut addresses = traffic.servers();
    let mut egress: Vec<_> = traffic.server_pods.values().map(rules::to_service_pods).collect();
    if traffic.uses_resolv_conf {
        addresses.extend(&host.dns_addresses);
        egress.extend(host.dns_pods.iter().map(rules::to_service_pods));
        if host.dns_pods.is_empty() && host.dns_addresses.is_empty() {
            // We found no host DNS. A policy that guessed would take the workspace's DNS down.
            egress.push(Egress { to: None, ports: Some(rules::ports(DNS, [53])) });
        }
    }
    egress.extend(to_servers(host, addresses));
    egress.extend(to_api_server(host, network));
    if let Some(managers) = &host.callers_service {
        egress.push(rules::to_service_pods(&managers.pods));
        egress.extend(rules::to_addresses(&["TCP"], [managers.address]));
    }
    egress
}

/// Cilium matches no node by `ipBlock`, so a server that listens on a node is allowed by its port alone.
fn to_servers(host: &HostNetwork, servers: BTreeSet<SocketAddr>) -> Vec<Egress> {
    let on_nodes = servers.iter().filter(|server| host.is_on_a_node(server.ip()));
    let ports = BTreeSet::from_iter(on_nodes.map(SocketAddr::port));
    let mut egress = rules::to_addresses(DNS, servers);
    if !ports.is_empty() {
        egress.push(Egress { to: None, ports: Some(rules::ports(DNS, ports)) });
    }
    egress
}

fn to_api_server(host: &HostNetwork, network: &Network) -> Vec<Egress> {
    let addresses = host.api_addresses.iter().copied();
    if network.api_server_by_port || host.has_cilium {
        let ports: BTreeSet<_> = addresses.map(|address| address.port()).chain([443]).collect();
        return vec![Egress { to: None, ports: Some(rules::ports(&["TCP"], ports)) }];
    }
    rules::to_addresses(&["TCP"], addresses)
}

#[cfg(test)]
mod tests {
    use daemon::watch::Change;
    use serde_json::json;

    use super::*;
    use crate::{
        fixture::Cluster,
        index::Event,
        model::{
            pod::PodRow,
            report::{Report, Reports},
            server::parse_live,
            snapshot::Snapshot,
        },
        plan::inputs,
    };

    fn is_open(snapshot: &Snapshot) -> bool {
        inputs::nameserver_policy(snapshot).policy(None).body["spec"]["ingress"][0]["from"].is_null()
    }

    #[test]
    fn anyone_may_ask_unless_the_settings_or_a_stub_zone_of_the_workspaces_own_say_otherwise() {
        let stubs = json!({"corp": ["192.0.2.1"]});
        for (flags, spec, open) in [
            ("", json!({}), true),
            ("--stub-zone=corp=192.0.2.1", json!({}), true),
            ("--clients=Workspace", json!({}), false),
            ("--clients=Workspace", json!({"clients": "Anyone"}), true),
            ("", json!({"clients": "Workspace"}), false),
            ("", json!({"stubZones": stubs}), false),
            ("", json!({"stubZones": stubs, "clients": "Anyone"}), true),
        ] {
            let mut cluster = Cluster::new(flags);
            cluster.namespace("h1", "a", "shop", json!({}));
            cluster.resource("a", json!({"spec": spec}));
            assert_eq!(is_open(&cluster.snapshot("a")), open, "{flags} {spec}");
        }
    }

    #[test]
    fn a_closed_policy_opens_only_when_no_pod_serves_a_dropped_stub_zone() {
        for (rule, open) in [(json!({"from": [{}]}), false), (json!({}), true)] {
            let mut cluster = Cluster::new("");
            cluster.namespace("h1", "a", "shop", json!({}));
            cluster.object(Kind::NetworkPolicy, "a", json!({"spec": {"ingress": [rule]}}));
            let mut snapshot = cluster.snapshot("a");
            assert!(is_open(&snapshot));
            snapshot.nameserver.dedicated.pods = vec![PodRow { name: "p".into(), ..PodRow::default() }];
            let settings = parse_live(Some(r#"{"stubZones": {"corp": ["::1"]}}"#));
            snapshot.nameserver.reports =
                Reports::from([("p".into(), Report { settings: settings.map(Into::into), ..Report::default() })])
                    .into();
            assert_eq!(is_open(&snapshot), open, "{rule}");
        }
    }

    #[test]
    fn what_listens_on_a_node_is_allowed_by_its_port_alone() {
        let daemon_set = |app: &str, host_network: bool| {
            let pod = json!({"hostNetwork": host_network, "containers": [{"args": ["-localip", "198.51.100.10"]}]});
            let metadata = json!({"name": app, "labels": {"k8s-app": app}});
            Some(json!({"metadata": metadata, "spec": {"template": {"spec": pod}}}))
        };
        for (case, flags, daemon_set, by_port) in [
            ("pods", "", None, ""),
            ("a cache on the pod network", "", daemon_set("node-local-dns", false), ""),
            ("a cache on the host network", "", daemon_set("node-local-dns", true), "53 53"),
            ("a link-local address", "--host-dns-address=169.254.10.10", None, "53 53"),
            ("a link-local upstream", "--upstream=169.254.10.10:54", None, "54 54"),
            ("Cilium", "", daemon_set("cilium", true), "443"),
        ] {
            let mut cluster = Cluster::new(flags);
            cluster.namespace("h1", "a", "shop", json!({}));
            let metadata = json!({"namespace": "kube-system", "name": "kube-dns"});
            cluster.service(json!({"metadata": metadata, "spec": {"clusterIPs": ["10.96.0.10"]}}));
            if let Some(daemon_set) = daemon_set {
                cluster.0.apply(Event::NodeAgent(Change::Put(serde_json::from_value(daemon_set).unwrap())));
            }
            let Snapshot { nameserver, installation, .. } = cluster.snapshot("a");
            let rules = egress(&nameserver.traffic, &installation.host, &installation.flags.network)
                .into_iter()
                .filter(|rule| rule.to.is_none());
            let ports = rules.flat_map(|rule| rule.ports.unwrap()).map(|port| json!(port.port).to_string());
            assert_eq!(Vec::from_iter(ports).join(" "), by_port, "{case}");
        }
    }
}
