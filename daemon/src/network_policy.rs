//! Reading NetworkPolicies: what their selectors pick, and whether their egress rules lead to a DNS server.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{IPBlock, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};

/// The label by which the API server lets selectors name a namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// An object's labels.
pub type Labels = BTreeMap<String, String>;
/// Some of `UDP` and `TCP`.
pub type Protocols = BTreeSet<&'static str>;

/// A server's port, which a rule may give by number or by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// `UDP` or `TCP`.
    pub protocol: &'static str,
    /// Its name in the pod's spec, which is empty if it has none.
    pub name: Cow<'static, str>,
    /// Its number.
    pub number: u16,
}

impl Port {
    /// A DNS server's UDP and TCP ports, under the names that both CoreDNS's pods and ours give them.
    pub fn dns(number: u16) -> [Self; 2] {
        [("UDP", "dns"), ("TCP", "dns-tcp")].map(|(protocol, name)| Self { protocol, name: name.into(), number })
    }

    /// The same ports where no pod's spec names them.
    pub fn unnamed_dns(number: u16) -> [Self; 2] {
        Self::dns(number).map(|port| Self { name: "".into(), ..port })
    }

    fn is_in(&self, listed: &NetworkPolicyPort) -> bool {
        listed.protocol.as_deref().unwrap_or("TCP") == self.protocol
            && match &listed.port {
                None => true,
                Some(IntOrString::String(name)) => *name == self.name,
                Some(IntOrString::Int(first)) => {
                    (*first..=listed.end_port.unwrap_or(*first)).contains(&self.number.into())
                }
            }
    }
}

/// A DNS server as a network plugin sees it. Most plugins judge a packet after its Service address has been replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// What selectors can match. `None` for a server that is not on the pod network.
    pub pod: Option<ServerPod>,
    /// What an `ipBlock` can match. `None` if that is not known, and then only a block of every address does.
    pub addresses: Option<Vec<IpAddr>>,
    /// Where it listens.
    pub ports: Vec<Port>,
}

/// What selectors see of a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerPod {
    /// The labels of the pod's namespace, with [`NAMESPACE_NAME`].
    namespace_labels: Labels,
    labels: Labels,
}

impl ServerPod {
    /// A pod with `labels`, in a namespace with that name and those labels.
    pub fn new(namespace: &str, namespace_labels: &Labels, labels: Labels) -> Self {
        let mut namespace_labels = namespace_labels.clone();
        namespace_labels.insert(NAMESPACE_NAME.into(), namespace.into());
        Self { namespace_labels, labels }
    }
}

impl Server {
    /// Whether a peer of a policy in `policy_namespace` picks this server.
    fn is_picked_by(&self, peer: &NetworkPolicyPeer, policy_namespace: &str) -> bool {
        if let Some(block) = &peer.ip_block {
            return match &self.addresses {
                Some(addresses) => addresses.iter().any(|address| holds(block, *address)),
                None => block.cidr.ends_with("/0") && block.except.as_ref().is_none_or(Vec::is_empty),
            };
        }
        let Some(pod) = &self.pod else { return false };
        let picks_namespace = match &peer.namespace_selector {
            Some(namespaces) => selects(namespaces, &pod.namespace_labels),
            None => pod.namespace_labels.get(NAMESPACE_NAME).is_some_and(|name| name == policy_namespace),
        };
        picks_namespace && peer.pod_selector.as_ref().is_none_or(|pods| selects(pods, &pod.labels))
    }
}

/// Whether a selector picks these labels. A malformed one picks nothing.
pub fn selects(selector: &LabelSelector, labels: &Labels) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// All that a policy lets its pods send. `None` if the policy does not limit egress, whatever rules it lists.
pub fn egress_rules(policy: &NetworkPolicySpec) -> Option<&[NetworkPolicyEgressRule]> {
    let limits_egress = policy.policy_types.iter().flatten().any(|direction| direction == "Egress");
    limits_egress.then(|| policy.egress.as_deref().unwrap_or_default())
}

/// The protocols over which the rules of a policy in `policy_namespace` lead to any of the servers.
pub fn protocols_reaching(rules: &[NetworkPolicyEgressRule], policy_namespace: &str, servers: &[Server]) -> Protocols {
    let mut protocols = Protocols::new();
    for rule in rules {
        for server in servers {
            if !any_or_empty(rule.to.as_deref(), |peer| server.is_picked_by(peer, policy_namespace)) {
                continue;
            }
            let is_allowed = |port: &&Port| any_or_empty(rule.ports.as_deref(), |listed| port.is_in(listed));
            protocols.extend(server.ports.iter().filter(is_allowed).map(|port| port.protocol));
        }
    }
    protocols
}

/// In a rule, an empty list allows everything.
fn any_or_empty<T>(list: Option<&[T]>, allows: impl Fn(&T) -> bool) -> bool {
    list.is_none_or(|list| list.is_empty() || list.iter().any(allows))
}

fn holds(block: &IPBlock, address: IpAddr) -> bool {
    let contains = |cidr: &String| cidr.parse::<IpNet>().is_ok_and(|cidr| cidr.contains(&address));
    contains(&block.cidr) && !block.except.iter().flatten().any(contains)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels(key: &str, value: &str) -> Labels {
        [(key.to_owned(), value.to_owned())].into()
    }

    #[test]
    fn a_rule_reaches_a_server_only_where_both_its_peers_and_its_ports_do() {
        let pod = ServerPod::new("kube-system", &labels("tier", "system"), labels("k8s-app", "kube-dns"));
        let servers = [
            Server { pod: Some(pod), addresses: Some(vec![[10, 244, 0, 2].into()]), ports: Port::dns(53).into() },
            Server { pod: None, addresses: Some(vec![[169, 254, 20, 10].into()]), ports: Port::unnamed_dns(53).into() },
        ];
        let udp = |port| json!([{"protocol": "UDP", "port": port}]);
        let namespace = |key: &str, value: &str| json!({"matchLabels": {key: value}});
        let by_name = namespace(NAMESPACE_NAME, "kube-system");
        let core_dns = json!({"matchLabels": {"k8s-app": "kube-dns"}});
        let block = |cidr: &str, except: &[&str]| json!([{"ipBlock": {"cidr": cidr, "except": except}}]);
        for (case, rule, expected) in [
            ("everything", json!({}), "TCP UDP"),
            ("port 53 anywhere", json!({"ports": udp(json!(53))}), "UDP"),
            ("a port without a protocol", json!({"ports": [{"port": 53}]}), "TCP"),
            ("a protocol without a port", json!({"ports": [{"protocol": "UDP"}]}), "UDP"),
            ("a range", json!({"ports": [{"protocol": "UDP", "port": 1, "endPort": 1024}]}), "UDP"),
            ("a port's name", json!({"ports": udp(json!("dns"))}), "UDP"),
            ("another port", json!({"ports": udp(json!(5353))}), ""),
            ("the namespace's name", json!({"to": [{"namespaceSelector": by_name}]}), "TCP UDP"),
            ("the namespace's label", json!({"to": [{"namespaceSelector": namespace("tier", "system")}]}), "TCP UDP"),
            ("a label that it lacks", json!({"to": [{"namespaceSelector": namespace("name", "kube-system")}]}), ""),
            ("its pods anywhere", json!({"to": [{"namespaceSelector": {}, "podSelector": core_dns}]}), "TCP UDP"),
            ("its label in the policy's namespace", json!({"to": [{"podSelector": core_dns}]}), ""),
            ("the pod network", json!({"to": block("10.244.0.0/16", &[])}), "TCP UDP"),
            ("a node-local cache", json!({"to": block("169.254.20.10/32", &[])}), "TCP UDP"),
            ("a name at the cache", json!({"to": block("169.254.0.0/16", &[]), "ports": udp(json!("dns"))}), ""),
            ("the outside", json!({"to": block("0.0.0.0/0", &["10.0.0.0/8", "169.254.0.0/16"])}), ""),
            ("the other family", json!({"to": block("::/0", &[])}), ""),
        ] {
            let protocols = protocols_reaching(&[serde_json::from_value(rule).unwrap()], "shop", &servers);
            assert_eq!(Vec::from_iter(protocols).join(" "), expected, "{case}");
        }
    }

    #[test]
    fn a_policy_for_ingress_alone_has_no_egress_rules_whatever_it_lists() {
        let spec = |types| serde_json::from_value(json!({"policyTypes": types, "egress": [{}]})).unwrap();
        assert_eq!(egress_rules(&spec(json!(["Ingress"]))), None);
        assert_eq!(egress_rules(&spec(json!(["Egress"]))).map(<[_]>::len), Some(1));
    }
}
