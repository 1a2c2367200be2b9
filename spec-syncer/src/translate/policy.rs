//! NetworkPolicies: the same reach among the copies, with the nameserver standing in for the cluster's DNS.

use dns_manager::labels;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::{
    Draft, Labels, Withheld,
    selector::{self, Scope},
};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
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
        let (pods, namespaces) = (peer.pod_selector.take(), peer.namespace_selector.take());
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
fn to_nameserver(rules: &[NetworkPolicyEgressRule], draft: &Draft<'_>) -> Option<NetworkPolicyEgressRule> {
    let target = draft.context.target;
    let allows = |protocol: &&str| {
        rules.iter().any(|rule| {
            any_or_empty(&rule.to, |peer| is_cluster_dns(peer, draft))
                && any_or_empty(&rule.ports, |port| is_dns_port(port, protocol))
        })
    };
    let ports = ["UDP", "TCP"].into_iter().filter(allows).map(|protocol| NetworkPolicyPort {
        protocol: Some(protocol.into()),
        port: Some(IntOrString::Int(target.nameserver_port.into())),
        end_port: None,
    });
    let ports: Vec<_> = ports.collect();
    let having =
        |pairs: &[(&str, &str)]| LabelSelector { match_labels: Some(labels_of(pairs)), match_expressions: None };
    let nameserver = [("app.kubernetes.io/name", "dns-server"), (labels::WORKSPACE, target.workspace.as_str())];
    let peer = NetworkPolicyPeer {
        namespace_selector: Some(having(&[(NAMESPACE_NAME, &target.sync_target_namespace)])),
        pod_selector: Some(having(&nameserver)),
        ip_block: None,
    };
    (!ports.is_empty()).then(|| NetworkPolicyEgressRule { to: Some(vec![peer]), ports: Some(ports) })
}

/// Whether the peer would pick CoreDNS on a cluster of the tenant's own, or asks for it by its label.
fn is_cluster_dns(peer: &NetworkPolicyPeer, draft: &Draft<'_>) -> bool {
    let mut kube_system = draft.context.namespaces.get("kube-system").cloned().unwrap_or_default();
    kube_system.insert(NAMESPACE_NAME.into(), "kube-system".into());
    let pods = peer.pod_selector.clone().unwrap_or_default();
    let by_namespace = peer.namespace_selector.as_ref().is_some_and(|own| selector::matches(own, &kube_system));
    let by_label = !selector::matches(&pods, &labels_of(&[("k8s-app", "other")]));
    selector::matches(&pods, &labels_of(&[("k8s-app", "kube-dns")])) && (by_namespace || by_label)
}

fn is_dns_port(port: &NetworkPolicyPort, protocol: &str) -> bool {
    port.protocol.as_deref().unwrap_or("TCP") == protocol
        && match &port.port {
            None => true,
            Some(IntOrString::Int(first)) => (*first..=port.end_port.unwrap_or(*first)).contains(&53),
            Some(IntOrString::String(name)) => name == if protocol == "UDP" { "dns" } else { "dns-tcp" },
        }
}

/// In a rule, an empty list allows everything.
fn any_or_empty<T>(list: &Option<Vec<T>>, allows: impl Fn(&T) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.is_empty() || list.iter().any(allows))
}

fn labels_of(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}
