//! The pieces of NetworkPolicy rules. An empty list of peers or ports would allow everything, so none is ever written.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{
        IPBlock, NetworkPolicy, NetworkPolicyEgressRule as Egress, NetworkPolicyIngressRule as Ingress,
        NetworkPolicyPeer as Peer, NetworkPolicyPort, NetworkPolicySpec,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Expression, Selector};

use crate::model::{host::ServicePods, labels, selector, snapshot::Namespaces};

pub(super) const DNS: &[&str] = &["UDP", "TCP"];

/// A policy that limits both directions for the pods that it selects.
pub(super) fn policy(pods: LabelSelector, ingress: Vec<Ingress>, egress: Vec<Egress>) -> NetworkPolicy {
    let spec = NetworkPolicySpec {
        pod_selector: Some(pods),
        policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
        ingress: Some(ingress),
        egress: Some(egress),
    };
    NetworkPolicy { spec: Some(spec), ..NetworkPolicy::default() }
}

pub(super) fn port(protocol: &str, port: IntOrString) -> NetworkPolicyPort {
    NetworkPolicyPort { protocol: Some(protocol.into()), port: Some(port), end_port: None }
}

pub(super) fn ports(protocols: &[&str], numbers: impl IntoIterator<Item = u16>) -> Vec<NetworkPolicyPort> {
    let with_each_protocol =
        |number: u16| protocols.iter().map(move |protocol| port(protocol, IntOrString::Int(number.into())));
    numbers.into_iter().flat_map(with_each_protocol).collect()
}

/// The UDP and TCP ports of `all`, but for the `closed` ones, in as few ranges as can be.
pub(super) fn ports_but(all: RangeInclusive<u16>, closed: &BTreeSet<u16>) -> Vec<NetworkPolicyPort> {
    let mut first = i32::from(*all.start());
    let mut open = Vec::new();
    for gap in closed.range(all.clone()).map(|port| i32::from(*port)).chain([i32::from(*all.end()) + 1]) {
        if first < gap {
            let range = |protocol: &&str| NetworkPolicyPort {
                end_port: Some(gap - 1),
                ..port(protocol, IntOrString::Int(first))
            };
            open.extend(DNS.iter().map(range));
        }
        first = gap + 1;
    }
    open
}

pub(super) fn block(cidr: IpNet, except: impl IntoIterator<Item = IpNet>) -> Peer {
    let except = Some(Vec::from_iter(except.into_iter().map(|cidr| cidr.to_string()))).filter(|all| !all.is_empty());
    Peer { ip_block: Some(IPBlock { cidr: cidr.to_string(), except }), ..Peer::default() }
}

pub(super) fn address(address: IpAddr) -> Peer {
    block(address.into(), [])
}

fn selected_namespaces(selector: Selector) -> Peer {
    Peer { namespace_selector: Some(selector::to_api(selector)), ..Peer::default() }
}

pub(super) fn namespaces<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Peer> {
    let names: BTreeSet<_> = names.into_iter().map(str::to_owned).collect();
    (!names.is_empty()).then(|| selected_namespaces(Expression::In(labels::NAMESPACE_NAME.into(), names).into()))
}

/// The workspace's namespaces: by their labels where those suffice, so that a new one needs no write.
pub(super) fn workspace(of_workspace: &Namespaces) -> Option<Peer> {
    let members = &of_workspace.members;
    let labels_suffice = !members.is_empty() && members.iter().all(|member| member.broken.is_none());
    match &of_workspace.selector {
        Some(selector) if labels_suffice => Some(selected_namespaces(selector.clone())),
        _ => namespaces(members.iter().map(|member| member.host())),
    }
}

/// Both selectors are in one peer, so that a pod must match both.
pub(super) fn pods(namespace: &str, pods: LabelSelector) -> Peer {
    let namespace = selector::matching(labels::NAMESPACE_NAME, namespace);
    Peer { namespace_selector: Some(namespace), pod_selector: Some(pods), ip_block: None }
}

/// A Service without ports stands for all of them.
pub(super) fn to_service_pods(behind: &ServicePods) -> Egress {
    let selector = LabelSelector { match_labels: Some(behind.selector.clone()), match_expressions: None };
    let ports = behind.ports.iter().map(|(protocol, target)| port(protocol, target.clone()));
    Egress { to: Some(vec![pods(&behind.namespace, selector)]), ports: Some(ports.collect()) }
}

/// One egress rule for each port.
pub(super) fn to_addresses(protocols: &[&str], addresses: impl IntoIterator<Item = SocketAddr>) -> Vec<Egress> {
    let mut by_port = BTreeMap::<u16, BTreeSet<IpAddr>>::new();
    for server in addresses {
        by_port.entry(server.port()).or_default().insert(server.ip());
    }
    let rule = |(port, ips): (u16, BTreeSet<IpAddr>)| Egress {
        to: Some(ips.into_iter().map(address).collect()),
        ports: Some(ports(protocols, [port])),
    };
    by_port.into_iter().map(rule).collect()
}
