//! From NetworkPolicies, pods and namespaces to one node's nftables rules.

use std::collections::BTreeMap;

use daemon::watch::ObjectKey;
use ipnet::IpNet;
use k8s_openapi::{
    api::{
        core::v1::{Namespace, Pod},
        networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use workspace_dns_tests::PROBER_PORTS;

pub(crate) struct Cluster<'a> {
    pub(crate) namespaces: &'a BTreeMap<ObjectKey, Namespace>,
    pub(crate) pods: &'a BTreeMap<ObjectKey, Pod>,
    pub(crate) policies: &'a BTreeMap<ObjectKey, NetworkPolicy>,
}

#[derive(Clone, Copy)]
enum Direction {
    Ingress,
    Egress,
}

/// One rule's peers and ports. An empty list allows all.
type Rule<'a> = (&'a [NetworkPolicyPeer], &'a [NetworkPolicyPort]);

impl Direction {
    /// `None` if the policy does not apply in this direction.
    fn rules(self, spec: &NetworkPolicySpec) -> Option<Vec<Rule<'_>>> {
        let (name, rules) = match self {
            Self::Ingress => {
                ("Ingress", Vec::from_iter(spec.ingress.iter().flatten().map(|rule| (&rule.from, &rule.ports))))
            }
            Self::Egress => {
                ("Egress", Vec::from_iter(spec.egress.iter().flatten().map(|rule| (&rule.to, &rule.ports))))
            }
        };
        let rules = rules
            .into_iter()
            .map(|(peers, ports)| (peers.as_deref().unwrap_or_default(), ports.as_deref().unwrap_or_default()));
        spec.policy_types.iter().flatten().any(|kind| kind == name).then(|| rules.collect())
    }

    /// Where a packet has the address of the policy's own pod, and where the peer's.
    fn fields(self) -> (&'static str, &'static str) {
        match self {
            Self::Ingress => ("daddr", "saddr"),
            Self::Egress => ("saddr", "daddr"),
        }
    }
}

/// An IP family, by its name in nftables.
#[derive(Clone, Copy)]
struct Family(&'static str);

impl Family {
    /// A match of `field` with those networks that are of this family, if there are any.
    fn matching(self, field: &str, networks: impl IntoIterator<Item = IpNet>) -> Option<String> {
        let ours = networks.into_iter().filter(|network| network.addr().is_ipv4() == (self.0 == "ip"));
        let merged = Vec::from_iter(IpNet::aggregate(&ours.collect()).iter().map(IpNet::to_string));
        (!merged.is_empty()).then(|| format!("{} {field} {{ {} }}", self.0, merged.join(", ")))
    }
}

fn selector(selector: Option<&LabelSelector>) -> Selector {
    selector.cloned().unwrap_or_default().try_into().unwrap()
}

/// None for a pod that has ended, or is on the host's network.
fn addresses(pod: &Pod) -> impl Iterator<Item = IpNet> {
    let on_host = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
    let status = pod
        .status
        .iter()
        .filter(move |status| !on_host && !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
    status
        .flat_map(|status| status.pod_ips.iter().flatten())
        .map(|entry| entry.ip.parse::<std::net::IpAddr>().unwrap().into())
}

impl Cluster<'_> {
    pub(crate) fn ruleset(&self, node: &str) -> String {
        let egress = self.chain(Direction::Egress, node);
        let ingress = self.chain(Direction::Ingress, node);
        let known = format!(
            "ct state established,related accept; icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept; \
            udp dport {}-{} accept",
            PROBER_PORTS.start(),
            PROBER_PORTS.end()
        );
        // Both hooks run after a Service's address has been translated. What the node itself sends passes neither.
        format!(
            "table inet policies
            delete table inet policies
            table inet policies {{
                chain check_egress {{\n{egress}\n}}
                chain check_ingress {{\n{ingress}\n}}
                chain between {{ type filter hook forward priority 0; {known}; jump check_egress; jump check_ingress; }}
                chain to_node {{ type filter hook input priority 0; {known}; jump check_egress; }}
            }}\n"
        )
    }

    fn chain(&self, direction: Direction, node: &str) -> String {
        let (own_field, peer_field) = direction.fields();
        let mut allowed = Vec::new();
        let mut refused = Vec::new();
        for ((namespace, _), policy) in self.policies {
            let spec = policy.spec.as_ref().unwrap();
            let Some(rules) = direction.rules(spec) else { continue };
            let mut own_pods = self.pods_in(namespace, &selector(spec.pod_selector.as_ref()));
            own_pods.retain(|pod| pod.spec.as_ref().unwrap().node_name.as_deref() == Some(node));
            for family in [Family("ip"), Family("ip6")] {
                let Some(own) = family.matching(own_field, own_pods.iter().copied().flat_map(addresses)) else {
                    continue;
                };
                refused.push(format!("{own} reject"));
                for (peers, ports) in &rules {
                    let ports = any_if_empty(ports, |port| self.port_matches(port, family));
                    for peer in any_if_empty(peers, |peer| self.peer_match(peer, namespace, peer_field, family)) {
                        allowed.extend(ports.iter().map(|port| format!("{own} {peer} {port} return")));
                    }
                }
            }
        }
        [allowed, refused].concat().join("\n")
    }

    fn pods_in(&self, namespace: &str, selector: &Selector) -> Vec<&Pod> {
        let pods = self.pods.range((namespace.to_owned(), String::new())..).take_while(|(key, _)| key.0 == namespace);
        pods.map(|(_, pod)| pod).filter(|pod| selector.matches(pod.labels())).collect()
    }

    fn peer_match(&self, peer: &NetworkPolicyPeer, own_namespace: &str, field: &str, family: Family) -> Option<String> {
        if let Some(block) = &peer.ip_block {
            let holes = block.except.iter().flatten().map(|cidr| cidr.parse().unwrap());
            let holes = family.matching(&format!("{field} !="), holes).unwrap_or_default();
            return Some(format!("{} {holes}", family.matching(field, [block.cidr.parse().unwrap()])?));
        }
        let namespaces = selector(peer.namespace_selector.as_ref());
        let pods = selector(peer.pod_selector.as_ref());
        let picked = self.namespaces.iter().filter(|((_, name), namespace)| match peer.namespace_selector {
            Some(_) => namespaces.matches(namespace.labels()),
            None => name == own_namespace,
        });
        family.matching(field, picked.flat_map(|((_, name), _)| self.pods_in(name, &pods)).flat_map(addresses))
    }

    fn port_matches(&self, port: &NetworkPolicyPort, family: Family) -> Vec<String> {
        let protocol = port.protocol.as_deref().unwrap_or("TCP");
        let range = |first: i32, last: i32| format!("{} dport {first}-{last}", protocol.to_lowercase());
        let name = match &port.port {
            None => return vec![range(0, 65535)],
            Some(IntOrString::Int(first)) => return vec![range(*first, port.end_port.unwrap_or(*first))],
            Some(IntOrString::String(name)) => name,
        };
        let at_pod = |pod: &Pod| {
            let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            let named =
                ports.find(|port| port.name.as_ref() == Some(name) && port.protocol.as_deref() == Some(protocol))?;
            Some(format!(
                "{} {}",
                family.matching("daddr", addresses(pod))?,
                range(named.container_port, named.container_port)
            ))
        };
        self.pods.values().filter_map(at_pod).collect()
    }
}

/// The matches for a list's items, or for an empty list the one match that holds for every packet.
fn any_if_empty<T, M: IntoIterator<Item = String>>(items: &[T], matches: impl Fn(&T) -> M) -> Vec<String> {
    if items.is_empty() { vec![String::new()] } else { items.iter().flat_map(matches).collect() }
}
