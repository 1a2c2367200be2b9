//! CiliumNetworkPolicy and CiliumClusterwideNetworkPolicy.

use serde_json::Value;

use super::fields::{self, Origin, each, items, texts};
use crate::diagnose::doctor::policies::{
    policy::{Action, Dialect, Policy, Ports, Rule, Side},
    selector::{Field, Selector},
};

const CLUSTER_NAME: &str = "io.cilium.k8s.policy.cluster";

pub(super) fn parse(origin: &Origin, object: &Value, _: &[Value]) -> anyhow::Result<Vec<Policy>> {
    let numbered = items(&object["specs"]).iter().enumerate();
    let specs = numbered.map(|(index, spec)| (format!("{} (specs[{index}])", origin.name), spec));
    let mut policies = Vec::new();
    for (name, spec) in specs.chain([(origin.name.clone(), &object["spec"])]) {
        // Without this selector, the policy is for nodes.
        let Some(subject) = spec.get("endpointSelector") else { continue };
        let empty = Policy { name, ..origin.policy(Dialect::Cilium, endpoints(subject, None)?) };
        let namespace = origin.namespace.as_deref();
        let [egress, egress_denials] = sides(spec, "egress", "to", namespace)?;
        let [ingress, ingress_denials] = sides(spec, "ingress", "from", namespace)?;
        let allows_by_name = items(&spec["egress"]).iter().any(|rule| !items(&rule["toFQDNs"]).is_empty());
        policies.push(Policy { egress, ingress, allows_by_name, ..empty.clone() });
        policies.push(Policy {
            dialect: Dialect::CiliumDenials,
            order: f64::NEG_INFINITY,
            egress: egress_denials,
            ingress: ingress_denials,
            ..empty
        });
    }
    Ok(policies)
}

/// What one direction allows, and what it denies. The names of its peers' fields start with `prefix`.
fn sides(spec: &Value, direction: &str, prefix: &str, namespace: Option<&str>) -> anyhow::Result<[Side; 2]> {
    let allowed = &spec[direction];
    let denied = &spec[format!("{direction}Deny")];
    let read = |list, action| anyhow::Ok(each(list, |rule| rules(rule, action, prefix, namespace))?.concat());
    let has_rules = !items(allowed).is_empty() || !items(denied).is_empty();
    let isolates = has_rules && spec["enableDefaultDeny"][direction] != false;
    Ok([
        Side { isolates, rules: read(allowed, Action::Allow)? },
        Side { isolates: false, rules: read(denied, Action::Deny)? },
    ])
}

/// One rule for each entry of `toPorts`, since each may have its own DNS rules.
fn rules(rule: &Value, action: Action, prefix: &str, namespace: Option<&str>) -> anyhow::Result<Vec<Rule>> {
    let peer = peers(rule, prefix, namespace)?;
    let port_rules = items(&rule["toPorts"]);
    if port_rules.is_empty() {
        // A rule that names nothing matches nothing: `egress: [{}]` is how one denies all.
        let peer = peer.filter(|_| items(&rule["icmps"]).is_empty());
        return Ok(Vec::from_iter(peer.map(|peer| Rule::new(action, peer, Vec::new()))));
    }
    let peer = peer.unwrap_or(Selector::EVERYTHING);
    let ports = |port: &Value| Ports {
        protocol: port["protocol"].as_str().filter(|name| !["", "ANY"].contains(name)).map(str::to_owned),
        numbers: fields::numbers(&port["port"], &port["endPort"]),
    };
    let of_ports = |port_rule: &Value| Rule {
        proxied_names: Some(&port_rule["rules"]["dns"]).filter(|names| !items(names).is_empty()).cloned(),
        ..Rule::new(action, peer.clone(), items(&port_rule["ports"]).iter().map(ports).collect())
    };
    Ok(port_rules.iter().map(of_ports).collect())
}

/// `None` if the rule has no field for peers.
fn peers(rule: &Value, prefix: &str, namespace: Option<&str>) -> anyhow::Result<Option<Selector>> {
    // Cilium knows a pod by its labels, so no block of addresses picks one.
    let outside = |blocks| Selector::All(vec![Selector::pods().negated(), Selector::Any(blocks)]);
    let mut peers = Vec::new();
    for (key, list) in rule.as_object().into_iter().flatten().filter(|(_, list)| list.is_array()) {
        peers.push(match key.strip_prefix(prefix) {
            Some("Endpoints") => Selector::Any(each(list, |selector| endpoints(selector, namespace))?),
            Some("Entities") => Selector::Any(texts(list).iter().map(|name| entity(name)).collect()),
            Some("Services") => Selector::Any(each(list, |listed| service(listed, namespace))?),
            Some("CIDR") => outside(each(list, fields::block)?),
            Some("CIDRSet") => {
                let sets = items(list).iter().filter(|set| set["cidr"].is_string());
                outside(sets.map(fields::block_with_exceptions).collect::<anyhow::Result<_>>()?)
            }
            Some("FQDNs" | "Groups" | "Nodes") => Selector::NOTHING,
            _ => continue,
        });
    }
    Ok(if peers.is_empty() { None } else { Some(Selector::Any(peers)) })
}

fn entity(name: &str) -> Selector {
    match name {
        "all" | "cluster" => Selector::EVERYTHING,
        "host" => Selector::pods().negated(),
        _ => Selector::NOTHING,
    }
}

fn service(service: &Value, own_namespace: Option<&str>) -> anyhow::Result<Selector> {
    if let Some(name) = service["k8sService"]["serviceName"].as_str() {
        let namespace = service["k8sService"]["namespace"].as_str().or(own_namespace).unwrap_or_default();
        return Ok(Selector::Behind((namespace.into(), name.into())));
    }
    // A DNS Service carries the label that it selects its pods by, so their labels stand in for its own.
    let by_labels = &service["k8sServiceSelector"];
    if !by_labels.is_object() {
        return Ok(Selector::NOTHING);
    }
    endpoints(&by_labels["selector"], by_labels["namespace"].as_str().filter(|name| !name.is_empty()))
}

/// A selector that says nothing about namespaces keeps to `own_namespace`.
fn endpoints(selector: &Value, own_namespace: Option<&str>) -> anyhow::Result<Selector> {
    let mut parts = vec![Selector::pods()];
    let mut names_a_namespace = false;
    for (key, test, must_pass) in fields::terms(selector)? {
        let key = ["k8s:", "any:"].iter().find_map(|source| key.strip_prefix(source)).unwrap_or(key);
        // We do not know the cluster's name in a mesh, and take the term to mean this one.
        if key == CLUSTER_NAME {
            continue;
        }
        let field = field(key);
        names_a_namespace |= matches!(field, Field::Namespace(_));
        parts.push(fields::term(field, test, must_pass));
    }
    if !names_a_namespace {
        parts.extend(own_namespace.map(Selector::in_namespace));
    }
    Ok(Selector::All(parts))
}

fn field(key: &str) -> Field {
    match (key, key.strip_prefix("io.cilium.k8s.namespace.labels.")) {
        (_, Some(label)) => Field::Namespace(label.into()),
        ("io.kubernetes.pod.namespace", _) => Field::namespace_name(),
        ("io.cilium.k8s.policy.serviceaccount", _) => Field::Account,
        // Such labels are on nodes and on the world, and a pod that is dressed for a selector must not get one.
        _ if key.contains(':') => Field::Namespace(key.into()),
        _ => Field::Pod(key.into()),
    }
}
