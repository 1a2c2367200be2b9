//! Whether a namespace's NetworkPolicies let a pod send UDP to its nameserver.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::{membership::Workspace, plan::pod_template};

type Labels = BTreeMap<String, String>;

pub(super) struct Target<'a> {
    namespace_labels: &'a Labels,
    pod_labels: Labels,
    port: i32,
}

impl<'a> Target<'a> {
    pub(super) fn nameserver(workspace: &Workspace, namespace_labels: &'a Labels, port: u16) -> Self {
        Self {
            namespace_labels,
            pod_labels: pod_template::labels(&workspace.object_name, workspace.id.as_str()),
            port: port.into(),
        }
    }

    fn allowed_by(&self, rule: &NetworkPolicyEgressRule) -> bool {
        fn any_or_all<T>(list: &Option<Vec<T>>, matches: impl Fn(&T) -> bool) -> bool {
            list.as_ref().is_none_or(|list| list.is_empty() || list.iter().any(matches))
        }
        any_or_all(&rule.to, |peer| self.is(peer)) && any_or_all(&rule.ports, |port| self.listens_on(port))
    }

    fn is(&self, peer: &NetworkPolicyPeer) -> bool {
        // The pod's address changes, so only a block that holds every address will do.
        let everywhere = peer
            .ip_block
            .as_ref()
            .is_some_and(|block| block.cidr.ends_with("/0") && block.except.iter().flatten().next().is_none());
        everywhere
            || (peer.namespace_selector.is_some()
                && selects(&peer.namespace_selector, self.namespace_labels)
                && selects(&peer.pod_selector, &self.pod_labels))
    }

    fn listens_on(&self, port: &NetworkPolicyPort) -> bool {
        port.protocol.as_deref() == Some("UDP")
            && match &port.port {
                Some(IntOrString::Int(first)) => (*first..=port.end_port.unwrap_or(*first)).contains(&self.port),
                Some(IntOrString::String(name)) => name == "dns",
                None => true,
            }
    }
}

fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    Selector::try_from(selector.clone().unwrap_or_default()).is_ok_and(|selector| selector.matches(labels))
}

/// The policies that limit a pod's egress, if none of them allows the target.
pub(super) fn blockers(policies: &[NetworkPolicy], pod_labels: &Labels, target: &Target<'_>) -> Vec<String> {
    let specs = policies.iter().filter_map(|policy| Some((policy.name_any(), policy.spec.as_ref()?)));
    let limiting: Vec<_> = specs
        .filter(|(_, spec)| {
            spec.policy_types.iter().flatten().any(|kind| kind == "Egress") && selects(&spec.pod_selector, pod_labels)
        })
        .collect();
    let allowed =
        limiting.iter().flat_map(|(_, spec)| spec.egress.iter().flatten()).any(|rule| target.allowed_by(rule));
    limiting.into_iter().filter(|_| !allowed).map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_usual_rule_for_cluster_dns_does_not_reach_the_nameserver() {
        let home = [("name".to_owned(), "home".to_owned())].into();
        let target =
            Target { namespace_labels: &home, pod_labels: pod_template::labels("nameserver-a", "a"), port: 5353 };
        for (rule, blocked) in [
            (json!({"ports": [{"protocol": "UDP", "port": 53}]}), true),
            (json!({"to": [{"namespaceSelector": {"matchLabels": {"name": "kube-system"}}}]}), true),
            (json!({"to": [{"podSelector": {}}]}), true),
            (json!({"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "TCP", "port": 5353}]}), true),
            (
                json!({"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": 5000, "endPort": 6000}]}),
                false,
            ),
            (json!({"ports": [{"protocol": "UDP", "port": "dns"}]}), false),
            (json!({}), false),
        ] {
            let policy = json!({"metadata": {"name": "p"}, "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}});
            assert_eq!(
                !blockers(&[serde_json::from_value(policy).unwrap()], &Labels::new(), &target).is_empty(),
                blocked,
                "{rule}"
            );
        }
    }
}
