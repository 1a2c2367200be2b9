//! The finding for a policy's fault, with the rule that mends it in the policy's own dialect.
//!
//! A rule picks the label that all nameserver pods have, and lists the dedicated port and the pools' whole range. So it
//! holds in both modes, and through a move.

use serde_json::{Value, json};

use super::{
    ends::{Home, NAMESERVER_LABEL},
    judge::{Fault, Harm},
    policy::{Dialect, ORDINARY_ORDER, Policy, Tier},
};
use crate::{
    diagnose::finding::Finding,
    model::{labels::NAMESPACE_NAME, pool::PORTS, problem::Reason},
};

const PROTOCOLS: [&str; 2] = ["UDP", "TCP"];
const RULE_NAME: &str = "workspace-dns";
/// Cilium's limit for one entry of `toPorts`.
const MOST_CILIUM_PORTS: usize = 40;
const PIN_THE_MODE: &str = "Cilium's DNS rules take no range of ports, so also set `mode: Dedicated` in the \
    WorkspaceDNS of each workspace whose pods they select";

pub(super) fn finding(harm: Harm, fault: &Fault<'_>, home: &Home) -> Finding {
    let finding = match harm {
        Harm::CutsPodOff => for_cut_off_pods(fault, home),
        Harm::CutsNameserverOff => for_cut_off_nameservers(fault, home),
        Harm::MissesAnswers => for_missed_answers(fault, home),
    };
    finding.about([&fault.policy.name]).only_warning_if(!fault.is_acute)
}

/// The egress that leads an ordinary policy's pods to the nameservers in `sync_target`, whose dedicated port is `port`.
pub(in crate::diagnose::doctor) fn ordinary_egress(sync_target: &str, port: u16) -> Value {
    let home = Home { name: sync_target.into(), port, ..Home::default() };
    json!({"egress": [{"to": [nameserver_pods(&home)], "ports": ordinary_ports(&home)}]})
}

fn for_cut_off_pods(fault: &Fault<'_>, home: &Home) -> Finding {
    let dialect = fault.policy.dialect;
    let message = if fault.is_acute {
        "under these policies, pods cannot reach their workspace's nameserver"
    } else {
        "under these policies, pods cannot reach their workspace's nameserver after a change of mode, or over TCP"
    };
    let remedy = match dialect {
        Dialect::CiliumDenials => narrow_denials(home),
        Dialect::Cilium if fault.proxied_names.is_some() => format!("add this to the egress of each; {PIN_THE_MODE}"),
        Dialect::Cilium | Dialect::Ordinary => "add this to the egress of each".into(),
        _ => "put this first in the egress of each".into(),
    };
    let reason = if dialect == Dialect::Ordinary { Reason::PolicyBlocksDNS } else { Reason::OtherPolicyBlocksDNS };
    Finding::error(reason, message, remedy).adding(egress(fault, home))
}

fn narrow_denials(home: &Home) -> String {
    let (key, value) = NAMESERVER_LABEL;
    format!(
        "no rule outranks a denial in Cilium, so narrow the deny rules until they spare the pods labelled \
         {key}={value} in namespace {}: their ports {} and {} to {}, and their queries to the host's DNS",
        home.name,
        home.port,
        PORTS.start(),
        PORTS.end()
    )
}

fn for_cut_off_nameservers(fault: &Fault<'_>, home: &Home) -> Finding {
    let message = "these policies outrank a nameserver's own, and keep it from its pods or from the host's DNS";
    let policy = fault.policy;
    let exemption = match policy.dialect {
        Dialect::Calico => Some(calico_exemption(policy, home)),
        // No priority comes before 0.
        Dialect::Admin | Dialect::Cluster { .. } if policy.order >= 1.0 => Some(admin_exemption(policy, home)),
        _ => None,
    };
    let remedy = match policy.dialect {
        _ if exemption.is_some() => "create this policy, which comes before them".into(),
        Dialect::CiliumDenials => narrow_denials(home),
        _ => format!("leave namespace {} out of their subject", home.name),
    };
    Finding::error(Reason::PolicyBlocksNameserver, message, remedy).adding(exemption)
}

fn for_missed_answers(fault: &Fault<'_>, home: &Home) -> Finding {
    let found = |message: &str, remedy: &str| Finding::error(Reason::PolicyLearnsFromHostDNS, message, remedy);
    match fault.policy.dialect {
        Dialect::Cilium => found(
            "the DNS rules of these policies do not cover a workspace's nameserver in every mode, and where they do \
             not, Cilium filters no query and learns no address for toFQDNs",
            &format!("see that the egress of each has this; {PIN_THE_MODE}"),
        )
        .adding(egress(fault, home)),
        Dialect::Calico => {
            let servers = fault.nameservers.iter().map(|name| format!("k8s-service:{}/{name}", home.name));
            found(
                "these policies allow by domain, and Calico learns addresses only from the DNS servers that it trusts",
                "add these to the FelixConfiguration named default, and keep the host's DNS in the list, which unless \
                 set is k8s-service:kube-dns",
            )
            .adding(json!({"dnsTrustedServers": Vec::from_iter(servers)}))
        }
        Dialect::Gke => found(
            "these policies allow by name, and GKE learns addresses from no server but the cluster's own DNS",
            "allow those addresses by ipBlock in a NetworkPolicy, or keep the namespace out of workspaces",
        ),
        _ => found(
            "these policies allow by domainNames, whose addresses a network plugin may learn only from the host's DNS",
            "try one of those names from a member's pod, and if it is blocked, allow its addresses by networks",
        ),
    }
}

/// The egress rules that lead to the nameservers.
fn egress(fault: &Fault<'_>, home: &Home) -> Option<Value> {
    let rules = match fault.policy.dialect {
        Dialect::Ordinary => return Some(ordinary_egress(&home.name, home.port)),
        Dialect::Cilium => json!([cilium_rule(fault, home)]),
        Dialect::Calico => {
            let (key, value) = NAMESERVER_LABEL;
            let destination = json!({
                "namespaceSelector": format!("projectcalico.org/name == '{}'", home.name),
                "selector": format!("{key} == '{value}'"),
                "ports": calico_ports(home),
            });
            calico_rules(&destination)
        }
        Dialect::Admin | Dialect::Cluster { .. } => json!([admin_rule(fault.policy.dialect, home)]),
        Dialect::CiliumDenials | Dialect::Gke => return None,
    };
    Some(json!({"egress": rules}))
}

fn nameserver_pods(home: &Home) -> Value {
    let (key, value) = NAMESERVER_LABEL;
    json!({
        "namespaceSelector": {"matchLabels": {NAMESPACE_NAME: home.name}},
        "podSelector": {"matchLabels": {key: value}},
    })
}

/// The entries that `of_protocol` gives for UDP, and then those for TCP.
fn for_both_protocols(of_protocol: impl Fn(&str) -> [Value; 2]) -> Vec<Value> {
    PROTOCOLS.into_iter().flat_map(of_protocol).collect()
}

fn ordinary_ports(home: &Home) -> Vec<Value> {
    for_both_protocols(|protocol| {
        [
            json!({"protocol": protocol, "port": home.port}),
            json!({"protocol": protocol, "port": PORTS.start(), "endPort": PORTS.end()}),
        ]
    })
}

fn cilium_rule(fault: &Fault<'_>, home: &Home) -> Value {
    let (key, value) = NAMESERVER_LABEL;
    let pods = json!({"matchLabels": {"k8s:io.kubernetes.pod.namespace": home.name, format!("k8s:{key}"): value}});
    let single = |port: &u16| json!({"port": port.to_string(), "protocol": "ANY"});
    let range = json!({"port": PORTS.start().to_string(), "endPort": PORTS.end(), "protocol": "ANY"});
    let Some(names) = fault.proxied_names else {
        return json!({"toEndpoints": [pods], "toPorts": [{"ports": [single(&home.port), range]}]});
    };
    let proxied = Vec::from_iter([&home.port].into_iter().chain(&fault.seat_ports).map(single));
    let entries = proxied.chunks(MOST_CILIUM_PORTS).map(|ports| json!({"ports": ports, "rules": {"dns": names}}));
    let mut to_ports = Vec::from_iter(entries);
    // The range cannot go through the proxy, so it would be a way around a rule that allows only some names.
    if names.as_array().into_iter().flatten().any(|name| name["matchPattern"] == "*") {
        to_ports.push(json!({"ports": [range]}));
    }
    json!({"toEndpoints": [pods], "toPorts": to_ports})
}

fn calico_ports(home: &Home) -> Value {
    json!([home.port, format!("{}:{}", PORTS.start(), PORTS.end())])
}

fn calico_rules(destination: &Value) -> Value {
    json!(PROTOCOLS.map(|protocol| json!({"action": "Allow", "protocol": protocol, "destination": destination})))
}

fn admin_rule(dialect: Dialect, home: &Home) -> Value {
    let action = if dialect == Dialect::Admin { "Allow" } else { "Accept" };
    let mut rule = json!({"name": RULE_NAME, "action": action, "to": [{"pods": nameserver_pods(home)}]});
    if dialect == (Dialect::Cluster { has_ports: false }) {
        let ports = [json!({"number": home.port}), json!({"range": {"start": PORTS.start(), "end": PORTS.end()}})];
        let of_protocol =
            |protocol: &str| ports.each_ref().map(|port| json!({protocol.to_lowercase(): {"destinationPort": port}}));
        rule["protocols"] = json!(for_both_protocols(of_protocol));
    } else {
        rule["ports"] = json!(for_both_protocols(|protocol| {
            [
                json!({"portNumber": {"protocol": protocol, "port": home.port}}),
                json!({"portRange": {"protocol": protocol, "start": PORTS.start(), "end": PORTS.end()}}),
            ]
        }));
    }
    rule
}

/// A rule in the blocking policy would open these ports on all of its pods, so the nameservers get a policy apart.
/// It passes, which leaves it to each nameserver's own NetworkPolicy who may ask.
fn admin_exemption(blocker: &Policy, home: &Home) -> Value {
    let anywhere = json!([{"namespaces": {}}, {"networks": ["0.0.0.0/0", "::/0"]}]);
    let mut spec = json!({
        "priority": blocker.order as i64 - 1,
        "subject": {"pods": nameserver_pods(home)},
        "ingress": [{"name": RULE_NAME, "action": "Pass", "from": [{"namespaces": {}}]}],
        "egress": [{"name": RULE_NAME, "action": "Pass", "to": anywhere}],
    });
    let mut kind = "AdminNetworkPolicy";
    if blocker.dialect != Dialect::Admin {
        kind = "ClusterNetworkPolicy";
        spec["tier"] = json!("Admin");
    }
    json!({"apiVersion": blocker.api_version, "kind": kind, "metadata": {"name": RULE_NAME}, "spec": spec})
}

fn calico_exemption(blocker: &Policy, home: &Home) -> Value {
    let (key, value) = NAMESERVER_LABEL;
    // In the default tier, passing would skip the nameserver's own NetworkPolicy, and with it all of its limits.
    let (ingress, egress) = if blocker.tier == Tier::ordinary() {
        (calico_rules(&json!({"ports": calico_ports(home)})), calico_rules(&json!({"ports": [53, 5353]})))
    } else {
        (json!([{"action": "Pass"}]), json!([{"action": "Pass"}]))
    };
    let tier = &blocker.tier.name;
    json!({
        "apiVersion": "projectcalico.org/v3",
        "kind": "NetworkPolicy",
        "metadata": {"namespace": home.name, "name": format!("{tier}.{RULE_NAME}")},
        "spec": {
            "tier": tier,
            "order": blocker.order.min(ORDINARY_ORDER) - 1.0,
            "selector": format!("{key} == '{value}'"),
            "types": ["Ingress", "Egress"],
            "ingress": ingress,
            "egress": egress,
        },
    })
}
