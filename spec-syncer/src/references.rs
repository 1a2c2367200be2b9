//! The objects that a pod names.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use crate::kind::{Kind, SourceKey};

pub(crate) const LONGEST_NAME: usize = 253;

/// All of them are in the pod's own namespace.
pub(crate) fn of(pod: &DynamicObject) -> BTreeSet<(Kind, &str)> {
    let mut found = BTreeSet::new();
    collect("", &pod.data["spec"], &mut found);
    found
}

/// The claims that the workspace's controller makes for the pod.
pub(crate) fn ephemeral_claims(pod: &DynamicObject) -> impl Iterator<Item = String> {
    let volumes = pod.data["spec"]["volumes"].as_array().into_iter().flatten();
    let names = volumes.filter(|volume| volume["ephemeral"].is_object()).filter_map(|volume| volume["name"].as_str());
    names.map(|volume| format!("{}-{volume}", pod.name_any()))
}

/// A volume's `secretName` and `claimName` are not validated. One that no object can have must not go into a URL.
pub(crate) fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

pub(crate) fn secrets(key: &SourceKey, pod: &DynamicObject) -> BTreeSet<SourceKey> {
    let secrets = of(pod).into_iter().filter(|(kind, name)| *kind == Kind::Secret && is_name(name));
    secrets.map(|(kind, name)| SourceKey { kind, namespace: key.namespace.clone(), name: name.into() }).collect()
}

fn collect<'a>(field: &str, value: &'a Value, found: &mut BTreeSet<(Kind, &'a str)>) {
    let kind = match field {
        "secret" | "secretRef" | "secretKeyRef" | "imagePullSecrets" => Some(Kind::Secret),
        "configMap" | "configMapRef" | "configMapKeyRef" => Some(Kind::ConfigMap),
        "persistentVolumeClaim" => Some(Kind::Claim),
        _ => None,
    };
    let name = ["name", "secretName", "claimName"].into_iter().find_map(|key| value[key].as_str());
    found.extend(kind.zip(name));
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(field, item, found)),
        Value::Object(fields) => fields.iter().for_each(|(field, value)| collect(field, value, found)),
        _ => {}
    }
}
