//! What is too large to be given a copy, since syncing it would take memory without bound. No I/O.

use kube::api::DynamicObject;
use serde_json::Value;

use crate::{references, skim};

pub(crate) const TOO_LARGE: &str = "this object or its copy has too many fields to be synced; any copy stays as it is";

/// Translation adds to each container.
const MOST_CONTAINERS: usize = 256;
/// The names of a Pod's Secrets are remembered for as long as it exists.
const MOST_REFERENCES: usize = 512;
/// Translation makes each term of a selector several times larger.
const MOST_TERMS: usize = 4096;
/// An affinity term with both `namespaces` and `namespaceSelector` may be spelled out as all the namespaces.
const MOST_SPELLED_OUT: usize = 50_000;
/// The rest is for what the host adds, since a copy must remain readable.
const HEAVIEST_COPY: usize = skim::HEAVIEST / 4 * 3;

/// `Err` tells the tenant what is too much.
pub(crate) fn check_pod(pod: &DynamicObject) -> Result<(), String> {
    let count = |list: &str| pod.data["spec"][list].as_array().map_or(0, Vec::len);
    if count("containers") + count("initContainers") > MOST_CONTAINERS {
        return Err(format!("a Pod may have at most {MOST_CONTAINERS} containers"));
    }
    if references::of(pod).len() + references::ephemeral_claims(pod).count() > MOST_REFERENCES {
        return Err(format!("a Pod may name at most {MOST_REFERENCES} Secrets, ConfigMaps and claims"));
    }
    Ok(())
}

/// For a spec of any kind. `Err` tells the tenant what is too much.
pub(crate) fn check_selectors(object: &DynamicObject, namespace_count: usize) -> Result<(), String> {
    if count_terms("", &object.data["spec"]) > MOST_TERMS {
        return Err(format!("a spec may have at most {MOST_TERMS} selectors and terms; any copy stays as it is"));
    }
    let required = &object.data["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let is_union = |term: &&Value| term["namespaces"][0].is_string() && term["namespaceSelector"].is_object();
    let unions = required.as_array().into_iter().flatten().filter(is_union).count();
    if unions * namespace_count > MOST_SPELLED_OUT {
        let most = MOST_SPELLED_OUT / namespace_count;
        return Err(format!("at most {most} affinity terms may have both `namespaces` and `namespaceSelector` here"));
    }
    Ok(())
}

fn count_terms(field: &str, value: &Value) -> usize {
    let is_selector = matches!(field, "labelSelector" | "podSelector" | "namespaceSelector");
    match value {
        Value::Object(terms) if field == "matchLabels" => terms.len(),
        Value::Array(terms) if matches!(field, "matchExpressions" | "matchLabelKeys" | "mismatchLabelKeys") => {
            terms.len()
        }
        Value::Array(items) => items.iter().map(|item| count_terms(field, item)).sum(),
        Value::Object(fields) => {
            usize::from(is_selector) + fields.iter().map(|(field, value)| count_terms(field, value)).sum::<usize>()
        }
        _ => 0,
    }
}

/// It weighs the spec. Data is held as text, which the API server's own limit keeps light enough.
pub(crate) fn is_too_heavy(copy: &DynamicObject) -> bool {
    skim::weight(copy.data["spec"].to_string().as_bytes()) > HEAVIEST_COPY
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(spec: Value) -> DynamicObject {
        serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap()
    }

    #[test]
    fn a_pod_may_be_large_up_to_each_limit() {
        let named = |count| Vec::from_iter((0..count).map(|n| json!({"name": format!("n{n}"), "value": "1"})));
        for (list, most) in [("initContainers", MOST_CONTAINERS), ("imagePullSecrets", MOST_REFERENCES)] {
            assert_eq!(check_pod(&pod(json!({list: named(most)}))), Ok(()));
            assert!(check_pod(&pod(json!({list: named(most + 1)}))).is_err());
        }
        let with_terms = |count| pod(json!({"from": [{"podSelector": {"matchExpressions": named(count)}}]}));
        assert_eq!(check_selectors(&with_terms(MOST_TERMS - 1), 1), Ok(()));
        assert!(check_selectors(&with_terms(MOST_TERMS), 1).is_err());
        let unions = vec![json!({"namespaces": ["a"], "namespaceSelector": {}}); 50];
        let near =
            pod(json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": unions}}}));
        assert!(check_selectors(&near, 1000).is_ok() && check_selectors(&near, 1001).is_err());
        let with_variables = |count| pod(json!({"containers": [{"env": named(count)}]}));
        assert!(!is_too_heavy(&with_variables(13_000)) && is_too_heavy(&with_variables(14_000)));
    }
}
