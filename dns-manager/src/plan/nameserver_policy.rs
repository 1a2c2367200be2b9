//! The nameserver's own NetworkPolicy: DNS in from its workspace, and out to its upstreams and the API server.

use std::{collections::BTreeSet, net::SocketAddr};

use serde_json::{Value, json};

use super::{
    nameserver,
    rules::{self, DNS},
    server_args::{self, ServerArgs},
};
use crate::{
    index::snapshot::Snapshot,
    object::{Desired, Kind},
    settings::HTTP_PORT,
};

/// What the nameserver's pods need: those that the settings call for, and those that still run on older ones.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) listen_ports: BTreeSet<u16>,
    /// The upstreams and stub servers that flags name.
    pub(crate) servers: BTreeSet<SocketAddr>,
    uses_resolv_conf: bool,
}

impl Traffic {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let wanted = ServerArgs::read(&server_args::write("", &snapshot.settings.nameserver, &snapshot.spec));
        let mut traffic = Self::default();
        for args in snapshot.pods.iter().map(|pod| &pod.args).chain([&wanted]) {
            traffic.listen_ports.insert(args.port());
            traffic.uses_resolv_conf |= args.upstreams.is_empty();
            traffic.servers.extend(args.upstreams.iter().chain(args.stub_zones.iter().map(|(_, server)| server)));
        }
        traffic
    }
}

pub(crate) fn policy(snapshot: &Snapshot) -> Desired {
    let traffic = Traffic::of(snapshot);
    // With no members there is no name left to hide, and pods that stayed behind still need the internet's.
    let clients = rules::workspace(snapshot).or_else(|| rules::namespaces(snapshot.former.iter().map(String::as_str)));
    let mut ingress = Vec::from_iter(
        clients.map(|peer| json!({"from": [peer], "ports": rules::ports(DNS, traffic.listen_ports.iter().copied())})),
    );
    let scrapers = &snapshot.settings.network.metrics_peers;
    if !scrapers.is_empty() {
        ingress.push(json!({"from": scrapers, "ports": rules::ports(&["TCP"], [HTTP_PORT])}));
    }
    let spec = json!({
        "podSelector": {"matchLabels": {"app": snapshot.workspace.object_name}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": ingress,
        "egress": egress(snapshot, &traffic),
    });
    nameserver::object(snapshot, Kind::NetworkPolicy, json!({"spec": spec}))
}

fn egress(snapshot: &Snapshot, traffic: &Traffic) -> Vec<Value> {
    let host = &snapshot.host;
    let mut servers = traffic.servers.clone();
    let mut egress: Vec<_> = snapshot.server_pods.values().map(rules::to_backends).collect();
    if traffic.uses_resolv_conf {
        servers.extend(&host.dns_addresses);
        egress.extend(host.dns_pods.iter().map(rules::to_backends));
        if host.dns_pods.is_empty() && host.dns_addresses.is_empty() {
            // We found no host DNS. A policy that guessed would take the workspace's DNS down.
            egress.push(json!({"ports": rules::ports(DNS, [53])}));
        }
    }
    egress.extend(rules::to_addresses(DNS, servers));
    egress.extend(to_api_server(snapshot));
    egress
}

fn to_api_server(snapshot: &Snapshot) -> Vec<Value> {
    let addresses = snapshot.host.api_addresses.iter().copied();
    if snapshot.settings.network.api_server_by_port {
        let ports: BTreeSet<_> = addresses.map(|address| address.port()).chain([443]).collect();
        return vec![json!({"ports": rules::ports(&["TCP"], ports)})];
    }
    rules::to_addresses(&["TCP"], addresses)
}
