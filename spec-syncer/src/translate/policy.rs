//! NetworkPolicies: the same reach among the copies, with the nameserver standing in for the cluster's DNS.

use daemon::network_policy::{NAMESPACE_NAME, Port, allows, selects};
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
    let allowed = |port: &Port| rules.iter().any(|rule| allows(rule, *port, |peer| is_cluster_dns(peer, draft)));
    let ports = Port::dns(53)
        .into_iter()
        .filter(allowed)
        .map(|port| NetworkPolicyPort { protocol: Some(port.protocol.into()), ..NetworkPolicyPort::default() });
    let ports: Vec<_> = ports.collect();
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

/// Whether the peer would pick CoreDNS on a cluster of the tenant's own, or asks for it by its label.
fn is_cluster_dns(peer: &NetworkPolicyPeer, draft: &Draft<'_>) -> bool {
    let mut kube_system = draft.context.namespaces.get("kube-system").cloned().flatten().unwrap_or_default();
    kube_system.insert(NAMESPACE_NAME.into(), "kube-system".into());
    let pods = peer.pod_selector.clone().unwrap_or_default();
    let by_namespace = peer.namespace_selector.as_ref().is_some_and(|own| selects(own, &kube_system));
    let by_label = !selects(&pods, &labels_of(&[("k8s-app", "other")]));
    selects(&pods, &labels_of(&[("k8s-app", "kube-dns")])) && (by_namespace || by_label)
}

fn labels_of(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}
