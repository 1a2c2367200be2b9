//! All that a tenant's answers follow from, apart from what the upstreams say.

use dns_mapping::{HostTarget, Mapping, Server, Settings, ShortSearch, View, Zone, find_host};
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
    pub(crate) settings: Settings,
    /// Until a ConfigMap has been read, it is not known whether the workspace may look up any outside name.
    pub(crate) awaits_settings: bool,
}

impl Config {
    pub(crate) fn new(settings: Settings, host_zone: Zone, mapping: Option<Mapping>) -> Self {
        let has_mapping = mapping.is_some();
        let mapping = mapping.unwrap_or_default();
        let view = View::new(mapping, &settings, host_zone);
        Self { view, has_mapping, settings, awaits_settings: false }
    }

    /// The former zone that holds `name`, unless something of the present settings claims the name more closely.
    pub(crate) fn former_zone(&self, name: &Name) -> Option<&Zone> {
        let former = self
            .settings
            .former_zones
            .iter()
            .filter(|zone| zone.contains(name))
            .max_by_key(|zone| zone.name().len())?;
        let is_closer = |zone: &Zone| zone.name().len() > former.name().len();
        let is_claimed = self.view.zone_of(name).is_some_and(is_closer)
            || self.settings.has_own_stub_zone(name)
            || self.hosts_target(name).is_some();
        if is_claimed { None } else { Some(former) }
    }

    /// The search that a question for this name asks us to make, in the present zone or a former one.
    pub(crate) fn short_search<'a>(&'a self, name: &'a Name) -> Option<ShortSearch<'a>> {
        let path = self.settings.short_search.as_ref()?;
        [&self.settings.zone].into_iter().chain(&self.settings.former_zones).find_map(|zone| path.search(name, zone))
    }

    /// What `hosts` gives a name.
    pub(crate) fn hosts_target(&self, name: &Name) -> Option<&HostTarget> {
        let (_, target) = find_host(&self.settings.hosts, name)?;
        if self.view.zone_of(name).is_some() {
            return None;
        }
        Some(target)
    }

    /// The hidden zone that holds `name`, unless a stub zone opens that name.
    pub(crate) fn hidden_zone(&self, name: &Name) -> Option<&'static Zone> {
        let zone = self.view.hidden_zone(name)?;
        if self.settings.has_own_stub_zone(name) {
            return None;
        }
        Some(zone)
    }

    pub(crate) fn destination(&self, name: &Name) -> Destination {
        if self.view.zone_of(name).is_some() {
            return Destination::Cluster;
        }
        match self.settings.stub_zone(name) {
            Some(stub) => Destination::Stub(stub.clone()),
            None if name.iter().next_back() == Some(b"arpa") => Destination::Reverse,
            None => Destination::Outside,
        }
    }

    /// The servers of the stub zone that holds `name`, or `None` if the name goes to the host's DNS.
    pub(crate) fn stub_servers(&self, name: &Name) -> Option<&Vec<Server>> {
        if self.view.zone_of(name).is_some() {
            return None;
        }
        self.settings.stub_zones.get(self.settings.stub_zone(name)?)
    }
}
