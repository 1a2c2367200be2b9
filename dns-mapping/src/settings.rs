//! What differs between workspaces beside the mapping. The manager writes it, and a nameserver follows it live.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use hickory_proto::rr::Name;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    HostTarget, Hosts, Listing, NameError, Outside, OutsideMode, QueryLog, SearchPath, Server, Zone,
    outside::is_private, reversed_address,
};

/// Zones with servers of their own, which are asked in this order.
pub type StubZones = BTreeMap<Zone, Vec<Server>>;

/// What to do with a cluster name that the mapping does not cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Unmapped {
    /// The name does not exist.
    #[default]
    Hide,
    /// Ask the host. This shows other tenants' names, and is meant for adoption.
    Forward,
}

/// One workspace's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The cluster domain that the workspace uses.
    pub zone: Zone,
    /// What to do with cluster names outside the mapping.
    pub unmapped: Unmapped,
    /// The zones with servers of their own. None lies inside a cluster zone; see [`Settings::check`].
    pub stub_zones: StubZones,
    /// The names that the workspace answers for itself. They win over stub zones and upstreams, and lose to the cluster
    /// zones.
    pub hosts: Hosts,
    /// Earlier cluster domains that running pods still have in their search paths. A name in one is answered as the
    /// same name in `zone`.
    pub former_zones: BTreeSet<Zone>,
    /// Without this, every outside name may be asked.
    pub outside: Option<Outside>,
    /// The pod and Service networks, where [`Settings::needs_networks`]. Their reverse names are the cluster's own.
    pub networks: Vec<IpNet>,
    /// Which queries are logged.
    pub query_log: QueryLog,
    /// Host namespaces in which nothing can be asked for by the host's name, whatever `unmapped` says. A vcluster's is
    /// one, since it also holds the control plane.
    pub hidden_namespaces: BTreeSet<String>,
    /// Set if the nameserver walks the search path for pods that ask it to.
    pub short_search: Option<SearchPath>,
}

/// Why settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// The text is no JSON, or a field has the wrong type.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// A zone or an address is malformed.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The stub zone could answer nothing.
    #[error("the stub zone {0} has no server")]
    NoServer(Zone),
    /// The stub zone would never be asked.
    #[error("the stub zone {0} lies inside the cluster zone {1}")]
    InsideCluster(Box<Zone>, Box<Zone>),
}

/// The stored form, with the WorkspaceDNS's field names. Unknown fields are passed over: a later release may add some.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    zone: Option<String>,
    unmapped: Option<Unmapped>,
    stub_zones: Option<BTreeMap<String, Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<BTreeMap<String, Vec<String>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former_zones: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outside: Option<StoredOutside>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    networks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query_log: Option<QueryLog>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hidden_namespaces: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    short_search: Option<StoredSearchPath>,
}

#[derive(Serialize, Deserialize)]
struct StoredSearchPath {
    label: String,
    #[serde(default)]
    nodes: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredOutside {
    allow: Vec<String>,
    mode: OutsideMode,
}

impl Settings {
    /// The annotation on a nameserver's ConfigMap that holds the settings. An entry in `data` would be read as a
    /// namespace, and after a rollback an older manager would remove an annotation under `workspacedns.dev/`.
    pub const ANNOTATION: &str = "server.workspacedns.dev/settings";

    /// Settings with these stub zones' servers, which may come in any order of zones.
    pub fn new(zone: Zone, unmapped: Unmapped, stub_servers: impl IntoIterator<Item = (Zone, Server)>) -> Self {
        let mut stub_zones = StubZones::new();
        for (stub, server) in stub_servers {
            stub_zones.entry(stub).or_default().push(server);
        }
        Self { zone, unmapped, stub_zones, ..Self::default() }
    }

    /// Each stub zone with the address of each of its servers.
    pub fn stub_servers(&self) -> impl Iterator<Item = (&Zone, SocketAddr)> {
        self.stub_zones.iter().flat_map(|(stub, servers)| servers.iter().map(move |server| (stub, server.address)))
    }

    /// The innermost stub zone that holds a name outside the cluster zones.
    ///
    /// The root does not take the name of an address that may be the cluster's, which only the host's DNS knows.
    pub fn stub_zone(&self, name: &Name) -> Option<&Zone> {
        let zone =
            self.stub_zones.keys().filter(|zone| zone.contains(name)).max_by_key(|zone| zone.name().iter().len())?;
        let may_be_the_clusters = |address| is_private(address) || self.is_in_cluster(address);
        if zone.is_root() && reversed_address(name).is_some_and(may_be_the_clusters) { None } else { Some(zone) }
    }

    /// Whether a stub zone other than the root holds `name`, and so claims it from the zones that we answer for.
    pub fn has_own_stub_zone(&self, name: &Name) -> bool {
        self.stub_zone(name).is_some_and(|zone| !zone.is_root())
    }

    /// What the list says of a name that is outside the cluster zones, and not in `hosts`.
    pub fn listing(&self, name: &Name) -> Listing<'_> {
        let Some(outside) = &self.outside else { return Listing::NotNeeded };
        // A stub zone's server is outside the cluster, whatever it is asked.
        if reversed_address(name).is_some_and(|address| self.is_in_cluster(address)) && self.stub_zone(name).is_none() {
            return Listing::NotNeeded;
        }
        outside.listing(name)
    }

    fn is_in_cluster(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }

    /// Whether an answer depends on `networks`.
    pub fn needs_networks(&self) -> bool {
        self.outside.is_some() || self.stub_zones.keys().any(Zone::is_root)
    }

    /// The annotation's value, with every field that a flag could give.
    pub fn to_json(&self) -> String {
        let stub_zones = self.stub_zones.iter().map(|(stub, servers)| {
            let servers = servers.iter().map(ToString::to_string);
            (stub.to_string(), servers.collect())
        });
        let zone = Some(self.zone.to_string());
        let unmapped = Some(self.unmapped);
        let hosts = self.hosts.iter().map(|(pattern, target)| (pattern.to_string(), target.items()));
        let hosts = (!self.hosts.is_empty()).then(|| hosts.collect());
        let former_zones = self.former_zones.iter().map(Zone::to_string).collect();
        let outside = self.outside.as_ref().map(|outside| StoredOutside {
            allow: outside.allow.iter().map(ToString::to_string).collect(),
            mode: outside.mode,
        });
        let networks = self.networks.iter().map(IpNet::to_string).collect();
        let query_log = (self.query_log != QueryLog::None).then_some(self.query_log);
        let stub_zones = Some(stub_zones.collect());
        let hidden_namespaces = self.hidden_namespaces.clone();
        let short_search = self.short_search.as_ref().map(|path| StoredSearchPath {
            label: path.label.clone(),
            nodes: path.nodes.iter().map(ToString::to_string).collect(),
        });
        let stored = Stored {
            zone,
            unmapped,
            stub_zones,
            hosts,
            former_zones,
            outside,
            networks,
            query_log,
            hidden_namespaces,
            short_search,
        };
        serde_json::json!(stored).to_string()
    }

    /// These settings, with each field that the annotation's value gives in place of theirs.
    pub fn with_json(mut self, json: &str) -> Result<Self, SettingsError> {
        let stored: Stored = serde_json::from_str(json)?;
        if let Some(zone) = stored.zone {
            self.zone = zone.parse()?;
        }
        self.unmapped = stored.unmapped.unwrap_or(self.unmapped);
        if let Some(stub_zones) = stored.stub_zones {
            self.stub_zones.clear();
            for (stub, servers) in stub_zones {
                let parsed: Result<Vec<_>, _> = servers.iter().map(|server| server.parse::<Server>()).collect();
                self.stub_zones.entry(Zone::parse_stub(&stub)?).or_default().extend(parsed?);
            }
        }
        if let Some(hosts) = stored.hosts {
            let parsed = hosts.iter().map(|(pattern, items)| Ok((pattern.parse()?, HostTarget::parse(items)?)));
            self.hosts = parsed.collect::<Result<_, NameError>>()?;
        }
        if !stored.former_zones.is_empty() {
            self.former_zones = stored.former_zones.iter().map(|zone| zone.parse()).collect::<Result<_, _>>()?;
        }
        if let Some(StoredOutside { allow, mode }) = stored.outside {
            let allow = allow.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>()?;
            self.outside = Some(Outside { allow, mode });
        }
        if !stored.networks.is_empty() {
            let parse = |text: &String| text.parse().map_err(|_| NameError::new(text, "a network"));
            self.networks = stored.networks.iter().map(parse).collect::<Result<_, _>>()?;
        }
        self.query_log = stored.query_log.unwrap_or(self.query_log);
        self.hidden_namespaces.extend(stored.hidden_namespaces);
        if let Some(path) = stored.short_search {
            self.short_search = Some(SearchPath::new(path.label, &path.nodes)?);
        }
        Ok(self)
    }

    /// Whether a nameserver on a host with this cluster domain can use these settings.
    pub fn check(&self, host_zone: &Zone) -> Result<(), SettingsError> {
        for (stub, servers) in &self.stub_zones {
            if let Some(zone) = [&self.zone, host_zone].into_iter().find(|zone| zone.contains(stub.name())) {
                return Err(SettingsError::InsideCluster(stub.clone().into(), zone.clone().into()));
            }
            if servers.is_empty() {
                return Err(SettingsError::NoServer(stub.clone()));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse_stub_zone;

    fn example() -> Settings {
        let servers = ["corp=192.0.2.2", "corp=[fd00::1]:1053"].map(|stub| parse_stub_zone(stub).unwrap());
        Settings::new("own".parse().unwrap(), Unmapped::Forward, servers)
    }

    #[test]
    fn the_stored_form_is_fixed_and_replaces_every_default() {
        let stored = r#"{"stubZones":{"corp":["192.0.2.2:53","[fd00::1]:1053"]},"unmapped":"Forward","zone":"own"}"#;
        let value = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
        assert_eq!(value(&example().to_json()), value(stored));
        assert_eq!(Settings::default().with_json(stored).unwrap(), example());
        assert_eq!(example().with_json(&Settings::default().to_json()).unwrap(), Settings::default());
    }

    #[test]
    fn hosts_are_stored_as_lists() {
        let hosts = r#""hosts":{"*.example":["mock.shop"],"a.example":["192.0.2.1","::1"]}"#;
        assert!(example().with_json(&format!("{{{hosts}}}")).unwrap().to_json().contains(hosts));
    }

    #[test]
    fn a_list_is_read_as_people_type_it_and_covers_names_and_the_clusters_addresses() {
        let json = r#"{"outside": {"allow": ["PyPI.org.", "*.Files.example"]}, "networks": ["10.0.0.0/24"]}"#;
        let settings = Settings::default().with_json(json).unwrap();
        assert_eq!(Settings::default().with_json(&settings.to_json()).unwrap(), settings);
        for (name, expected) in [
            ("pypi.ORG.", "pypi.org"),
            ("a.b.files.example.", "*.files.example"),
            ("1.0.0.10.in-addr.arpa.", "not needed"),
            ("files.example.", "denied"),
            ("www.pypi.org.", "denied"),
            ("1.1.0.10.in-addr.arpa.", "denied"),
        ] {
            let found = match settings.listing(&Name::from_ascii(name).unwrap()) {
                Listing::NotNeeded => "not needed".into(),
                Listing::Listed(entry) => entry.to_string(),
                Listing::Unlisted(_) => "denied".into(),
            };
            assert_eq!(found, expected, "{name}");
        }
    }

    #[test]
    fn the_root_takes_every_name_that_no_other_stub_zone_does_but_those_of_the_clusters_addresses() {
        let json = r#"{"stubZones": {".": ["tcp://::1"], "corp": ["::2"]}, "networks": ["198.51.100.0/24"]}"#;
        let settings = Settings::default().with_json(json).unwrap();
        assert_eq!(Settings::default().with_json(&settings.to_json()).unwrap(), settings);
        for (name, expected) in [
            ("www.example.", Some(".")),
            ("db.corp.", Some("corp")),
            ("1.2.0.192.in-addr.arpa.", Some(".")),
            ("1.100.51.198.in-addr.arpa.", None),
            ("1.0.96.10.in-addr.arpa.", None),
            (&Name::from("fd00::1".parse::<IpAddr>().unwrap()).to_ascii(), None),
        ] {
            let name = Name::from_ascii(name).unwrap();
            assert_eq!(settings.stub_zone(&name).map(Zone::to_string).as_deref(), expected, "{name}");
            assert_eq!(settings.has_own_stub_zone(&name), expected == Some("corp"), "{name}");
        }
    }

    #[test]
    fn a_missing_field_keeps_its_default_and_an_unknown_one_is_passed_over() {
        let json =
            r#"{"formerZones": ["old"], "hiddenNamespaces": ["vc"], "shortSearch": {"label": "s", "nodes": ["n"]}}"#;
        let settings = example().with_json(json).unwrap();
        assert_eq!(settings.clone().with_json(r#"{"later": 1}"#).unwrap(), settings);
        assert_eq!(Settings::default().with_json(&settings.to_json()).unwrap(), settings);
    }

    #[test]
    fn bad_settings_are_refused_with_their_cause() {
        for (json, cause) in [
            ("", "EOF"),
            (r#"{"zone": "a..b"}"#, "not a zone"),
            (r#"{"unmapped": "Show"}"#, "expected `Hide` or `Forward`"),
            (r#"{"stubZones": {"corp": ["dns.example"]}}"#, "IPV4:PORT"),
            (r#"{"stubZones": {"corp": []}}"#, "has no server"),
            (r#"{"zone": "corp"}"#, "inside the cluster zone corp"),
        ] {
            let error = example().with_json(json).and_then(|settings| settings.check(&Zone::default())).unwrap_err();
            assert!(error.to_string().contains(cause), "{json}: {error}");
        }
    }
}
