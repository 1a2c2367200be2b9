//! The next step for an object and its copy, from which of them exist and which are on their way out.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{kind::Kind, names, status};

#[derive(Debug, PartialEq)]
pub(crate) enum Step<'a> {
    /// Nothing to do until something changes.
    Rest,
    /// Make the copy match its source.
    Copy(&'a DynamicObject),
    /// The copy has outlived its source.
    Remove(&'a DynamicObject),
    /// The Pod is being deleted: stop its copy, and report how that goes.
    Stop { source: &'a DynamicObject, copy: &'a DynamicObject },
    /// The Pod or the claim is being deleted, and need not wait for a copy any more.
    Release(&'a DynamicObject),
    /// The host deleted the copy. A pod runs only once, so the workspace's goes too, and its controller makes another.
    Evict(&'a DynamicObject),
    /// The claim has vanished, and nobody is known to have deleted it. So its copy stays.
    Keep(&'a DynamicObject),
    /// The claim finds the copy of an earlier claim of its name.
    TakeOver { source: &'a DynamicObject, copy: &'a DynamicObject },
    /// The host is deleting the claim's copy, which a pod may still hold.
    WarnOfLoss(&'a DynamicObject),
    /// The host deleted the claim's copy. A new one would look like the same volume, and be empty.
    Lose(&'a DynamicObject),
}

pub(crate) fn next<'a>(kind: Kind, source: Option<&'a DynamicObject>, copy: Option<&'a DynamicObject>) -> Step<'a> {
    if kind == Kind::Claim {
        return next_for_claim(source, copy);
    }
    let remove = |copy| if is_terminating(copy) { Step::Rest } else { Step::Remove(copy) };
    let Some(source) = source else { return copy.map_or(Step::Rest, remove) };
    // A namesake's copy must be gone first, or one identity would run twice.
    if let Some(copy) = copy.filter(|copy| !names::is_copy_of(copy, source)) {
        return remove(copy);
    }
    let is_pod = kind == Kind::Pod;
    match copy {
        Some(copy) if is_pod && is_terminating(source) => Step::Stop { source, copy },
        None if is_pod && is_terminating(source) => Step::Release(source),
        Some(copy) if !is_terminating(copy) => Step::Copy(source),
        _ if is_pod && status::is_finished(source) => Step::Rest,
        _ if is_pod && status::was_copied(source) => Step::Evict(source),
        Some(_) => Step::Rest,
        None => Step::Copy(source),
    }
}

fn next_for_claim<'a>(claim: Option<&'a DynamicObject>, copy: Option<&'a DynamicObject>) -> Step<'a> {
    let live_copy = copy.filter(|copy| !is_terminating(copy));
    let Some(claim) = claim else { return live_copy.map_or(Step::Rest, Step::Keep) };
    if is_terminating(claim) {
        // Any other finalizer says that the claim is still needed, as the workspace's does while a Pod uses it.
        let is_needed = claim.finalizers().iter().any(|name| name != names::FINALIZER);
        return match live_copy.filter(|copy| names::is_copy_of(copy, claim)) {
            Some(_) if is_needed => Step::Copy(claim),
            Some(copy) => Step::Remove(copy),
            None => Step::Release(claim),
        };
    }
    match copy {
        Some(copy) if is_terminating(copy) && names::is_copy_of(copy, claim) => Step::WarnOfLoss(claim),
        Some(copy) if is_terminating(copy) => Step::Rest,
        Some(copy) if !names::is_copy_of(copy, claim) => Step::TakeOver { source: claim, copy },
        None if status::was_bound(claim) => Step::Lose(claim),
        _ => Step::Copy(claim),
    }
}

/// Whether it has our finalizer.
pub(crate) fn is_held(source: &DynamicObject) -> bool {
    source.finalizers().iter().any(|name| name == names::FINALIZER)
}

pub(crate) fn is_terminating(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(crate) fn is_scheduled(pod: &DynamicObject) -> bool {
    pod.data["spec"]["nodeName"].is_string()
}

/// How to delete a terminating Pod's copy.
#[derive(Debug, PartialEq)]
pub(crate) enum Deletion {
    /// The copy is already stopping, and no later than was asked.
    Underway,
    WithItsOwnGrace,
    Within {
        seconds: u32,
    },
}

pub(crate) fn deletion(source: &DynamicObject, copy: &DynamicObject) -> Deletion {
    // A Pod without a node always shows 0. For the host, 0 would drop the copy while its containers still ran.
    let asked = match source.metadata.deletion_grace_period_seconds {
        Some(seconds) if is_scheduled(source) => Some(seconds.max(1)),
        _ => None,
    };
    let is_sooner = asked.zip(copy.metadata.deletion_grace_period_seconds).is_some_and(|(asked, given)| asked < given);
    match asked {
        _ if is_terminating(copy) && !is_sooner => Deletion::Underway,
        Some(seconds) => Deletion::Within { seconds: seconds.try_into().unwrap_or(u32::MAX) },
        None => Deletion::WithItsOwnGrace,
    }
}

/// Why a scheduler would not let a new Pod use this claim, if it would not. The host's copy cannot tell, since it may
/// have outlived the claim, or be that of an earlier Pod's ephemeral volume.
pub(crate) fn claim_obstacle(
    claim: Option<&DynamicObject>,
    pod: &DynamicObject,
    is_ephemeral: bool,
) -> Option<&'static str> {
    let Some(claim) = claim else { return Some("does not exist") };
    if is_terminating(claim) {
        return Some("is being deleted");
    }
    let is_the_pods = claim.owner_references().iter().any(|owner| Some(&owner.uid) == pod.metadata.uid.as_ref());
    (is_ephemeral && !is_the_pods).then_some("was not made for this Pod")
}

/// Whether a scheduler would now give it a node.
pub(crate) fn awaits_node(pod: &DynamicObject) -> bool {
    !is_scheduled(pod) && pod.data["spec"]["schedulingGates"].as_array().is_none_or(Vec::is_empty)
}

/// The tolerations that keep a Pod for as long as the syncer is away, if it has others. Its copy runs on meanwhile.
pub(crate) fn lasting_tolerations(pod: &DynamicObject) -> Option<Vec<Value>> {
    let own = pod.data["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    let mut all = own.clone();
    for toleration in all.iter_mut().filter_map(Value::as_object_mut) {
        if toleration.get("key").and_then(Value::as_str).is_none_or(|key| names::NODE_TAINTS.contains(&key)) {
            toleration.remove("tolerationSeconds");
        }
    }
    for key in names::NODE_TAINTS {
        let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute"});
        if !all.contains(&toleration) {
            all.push(toleration);
        }
    }
    (all != own).then_some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(words: &str) -> Option<DynamicObject> {
        let when = |word, value| words.contains(word).then_some(value);
        let object = json!({
            "metadata": {
                "uid": "1",
                "annotations": {names::SOURCE_UID: when("namesake", "0").unwrap_or("1")},
                "deletionTimestamp": when("terminating", "2026-01-01T00:00:00Z"),
                "finalizers": [when("used", "kubernetes.io/pvc-protection").unwrap_or(names::FINALIZER)],
            },
            "status": {
                "phase": when("finished", "Succeeded").or(when("bound", "Bound")),
                "conditions": [{"type": when("copied", status::COPIED)}],
            },
        });
        (words != "absent").then(|| serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_copy_gets_its_sources_grace_period_and_any_shorter_one_but_never_0() {
        let pod = |node: Option<&str>, seconds: Option<i64>| {
            let since = seconds.map(|_| "2026-01-01T00:00:00Z");
            let metadata = json!({"deletionTimestamp": since, "deletionGracePeriodSeconds": seconds});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": node}})).unwrap()
        };
        for (node, asked, given, expected) in [
            (Some("n"), 2, None, Deletion::Within { seconds: 2 }),
            (Some("n"), 2, Some(40), Deletion::Within { seconds: 2 }),
            (Some("n"), 2, Some(2), Deletion::Underway),
            (Some("n"), 0, Some(40), Deletion::Within { seconds: 1 }),
            (Some("n"), 0, Some(1), Deletion::Underway),
            (None, 0, None, Deletion::WithItsOwnGrace),
            (None, 0, Some(40), Deletion::Underway),
        ] {
            let found = deletion(&pod(node, Some(asked)), &pod(None, given));
            assert_eq!(found, expected, "{node:?} {asked} {given:?}");
        }
    }

    #[test]
    fn a_new_pod_waits_for_a_claim_that_is_missing_or_going_or_another_pods() {
        let pod = object("new").unwrap();
        let owned_by = |uid: &str| {
            let mut claim = object("bound")?;
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid});
            claim.owner_references_mut().push(serde_json::from_value(owner).unwrap());
            Some(claim)
        };
        for (claim, is_ephemeral, obstacle) in [
            (object("bound"), false, None),
            (owned_by("1"), true, None),
            (object("absent"), false, Some("does not exist")),
            (object("terminating used"), false, Some("is being deleted")),
            (owned_by("0"), true, Some("was not made for this Pod")),
        ] {
            assert_eq!(claim_obstacle(claim.as_ref(), &pod, is_ephemeral), obstacle);
        }
    }

    #[test]
    fn only_the_tolerations_of_a_missing_node_lose_their_limit_and_only_once() {
        let pod = |all: Value| serde_json::from_value(json!({"metadata": {}, "spec": {"tolerations": all}})).unwrap();
        let limited = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9});
        let lasting = lasting_tolerations(&pod(json!([limited("own"), limited(names::NOT_READY)]))).unwrap();
        assert_eq!(Vec::from_iter(lasting.iter().map(|one| one["tolerationSeconds"].as_i64())), [Some(9), None, None]);
        assert_eq!(lasting_tolerations(&pod(lasting.into())), None);
    }

    #[test]
    fn a_pod_runs_once_and_a_claims_copy_goes_only_with_its_deletion() {
        for (kind, source, copy, step) in [
            (Kind::Pod, "new", "absent", "Copy"),
            (Kind::Pod, "new", "namesake", "Remove"),
            (Kind::Pod, "new", "terminating namesake", "Rest"),
            (Kind::Pod, "copied", "live", "Copy"),
            (Kind::Pod, "copied", "terminating", "Evict"),
            (Kind::Pod, "copied", "absent", "Evict"),
            (Kind::Pod, "copied finished", "absent", "Rest"),
            (Kind::Pod, "copied terminating", "terminating", "Stop"),
            (Kind::Pod, "copied terminating", "absent", "Release"),
            (Kind::Pod, "absent", "live", "Remove"),
            (Kind::Secret, "new", "terminating", "Rest"),
            (Kind::Claim, "new", "absent", "Copy"),
            (Kind::Claim, "new", "namesake", "TakeOver"),
            (Kind::Claim, "new", "terminating namesake", "Rest"),
            (Kind::Claim, "bound", "live", "Copy"),
            (Kind::Claim, "bound", "terminating", "WarnOfLoss"),
            (Kind::Claim, "bound", "absent", "Lose"),
            (Kind::Claim, "absent", "live", "Keep"),
            (Kind::Claim, "absent", "terminating", "Rest"),
            (Kind::Claim, "terminating used", "live", "Copy"),
            (Kind::Claim, "terminating", "live", "Remove"),
            (Kind::Claim, "terminating", "terminating", "Release"),
            (Kind::Claim, "terminating", "namesake", "Release"),
            (Kind::Claim, "terminating used", "absent", "Release"),
        ] {
            let found = format!("{:?}", next(kind, object(source).as_ref(), object(copy).as_ref()));
            assert!(found.starts_with(step), "{kind:?}, {source}, {copy}: {found}");
        }
    }

    #[test]
    fn only_our_own_finalizer_holds_an_object() {
        assert!(is_held(&object("new").unwrap()) && !is_held(&object("used").unwrap()));
    }

    #[test]
    fn a_pod_awaits_a_node_if_it_has_neither_one_nor_a_scheduling_gate() {
        let awaits = |spec| awaits_node(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap());
        let specs = [json!({}), json!({"nodeName": "n"}), json!({"schedulingGates": [{"name": "g"}]})];
        assert_eq!(specs.map(awaits), [true, false, false]);
    }
}
