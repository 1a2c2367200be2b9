//! One form for every kind of network policy, and the verdict that policies give on a packet.
//!
//! The form is Calico's, since the others fit into it: tiers in order, policies in order within a tier, and the first
//! rule that matches decides. Ordinary policies only allow, so their order does not matter. Cilium's denials win over
//! all that it allows, so they come first.

use std::{cmp::Ordering, ops::RangeInclusive};

use daemon::network_policy::Port;
use serde_json::Value;

use super::selector::{Endpoint, Selector};

/// Where Calico puts ordinary policies among its own, in the default tier.
pub(super) const ORDINARY_ORDER: f64 = 1000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Ordinary,
    Cilium,
    CiliumDenials,
    Calico,
    /// AdminNetworkPolicy and BaselineAdminNetworkPolicy.
    Admin,
    /// ClusterNetworkPolicy. Its early releases list `ports` as AdminNetworkPolicy does, and later ones `protocols`.
    Cluster {
        has_ports: bool,
    },
    /// GKE's FQDNNetworkPolicy.
    Gke,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tier {
    pub(super) name: String,
    pub(super) order: f64,
    /// Whether a packet that no rule matches goes on to the next tier, even from a pod that a policy isolates.
    pub(super) passes: bool,
}

/// The orders are those that Calico gives these tiers.
impl Tier {
    pub(super) fn admin() -> Self {
        Self { name: "(admin)".into(), order: 1e3, passes: true }
    }

    pub(super) fn ordinary() -> Self {
        Self { name: "default".into(), order: 1e6, passes: false }
    }

    pub(super) fn baseline() -> Self {
        Self { name: "(baseline)".into(), order: 1e7, passes: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Allow,
    Deny,
    /// Leaves the packet to the next tier.
    Pass,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Numbers {
    Any,
    Range(RangeInclusive<u16>),
    Named(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ports {
    /// `None` for any.
    pub(super) protocol: Option<String>,
    pub(super) numbers: Numbers,
}

impl Ports {
    fn hold(&self, port: &Port) -> bool {
        self.protocol.as_ref().is_none_or(|protocol| protocol.eq_ignore_ascii_case(port.protocol))
            && match &self.numbers {
                Numbers::Any => true,
                Numbers::Range(range) => range.contains(&port.number),
                Numbers::Named(name) => *name == port.name,
            }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub(super) action: Action,
    /// Calico's rules can apply to only some of their policy's pods.
    pub(super) subject: Selector,
    pub(super) peer: Selector,
    /// Empty for all.
    pub(super) ports: Vec<Ports>,
    pub(super) except_ports: Vec<Ports>,
    /// The names that Cilium's DNS proxy lets through, if the rule sends queries through that proxy.
    pub(super) proxied_names: Option<Value>,
}

impl Rule {
    pub(super) fn new(action: Action, peer: Selector, ports: Vec<Ports>) -> Self {
        Self { action, subject: Selector::EVERYTHING, peer, ports, except_ports: Vec::new(), proxied_names: None }
    }

    pub(super) fn matches(&self, packet: &Packet<'_>) -> bool {
        (self.ports.is_empty() || self.ports.iter().any(|ports| ports.hold(packet.port)))
            && !self.except_ports.iter().any(|ports| ports.hold(packet.port))
            && self.peer.matches(packet.peer)
            && self.subject.matches(packet.subject)
    }

    /// The port numbers at which the rule starts or stops matching.
    pub(super) fn edges(&self) -> impl Iterator<Item = u16> {
        let edges_of = |ports: &Ports| match &ports.numbers {
            Numbers::Range(range) => Some([*range.start(), range.end().saturating_add(1)]),
            Numbers::Any | Numbers::Named(_) => None,
        };
        self.ports.iter().chain(&self.except_ports).filter_map(edges_of).flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Egress,
    Ingress,
}

/// A policy's part for one direction.
#[derive(Clone, Debug, Default)]
pub(super) struct Side {
    /// Whether its pods lose all that no rule allows.
    pub(super) isolates: bool,
    pub(super) rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub(super) struct Policy {
    /// As a finding names it.
    pub(super) name: String,
    pub(super) dialect: Dialect,
    pub(super) api_version: String,
    /// `None` for a cluster-wide policy.
    pub(super) namespace: Option<String>,
    pub(super) tier: Tier,
    pub(super) order: f64,
    pub(super) subject: Selector,
    pub(super) egress: Side,
    pub(super) ingress: Side,
    /// Whether it allows addresses by their DNS names.
    pub(super) allows_by_name: bool,
}

impl Policy {
    /// A policy without rules, in the place of an ordinary one.
    pub(super) fn new(name: String, dialect: Dialect, namespace: Option<String>, subject: Selector) -> Self {
        Self {
            name,
            dialect,
            api_version: String::new(),
            namespace,
            tier: Tier::ordinary(),
            order: ORDINARY_ORDER,
            subject,
            egress: Side::default(),
            ingress: Side::default(),
            allows_by_name: false,
        }
    }

    pub(super) fn applies_to(&self, pod: &Endpoint) -> bool {
        self.namespace.as_deref().is_none_or(|own| pod.namespace() == Some(own)) && self.subject.matches(pod)
    }

    pub(super) fn side(&self, direction: Direction) -> &Side {
        match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        }
    }

    /// The order in which policies are tried.
    pub(super) fn precedence(&self, other: &Self) -> Ordering {
        let by_tier = self.tier.order.total_cmp(&other.tier.order).then_with(|| self.tier.name.cmp(&other.tier.name));
        by_tier.then(self.order.total_cmp(&other.order)).then_with(|| self.name.cmp(&other.name))
    }
}

/// A packet, as the policies of the pod `subject` see it.
pub(super) struct Packet<'a> {
    pub(super) direction: Direction,
    pub(super) subject: &'a Endpoint,
    pub(super) peer: &'a Endpoint,
    pub(super) port: &'a Port,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Ruling<'a> {
    /// By a rule of this policy, or because no policy decides.
    Allowed(Option<&'a Policy>),
    /// By a rule of this policy.
    Denied(&'a Policy),
    /// This policy isolates the pod, and no rule of its tier matches.
    Unmatched(&'a Policy),
}

impl<'a> Ruling<'a> {
    /// `policies` are those that apply to the packet's subject, in their order.
    pub(super) fn on(packet: &Packet<'_>, policies: &[&'a Policy]) -> Self {
        for tier in policies.chunk_by(|one, next| one.tier == next.tier) {
            let first_match = tier.iter().find_map(|policy| {
                let rule = policy.side(packet.direction).rules.iter().find(|rule| rule.matches(packet))?;
                Some((*policy, rule.action))
            });
            match first_match {
                Some((policy, Action::Allow)) => return Self::Allowed(Some(policy)),
                Some((policy, Action::Deny)) => return Self::Denied(policy),
                Some((_, Action::Pass)) => {}
                None => {
                    let isolates = |policy: &&&Policy| policy.side(packet.direction).isolates && !policy.tier.passes;
                    if let Some(policy) = tier.iter().find(isolates) {
                        return Self::Unmatched(policy);
                    }
                }
            }
        }
        Self::Allowed(None)
    }

    /// The policy that drops the packet, if one does.
    pub(super) fn blocker(self) -> Option<&'a Policy> {
        match self {
            Self::Allowed(_) => None,
            Self::Denied(policy) | Self::Unmatched(policy) => Some(policy),
        }
    }
}
