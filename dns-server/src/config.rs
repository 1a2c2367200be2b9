//! All that a tenant's answers follow from, apart from what the upstreams say.

use std::{collections::BTreeSet, net::SocketAddr};

use dns_mapping::{HostTarget, Hosts, Mapping, Settings, StubZones, View, Zone, find_host};
use hickory_proto::rr::Name;

/// Which servers a name is asked of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    /// The host's DNS, for its own zone.
    Cluster,
    /// The host's DNS, for a name that it forwards.
    Outside,
    /// The host's DNS, for an address's name, which may be its own or not.
    Reverse,
    Stub(Zone),
}

#[derive(PartialEq)]
pub(crate) struct Config {
    pub(crate) view: View,
    /// Until a mapping has loaded, nothing is known about cluster names.
    pub(crate) has_mapping: bool,
    pub(crate) stub_zones: StubZones,
    hosts: Hosts,
    former_zones: BTreeSet<Zone>,
}

impl Config {
    pub(crate) fn new(settings: Settings, host_zone: Zone, mapping: Option<Mapping>) -> Self {
        let Settings { zone, unmapped, stub_zones, hosts, former_zones, .. } = settings;
        let has_mapping = mapping.is_some();
        let view = View { mapping: mapping.unwrap_or_default(), zone, host_zone, unmapped };
        Self { view, has_mapping, stub_zones, hosts, former_zones }
    }

    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::new(self.view.zone.clone(), self.view.unmapped, []);
        settings.stub_zones = self.stub_zones.clone();
        settings.hosts = self.hosts.clone();
        settings.former_zones = self.former_zones.clone();
        settings
    }

    /// The former zone that holds `name`, unless something of the present settings claims the name more closely.
    pub(crate) fn former_zone(&self, name: &Name) -> Option<&Zone> {
        let former =
            self.former_zones.iter().filter(|zone| zone.contains(name)).max_by_key(|zone| zone.name().len())?;
        let is_closer = |zone: &Zone| zone.name().len() > former.name().len();
        let is_claimed = self.view.zone_of(name).is_some_and(is_closer)
            || self.stub_zone(name).is_some()
            || self.hosts_target(name).is_some();
        if is_claimed { None } else { Some(former) }
    }

    /// What `hosts` gives a name.
    pub(crate) fn hosts_target(&self, name: &Name) -> Option<&HostTarget> {
        let (_, target) = find_host(&self.hosts, name)?;
        if self.view.zone_of(name).is_some() {
            return None;
        }
        Some(target)
    }

    /// The innermost stub zone that holds `name`.
    pub(crate) fn stub_zone(&self, name: &Name) -> Option<&Zone> {
        self.stub_zones.keys().filter(|zone| zone.contains(name)).max_by_key(|zone| zone.name().len())
    }

    /// The hidden zone that holds `name`, unless a stub zone opens that name.
    pub(crate) fn hidden_zone(&self, name: &Name) -> Option<&'static Zone> {
        let zone = self.view.hidden_zone(name)?;
        if self.stub_zone(name).is_some() {
            return None;
        }
        Some(zone)
    }

    pub(crate) fn destination(&self, name: &Name) -> Destination {
        if self.view.zone_of(name).is_some() {
            return Destination::Cluster;
        }
        match self.stub_zone(name) {
            Some(stub) => Destination::Stub(stub.clone()),
            None if name.iter().next_back() == Some(b"arpa") => Destination::Reverse,
            None => Destination::Outside,
        }
    }

    /// The servers of the stub zone that holds `name`, or `None` if the name goes to the host's DNS.
    pub(crate) fn stub_servers(&self, name: &Name) -> Option<&Vec<SocketAddr>> {
        if self.view.zone_of(name).is_some() {
            return None;
        }
        self.stub_zones.get(self.stub_zone(name)?)
    }
}
