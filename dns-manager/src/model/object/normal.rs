//! The form in which the API server stores what it is sent, so that its rewriting counts as no difference.

use serde_json::{Map, Value, json};

/// The fields that hold a map of texts. An empty one is left out, and an empty text inside one is kept.
const TEXT_MAPS: [&str; 5] = ["matchLabels", "nodeSelector", "labels", "annotations", "data"];
/// The fields that hold a map of quantities, each of which is stored in a spelling of the API server's choice.
const QUANTITY_MAPS: [&str; 2] = ["limits", "requests"];

/// Without nulls and empty lists, which the API server leaves out. An empty object stays, since a selector may be one.
pub(super) fn pruned(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        Value::Object(fields) => {
            let present = fields
                .into_iter()
                .filter(|(_, value)| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
            present.map(|(key, value)| (key, pruned(value))).collect()
        }
        value => value,
    }
}

/// A form of a pruned value that is the same before and after the API server has stored it. It is only for comparing.
pub(super) fn comparable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, value)| Some((key.clone(), comparable_field(key, value)?))).collect()
        }
        value => value.clone(),
    }
}

/// `None` for a field that the API server leaves out.
fn comparable_field(key: &str, value: &Value) -> Option<Value> {
    let holds_texts = TEXT_MAPS.contains(&key);
    let holds_quantities = QUANTITY_MAPS.contains(&key);
    match value {
        Value::String(text) if text.is_empty() => None,
        Value::Object(map) if map.is_empty() && (holds_texts || holds_quantities) => None,
        Value::Object(_) if holds_texts => Some(value.clone()),
        Value::Object(map) if holds_quantities => Some(in_thousandths(map)),
        _ => Some(comparable(value)),
    }
}

fn in_thousandths(quantities: &Map<String, Value>) -> Value {
    let convert = |quantity: &Value| match quantity.as_str().and_then(thousandths) {
        Some(number) => json!(number),
        None => quantity.clone(),
    };
    quantities.iter().map(|(resource, quantity)| (resource.clone(), convert(quantity))).collect()
}

/// The API server rounds a quantity up to thousandths. The small allowance keeps 0.07 from becoming 71 of them.
fn thousandths(quantity: &str) -> Option<f64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let decimal = DECIMAL.into_iter().zip(-2..).map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let binary = BINARY.into_iter().zip(1..).map(|(unit, power)| (unit, 1000.0 * 1024_f64.powi(power)));
    decimal.chain(binary).find_map(|(unit, factor)| {
        let number: f64 = quantity.strip_suffix(unit)?.parse().ok()?;
        Some((number * factor * (1.0 - 1e-14)).ceil())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_api_server_rewrites_is_no_difference() {
        let limits = |quantity: &str| json!({"limits": {"cpu": quantity}});
        for (sent, stored, is_same) in [
            (json!({"namespaceSelector": {"matchLabels": {}}}), json!({"namespaceSelector": {}}), true),
            (json!({"podSelector": {"matchExpressions": []}}), json!({"podSelector": {}}), true),
            (json!([{"key": "", "operator": "Exists", "effect": ""}]), json!([{"operator": "Exists"}]), true),
            (json!({"resources": {"limits": {}, "requests": {}}}), json!({"resources": {}}), true),
            (limits("0.07"), limits("70m"), true),
            (limits("1000m"), limits("1"), true),
            (limits("1024Mi"), limits("1Gi"), true),
            (limits("0.1Gi"), limits("107374182400m"), true),
            (limits("1e3"), limits("1k"), true),
            (limits("0.0001"), limits("1m"), true),
            (limits("1G"), limits("1Gi"), false),
            (limits("70m"), limits("71m"), false),
            (json!({"namespaceSelector": {}}), json!({}), false),
            (json!({"matchLabels": {"a": ""}}), json!({}), false),
        ] {
            assert_eq!(comparable(&pruned(sent.clone())) == comparable(&stored), is_same, "{sent} {stored}");
        }
    }
}
