//! What a preview's ConfigMap records, and what is known of its pods.

use std::collections::BTreeMap;

use dns_mapping::Zone;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;

use super::labels;

/// The names of deleted Services that do not fall back on the base yet, each with when the deletion was seen.
pub(crate) type DarkNames = BTreeMap<String, Timestamp>;

pub(crate) fn dark_names(configmap: &ObjectMeta) -> DarkNames {
    annotation(configmap, labels::DARK_NAMES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Whether a workspace has settings to fall back on, should its present ones be unusable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Nobody has given it any.
    #[default]
    Plain,
    /// The only ones that it has been given cannot be used, so its pods wait.
    Awaited,
    /// It has had good ones, or has run pods without.
    Settled,
}

impl Standing {
    pub(crate) fn recorded(configmap: &ObjectMeta) -> Self {
        match annotation(configmap, labels::STANDING) {
            Some("Awaited") => Self::Awaited,
            Some("Settled") => Self::Settled,
            _ => Self::Plain,
        }
    }

    pub(crate) fn to_record(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Awaited => Some("Awaited"),
            Self::Settled => Some("Settled"),
        }
    }
}

/// What the API server said of a workspace's pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Census {
    /// Whether a member's pod that asks the nameserver has been let through the gate.
    pub(crate) has_started: bool,
    /// Whether such a pod is terminating, or has stayed behind in a namespace that has left.
    pub(crate) has_stopping: bool,
    /// Each zone that a search path has, with one such pod as `NAMESPACE/NAME`.
    pub(crate) pod_by_zone: BTreeMap<Zone, String>,
}

fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}
