//! One workspace's settings: its spec over the fleet's defaults, checked and resolved once.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use dns_gate::{Clients, Mode, Unmapped, WorkspaceDNSSpec, WorkspaceId};
use dns_mapping::{Entry, HostPattern, HostTarget, Hosts, Zone, parse_server};

use super::{
    flags::{Flags, Isolation, NameserverFlags},
    pool::PORTS,
    problem::{Problem, Reason, Remedy},
};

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
    pub(crate) base: Option<WorkspaceId>,
    /// The stub zones and hosts that were left out.
    pub(crate) invalid: Vec<Problem>,
    pub(crate) invalid_shares: Vec<Problem>,
}

impl Settings {
    pub(crate) fn resolve(flags: &Flags, spec: &WorkspaceDNSSpec) -> Self {
        let fleet = &flags.nameserver;
        let zone: Zone = spec.zone.iter().chain([&fleet.zone]).find_map(|zone| zone.parse().ok()).unwrap_or_default();
        let host_zone: Zone = fleet.host_zone.parse().unwrap_or_default();
        let (mut stubs, mut invalid) = stub_zones(fleet, spec, [&zone, &host_zone]);
        let mode = spec.mode.unwrap_or(flags.pools.mode);
        let is_neighbour = |(_, server): &mut (Zone, SocketAddr)| {
            let address = server.ip().to_canonical();
            mode == Mode::Pooled
                && (address.is_loopback() || address.is_unspecified())
                && PORTS.contains(&server.port())
        };
        for (stub, server) in stubs.extract_if(.., is_neighbour) {
            let fault = format!("stubZones.{stub}: in a pool, {server} would be another workspace's port");
            invalid.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Correct));
        }
        let unmapped = match spec.unmapped.unwrap_or(fleet.unmapped) {
            Unmapped::Hide => dns_mapping::Unmapped::Hide,
            Unmapped::Forward => dns_mapping::Unmapped::Forward,
        };
        let mut server = dns_mapping::Settings::new(zone, unmapped, stubs);
        server.hosts = hosts(flags, spec, [&server.zone, &host_zone], &mut invalid);
        let (shares, invalid_shares) = shares(flags, spec);
        // A nameserver with stub zones of its own is a way into a private zone.
        let default_clients = if spec.stub_zones.is_empty() { flags.clients } else { Clients::Workspace };
        Self {
            server,
            shares,
            mode,
            replicas: spec.replicas.unwrap_or(flags.replicas),
            clients: spec.clients.unwrap_or(default_clients),
            isolation: spec.isolation.unwrap_or(flags.network.isolation == Isolation::OptOut),
            base: spec.base.as_deref().map(WorkspaceId::from_name_or_id),
            invalid,
            invalid_shares,
        }
    }
}

/// The fleet's stub zones and the workspace's, which win.
fn stub_zones(
    fleet: &NameserverFlags,
    spec: &WorkspaceDNSSpec,
    cluster_zones: [&Zone; 2],
) -> (Vec<(Zone, SocketAddr)>, Vec<Problem>) {
    let (mut stubs, mut problems) = (Vec::new(), Vec::new());
    for (name, servers) in &spec.stub_zones {
        for server in servers {
            match name.parse::<Zone>().and_then(|stub| Ok((stub, parse_server(server)?))) {
                Ok(stub) => stubs.push(stub),
                Err(error) => {
                    let fault = format!("stubZones.{name}: {error}");
                    problems.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Correct));
                }
            }
        }
    }
    let own: BTreeSet<_> = stubs.iter().map(|(stub, _)| stub.clone()).collect();
    let inherited = fleet.stub_zones.iter().filter_map(|(name, server)| Some((name.parse().ok()?, *server)));
    stubs.extend(inherited.filter(|(stub, _)| !own.contains(stub)));

    stubs.retain(|(stub, _)| {
        let Some(zone) = cluster_zones.iter().find(|zone| zone.contains(stub.name())) else { return true };
        let fault = format!("stubZones.{stub} lies inside the cluster zone {zone}");
        problems.push(Problem::new(Reason::InvalidSetting, fault, Remedy::Remove));
        false
    });
    (stubs, problems)
}

/// The fleet's hosts and the workspace's, which win.
fn hosts(flags: &Flags, spec: &WorkspaceDNSSpec, cluster_zones: [&Zone; 2], problems: &mut Vec<Problem>) -> Hosts {
    let mut of_fleet = BTreeMap::<_, Vec<_>>::new();
    flags.hosts.iter().for_each(|(name, item)| of_fleet.entry(name).or_default().push(item.clone()));
    let mut read = |entries: &mut dyn Iterator<Item = (&String, &Vec<String>)>| {
        let mut hosts = Hosts::new();
        for (name, items) in entries {
            let cause = match name.parse::<HostPattern>().and_then(|pattern| Ok((pattern, HostTarget::parse(items)?))) {
                Err(error) => error.to_string(),
                Ok((pattern, _))
                    if let Some(zone) = cluster_zones.iter().find(|zone| zone.contains(pattern.name())) =>
                {
                    format!("it lies inside the cluster zone {zone}")
                }
                Ok((pattern, _)) if hosts.contains_key(&pattern) => "it is given twice, in different spellings".into(),
                Ok((pattern, target)) => {
                    hosts.insert(pattern, target);
                    continue;
                }
            };
            problems.push(Problem::new(Reason::InvalidSetting, format!("hosts.{name:.260}: {cause}"), Remedy::Correct));
        }
        hosts
    };
    let mut hosts = read(&mut of_fleet.iter().map(|(name, items)| (*name, items)));
    hosts.append(&mut read(&mut spec.hosts.iter().map(|(name, items)| (name, &items.0))));
    hosts
}

/// The fleet's shares and the workspace's, which win.
fn shares(flags: &Flags, spec: &WorkspaceDNSSpec) -> (Vec<Entry>, Vec<Problem>) {
    let mut shares: BTreeMap<_, _> = flags.shares().map(|share| (share.workspace().clone(), share.clone())).collect();
    let (mut own, mut problems) = (BTreeSet::new(), Vec::new());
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
