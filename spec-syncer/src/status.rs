//! The status that goes back to the workspace.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::api::DynamicObject;
use serde_json::{Map, Value, json};

use crate::{kind::Kind, names::HOSTS_WRITER};

/// The condition on a Pod that has had a copy. Unlike an annotation, it is not carried over into a clone of the Pod.
pub(crate) const COPIED: &str = "workspacedns.dev/Copied";

/// The condition on a Pod that ends through no fault of its own.
const DISRUPTED: &str = "DisruptionTarget";
const EVICTED_REASON: &str = "EvictionByHost";
pub(crate) const EVICTED: &str = "the host evicted or deleted this Pod's copy";

/// Not `qosClass`, which is immutable, nor `observedGeneration`, which counts the copy's changes.
const POD_FIELDS: &[&str] = &[
    "phase",
    "reason",
    "message",
    "startTime",
    "hostIP",
    "hostIPs",
    "podIP",
    "podIPs",
    "containerStatuses",
    "initContainerStatuses",
];
const CLAIM_FIELDS: &[&str] =
    &["phase", "accessModes", "capacity", "conditions", "allocatedResources", "allocatedResourceStatuses"];

pub(crate) fn is_finished(pod: &DynamicObject) -> bool {
    matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

pub(crate) fn was_copied(pod: &DynamicObject) -> bool {
    conditions(pod).any(|condition| condition["type"] == COPIED)
}

/// Whether a claim has had a volume, and so may have had data.
pub(crate) fn was_bound(claim: &DynamicObject) -> bool {
    matches!(claim.data["status"]["phase"].as_str(), Some("Bound" | "Lost"))
}

/// The status that the source should have, if it has another.
pub(crate) fn reported(kind: Kind, source: &DynamicObject, copy: &DynamicObject) -> Option<Value> {
    let fields = match kind {
        // A final phase is final, even where the workspace's garbage collector set it.
        Kind::Pod if is_finished(source) && !is_finished(copy) => return None,
        Kind::Pod => POD_FIELDS,
        Kind::Claim => CLAIM_FIELDS,
        _ => return None,
    };
    let mut status = status_of(source);
    for field in fields {
        match copy.data["status"].get(field) {
            Some(value) => status.insert((*field).into(), value.clone()),
            None => status.remove(*field),
        };
    }
    if kind == Kind::Pod {
        leave_out_hosts_writer(&mut status, source);
        let since = &copy.metadata.creation_timestamp;
        let copied = json!({"type": COPIED, "status": "True", "lastProbeTime": null, "lastTransitionTime": since});
        let mut all: Vec<_> = conditions(copy).cloned().chain([copied]).collect();
        // A disruption that the workspace knows of stands, though the host saw only a deletion.
        if let Some(disruption) = disruption(source)
            && source.metadata.deletion_timestamp.is_some()
            && self::disruption(copy).is_none()
        {
            all.retain(|condition| condition["type"] != DISRUPTED);
            all.push(disruption.clone());
        }
        for condition in all.iter_mut().filter_map(Value::as_object_mut) {
            condition.remove("observedGeneration");
        }
        status.insert("conditions".into(), all.into());
    }
    Some(Value::Object(status)).filter(|status| *status != source.data["status"])
}

/// The Pod has no such container, and `kubectl` would count it among those that have finished.
fn leave_out_hosts_writer(status: &mut Map<String, Value>, source: &DynamicObject) {
    let is_writer = |container: &Value| container["name"] == HOSTS_WRITER;
    let is_the_tenants = source.data["spec"]["initContainers"].as_array().is_some_and(|own| own.iter().any(is_writer));
    if !is_the_tenants && let Some(Value::Array(statuses)) = status.get_mut("initContainerStatuses") {
        statuses.retain(|container| !is_writer(container));
        // The API server drops an empty list, so the status would otherwise seem to differ at each pass.
        if statuses.is_empty() {
            status.remove("initContainerStatuses");
        }
    }
}

/// The status of a Pod whose copy went before it had finished. A Job waits for a final phase.
pub(crate) fn lost(pod: &DynamicObject) -> Value {
    let mut status = status_of(pod);
    let kept =
        conditions(pod).filter(|condition| condition["type"] != "Ready" && condition["type"] != "ContainersReady");
    status.insert("conditions".into(), kept.cloned().collect());
    status.insert("phase".into(), "Failed".into());
    status.into()
}

/// The status of a Pod whose copy the host has taken away, unless it says so already.
pub(crate) fn disrupted(pod: &DynamicObject, now: Timestamp) -> Option<Value> {
    if disruption(pod).is_some() {
        return None;
    }
    let condition = json!({
        "type": DISRUPTED,
        "status": "True",
        "reason": EVICTED_REASON,
        "message": EVICTED,
        "lastTransitionTime": Time(now),
    });
    let others = conditions(pod).filter(|condition| condition["type"] != DISRUPTED).cloned();
    let mut status = status_of(pod);
    status.insert("conditions".into(), others.chain([condition]).collect());
    Some(status.into())
}

/// The status of a claim whose copy has gone, unless it says so already.
pub(crate) fn without_volume(claim: &DynamicObject) -> Option<Value> {
    Some(json!({"phase": "Lost"})).filter(|status| *status != claim.data["status"])
}

/// The status of a Pod whose unscheduled copy is about to be replaced, so that this is not taken for an eviction.
pub(crate) fn uncopied(pod: &DynamicObject) -> Value {
    let mut status = status_of(pod);
    status.insert(
        "conditions".into(),
        conditions(pod).filter(|condition| condition["type"] != COPIED).cloned().collect(),
    );
    status.into()
}

fn disruption(pod: &DynamicObject) -> Option<&Value> {
    conditions(pod).find(|condition| condition["type"] == DISRUPTED && condition["status"] == "True")
}

fn status_of(object: &DynamicObject) -> Map<String, Value> {
    object.data["status"].as_object().cloned().unwrap_or_default()
}

fn conditions(object: &DynamicObject) -> impl Iterator<Item = &Value> {
    object.data["status"]["conditions"].as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(status: &Value) -> DynamicObject {
        serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap()
    }

    #[test]
    fn a_disruption_lasts_through_the_copys_last_reports_and_the_pods_end() {
        let running = with(&json!({"phase": "Running"}));
        let mut pod = with(&disrupted(&running, Timestamp::UNIX_EPOCH).unwrap());
        pod.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        assert_eq!(disrupted(&pod, Timestamp::MAX), None);
        let killed = with(&reported(Kind::Pod, &pod, &with(&json!({"phase": "Failed"}))).unwrap());
        assert!(disruption(&killed).is_some() && disruption(&with(&lost(&pod))).is_some());
        assert_eq!(disruption(&with(&lost(&running))), None);
    }

    #[test]
    fn a_pod_is_told_only_of_its_own_init_containers() {
        let writer = json!({"name": HOSTS_WRITER});
        let own = json!({"name": "own"});
        for (case, in_source, in_copy, expected) in [
            ("ours alone", json!([]), json!([writer]), Value::Null),
            ("ours and its own", json!([own]), json!([writer, own]), json!([own])),
            ("its own, of our name", json!([writer]), json!([writer]), json!([writer])),
        ] {
            let mut source = with(&json!({}));
            source.data["spec"] = json!({"initContainers": in_source});
            let status = reported(Kind::Pod, &source, &with(&json!({"initContainerStatuses": in_copy}))).unwrap();
            assert_eq!(status["initContainerStatuses"], expected, "{case}");
        }
    }

    #[test]
    fn a_pod_keeps_its_qos_class_and_is_written_once() {
        let source = with(&json!({"phase": "Pending", "qosClass": "BestEffort", "reason": "Old"}));
        let copy = with(&json!({"phase": "Running", "qosClass": "Burstable", "nominatedNodeName": "n"}));
        let mut status = reported(Kind::Pod, &source, &copy).unwrap();
        assert!(was_copied(&with(&status)) && !was_copied(&with(&uncopied(&with(&status)))));
        assert_eq!(reported(Kind::Pod, &with(&status), &copy), None);
        assert_eq!(reported(Kind::Pod, &with(&lost(&source)), &copy), None);
        status.as_object_mut().unwrap().remove("conditions");
        assert_eq!(status, json!({"phase": "Running", "qosClass": "BestEffort"}));
    }
}
