//! AdminNetworkPolicy, BaselineAdminNetworkPolicy, and ClusterNetworkPolicy, which replaces both.

use anyhow::{Context, bail};
use serde_json::Value;

use super::fields::{self, Origin, each, items};
use crate::diagnose::doctor::policies::{
    policy::{Action, Dialect, Numbers, Policy, Ports, Rule, Side, Tier},
    selector::Selector,
};

pub(super) fn parse(origin: &Origin, object: &Value, _: &[Value]) -> anyhow::Result<Vec<Policy>> {
    let spec = &object["spec"];
    let has_ports = items(&spec["egress"]).iter().chain(items(&spec["ingress"])).any(|rule| rule["ports"].is_array());
    let dialect = if origin.kind == "ClusterNetworkPolicy" { Dialect::Cluster { has_ports } } else { Dialect::Admin };
    let is_baseline = origin.kind == "BaselineAdminNetworkPolicy" || spec["tier"] == "Baseline";
    let side = |direction: &str, peers: &str| {
        anyhow::Ok(Side { isolates: false, rules: each(&spec[direction], |listed| rule(listed, peers))? })
    };
    let mut egress_peers = items(&spec["egress"]).iter().flat_map(|rule| items(&rule["to"]));
    Ok(vec![Policy {
        tier: if is_baseline { Tier::baseline() } else { Tier::admin() },
        order: spec["priority"].as_f64().unwrap_or_default(),
        egress: side("egress", "to")?,
        ingress: side("ingress", "from")?,
        allows_by_name: egress_peers.any(|peer| peer["domainNames"].is_array()),
        ..origin.policy(dialect, peer(&spec["subject"])?)
    }])
}

fn rule(rule: &Value, peers: &str) -> anyhow::Result<Rule> {
    let action = match rule["action"].as_str() {
        Some("Allow" | "Accept") => Action::Allow,
        Some("Deny") => Action::Deny,
        Some("Pass") => Action::Pass,
        _ => bail!("a rule has an unknown action"),
    };
    let ports = [each(&rule["ports"], port)?, each(&rule["protocols"], protocol)?].concat();
    Ok(Rule::new(action, Selector::Any(each(&rule[peers], peer)?), ports))
}

fn peer(peer: &Value) -> anyhow::Result<Selector> {
    let (kind, value) = peer.as_object().and_then(|fields| fields.iter().next()).context("a peer is empty")?;
    Ok(match kind.as_str() {
        "namespaces" => namespaces(value)?,
        "pods" => {
            Selector::All(vec![namespaces(&value["namespaceSelector"])?, fields::pod_selector(&value["podSelector"])?])
        }
        "networks" => Selector::Any(each(value, fields::block)?),
        // These pick no pod, and a node's own addresses are not the link-local one of its DNS cache.
        "nodes" | "domainNames" => Selector::NOTHING,
        _ => bail!("a peer is of an unknown kind"),
    })
}

/// The first releases had other fields here, which would read as a selector that picks everything.
fn namespaces(selector: &Value) -> anyhow::Result<Selector> {
    let mut keys = selector.as_object().context("a namespace selector is missing")?.keys();
    if keys.any(|key| key != "matchLabels" && key != "matchExpressions") {
        bail!("a namespace selector has an unknown field");
    }
    fields::namespace_selector(selector)
}

fn port(port: &Value) -> anyhow::Result<Ports> {
    if let Some(name) = port["namedPort"].as_str() {
        return Ok(Ports { protocol: None, numbers: Numbers::Named(name.into()) });
    }
    let given = port.get("portNumber").or(port.get("portRange")).context("a port is of an unknown kind")?;
    let numbers = fields::numbers(given.get("port").unwrap_or(&given["start"]), &given["end"]);
    Ok(Ports { protocol: Some(given["protocol"].as_str().unwrap_or("TCP").into()), numbers })
}

fn protocol(protocol: &Value) -> anyhow::Result<Ports> {
    if let Some(name) = protocol["destinationNamedPort"].as_str() {
        return Ok(Ports { protocol: None, numbers: Numbers::Named(name.into()) });
    }
    let (name, given) = protocol.as_object().and_then(|fields| fields.iter().next()).context("a protocol is empty")?;
    let port = &given["destinationPort"];
    let numbers = fields::numbers(port.get("number").unwrap_or(&port["range"]["start"]), &port["range"]["end"]);
    Ok(Ports { protocol: Some(name.clone()), numbers })
}
