//! Kubernetes objects as JSON: building them, and reading their fields.

use serde_json::{Value, json};

use crate::resources::Resource;

/// An object of a well-known kind, with `fields` beside its metadata. An empty namespace is left out.
pub fn object(kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = json!(Resource::named(kind).api_version);
    fields["kind"] = json!(kind);
    fields["metadata"]["name"] = json!(name);
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = json!(namespace);
    }
    fields
}

/// A ClusterIP Service on port 80, for the pods labelled `app: <name>`.
pub fn service(namespace: &str, name: &str) -> Value {
    object(
        "Service",
        namespace,
        name,
        json!({"spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}}),
    )
}

/// A Service on port 53, over UDP and TCP, that leads to the port `target` of the selected pods.
pub fn dns_service(namespace: &str, name: &str, selector: &Value, target: u16) -> Value {
    let ports = [("dns", "UDP"), ("dns-tcp", "TCP")]
        .map(|(name, protocol)| json!({"name": name, "protocol": protocol, "port": 53, "targetPort": target}));
    object("Service", namespace, name, json!({"spec": {"selector": selector, "ports": ports}}))
}

/// A string inside an object, or "".
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// An object's name, or "".
pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

/// An object's namespace, or "".
pub fn namespace_of(object: &Value) -> String {
    text(&object["metadata"]["namespace"])
}

/// An object's condition, or null.
pub fn condition(object: &Value, kind: &str) -> Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}
