//! Calico's NetworkPolicy and GlobalNetworkPolicy.

use anyhow::bail;
use serde_json::{Value, json};

use super::{
    calico_selector::{self, Of},
    fields::{self, Origin, each, items, texts},
};
use crate::diagnose::doctor::policies::{
    policy::{Action, Dialect, Numbers, Policy, Ports, Rule, Side, Tier},
    selector::{Field, Selector, Test},
};

pub(super) fn parse(origin: &Origin, object: &Value, tiers: &[Value]) -> anyhow::Result<Vec<Policy>> {
    let spec = &object["spec"];
    // Calico applies these to nodes alone.
    if spec["preDNAT"] == true || spec["doNotTrack"] == true {
        return Ok(Vec::new());
    }
    let subject = Selector::All(vec![
        selector(&spec["selector"], Of::Pod)?.unwrap_or(Selector::EVERYTHING),
        selector(&spec["namespaceSelector"], Of::Namespace)?.unwrap_or(Selector::EVERYTHING),
        selector(&spec["serviceAccountSelector"], Of::Account)?.unwrap_or(Selector::EVERYTHING),
    ]);
    let side = |name: &str, [own_end, peer_end]: [&str; 2]| {
        if !types(spec).iter().any(|listed| listed.eq_ignore_ascii_case(name)) {
            return Ok(Side::default());
        }
        let rules = each(&spec[name], |listed| rule(listed, own_end, peer_end, origin.namespace.as_deref()))?;
        anyhow::Ok(Side { isolates: true, rules: rules.into_iter().flatten().collect() })
    };
    Ok(vec![Policy {
        tier: tier(spec["tier"].as_str().unwrap_or_default(), tiers),
        order: spec["order"].as_f64().unwrap_or(f64::INFINITY),
        egress: side("egress", ["source", "destination"])?,
        ingress: side("ingress", ["destination", "source"])?,
        allows_by_name: items(&spec["egress"]).iter().any(|rule| !items(&rule["destination"]["domains"]).is_empty()),
        ..origin.policy(Dialect::Calico, subject)
    }])
}

/// The directions that a policy governs, as Calico fills them in where they are not given.
fn types(spec: &Value) -> Vec<String> {
    let given = texts(&spec["types"]);
    match (items(&spec["ingress"]), items(&spec["egress"])) {
        _ if !given.is_empty() => given,
        (_, []) => vec!["Ingress".into()],
        ([], _) => vec!["Egress".into()],
        _ => vec!["Ingress".into(), "Egress".into()],
    }
}

fn tier(name: &str, tiers: &[Value]) -> Tier {
    if name.is_empty() || name == Tier::ordinary().name {
        return Tier::ordinary();
    }
    let spec = tiers.iter().find(|tier| tier["metadata"]["name"] == name).map(|tier| &tier["spec"]);
    // Tiers are made to come before the default one, so that is where we put one that we could not read.
    let order = spec.map_or(0.0, |spec| spec["order"].as_f64().unwrap_or(f64::INFINITY));
    Tier { name: name.into(), order, passes: spec.is_some_and(|spec| spec["defaultAction"] == "Pass") }
}

/// `None` for a rule that decides nothing about a query.
fn rule(rule: &Value, own_end: &str, peer_end: &str, namespace: Option<&str>) -> anyhow::Result<Option<Rule>> {
    let action = match rule["action"].as_str() {
        Some("Allow") => Action::Allow,
        Some("Deny") => Action::Deny,
        Some("Pass") => Action::Pass,
        Some("Log") => return Ok(None),
        _ => bail!("a rule has an unknown action"),
    };
    // A query comes from a random port.
    if !items(&rule["source"]["ports"]).is_empty() {
        return Ok(None);
    }
    let of_protocol = |numbers| Ports { protocol: protocol(&rule["protocol"]), numbers };
    let listed = |list: &Value| Vec::from_iter(items(list).iter().map(numbers).map(of_protocol));
    let mut ports = listed(&rule["destination"]["ports"]);
    if ports.is_empty() {
        ports.push(of_protocol(Numbers::Any));
    }
    let mut except_ports = listed(&rule["destination"]["notPorts"]);
    except_ports
        .extend(protocol(&rule["notProtocol"]).map(|name| Ports { protocol: Some(name), numbers: Numbers::Any }));
    let family = match rule["ipVersion"].as_u64() {
        Some(4) => fields::block(&json!("0.0.0.0/0"))?,
        Some(6) => fields::block(&json!("::/0"))?,
        _ => Selector::EVERYTHING,
    };
    let peer = Selector::All(vec![family, entity(&rule[peer_end], namespace)?]);
    Ok(Some(Rule { subject: entity(&rule[own_end], namespace)?, except_ports, ..Rule::new(action, peer, ports) }))
}

fn protocol(protocol: &Value) -> Option<String> {
    match (fields::number(protocol), protocol.as_str()) {
        (Some(6), _) => Some("TCP".into()),
        (Some(17), _) => Some("UDP".into()),
        (Some(other), _) => Some(other.to_string()),
        (None, name) => name.map(str::to_owned),
    }
}

/// A number, a name, or `FIRST:LAST`.
fn numbers(port: &Value) -> Numbers {
    let range = port.as_str().and_then(|text| text.split_once(':'));
    match range.and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?)) {
        Some(range) => Numbers::Range(range),
        None => fields::numbers(port, &Value::Null),
    }
}

/// A rule's `source` or `destination`, without its ports.
fn entity(entity: &Value, own_namespace: Option<&str>) -> anyhow::Result<Selector> {
    if !items(&entity["domains"]).is_empty() {
        return Ok(Selector::NOTHING);
    }
    if let Some(name) = entity["services"]["name"].as_str() {
        let namespace = entity["services"]["namespace"].as_str().or(own_namespace).unwrap_or_default();
        return Ok(Selector::Behind((namespace.into(), name.into())));
    }
    let mut of_pods = Vec::from_iter(selector(&entity["selector"], Of::Pod)?);
    of_pods.extend(selector(&entity["serviceAccounts"]["selector"], Of::Account)?);
    let accounts = texts(&entity["serviceAccounts"]["names"]);
    if !accounts.is_empty() {
        of_pods.push(Selector::Label(Field::Account, Test::In(accounts)));
    }
    of_pods.extend(selector(&entity["notSelector"], Of::Pod)?.map(Selector::negated));
    // A rule that picks pods, and says nothing about namespaces, keeps to its policy's own.
    let namespaces = match selector(&entity["namespaceSelector"], Of::Namespace)? {
        None if !of_pods.is_empty() => own_namespace.map(Selector::in_namespace),
        given => given,
    };
    let mut parts = of_pods;
    parts.extend(namespaces);
    if !items(&entity["nets"]).is_empty() {
        parts.push(Selector::Any(each(&entity["nets"], fields::block)?));
    }
    parts.push(Selector::Any(each(&entity["notNets"], fields::block)?).negated());
    Ok(Selector::All(parts))
}

/// `None` if there is no text.
fn selector(text: &Value, of: Of) -> anyhow::Result<Option<Selector>> {
    let Some(text) = text.as_str().filter(|text| !text.trim().is_empty()) else { return Ok(None) };
    Ok(Some(Selector::All(vec![Selector::pods(), calico_selector::parse(text, of)?])))
}
