//! The pieces of NetworkPolicy rules. An empty list of peers or ports would allow everything, so none is ever written.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use kube::core::Expression;
use serde_json::{Value, json};

use crate::{
    index::{host::Backends, snapshot::Snapshot},
    labels, selector,
};

pub(super) const DNS: &[&str] = &["UDP", "TCP"];

pub(super) fn ports(protocols: &[&str], numbers: impl IntoIterator<Item = u16>) -> Vec<Value> {
    numbers
        .into_iter()
        .flat_map(|port| protocols.iter().map(move |protocol| json!({"protocol": protocol, "port": port})))
        .collect()
}

pub(super) fn address(address: IpAddr) -> Value {
    json!({"ipBlock": {"cidr": IpNet::from(address).to_string()}})
}

pub(super) fn namespaces<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Value> {
    let names: BTreeSet<_> = names.into_iter().map(str::to_owned).collect();
    (!names.is_empty()).then(
        || json!({"namespaceSelector": selector::to_api(Expression::In(labels::NAMESPACE_NAME.into(), names).into())}),
    )
}

/// The workspace's namespaces: by their labels where those suffice, so that a new one needs no write.
pub(super) fn workspace(snapshot: &Snapshot) -> Option<Value> {
    match snapshot.settings.rules.members_of(&snapshot.workspace.name, &snapshot.home.namespace) {
        Some(members)
            if !snapshot.members.is_empty() && snapshot.members.iter().all(|member| member.broken.is_none()) =>
        {
            Some(json!({"namespaceSelector": selector::to_api(members)}))
        }
        _ => namespaces(snapshot.members.iter().map(|member| member.host())),
    }
}

/// Both selectors in one peer, so that they are ANDed.
pub(super) fn pods(namespace: &str, selector: Value) -> Value {
    json!({
        "namespaceSelector": {"matchLabels": {labels::NAMESPACE_NAME: namespace}},
        "podSelector": {"matchLabels": selector},
    })
}

/// A Service without ports stands for all of them.
pub(super) fn to_backends(backends: &Backends) -> Value {
    let ports: Vec<_> =
        backends.ports.iter().map(|(protocol, port)| json!({"protocol": protocol, "port": port})).collect();
    json!({"to": [pods(&backends.namespace, json!(backends.selector))], "ports": ports})
}

/// One egress rule for each port.
pub(super) fn to_addresses(protocols: &[&str], addresses: impl IntoIterator<Item = SocketAddr>) -> Vec<Value> {
    let mut by_port = BTreeMap::<u16, BTreeSet<IpAddr>>::new();
    addresses.into_iter().for_each(|server| _ = by_port.entry(server.port()).or_default().insert(server.ip()));
    let rule = |(port, ips): (u16, BTreeSet<IpAddr>)| {
        let to: Vec<_> = ips.into_iter().map(address).collect();
        json!({"to": to, "ports": ports(protocols, [port])})
    };
    by_port.into_iter().map(rule).collect()
}
