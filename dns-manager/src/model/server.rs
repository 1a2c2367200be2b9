//! What one dns-server pod is told by its arguments. All else reaches it through its ConfigMap.

use std::net::SocketAddr;

use dns_mapping::{Server, Settings, Zone};
use k8s_openapi::api::core::v1::PodSpec;

use super::kcp;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerArguments {
    pub(crate) port: u16,
    pub(crate) host_zone: Zone,
    /// If this is empty, the server uses the pod's resolv.conf.
    pub(crate) upstreams: Vec<SocketAddr>,
}

/// What a pod without any of our arguments runs with. kcp's pods are such.
impl Default for ServerArguments {
    fn default() -> Self {
        Self { port: kcp::PORT, host_zone: Zone::default(), upstreams: Vec::new() }
    }
}

impl ServerArguments {
    /// A running pod may have been made from earlier flags, so its arguments are the only record of what it does.
    pub(crate) fn of_pod(pod: Option<&PodSpec>) -> Self {
        let args = pod.and_then(|pod| pod.containers.first()?.args.as_deref()).unwrap_or_default();
        let mut read = Self::default();
        for Argument { flag, value, .. } in split_arguments(args) {
            match flag {
                "--listen" => read.port = value.parse().unwrap_or(read.port),
                "--host-zone" => read.host_zone = value.parse().unwrap_or(read.host_zone),
                "--upstream" => {
                    read.upstreams.extend(value.split(',').flat_map(str::parse::<Server>).map(|server| server.address))
                }
                _ => {}
            }
        }
        read
    }
}

/// One flag of a command line.
pub(super) struct Argument<'a> {
    pub(super) flag: &'a str,
    /// Empty for a flag that takes none.
    pub(super) value: &'a str,
    /// The one or two words that it was written as.
    pub(super) words: &'a [String],
}

/// Reads the forms `--flag=value`, `--flag value` and `--flag`.
pub(super) fn split_arguments(args: &[String]) -> impl Iterator<Item = Argument<'_>> {
    let groups = args.chunk_by(|flag, next| flag.starts_with('-') && !flag.contains('=') && !next.starts_with('-'));
    groups.filter_map(|words| {
        let first = words.first()?;
        let next = words.get(1).map_or("", String::as_str);
        let (flag, value) = first.split_once('=').unwrap_or((first, next));
        Some(Argument { flag, value, words })
    })
}

/// Reads the settings as a ConfigMap or a server's status gives them.
pub(crate) fn parse_live(json: Option<&str>) -> Option<Settings> {
    Settings::default().with_json(json?).ok()
}
