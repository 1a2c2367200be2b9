//! Kubernetes's own NetworkPolicy. What it allows can make up for what another kind of policy does not.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::fields::{self, each, items, texts};
use crate::diagnose::doctor::policies::{
    policy::{Action, Dialect, Policy, Ports, Rule, Side},
    selector::Selector,
};

/// The policy's egress. `companion` picks the pods to which a companion of it leads, if it has or will get one.
///
/// `blocks_pick` is what an `ipBlock` can pick at all, which under Cilium is no pod.
pub(in crate::diagnose::doctor::policies) fn parse(
    policy: &NetworkPolicy,
    companion: Option<Selector>,
    blocks_pick: &Selector,
) -> anyhow::Result<Policy> {
    let namespace = policy.namespace().unwrap_or_default();
    let spec = json!(policy.spec);
    let mut egress = Side::default();
    if texts(&spec["policyTypes"]).contains(&"Egress".into()) {
        egress = Side { isolates: true, rules: each(&spec["egress"], |listed| rule(listed, &namespace, blocks_pick))? };
        egress.rules.extend(companion.map(|nameservers| Rule::new(Action::Allow, nameservers, Vec::new())));
    }
    let name = format!("{namespace}/{}", policy.name_any());
    Ok(Policy {
        egress,
        ..Policy::new(name, Dialect::Ordinary, Some(namespace), fields::pod_selector(&spec["podSelector"])?)
    })
}

fn rule(rule: &Value, namespace: &str, blocks_pick: &Selector) -> anyhow::Result<Rule> {
    let peers = each(&rule["to"], |listed| peer(listed, namespace, blocks_pick))?;
    let peer = if peers.is_empty() { Selector::EVERYTHING } else { Selector::Any(peers) };
    let ports = |port: &Value| Ports {
        protocol: Some(port["protocol"].as_str().unwrap_or("TCP").into()),
        numbers: fields::numbers(&port["port"], &port["endPort"]),
    };
    Ok(Rule::new(Action::Allow, peer, items(&rule["ports"]).iter().map(ports).collect()))
}

fn peer(peer: &Value, namespace: &str, blocks_pick: &Selector) -> anyhow::Result<Selector> {
    if let Some(block) = peer.get("ipBlock") {
        return Ok(Selector::All(vec![blocks_pick.clone(), fields::block_with_exceptions(block)?]));
    }
    let namespaces = match peer.get("namespaceSelector") {
        Some(selector) => fields::namespace_selector(selector)?,
        None => Selector::in_namespace(namespace),
    };
    Ok(Selector::All(vec![namespaces, fields::pod_selector(&peer["podSelector"])?]))
}
