//! Reading NetworkPolicies: what their selectors pick, and what their egress rules allow.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};

/// The label by which the API server lets selectors name a namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// A pod's port, which a rule may give by number or by name.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// `UDP` or `TCP`.
    pub protocol: &'static str,
    /// Its name in the pod's spec.
    pub name: &'static str,
    /// Its number.
    pub number: u16,
}

impl Port {
    /// A DNS server's UDP and TCP ports, under the names that both CoreDNS's pods and ours give them.
    pub fn dns(number: u16) -> [Self; 2] {
        [Self { protocol: "UDP", name: "dns", number }, Self { protocol: "TCP", name: "dns-tcp", number }]
    }

    fn is_in(self, listed: &NetworkPolicyPort) -> bool {
        listed.protocol.as_deref().unwrap_or("TCP") == self.protocol
            && match &listed.port {
                None => true,
                Some(IntOrString::String(name)) => name == self.name,
                Some(IntOrString::Int(first)) => {
                    (*first..=listed.end_port.unwrap_or(*first)).contains(&self.number.into())
                }
            }
    }
}

/// Whether a selector picks these labels. A malformed one picks nothing.
pub fn selects(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// Whether a rule allows `port` of the pod that `covers` looks for among its peers.
pub fn allows(rule: &NetworkPolicyEgressRule, port: Port, covers: impl Fn(&NetworkPolicyPeer) -> bool) -> bool {
    any_or_empty(rule.to.as_deref(), covers) && any_or_empty(rule.ports.as_deref(), |listed| port.is_in(listed))
}

/// In a rule, an empty list allows everything.
fn any_or_empty<T>(list: Option<&[T]>, allows: impl Fn(&T) -> bool) -> bool {
    list.is_none_or(|list| list.is_empty() || list.iter().any(allows))
}
