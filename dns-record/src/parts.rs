//! The values in a record that have a structure of their own.

use std::collections::{BTreeMap, BTreeSet};

use dns_gate::{Mode, WorkspaceDNSSpec};
use dns_mapping::Settings;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A mapping as a ConfigMap holds it: workspace names, each with its host name.
pub type MappingData = BTreeMap<String, String>;

/// The names of deleted Services that do not fall back on the base yet, each with when the deletion was seen.
pub type DarkNames = BTreeMap<String, Timestamp>;

/// The settings that a nameserver follows.
#[derive(Clone, Debug, PartialEq)]
pub struct PublishedSettings {
    /// As stored. A nameserver lays this over its flags, and logs what is wrong with it.
    pub json: String,
    /// Over the defaults. `None` if they cannot be read.
    pub parsed: Option<Settings>,
}

impl PublishedSettings {
    pub(crate) fn read(json: &str) -> Self {
        Self { json: json.to_owned(), parsed: Settings::default().with_json(json).ok() }
    }
}

impl From<Settings> for PublishedSettings {
    fn from(settings: Settings) -> Self {
        Self { json: settings.to_json(), parsed: Some(settings) }
    }
}

/// The last good settings from a namespace's annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    /// The host namespace that had the annotation.
    pub namespace: String,
    /// It tells that namespace from a later one of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// What the annotation said.
    pub settings: WorkspaceDNSSpec,
}

/// Whether a workspace has settings to fall back on, should its present ones be unusable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// Nobody has given it any.
    #[default]
    Plain,
    /// The only ones that it has been given cannot be used, so its pods wait.
    Awaited,
    /// The workspace has had usable settings, or has run pods without any.
    Established,
}

impl Standing {
    pub(crate) fn read(text: Option<&str>) -> Self {
        match text {
            Some("Awaited") => Self::Awaited,
            Some("Settled") => Self::Established,
            _ => Self::Plain,
        }
    }

    pub(crate) fn text(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Awaited => Some("Awaited"),
            Self::Established => Some("Settled"),
        }
    }
}

/// How far a move to another mode has come, so that a new leader need not start its waits again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveProgress {
    /// The mode that the workspace moves to.
    pub to: Mode,
    /// The last one that it has reached.
    #[serde(rename = "step")]
    pub milestone: Milestone,
    /// When it reached that.
    pub since: Timestamp,
}

/// A point in a move from which a wait is counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Milestone {
    /// The new back end holds the mapping, and the policies allow for it.
    Confirmed,
    /// The EndpointSlices name only the new back end.
    Switched,
}

/// What the manager tells a nameserver's pods about each other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handover {
    /// Whether a pod serves. A new one then gives the network plugin time to learn of it before it turns ready.
    pub is_served: bool,
    /// The terminating pods that have a successor, and so may fail their readiness probe.
    pub replaced_pods: BTreeSet<String>,
    /// The terminating pods that no EndpointSlice shows as serving, whose lame-duck period begins.
    pub unrouted_pods: BTreeSet<String>,
}

/// How a nameserver learns whose a query's source address is, and what it does about that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Callers {
    /// The workspace's ID.
    pub workspace: String,
    /// The Service that leads to the managers. `None` while there is none.
    pub manager: Option<std::net::SocketAddr>,
    /// Whether other workspaces' pods are refused. If not, callers are only named in the log.
    pub refuses_strangers: bool,
}
