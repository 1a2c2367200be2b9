//! Whether the NetworkPolicies that a member namespace has now let its pods send UDP to their nameserver.

use std::collections::{BTreeMap, BTreeSet};

use daemon::network_policy::{
    Labels, NAMESPACE_NAME, Port, Server, ServerPod, egress_rules, protocols_reaching, selects,
};
use dns_gate::WorkspaceDNS;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule};
use kube::ResourceExt;

use super::{policies, tenants::Tenants};
use crate::{
    diagnose::finding::Finding,
    model::{flags::Flags, membership::Workspace, pool::Pool, problem::Reason},
    plan::pod_template,
};

/// The servers that a pod's queries go to, of which it must reach one.
struct Target(Vec<Server>);

impl Target {
    fn nameserver(workspace: &Workspace, namespace_labels: &Labels, port: u16) -> Self {
        let pod_labels = pod_template::labels(&workspace.object_name, workspace.id.as_str());
        Self::new(namespace_labels, pod_labels, Port::dns(port))
    }

    /// `None` for a workspace that is in no pool.
    fn pool(resource: &WorkspaceDNS, namespace_labels: &Labels) -> Option<Self> {
        let status = resource.status.as_ref()?;
        let pod_labels = pod_template::pool_labels(Pool::named(status.pool.as_ref()?)?);
        Some(Self::new(namespace_labels, pod_labels, Port::unnamed_dns(status.pool_port?.try_into().ok()?)))
    }

    fn new(namespace_labels: &Labels, pod_labels: Labels, ports: [Port; 2]) -> Self {
        let name = namespace_labels.get(NAMESPACE_NAME).map_or("", String::as_str);
        let pod = ServerPod::new(name, namespace_labels, pod_labels);
        Self(vec![Server { pod: Some(pod), addresses: None, ports: ports.into() }])
    }

    fn is_allowed_by(&self, rules: &[NetworkPolicyEgressRule], namespace: &str) -> bool {
        protocols_reaching(rules, namespace, &self.0).contains("UDP")
    }
}

/// Collects the policies that keep members' pods from their nameservers.
pub(super) struct Blockers<'a> {
    tenants: &'a Tenants,
    flags: &'a Flags,
    host_dns: Target,
    policies: BTreeMap<String, Vec<NetworkPolicy>>,
    /// Those under which a pod may reach the host's DNS, and not its nameserver.
    of_nameserver: BTreeSet<String>,
    /// Those under which a running pod may reach neither, which their owner may well intend.
    of_all_dns: BTreeSet<String>,
}

impl<'a> Blockers<'a> {
    pub(super) fn new(tenants: &'a Tenants, flags: &'a Flags, host_dns: &[Server], all: Vec<NetworkPolicy>) -> Self {
        let mut policies = BTreeMap::<_, Vec<_>>::new();
        for policy in all {
            policies.entry(policy.namespace().unwrap_or_default()).or_default().push(policy);
        }
        let host_dns = Target(host_dns.to_vec());
        let mut found =
            Self { tenants, flags, host_dns, policies, of_nameserver: BTreeSet::new(), of_all_dns: BTreeSet::new() };
        // A pod without labels stands for those that are yet to come.
        for namespace in tenants.members.keys() {
            found.examine(namespace, &Labels::new());
        }
        found.of_all_dns.clear();
        found
    }

    pub(super) fn examine(&mut self, namespace: &str, pod_labels: &Labels) {
        let Some(workspace) = self.tenants.members.get(namespace) else { return };
        let Some(policies) = self.policies.get(namespace) else { return };
        // Until a manager takes the workspace up there is no nameserver to reach, and no companion.
        let Some(resource) = self.tenants.resource_of(namespace) else { return };
        let home = &self.tenants.sync_target_labels;
        let nameserver = Target::pool(resource, home)
            .unwrap_or_else(|| Target::nameserver(workspace, home, self.flags.nameserver.port));
        let reaches_host_dns = blockers(policies, pod_labels, &self.host_dns).is_empty();
        let list = if reaches_host_dns { &mut self.of_nameserver } else { &mut self.of_all_dns };
        list.extend(blockers(policies, pod_labels, &nameserver));
    }

    /// `overruled` are the NetworkPolicies that another kind of policy makes up for.
    pub(super) fn findings(&self, overruled: &BTreeSet<String>, sync_target: &str) -> Vec<Finding> {
        let rule = policies::ordinary_egress(sync_target, self.flags.nameserver.port);
        let (for_nameserver, for_all_dns) = if self.flags.network.companion_policies {
            (
                "see why the workspace's condition Reconciled is false, or add this to each",
                "if those pods are to have DNS, allow them the host's, which earns a companion, or add this",
            )
        } else {
            (
                "set the chart value network.companionPolicies to true, or add this to each",
                "if those pods are to have DNS, add this to each",
            )
        };
        let cut_off = "these NetworkPolicies cut pods off from their nameserver";
        let cut_off = Finding::error(Reason::PolicyBlocksDNS, cut_off, for_nameserver).adding(rule.clone());
        let dark = "under these NetworkPolicies, running pods reach neither their nameserver nor the host's DNS";
        let dark = Finding::warning(Reason::PolicyBlocksDNS, dark, for_all_dns).adding(rule);
        let cut_off = cut_off.about_any(self.of_nameserver.difference(overruled));
        cut_off.into_iter().chain(dark.about_any(self.of_all_dns.difference(overruled))).collect()
    }
}

/// The policies that limit a pod's egress, if none of them allows the target.
fn blockers(policies: &[NetworkPolicy], pod_labels: &Labels, target: &Target) -> Vec<String> {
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
