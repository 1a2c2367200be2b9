//! Pod affinity, anti-affinity and topology spread.

use daemon::network_policy::selects;
use dns_gate::labels;
use k8s_openapi::{
    api::core::v1::{
        Affinity, PodAffinity, PodAffinityTerm, PodAntiAffinity, TopologySpreadConstraint, WeightedPodAffinityTerm,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    Draft, Labels,
    selector::{self, Scope, requirement},
};

pub(super) fn translate(affinity: Affinity, own: &Labels, draft: &Draft<'_>) -> Affinity {
    let preferred = |terms: Vec<WeightedPodAffinityTerm>| {
        let weighted = terms.into_iter().flat_map(|WeightedPodAffinityTerm { weight, pod_affinity_term }| {
            let parts = split(&pod_affinity_term, own, draft).into_iter();
            parts.map(move |pod_affinity_term| WeightedPodAffinityTerm { weight, pod_affinity_term })
        });
        weighted.collect()
    };
    Affinity {
        node_affinity: None,
        pod_affinity: affinity.pod_affinity.map(|near| PodAffinity {
            required_during_scheduling_ignored_during_execution: near
                .required_during_scheduling_ignored_during_execution
                .map(|terms| terms.into_iter().flat_map(|term| split(&resolved(term, draft), own, draft)).collect()),
            preferred_during_scheduling_ignored_during_execution: near
                .preferred_during_scheduling_ignored_during_execution
                .map(preferred),
        }),
        pod_anti_affinity: affinity.pod_anti_affinity.map(|apart| PodAntiAffinity {
            required_during_scheduling_ignored_during_execution: apart
                .required_during_scheduling_ignored_during_execution
                .map(|terms| terms.iter().flat_map(|term| split(term, own, draft)).collect()),
            preferred_during_scheduling_ignored_during_execution: apart
                .preferred_during_scheduling_ignored_during_execution
                .map(preferred),
        }),
    }
}

pub(super) fn spread(
    constraint: TopologySpreadConstraint,
    own: &Labels,
    draft: &Draft<'_>,
) -> TopologySpreadConstraint {
    let label_selector = constraint.label_selector.map(|mut pods| {
        add_label_keys(&mut pods, constraint.match_label_keys.as_deref(), "In", own);
        selector::translate(&pods, &Scope::Own, draft)
    });
    TopologySpreadConstraint { label_selector, match_label_keys: None, ..constraint }
}

/// A selector cannot say "or", so a union of `namespaces` and `namespaceSelector` becomes two terms. They share no pod,
/// so no weight counts twice.
fn split(term: &PodAffinityTerm, own: &Labels, draft: &Draft<'_>) -> Vec<PodAffinityTerm> {
    let bare = PodAffinityTerm { topology_key: term.topology_key.clone(), ..PodAffinityTerm::default() };
    // A term without a selector picks no pod, wherever it looks.
    let Some(mut pods) = term.label_selector.clone() else { return vec![bare] };
    add_label_keys(&mut pods, term.match_label_keys.as_deref(), "In", own);
    add_label_keys(&mut pods, term.mismatch_label_keys.as_deref(), "NotIn", own);
    let within = |scope| selector::translate(&pods, &scope, draft);
    let selectors = match (term.namespaces.as_deref().unwrap_or_default(), &term.namespace_selector) {
        ([], None) => vec![within(Scope::Own)],
        (named, None) => vec![within(Scope::Named(named))],
        ([], Some(matching)) => vec![within(Scope::Matching(matching))],
        (named, Some(matching)) => {
            let mut others = within(Scope::Matching(matching));
            others.match_expressions.get_or_insert_default().push(requirement(labels::NAMESPACE, "NotIn", named));
            vec![within(Scope::Named(named)), others]
        }
    };
    selectors.into_iter().map(|pods| PodAffinityTerm { label_selector: Some(pods), ..bare.clone() }).collect()
}

/// Two required affinity terms would both have to hold, so there a union is spelled out as the namespaces of today.
/// If those change before the copy is scheduled, it is replaced.
fn resolved(mut term: PodAffinityTerm, draft: &Draft<'_>) -> PodAffinityTerm {
    if let Some(named) = term.namespaces.as_mut().filter(|named| !named.is_empty())
        && let Some(matching) = term.namespace_selector.take()
    {
        let namespaces = draft.context.namespaces.iter();
        let found = namespaces.filter(|(_, labels)| labels.as_ref().is_some_and(|labels| selects(&matching, labels)));
        named.extend(found.map(|(name, _)| name.clone()));
        named.sort();
        named.dedup();
    }
    term
}

/// Folds `matchLabelKeys` or `mismatchLabelKeys` into the selector, unless the workspace's API server has done so.
fn add_label_keys(pods: &mut LabelSelector, keys: Option<&[String]>, operator: &str, own: &Labels) {
    for (key, value) in keys.into_iter().flatten().filter_map(|key| own.get_key_value(key)) {
        let all = pods.match_expressions.get_or_insert_default();
        if !all.iter().any(|done| done.key == *key && done.operator == operator) {
            all.push(requirement(key, operator, std::slice::from_ref(value)));
        }
    }
}
