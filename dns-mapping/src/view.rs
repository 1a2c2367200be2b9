//! What a name means to one workspace: the decision behind every answer, and behind `dns-manager explain`.

use std::{collections::BTreeSet, net::IpAddr, sync::LazyLock};

use hickory_proto::rr::Name;

use crate::{Entry, HostName, Mapping, Settings, Unmapped, WorkspaceName, Zone, mapping::Place};

/// A workspace's view of cluster DNS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The workspace's entries.
    pub mapping: Mapping,
    /// The cluster domain that the workspace uses.
    pub zone: Zone,
    /// The host's cluster domain.
    pub host_zone: Zone,
    /// What to do with other cluster names.
    pub unmapped: Unmapped,
    /// See [`Settings::hidden_namespaces`].
    pub hidden_namespaces: BTreeSet<String>,
}

/// Where a name's answer comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    /// From the host's DNS, under a host name.
    Cluster(Lookup<'a>),
    /// From the nameserver itself, as a name of the given zone.
    Local(Local, &'a Zone),
    /// The name is in neither zone.
    Outside,
}

/// A cluster name that needs no lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Local {
    /// The zone itself.
    Apex,
    /// `dns-version`, which gives the schema's version.
    Version,
    /// `ns.dns`, which the zone's SOA names. It has the addresses of the Service `kube-dns.kube-system`.
    Nameserver,
    /// A name with no records, but with names below it.
    Empty,
    /// A pod record in a namespace that Service entries make, or a preview and its base. No one host namespace could
    /// answer for it.
    Pod(IpAddr),
    /// No entry covers the name.
    Hidden,
    /// No cluster has such a name: it has a wildcard, or no form of the Kubernetes DNS specification.
    Impossible,
}

/// A question for the host's DNS, and how it came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup<'a> {
    /// The name to ask.
    pub host_name: HostName,
    /// Why the workspace may see the host name.
    pub via: Via<'a>,
    /// The zone that the workspace asked in.
    pub zone: &'a Zone,
}

/// Why a workspace may see a host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via<'a> {
    /// The workspace asked by its own name, which this entry maps.
    Entry(&'a Entry),
    /// The workspace asked by the host's name for what this entry maps.
    HostName(&'a Entry),
    /// No entry covers the name, and the view says [`Unmapped::Forward`].
    Unmapped,
}

/// The labels of a name under `svc` or `pod` (Kubernetes DNS specification 1.1.0, section 2).
pub(crate) struct Object<'a> {
    /// What stands before the Service: an endpoint, or a port and protocol. For a pod record, the address.
    pub(crate) prefix: Vec<&'a [u8]>,
    pub(crate) place: Place<'a>,
    kind: &'a [u8],
}

/// Whether these labels may stand before a Service. CoreDNS takes a port and its protocol without underscores too.
///
/// On its first step along a search path, `www.example.com` has the form of a port of the Service `com`.
fn is_endpoint_or_port(prefix: &[&[u8]]) -> bool {
    matches!(prefix, [] | [_] | [_, [b'_', ..] | b"tcp" | b"udp" | b"sctp"])
}

impl<'a> Object<'a> {
    /// Labels stay bytes, since one may hold a dot or be no text at all.
    pub(crate) fn parse(name: &'a Name, zone: &Zone) -> Result<Self, Local> {
        let labels: Vec<&[u8]> = name.iter().take(name.iter().len().saturating_sub(zone.name().iter().len())).collect();
        let text = |label| str::from_utf8(label).map_err(|_| Local::Impossible);
        let (prefix, service, namespace, kind) = match labels[..] {
            [] => return Err(Local::Apex),
            [b"dns-version"] => return Err(Local::Version),
            [b"ns", b"dns"] => return Err(Local::Nameserver),
            [b"svc" | b"pod" | b"dns"] => return Err(Local::Empty),
            _ if labels.contains(&b"*".as_slice()) => return Err(Local::Impossible),
            [namespace, kind @ (b"svc" | b"pod")] => (Vec::new(), None, namespace, kind),
            [address, namespace, kind @ b"pod"] => (vec![address], None, namespace, kind),
            [ref prefix @ .., service, namespace, kind @ b"svc"] if prefix.len() <= 2 => {
                (prefix.to_vec(), Some(text(service)?), namespace, kind)
            }
            _ => return Err(Local::Impossible),
        };
        Ok(Self { prefix, place: (text(namespace)?, service), kind })
    }

    /// This name moved to a namespace, and perhaps a Service, in `zone`.
    fn at(&self, (namespace, service): Place<'_>, zone: &Zone) -> Option<Name> {
        let place = service.or(self.place.1).into_iter().chain([namespace]).map(str::as_bytes);
        zone.child(self.prefix.iter().copied().chain(place).chain([self.kind]))
    }

    fn is_namespace(&self) -> bool {
        self.prefix.is_empty() && self.place.1.is_none()
    }

    /// The address that a pod record spells with hyphens.
    fn pod_address(&self) -> Option<IpAddr> {
        if self.kind != b"pod" {
            return None;
        }
        let label = str::from_utf8(self.prefix.first()?).ok()?;
        [".", ":"].iter().find_map(|separator| label.replace('-', separator).parse().ok())
    }
}

impl View {
    /// The view of a workspace with these settings, on a host with this cluster domain.
    pub fn new(mapping: Mapping, settings: &Settings, host_zone: Zone) -> Self {
        let hidden_namespaces = settings.hidden_namespaces.clone();
        Self { mapping, zone: settings.zone.clone(), host_zone, unmapped: settings.unmapped, hidden_namespaces }
    }

    /// Whether the workspace may use the host's name for a namespace that an entry leads into.
    pub(crate) fn shows_host_namespace(&self, namespace: &str) -> bool {
        self.mapping.has_host_namespace(namespace) && !self.hidden_namespaces.contains(namespace)
    }

    /// The cluster zone that holds `name`. Where one zone lies inside the other, the inner one.
    pub fn zone_of(&self, name: &Name) -> Option<&Zone> {
        [&self.host_zone, &self.zone]
            .into_iter()
            .filter(|zone| zone.contains(name))
            .max_by_key(|zone| zone.name().len())
    }

    /// The zone that holds `name`, if it is outside the cluster's and hidden for having every tenant's names in it.
    pub fn hidden_zone(&self, name: &Name) -> Option<&'static Zone> {
        /// Multi-cluster Services (KEP-1645).
        static CLUSTERSET: LazyLock<Option<Zone>> = LazyLock::new(|| "clusterset.local".parse().ok());
        let hides = self.unmapped == Unmapped::Hide;
        CLUSTERSET.as_ref().filter(|zone| hides && zone.contains(name) && self.zone_of(name).is_none())
    }

    /// Decides where the answer for `name` comes from.
    pub fn route(&self, name: &WorkspaceName) -> Route<'_> {
        let Some(zone) = self.zone_of(name) else { return Route::Outside };
        let object = match Object::parse(name, zone) {
            Ok(object) if is_endpoint_or_port(&object.prefix) => object,
            Ok(_) => return Route::Local(Local::Impossible, zone),
            // A host may serve forms of its own in its zone.
            Err(Local::Impossible)
                if self.unmapped == Unmapped::Forward
                    && *zone == self.host_zone
                    && name.iter().all(|label| label != b"*") =>
            {
                return Route::Cluster(Lookup { host_name: HostName::new(name), via: Via::Unmapped, zone });
            }
            Err(local) => return Route::Local(local, zone),
        };
        let ask = |place: Place<'_>, via| match object.at(place, &self.host_zone) {
            Some(name) => Route::Cluster(Lookup { host_name: HostName::new(&name), via, zone }),
            None => Route::Local(Local::Impossible, zone),
        };

        let namespace = object.place.0;
        let in_workspace_zone = *zone == self.zone;
        let is_workspace_namespace = in_workspace_zone && self.mapping.has_workspace_namespace(namespace);
        // A preview's pods may ask by the host's name for one of its own namespaces. A workspace's name wins a clash.
        let preview_name = if is_workspace_namespace { None } else { self.mapping.name_of_own(namespace) };
        let is_preview_namespace = || {
            let mut of_preview = self.mapping.own_namespaces().iter();
            preview_name.is_some()
                || (in_workspace_zone && of_preview.any(|entry| entry.workspace.as_str() == namespace))
        };
        let namespace_exists =
            || is_workspace_namespace || preview_name.is_some() || self.shows_host_namespace(namespace);
        if object.is_namespace() && namespace_exists() {
            Route::Local(Local::Empty, zone)
        } else if let Some(address) = object.pod_address()
            && is_preview_namespace()
        {
            Route::Local(Local::Pod(address), zone)
        } else if in_workspace_zone && let Some(entry) = self.mapping.forward(object.place) {
            ask((entry.host.namespace(), entry.host.service()), Via::Entry(entry))
        } else if is_workspace_namespace && let Some(address) = object.pod_address() {
            Route::Local(Local::Pod(address), zone)
        } else if self.hidden_namespaces.contains(namespace) {
            Route::Local(Local::Hidden, zone)
        } else if let Some(entry) = self.mapping.backward(object.place).next() {
            // A host name works in the workspace's zone too, where the search path puts `web.$(POD_NAMESPACE)`.
            ask(object.place, Via::HostName(entry))
        } else if let Some(entry) = preview_name.and_then(|name| self.mapping.forward((name, object.place.1))) {
            ask((entry.host.namespace(), entry.host.service()), Via::Entry(entry))
        } else if self.unmapped == Unmapped::Forward {
            ask(object.place, Via::Unmapped)
        } else {
            Route::Local(Local::Hidden, zone)
        }
    }

    /// The workspace's name for a name in the host's zone, if it has one that leads back to the same place.
    ///
    /// A host name may have several. `asked` is the lookup whose reply holds the name, and its entry goes first.
    pub fn map_back(&self, name: &HostName, asked: Option<&Lookup<'_>>) -> Option<WorkspaceName> {
        let object = self.host_object(name)?;
        let through = |entry: &Entry| object.at((entry.workspace.namespace(), entry.workspace.service()), &self.zone);
        let preferred = asked.and_then(|lookup| match lookup.via {
            Via::Entry(entry) => through(entry),
            Via::HostName(_) | Via::Unmapped => object.at(object.place, lookup.zone),
        });
        preferred
            .into_iter()
            .chain(self.mapping.backward(object.place).filter_map(through))
            .map(|candidate| WorkspaceName::new(&candidate))
            .find(|candidate| matches!(self.route(candidate), Route::Cluster(lookup) if lookup.host_name == *name))
    }

    /// The host namespace and Service that a host name lies under.
    pub fn service_of<'a>(&self, name: &'a HostName) -> Option<(&'a str, &'a str)> {
        let (namespace, service) = self.host_object(name)?.place;
        Some((namespace, service?))
    }

    fn host_object<'a>(&self, name: &'a HostName) -> Option<Object<'a>> {
        if !self.host_zone.contains(name) {
            return None;
        }
        Object::parse(name, &self.host_zone).ok()
    }
}
