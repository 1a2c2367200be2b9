//! ConfigMaps and Secrets: their data, and nothing that asks the host to act.

use serde_json::{Map, Value};

/// The types that only check a Secret's keys. The host would put a token of its own into a service account's Secret.
const INERT_TYPES: &[&str] = &[
    "kubernetes.io/basic-auth",
    "kubernetes.io/dockercfg",
    "kubernetes.io/dockerconfigjson",
    "kubernetes.io/ssh-auth",
    "kubernetes.io/tls",
];

pub(super) fn config_map(source: &Value) -> Value {
    data(source).into()
}

pub(super) fn secret(source: &Value) -> Value {
    let mut body = data(source);
    let inert = source["type"].as_str().filter(|name| INERT_TYPES.contains(name));
    body.insert("type".into(), inert.unwrap_or("Opaque").into());
    body.into()
}

fn data(source: &Value) -> Map<String, Value> {
    ["data", "binaryData"].into_iter().filter_map(|field| Some((field.into(), source.get(field)?.clone()))).collect()
}
