//! The next step for an object and its copy, from which of them exist and which are on their way out.

use kube::{ResourceExt, api::DynamicObject};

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
    /// The Pod is being deleted, and its copy is gone.
    Release(&'a DynamicObject),
    /// The host deleted the copy. A pod runs only once, so the workspace's goes too, and its controller makes another.
    Evict(&'a DynamicObject),
}

pub(crate) fn next<'a>(kind: Kind, source: Option<&'a DynamicObject>, copy: Option<&'a DynamicObject>) -> Step<'a> {
    let remove = |copy| if is_terminating(copy) { Step::Rest } else { Step::Remove(copy) };
    let Some(source) = source else { return copy.map_or(Step::Rest, remove) };
    // A namesake's copy must be gone first, or one identity would run twice.
    if let Some(copy) = copy.filter(|copy| copy.annotations().get(names::SOURCE_UID) != source.metadata.uid.as_ref()) {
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

pub(crate) fn is_terminating(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(crate) fn is_scheduled(pod: &DynamicObject) -> bool {
    pod.data["spec"]["nodeName"].is_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(words: &str) -> Option<DynamicObject> {
        let when = |word, value| words.contains(word).then_some(value);
        let object = json!({
            "metadata": {
                "uid": "1",
                "annotations": {names::SOURCE_UID: when("namesake", "0").unwrap_or("1")},
                "deletionTimestamp": when("terminating", "2026-01-01T00:00:00Z"),
            },
            "status": {
                "phase": when("finished", "Succeeded"),
                "conditions": [{"type": when("copied", status::COPIED)}],
            },
        });
        (words != "absent").then(|| serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_pod_runs_once_and_outlasts_its_copy() {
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
            (Kind::Claim, "terminating", "live", "Copy"),
        ] {
            let found = format!("{:?}", next(kind, object(source).as_ref(), object(copy).as_ref()));
            assert!(found.starts_with(step), "{kind:?}, {source}, {copy}: {found}");
        }
    }
}
