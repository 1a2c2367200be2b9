//! Whether a namespace's NetworkPolicies let a pod send UDP to its nameserver.

use daemon::network_policy::{
    Labels, NAMESPACE_NAME, Port, Server, ServerPod, egress_rules, protocols_reaching, selects,
};
use dns_gate::WorkspaceDNS;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule};
use kube::ResourceExt;

use crate::{
    model::{membership::Workspace, pool::Pool},
    plan::pod_template,
};

/// The pods that a workspace's queries go to.
pub(super) struct Target(Server);

impl Target {
    pub(super) fn nameserver(workspace: &Workspace, namespace_labels: &Labels, port: u16) -> Self {
        let pod_labels = pod_template::labels(&workspace.object_name, workspace.id.as_str());
        Self::new(namespace_labels, pod_labels, Port::dns(port))
    }

    /// `None` for a workspace that is in no pool.
    pub(super) fn pool(resource: &WorkspaceDNS, namespace_labels: &Labels) -> Option<Self> {
        let status = resource.status.as_ref()?;
        let pod_labels = pod_template::pool_labels(Pool::named(status.pool.as_ref()?)?);
        Some(Self::new(namespace_labels, pod_labels, Port::unnamed_dns(status.pool_port?.try_into().ok()?)))
    }

    fn new(namespace_labels: &Labels, pod_labels: Labels, ports: [Port; 2]) -> Self {
        let name = namespace_labels.get(NAMESPACE_NAME).map_or("", String::as_str);
        Self(Server {
            pod: Some(ServerPod::new(name, namespace_labels, pod_labels)),
            addresses: None,
            ports: ports.into(),
        })
    }

    fn is_allowed_by(&self, rules: &[NetworkPolicyEgressRule], namespace: &str) -> bool {
        protocols_reaching(rules, namespace, std::slice::from_ref(&self.0)).contains("UDP")
    }
}

/// The policies that limit a pod's egress, if none of them allows the target.
pub(super) fn blockers(policies: &[NetworkPolicy], pod_labels: &Labels, target: &Target) -> Vec<String> {
    let mut blockers = Vec::new();
    for policy in policies {
        let Some(spec) = &policy.spec else { continue };
        let Some(rules) = egress_rules(spec) else { continue };
        if spec.pod_selector.as_ref().is_some_and(|pods| !selects(pods, pod_labels)) {
            continue;
        }
        let namespace = policy.namespace().unwrap_or_default();
        if target.is_allowed_by(rules, &namespace) {
            return Vec::new();
        }
        blockers.push(format!("{namespace}/{}", policy.name_any()));
    }
    blockers
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_usual_rule_for_cluster_dns_does_not_reach_the_nameserver() {
        let home = [("name".to_owned(), "home".to_owned())].into();
        let target = Target::new(&home, pod_template::labels("nameserver-a", "a"), Port::dns(5353));
        let anywhere = json!([{"namespaceSelector": {}}]);
        for (rule, blocked) in [
            (json!({"ports": [{"protocol": "UDP", "port": 53}]}), true),
            (json!({"to": [{"namespaceSelector": {"matchLabels": {"name": "kube-system"}}}]}), true),
            (json!({"to": [{"podSelector": {}}]}), true),
            (json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}]}), true),
            (json!({"to": anywhere, "ports": [{"port": 5353}]}), true),
            (json!({"to": anywhere, "ports": [{"protocol": "UDP", "port": 5000, "endPort": 6000}]}), false),
            (json!({"ports": [{"protocol": "UDP", "port": "dns"}]}), false),
            (json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}), false),
            (json!({}), false),
        ] {
            let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]});
            let policy = serde_json::from_value(json!({"metadata": {"namespace": "n", "name": "p"}, "spec": spec}));
            let expected = Vec::from_iter(blocked.then_some("n/p"));
            assert_eq!(blockers(&[policy.unwrap()], &Labels::new(), &target), expected, "{rule}");
        }
    }
}
