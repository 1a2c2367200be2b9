//! One workspace's settings: its spec over the fleet's defaults, checked and resolved once.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use dns_gate::{Clients, Mode, OneOrMany, OutsideMode, QueryLog, Search, Unmapped, VclusterDns, WorkspaceDNSSpec};
use dns_mapping::{Entry, HostPattern, HostTarget, Hosts, Outside, Server, WorkspaceKey, Zone};

use super::{
    flags::{Flags, IsolationMode, NameserverFlags},
    names::API_SERVER,
    pool::PORTS,
    problem::{Problem, Reason, Remedy},
    vcluster,
};

/// The list travels in an annotation, and all of a ConfigMap's annotations may take 256 KiB.
const LARGEST_LIST: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The part that the nameserver reads from its ConfigMap.
    pub(crate) server: dns_mapping::Settings,
    pub(crate) shares: Vec<Entry>,
    pub(crate) mode: Mode,
    pub(crate) replicas: i32,
    pub(crate) clients: Clients,
    /// Whether isolation is asked for. The manager may lack the rights for it.
    pub(crate) isolation: bool,
    pub(crate) search: Search,
    pub(crate) vcluster_dns: VclusterDns,
    /// What never comes from the base. `None` if the workspace has not said.
    pub(crate) own: Option<BTreeSet<WorkspaceKey>>,
    /// The stub zones, hosts and entries of `own` that cannot be used.
    pub(crate) invalid: Vec<Problem>,
    /// The problems with the workspace's `hosts` and `own`. Without them, a name leads to the real host or the base.
    pub(crate) invalid_overrides: Vec<Problem>,
    pub(crate) invalid_shares: Vec<Problem>,
}

impl Settings {
    pub(crate) fn resolve(flags: &Flags, spec: &WorkspaceDNSSpec) -> Self {
        Self::resolve_over(flags, &Hosts::new(), spec)
    }

    /// Whether outside names that are not listed are denied.
    pub(crate) fn enforces_a_list(&self) -> bool {
        self.server.outside.as_ref().is_some_and(|outside| outside.mode == dns_mapping::OutsideMode::Enforce)
    }

    /// For a preview, whose base's hosts lie between the fleet's and its own.
    pub(crate) fn resolve_over(flags: &Flags, base_hosts: &Hosts, spec: &WorkspaceDNSSpec) -> Self {
        let fleet = &flags.nameserver;
        let zone: Zone = spec.zone.iter().chain([&fleet.zone]).find_map(|zone| zone.parse().ok()).unwrap_or_default();
        let host_zone: Zone = fleet.host_zone.parse().unwrap_or_default();
        let (mut stubs, mut invalid) = stub_zones(fleet, spec, [&zone, &host_zone]);
        let mode = spec.mode.unwrap_or(flags.pools.mode);
        let is_neighbour = |(_, server): &mut (Zone, Server)| {
            let address = server.address.ip().to_canonical();
            mode == Mode::Pooled
                && (address.is_loopback() || address.is_unspecified())
                && PORTS.contains(&server.address.port())
        };
        for (stub, server) in stubs.extract_if(.., is_neighbour) {
            let fault = format!("stubZones[{stub}]: in a pool, {server} would be another workspace's port");
            invalid.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Correct));
        }
        let unmapped = match spec.unmapped.unwrap_or(fleet.unmapped) {
            Unmapped::Hide => dns_mapping::Unmapped::Hide,
            Unmapped::Forward => dns_mapping::Unmapped::Forward,
        };
        let mut server = dns_mapping::Settings::new(zone, unmapped, stubs);
        let mut invalid_overrides = Vec::new();
        server.hosts = hosts(&fleet_hosts(flags), [&server.zone, &host_zone], &mut invalid);
        server.hosts.extend(base_hosts.clone());
        server.hosts.extend(hosts(&spec.hosts, [&server.zone, &host_zone], &mut invalid_overrides));
        let own = spec.own.as_deref().map(|names| own(names, &mut invalid_overrides));
        server.outside = spec.outside.as_ref().map(|given| outside(given, &mut invalid));
        server.query_log = match spec.query_log {
            None | Some(QueryLog::None) => dns_mapping::QueryLog::None,
            Some(QueryLog::Denied) => dns_mapping::QueryLog::Denied,
            Some(QueryLog::All) => dns_mapping::QueryLog::All,
        };
        invalid.extend(invalid_overrides.iter().cloned());
        let (shares, invalid_shares) = shares(flags, spec);
        // A nameserver with stub zones of its own is a way into a private zone.
        let default_clients = if spec.stub_zones.is_empty() { flags.clients } else { Clients::Workspace };
        Self {
            server,
            shares,
            mode,
            replicas: spec.replicas.unwrap_or(flags.replicas),
            clients: spec.clients.unwrap_or(default_clients),
            isolation: spec.isolation.unwrap_or(flags.network.isolation == IsolationMode::OptOut),
            search: spec.search.unwrap_or(flags.search),
            vcluster_dns: spec.vcluster_dns.unwrap_or(VclusterDns::Replace),
            own,
            invalid,
            invalid_overrides,
            invalid_shares,
        }
    }
}

/// The fleet's stub zones and the workspace's, which win.
fn stub_zones(
    fleet: &NameserverFlags,
    spec: &WorkspaceDNSSpec,
    cluster_zones: [&Zone; 2],
) -> (Vec<(Zone, Server)>, Vec<Problem>) {
    let mut stubs = Vec::new();
    let mut problems = Vec::new();
    for (name, servers) in &spec.stub_zones {
        for server in servers {
            match Zone::parse_stub(name).and_then(|stub| Ok((stub, server.parse()?))) {
                Ok(stub) => stubs.push(stub),
                Err(error) => {
                    let fault = format!("stubZones[{name}]: {error}");
                    problems.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Correct));
                }
            }
        }
    }
    let own: BTreeSet<_> = stubs.iter().map(|(stub, _)| stub.clone()).collect();
    let inherited =
        fleet.stub_zones.iter().filter_map(|(name, server)| Some((Zone::parse_stub(name).ok()?, server.clone())));
    stubs.extend(inherited.filter(|(stub, _)| !own.contains(stub)));

    stubs.retain(|(stub, _)| {
        let Some(zone) = cluster_zones.iter().find(|zone| zone.contains(stub.name())) else { return true };
        let fault = format!("stubZones[{stub}] lies inside the cluster zone {zone}");
        problems.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Remove));
        false
    });
    (stubs, problems)
}

/// An entry that cannot be used allows nothing.
fn outside(given: &dns_gate::Outside, problems: &mut Vec<Problem>) -> Outside {
    let mode = match given.mode {
        None | Some(OutsideMode::Enforce) => dns_mapping::OutsideMode::Enforce,
        Some(OutsideMode::Audit) => dns_mapping::OutsideMode::Audit,
    };
    let mut refuse = |cause: &dyn Display| {
        problems.push(Problem::new(Reason::InvalidSetting, format!("outside.allow: {cause}"), Remedy::Correct));
    };
    let mut allow = BTreeSet::new();
    let mut bytes = 0;
    for entry in &given.allow {
        bytes += entry.len();
        if bytes > LARGEST_LIST {
            refuse(&format!("it has more than {LARGEST_LIST} characters, so {entry:.260} and the rest are left out"));
            break;
        }
        allow.extend(entry.parse::<HostPattern>().inspect_err(|error| refuse(error)));
    }
    Outside { allow, mode }
}

fn fleet_hosts(flags: &Flags) -> BTreeMap<String, OneOrMany> {
    let mut hosts = BTreeMap::<String, OneOrMany>::new();
    for (name, item) in &flags.hosts {
        hosts.entry(name.clone()).or_default().0.push(item.clone());
    }
    if flags.rules.serves_vclusters() {
        hosts.entry(vcluster::KUBELETS.into()).or_insert_with(|| OneOrMany(vec![API_SERVER.into()]));
    }
    hosts
}

/// A name whose target cannot be read leads nowhere, so that the real host is not asked in its place.
fn hosts(entries: &BTreeMap<String, OneOrMany>, cluster_zones: [&Zone; 2], problems: &mut Vec<Problem>) -> Hosts {
    let mut hosts = Hosts::new();
    for (name, items) in entries {
        let mut refuse = |cause: &dyn Display| {
            problems.push(Problem::new(Reason::InvalidSetting, format!("hosts.{name:.260}: {cause}"), Remedy::Correct));
        };
        let pattern = match name.parse::<HostPattern>() {
            Ok(pattern) => pattern,
            Err(error) => {
                refuse(&error);
                continue;
            }
        };
        if let Some(zone) = cluster_zones.iter().find(|zone| zone.contains(pattern.name())) {
            refuse(&format!("it lies inside the cluster zone {zone}"));
        } else if hosts.contains_key(&pattern) {
            refuse(&"it is given twice, in different spellings");
        } else {
            let target = HostTarget::parse(&items.0).inspect_err(|error| refuse(error)).ok();
            hosts.extend(target.or_else(nowhere).map(|target| (pattern, target)));
        }
    }
    hosts
}

/// The target of an entry that must lead to no address.
pub(crate) fn nowhere() -> Option<HostTarget> {
    HostTarget::parse(&[format!("{}.no-namespace", dns_mapping::NO_SERVICE)]).ok()
}

fn own(names: &[String], problems: &mut Vec<Problem>) -> BTreeSet<WorkspaceKey> {
    let mut own = BTreeSet::new();
    for name in names {
        match name.parse() {
            Ok(name) => _ = own.insert(name),
            Err(error) => problems.push(Problem::new(Reason::InvalidSetting, format!("own: {error}"), Remedy::Correct)),
        }
    }
    own
}

/// The fleet's shares and the workspace's, which win.
fn shares(flags: &Flags, spec: &WorkspaceDNSSpec) -> (Vec<Entry>, Vec<Problem>) {
    let mut shares: BTreeMap<_, _> = flags.shares().map(|share| (share.workspace().clone(), share.clone())).collect();
    let mut own = BTreeSet::new();
    let mut problems = Vec::new();
    for (name, host) in &spec.shares {
        match Entry::new(name, host) {
            Ok(share) if !own.insert(share.workspace().clone()) => {
                let fault = format!("spec.shares has {} twice, in different letter case", share.workspace());
                problems.push(Problem::new(Reason::InvalidEntry, fault, Remedy::RenameShare));
            }
            Ok(share) => _ = shares.insert(share.workspace().clone(), share),
            Err(error) => {
                problems.push(Problem::new(
                    Reason::InvalidEntry,
                    format!("spec.shares.{name}: {error}"),
                    Remedy::Correct,
                ));
            }
        }
    }
    (shares.into_values().collect(), problems)
}
