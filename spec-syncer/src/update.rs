//! Fits a translated object onto its live copy, changing only what is ours and what may change.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use crate::{kind::Kind, lifecycle::is_scheduled, names, quantity};

/// Whether the copy differs in something immutable, and can be replaced without loss.
pub(crate) fn needs_replacing(kind: Kind, live: &DynamicObject, wanted: &DynamicObject) -> bool {
    let is_headless = |service: &DynamicObject| service.data["spec"]["clusterIP"] == "None";
    match kind {
        Kind::Service => is_headless(live) != is_headless(wanted),
        Kind::Pod => !is_scheduled(live) && differs(names::AFFINITY, live, wanted),
        _ => false,
    }
}

/// The copy as it should be, if it is not so already.
pub(crate) fn updated(kind: Kind, live: &DynamicObject, wanted: &DynamicObject) -> Option<DynamicObject> {
    let mut next = live.clone();
    let written = live.annotations().get(names::LABEL_KEYS).map_or("", String::as_str);
    next.labels_mut().retain(|key, _| !written.split(',').any(|ours| ours == key));
    next.labels_mut().extend(wanted.labels().clone());
    next.annotations_mut().extend(wanted.annotations().clone());

    let wanted_spec = &wanted.data["spec"];
    match (kind, next.data.get_mut("spec")) {
        (Kind::Pod, Some(spec)) => {
            if wanted_spec["activeDeadlineSeconds"].is_number() {
                take(spec, wanted_spec, &["activeDeadlineSeconds"]);
            }
            if differs(names::IMAGES, live, wanted) {
                take_images(spec, wanted_spec);
            }
        }
        (Kind::Claim, _) if holds_enough(live, wanted) => {}
        (Kind::Claim, Some(spec)) => take(spec, wanted_spec, &["resources"]),
        (Kind::Service, Some(spec)) => {
            let allocated = std::mem::replace(spec, wanted_spec.clone());
            if spec["type"] != "ExternalName" && allocated["type"] != "ExternalName" {
                take(spec, &allocated, &["clusterIP", "clusterIPs", "ipFamilies"]);
            }
        }
        _ => take(&mut next.data, &wanted.data, &["spec", "data", "binaryData"]),
    }
    (next != *live).then_some(next)
}

/// A claim that was restored from before its volume grew asks for less than it has, and no volume shrinks.
fn holds_enough(live: &DynamicObject, wanted: &DynamicObject) -> bool {
    let size = |resources: &Value| quantity::parse(resources["storage"].as_str()?);
    let request = |claim: &DynamicObject| size(&claim.data["spec"]["resources"]["requests"]);
    let Some(asked) = request(wanted) else { return false };
    request(live).is_some_and(|old| asked < old)
        && size(&live.data["status"]["capacity"]).is_some_and(|has| asked <= has)
}

fn differs(annotation: &str, live: &DynamicObject, wanted: &DynamicObject) -> bool {
    live.annotations().get(annotation) != wanted.annotations().get(annotation)
}

/// By name, since the host may have injected containers of its own.
fn take_images(spec: &mut Value, wanted: &Value) {
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(ours) = wanted[list].as_array().into_iter().flatten().find(|c| c["name"] == container["name"]) {
                take(container, ours, &["image"]);
            }
        }
    }
}

fn take(into: &mut Value, from: &Value, fields: &[&str]) {
    let Some(into) = into.as_object_mut() else { return };
    for field in fields {
        match from.get(field) {
            Some(value) => into.insert((*field).into(), value.clone()),
            None => into.remove(*field),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(labels: Value, keys: &str, images: &str, containers: Value) -> DynamicObject {
        let metadata = json!({"labels": labels, "annotations": {names::LABEL_KEYS: keys, names::IMAGES: images}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": containers}})).unwrap()
    }

    #[test]
    fn a_claims_copy_grows_and_never_asks_for_less_than_it_has() {
        let claim = |request: &str| {
            let spec = json!({"resources": {"requests": {"storage": request}}});
            let status = json!({"capacity": {"storage": "2Gi"}});
            let claim = json!({"metadata": {"labels": {}, "annotations": {}}, "spec": spec, "status": status});
            serde_json::from_value(claim).unwrap()
        };
        for (live, wanted, changes) in
            [("2Gi", "3Gi", true), ("2Gi", "2G", false), ("2Gi", "1e6", false), ("9Ti", "2049Mi", true)]
        {
            assert_eq!(updated(Kind::Claim, &claim(live), &claim(wanted)).is_some(), changes, "{live} {wanted}");
        }
    }

    #[test]
    fn what_the_hosts_admission_did_to_a_pod_survives() {
        let containers = |image| json!([{"name": "mesh", "image": "m"}, {"name": "app", "image": image}]);
        let live = pod(json!({"old": "1", "zone": "a"}), "old", "1", containers("mirror/app:1"));
        let same = pod(json!({"old": "1"}), "old", "1", json!([{"name": "app", "image": "app:1"}]));
        assert_eq!(updated(Kind::Pod, &live, &same), None);
        let newer = pod(json!({"new": "1"}), "new", "2", json!([{"name": "app", "image": "app:2"}]));
        let expected = pod(json!({"new": "1", "zone": "a"}), "new", "2", containers("app:2"));
        assert_eq!(updated(Kind::Pod, &live, &newer), Some(expected));
    }
}
