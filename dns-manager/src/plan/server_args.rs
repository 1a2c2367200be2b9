//! dns-server's arguments: written from the settings, and read back from the pods that run.

use std::{collections::BTreeSet, net::SocketAddr};

use dns_mapping::{Zone, parse_server, parse_stub_zone};
use k8s_openapi::api::core::v1::PodSpec;

use super::Problem;
use crate::{Unmapped, WorkspaceDNSSpec, kcp, settings::Nameserver};

/// What a pod's arguments say. kcp's pods have none of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ServerArgs {
    port: Option<u16>,
    pub(crate) zone: Option<Zone>,
    pub(crate) host_zone: Option<Zone>,
    pub(crate) unmapped: dns_mapping::Unmapped,
    pub(crate) upstreams: Vec<SocketAddr>,
    pub(crate) stub_zones: Vec<(Zone, SocketAddr)>,
}

impl ServerArgs {
    /// Reads arguments in the form that [`write`] gives them.
    pub(crate) fn read(args: &[String]) -> Self {
        let mut read = Self::default();
        for (flag, value) in args.iter().filter_map(|arg| arg.split_once('=')) {
            match flag {
                "--listen" => read.port = value.parse().ok(),
                "--zone" => read.zone = value.parse().ok(),
                "--host-zone" => read.host_zone = value.parse().ok(),
                "--unmapped" if value == "forward" => read.unmapped = dns_mapping::Unmapped::Forward,
                "--upstream" => read.upstreams.extend(value.split(',').flat_map(parse_server)),
                "--stub-zone" => read.stub_zones.extend(value.split(',').flat_map(parse_stub_zone)),
                _ => {}
            }
        }
        read
    }

    pub(crate) fn of_pod(pod: Option<&PodSpec>) -> Self {
        Self::read(pod.and_then(|pod| pod.containers.first()?.args.as_deref()).unwrap_or_default())
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or(kcp::PORT)
    }
}

/// The workspace's cluster domain.
pub(crate) fn zone(fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Zone {
    spec.zone.iter().chain([&fleet.zone]).find_map(|zone| zone.parse().ok()).unwrap_or_default()
}

/// The fleet's stub zones and the workspace's, which win. One that would stop the server from starting is left out.
pub(crate) fn stub_zones(
    fleet: &Nameserver,
    spec: &WorkspaceDNSSpec,
    problems: &mut Vec<Problem>,
) -> Vec<(Zone, SocketAddr)> {
    let mut stubs = Vec::new();
    for (name, server) in
        spec.stub_zones.iter().flat_map(|(name, servers)| servers.iter().map(move |server| (name, server)))
    {
        match name.parse::<Zone>().and_then(|stub| Ok((stub, parse_server(server)?))) {
            Ok(stub) => stubs.push(stub),
            Err(error) => {
                problems.push(Problem::new("InvalidSetting", format!("stubZones.{name}: {error}; correct it")))
            }
        }
    }
    let own: BTreeSet<_> = stubs.iter().map(|(stub, _)| stub.clone()).collect();
    let inherited = fleet.stub_zones.iter().filter_map(|(name, server)| Some((name.parse().ok()?, *server)));
    stubs.extend(inherited.filter(|(stub, _)| !own.contains(stub)));

    let cluster_zones = [zone(fleet, spec), fleet.host_zone.parse().unwrap_or_default()];
    stubs.retain(|(stub, _)| {
        let clash = cluster_zones.iter().find(|zone| zone.contains(stub.name()));
        problems.extend(clash.map(|zone| {
            Problem::new("InvalidSetting", format!("stubZones.{stub} lies inside the cluster zone {zone}; remove it"))
        }));
        clash.is_none()
    });
    stubs
}

pub(crate) fn write(name: &str, fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Vec<String> {
    let unmapped = match spec.unmapped.unwrap_or(fleet.unmapped) {
        Unmapped::Hide => "hide",
        Unmapped::Forward => "forward",
    };
    let mut args = vec![
        format!("--configmap-name={name}"),
        format!("--listen={}", fleet.port),
        format!("--zone={}", zone(fleet, spec)),
        format!("--host-zone={}", fleet.host_zone),
        format!("--unmapped={unmapped}"),
        format!("--lame-duck={}s", fleet.lame_duck_seconds),
    ];
    args.extend(fleet.upstreams.iter().map(|upstream| format!("--upstream={upstream}")));
    args.extend(
        stub_zones(fleet, spec, &mut Vec::new()).iter().map(|(zone, server)| format!("--stub-zone={zone}={server}")),
    );
    args.extend(fleet.pod.extra_args.iter().cloned());
    args
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::Settings;

    #[test]
    fn what_is_written_reads_back_with_the_workspaces_settings_winning() {
        let flags = "--nameserver-port=1053 --host-zone=host --upstream=192.0.2.1 --stub-zone=corp=192.0.2.2";
        let spec = json!({"zone": "Own.", "unmapped": "Forward", "stubZones": {"corp": ["fd00::3"], "x.own": ["::4"]}});
        let args = write("n", &Settings::for_test(flags).nameserver, &serde_json::from_value(spec).unwrap());
        let expected = ServerArgs {
            port: Some(1053),
            zone: "own".parse().ok(),
            host_zone: "host".parse().ok(),
            unmapped: dns_mapping::Unmapped::Forward,
            upstreams: vec!["192.0.2.1:53".parse().unwrap()],
            stub_zones: vec![parse_stub_zone("corp=[fd00::3]:53").unwrap()],
        };
        assert_eq!(ServerArgs::read(&args), expected);
    }

    #[test]
    fn extra_arguments_may_hold_lists() {
        let read = ServerArgs::read(&["--upstream=::1,::2".into(), "--stub-zone=a=::3,b=::4".into()]);
        assert_eq!((read.upstreams.len(), read.stub_zones.len()), (2, 2));
    }
}
