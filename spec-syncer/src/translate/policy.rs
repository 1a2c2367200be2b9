//! NetworkPolicies: the same reach among the copies, with the nameserver standing in for the cluster's DNS.

use daemon::network_policy::{NAMESPACE_NAME, Port, Protocols, Server, ServerPod, protocols_reaching, selects};
use dns_gate::labels;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};

use super::{
    Draft, Labels, Withheld,
    selector::{self, Scope},
};

const ISOLATED: &str = "the workspace is isolated, and NetworkPolicies only add up: \
    beside the isolation policy this one could deny nothing, and could only widen it";

pub(super) fn translate(mut spec: NetworkPolicySpec, draft: &Draft<'_>) -> Result<NetworkPolicySpec, Withheld> {
    if draft.context.isolated.ok_or(Withheld::Undecided)? {
        return Err(Withheld::Refused(ISOLATED.into()));
    }
    let to_nameserver = to_nameserver(spec.egress.as_deref().unwrap_or_default(), draft);
    spec.pod_selector = Some(selector::translate(&spec.pod_selector.unwrap_or_default(), &Scope::Own, draft));
    let from = spec.ingress.iter_mut().flatten().flat_map(|rule| rule.from.iter_mut().flatten());
    let to = spec.egress.iter_mut().flatten().flat_map(|rule| rule.to.iter_mut().flatten());
    for peer in from.chain(to) {
        let pods = peer.pod_selector.take();
        let namespaces = peer.namespace_selector.take();
        if peer.ip_block.is_none() {
            let scope = namespaces.as_ref().map_or(Scope::Own, Scope::Matching);
            peer.pod_selector = Some(selector::translate(&pods.unwrap_or_default(), &scope, draft));
        }
    }
    if let Some(rule) = to_nameserver {
        spec.egress.get_or_insert_default().push(rule);
    }
    Ok(spec)
}

/// A policy sees the nameserver's pods and their port, not the Service's port 53, so it needs a rule of its own.
///
/// The rule names no port, since old and new pods listen on different ones while `nameserver.port` changes. The
/// nameserver's own policy closes the others.
fn to_nameserver(rules: &[NetworkPolicyEgressRule], draft: &Draft<'_>) -> Option<NetworkPolicyEgressRule> {
    let target = draft.context.target;
    let any_port = |protocol: &str| NetworkPolicyPort { protocol: Some(protocol.into()), ..Default::default() };
    let ports = Vec::from_iter(protocols_to_cluster_dns(rules, draft).into_iter().rev().map(any_port));
    let having =
        |pairs: &[(&str, &str)]| LabelSelector { match_labels: Some(labels_of(pairs)), match_expressions: None };
    let nameserver = [("app.kubernetes.io/name", "dns-server"), (labels::WORKSPACE, target.workspace.as_str())];
    // Any pool, so that the rule is in place before the workspace moves to one.
    let pools = LabelSelector {
        match_expressions: Some(vec![LabelSelectorRequirement {
            key: labels::POOL.into(),
            operator: "Exists".into(),
            values: None,
        }]),
        ..having(&nameserver[..1])
    };
    let peers = [having(&nameserver), pools].map(|pods| NetworkPolicyPeer {
        namespace_selector: Some(having(&[(NAMESPACE_NAME, &target.sync_target_namespace)])),
        pod_selector: Some(pods),
        ip_block: None,
    });
    (!ports.is_empty()).then(|| NetworkPolicyEgressRule { to: Some(peers.into()), ports: Some(ports) })
}

/// The protocols over which the rules would reach CoreDNS on a cluster of the tenant's own.
fn protocols_to_cluster_dns(rules: &[NetworkPolicyEgressRule], draft: &Draft<'_>) -> Protocols {
    let kube_system = draft.context.namespaces.get("kube-system").cloned().flatten().unwrap_or_default();
    let pod = ServerPod::new("kube-system", &kube_system, labels_of(&[("k8s-app", "kube-dns")]));
    let core_dns = Server { pod: Some(pod), addresses: Some(Vec::new()), ports: Port::dns(53).into() };

    // A workspace's `kube-system` may lack the labels that a chart expects, so CoreDNS's own label is enough.
    let mut rules = rules.to_vec();
    for peer in rules.iter_mut().flat_map(|rule| rule.to.iter_mut().flatten()) {
        let other_app = labels_of(&[("k8s-app", "other")]);
        if peer.pod_selector.as_ref().is_some_and(|pods| !selects(pods, &other_app)) {
            peer.namespace_selector = Some(LabelSelector::default());
        }
    }
    protocols_reaching(&rules, "", &[core_dns])
}

fn labels_of(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}
