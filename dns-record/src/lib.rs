//! All that a nameserver's ConfigMap holds. The manager writes it, and both the manager and the nameserver read it.
//!
//! The mapping is the ConfigMap's `data`. Everything else is in [annotations](keys), since a key in `data` would be
//! read as a namespace. An annotation that cannot be read counts as missing, and the manager then writes it anew.

pub mod keys;
mod ledger;
mod parts;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use dns_gate::WorkspaceId;
use dns_mapping::Mapping;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};
use serde_json::json;

pub use self::{
    ledger::Ledger,
    parts::{
        Accepted, Callers, DarkNames, Handover, MappingData, Milestone, MoveProgress, PublishedSettings, Standing,
    },
};

/// One ConfigMap. A pool's own has only `entries`, which are its ledger, and `handover`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The mapping.
    pub entries: MappingData,
    /// A preview's namespaces whose names `entries` gives to its base's.
    pub own_namespaces: MappingData,
    /// The settings that need no new pod.
    pub settings: Option<PublishedSettings>,
    /// How the nameserver learns who is asking. `None` if it has no need to.
    pub callers: Option<Callers>,
    /// Whether only the workspace's own namespaces may reach the nameserver.
    pub is_closed: bool,
    /// The name of the profile that gives the workspace settings.
    pub profile: Option<String>,
    /// The Service's addresses. An empty list says that it may take any, which is how an operator gives one up.
    pub addresses: Option<Vec<IpAddr>>,
    /// The host namespaces whose pods may have those addresses.
    pub served_namespaces: Option<BTreeSet<String>>,
    /// When each of those that have left was first seen to have left.
    pub departures: BTreeMap<String, Timestamp>,
    /// A hash of the fleet's defaults that were last applied, for `dns-manager wait --all`.
    pub defaults: Option<String>,
    /// When the workspace was first seen without namespaces.
    pub empty_since: Option<Timestamp>,
    /// While former zones are served: since when new pods have been given the present one.
    pub zone_since: Option<Timestamp>,
    /// The last good annotation.
    pub accepted: Option<Accepted>,
    /// Whether the workspace has ever had usable settings.
    pub standing: Standing,
    /// A preview's base.
    pub base: Option<WorkspaceId>,
    /// Whether that base had hosts when it last had settings of its own.
    pub base_had_hosts: bool,
    /// The Service, as `NAME.NAMESPACE`, that leads or last led to the workspace's own API server.
    pub api_server: Option<String>,
    /// A preview's names that lead nowhere for now.
    pub dark_names: DarkNames,
    /// Set during a move between the modes.
    pub move_progress: Option<MoveProgress>,
    /// For pods that start and stop.
    pub handover: Handover,
}

impl Record {
    /// From a ConfigMap's metadata and `data`.
    pub fn read(configmap: &ObjectMeta, entries: MappingData) -> Self {
        let text = |key: &str| Some(configmap.annotations.as_ref()?.get(key)?.as_str());
        let time = |key| text(key)?.parse().ok();
        let names = |key| text(key).map(split).unwrap_or_default();
        Self {
            entries,
            own_namespaces: read_own_namespaces(text(keys::OWN_NAMESPACES).unwrap_or_default()),
            settings: text(keys::SETTINGS).map(PublishedSettings::read),
            callers: text(keys::CALLERS).and_then(from_json),
            is_closed: text(keys::CLOSED).is_some(),
            profile: text(keys::PROFILE).map(str::to_owned),
            addresses: text(keys::ADDRESSES).and_then(read_addresses),
            served_namespaces: text(keys::SERVED_NAMESPACES).map(split),
            departures: text(keys::DEPARTURES).and_then(from_json).unwrap_or_default(),
            defaults: text(keys::DEFAULTS).map(str::to_owned),
            empty_since: time(keys::EMPTY_SINCE),
            zone_since: time(keys::ZONE_SINCE),
            accepted: text(keys::ACCEPTED_SETTINGS).and_then(from_json),
            standing: Standing::read(text(keys::STANDING)),
            base: text(keys::BASE).map(WorkspaceId::stored),
            base_had_hosts: text(keys::BASE_HAD_HOSTS).is_some(),
            api_server: text(keys::API_SERVER).map(str::to_owned),
            dark_names: text(keys::DARK_NAMES).and_then(from_json).unwrap_or_default(),
            move_progress: text(keys::MOVE).and_then(from_json),
            handover: Handover {
                is_served: text(keys::SERVING).is_some(),
                replaced_pods: names(keys::REPLACED_PODS),
                unrouted_pods: names(keys::UNROUTED_PODS),
            },
        }
    }

    /// The annotations that hold all but `entries`.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        let unless_empty = |text: String| (!text.is_empty()).then_some(text);
        let dark_names = (!self.dark_names.is_empty()).then(|| json!(self.dark_names).to_string());
        let all = [
            (keys::OWN_NAMESPACES, unless_empty(self.own_namespaces_text())),
            (keys::SETTINGS, self.settings.as_ref().map(|settings| settings.json.clone())),
            (keys::CALLERS, self.callers.as_ref().map(|callers| json!(callers).to_string())),
            (keys::CLOSED, self.is_closed.then(|| "true".into())),
            (keys::PROFILE, self.profile.clone()),
            (keys::ADDRESSES, self.addresses.as_ref().map(join)),
            (keys::SERVED_NAMESPACES, self.served_namespaces.as_ref().map(join)),
            (keys::DEPARTURES, (!self.departures.is_empty()).then(|| json!(self.departures).to_string())),
            (keys::DEFAULTS, self.defaults.clone()),
            (keys::EMPTY_SINCE, self.empty_since.map(|time| time.to_string())),
            (keys::ZONE_SINCE, self.zone_since.map(|time| time.to_string())),
            (keys::ACCEPTED_SETTINGS, self.accepted.as_ref().map(|accepted| json!(accepted).to_string())),
            (keys::STANDING, self.standing.text().map(str::to_owned)),
            (keys::BASE, self.base.as_ref().map(WorkspaceId::to_string)),
            (keys::BASE_HAD_HOSTS, self.base_had_hosts.then(|| "true".into())),
            (keys::API_SERVER, self.api_server.clone()),
            (keys::DARK_NAMES, dark_names),
            (keys::MOVE, self.move_progress.map(|progress| json!(progress).to_string())),
            (keys::SERVING, self.handover.is_served.then(|| "true".into())),
            (keys::REPLACED_PODS, unless_empty(join(&self.handover.replaced_pods))),
            (keys::UNROUTED_PODS, unless_empty(join(&self.handover.unrouted_pods))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    /// `own_namespaces` in the form that [`Mapping::with_own_namespaces`] takes.
    pub fn own_namespaces_text(&self) -> String {
        join(self.own_namespaces.iter().map(|(name, host)| format!("{name}={host}")))
    }

    /// The entries, but with a preview's own namespaces where it has given their names to its base's.
    pub fn own_entries(&self) -> MappingData {
        let mut entries = self.entries.clone();
        entries.extend(self.own_namespaces.clone());
        entries
    }

    /// The settings, if there are any and they can be read.
    pub fn parsed_settings(&self) -> Option<&dns_mapping::Settings> {
        self.settings.as_ref()?.parsed.as_ref()
    }
}

/// Reads a list that is separated by commas.
pub fn split(list: &str) -> BTreeSet<String> {
    list.split(',').filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// Writes a list that is separated by commas.
pub fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok()
}

/// A text with no address in it is damage, unless it is empty.
fn read_addresses(text: &str) -> Option<Vec<IpAddr>> {
    let addresses = Vec::from_iter(text.split(',').filter_map(|address| address.parse().ok()));
    (text.is_empty() || !addresses.is_empty()).then_some(addresses)
}

fn read_own_namespaces(text: &str) -> MappingData {
    let mapping = Mapping::default().with_own_namespaces(text);
    mapping.own_namespaces().iter().map(|own| (own.workspace().to_string(), own.host().to_string())).collect()
}
