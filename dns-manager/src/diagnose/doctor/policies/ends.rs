//! The servers that a pod's queries go to: the host's DNS now, and its workspace's nameserver in either mode.

use std::collections::BTreeSet;

use daemon::network_policy::Port;
use dns_gate::Mode;
use ipnet::IpNet;

use super::{
    policy::Policy,
    selector::{Endpoint, Field, Labels, Selector, Test},
};
use crate::{
    diagnose::doctor::scope::Site,
    model::pool::{PORTS, Pool},
    plan::pod_template,
};

/// The label that nameserver pods have in both modes.
pub(super) const NAMESERVER_LABEL: (&str, &str) = ("app.kubernetes.io/name", "dns-server");

/// A server, with its UDP port and its TCP port.
#[derive(Clone, Debug)]
pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) ports: [Port; 2],
}

/// One of the places where a workspace's nameserver may listen.
pub(super) struct Nameserver {
    pub(super) server: Server,
    pub(super) mode: Mode,
    /// Whether the workspace's queries go there now, or will once it is served.
    pub(super) is_in_use: bool,
}

/// The sync-target namespace, and the pods in it.
#[derive(Default)]
pub(super) struct Home {
    pub(super) name: String,
    pub(super) labels: Labels,
    /// The port of dedicated pods.
    pub(super) port: u16,
    /// Addresses that stand for any pod's.
    pub(super) pod_network: Option<IpNet>,
}

impl Home {
    /// Picks every nameserver's pods.
    pub(super) fn nameserver_pods(&self) -> Selector {
        let (key, value) = NAMESERVER_LABEL;
        let labelled = Selector::Label(Field::Pod(key.into()), Test::In(vec![value.into()]));
        Selector::All(vec![Selector::in_namespace(&self.name), labelled])
    }

    /// A seat may get any port of the range. The verdicts of `policies` change only at the edges of their rules, so the
    /// ports at those edges stand for all.
    pub(super) fn nameservers(&self, site: &Site, policies: &[&Policy]) -> Vec<Nameserver> {
        let name = &site.workspace.object_name;
        let endpoint = |labels, account: &str| Endpoint {
            namespace_labels: self.labels.clone(),
            labels,
            account: account.into(),
            network: self.pod_network,
            service: Some((self.name.clone(), name.clone())),
        };
        let dedicated = Nameserver {
            server: Server {
                endpoint: endpoint(pod_template::labels(name, site.workspace.id.as_str()), name),
                ports: Port::dns(self.port),
            },
            mode: Mode::Dedicated,
            is_in_use: site.settings.mode == Mode::Dedicated,
        };
        let pool = site.seat.map_or(Pool(0), |seat| seat.pool);
        let seat_port = site.seat.map(|seat| seat.port);
        let pooled = |number| Nameserver {
            server: Server {
                endpoint: endpoint(pod_template::pool_labels(pool), &pool.to_string()),
                ports: Port::unnamed_dns(number),
            },
            mode: Mode::Pooled,
            is_in_use: seat_port.map_or(site.settings.mode == Mode::Pooled, |port| port == number),
        };
        let rules = policies.iter().flat_map(|policy| policy.egress.rules.iter().chain(&policy.ingress.rules));
        let edges = rules.flat_map(|rule| rule.edges()).filter(|port| PORTS.contains(port));
        let ports = BTreeSet::from_iter(edges.chain([*PORTS.start()]).chain(seat_port));
        [dedicated].into_iter().chain(ports.into_iter().map(pooled)).collect()
    }
}
