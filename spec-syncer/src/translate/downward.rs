//! The downward API: a pod learns its name, namespace, labels and annotations as the workspace has them.

use k8s_openapi::api::core::v1::ObjectFieldSelector;
use kube::{ResourceExt, api::DynamicObject};

use super::{Draft, Labels};
use crate::names;

/// Points the reference at the place where the copy holds the workspace's value.
pub(super) fn redirect(field: &mut ObjectFieldSelector, pod: &DynamicObject, draft: &mut Draft<'_>) {
    let path = field.field_path.as_str();
    let key_in = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    let annotation = |key: &str| format!("metadata.annotations['{key}']");
    field.field_path = match path {
        "metadata.name" => annotation(names::SOURCE_NAME),
        "metadata.namespace" => annotation(names::SOURCE_NAMESPACE),
        "metadata.uid" => annotation(names::SOURCE_UID),
        "spec.serviceAccountName" => annotation(names::SOURCE_ACCOUNT),
        "metadata.labels" => {
            draft.annotations.insert(names::SOURCE_LABELS.into(), file(pod.labels()));
            annotation(names::SOURCE_LABELS)
        }
        "metadata.annotations" => {
            draft.annotations.insert(names::SOURCE_ANNOTATIONS.into(), file(pod.annotations()));
            annotation(names::SOURCE_ANNOTATIONS)
        }
        _ if let Some(key) = key_in("metadata.labels") => format!("metadata.labels['{}']", names::pod_label(key)),
        _ if let Some(key) = key_in("metadata.annotations") => {
            let host_key = names::pod_annotation(key);
            draft.annotations.insert(host_key.clone(), pod.annotations().get(key).cloned().unwrap_or_default());
            annotation(&host_key)
        }
        _ => return,
    };
}

/// As a kubelet writes the file of a whole map.
fn file(map: &Labels) -> String {
    Vec::from_iter(map.iter().map(|(key, value)| format!("{key}=\"{}\"", escaped(value)))).join("\n")
}

/// As the inside of a string literal of Go.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            '\x07' => escaped.push_str("\\a"),
            '\x08' => escaped.push_str("\\b"),
            '\x0b' => escaped.push_str("\\v"),
            '\x0c' => escaped.push_str("\\f"),
            _ if character.is_ascii_control() => escaped.push_str(&format!("\\x{:02x}", u32::from(character))),
            _ if character.is_control() || (character.is_whitespace() && character != ' ') => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
