//! Workspace isolation: one NetworkPolicy in each member namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use dns_gate::WorkspaceId;
use dns_mapping::HostKey;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::{
    api::networking::v1::{
        NetworkPolicy, NetworkPolicyEgressRule as Egress, NetworkPolicyIngressRule as Ingress,
        NetworkPolicyPeer as Peer,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    change::{Change, Changes},
    pod_template,
    rules::{self, DNS},
};
use crate::model::{
    flags::Network,
    host::HostNetwork,
    labels,
    memory::Attempts,
    names::{API_SERVER, ISOLATION_POLICY},
    object::{Desired, Kind, Owned},
    pool::Seat,
    problem::{Problem, Reason, Remedy},
    snapshot::{Installation, Isolation, Member, Nameserver, Namespaces},
    vcluster,
};

/// Those of DNS, and of DNS over TLS and QUIC.
const RESOLVER_PORTS: [u16; 2] = [53, 853];

/// What a workspace's isolation policies are made from.
pub(super) struct IsolationInputs<'a> {
    pub(super) installation: &'a Installation,
    pub(super) workspace: &'a WorkspaceId,
    pub(super) namespaces: &'a Namespaces,
    /// The members of the workspace's base.
    pub(super) of_base: &'a [Member],
    pub(super) nameserver: &'a Nameserver,
    pub(super) isolation: &'a Isolation,
}

impl<'a> IsolationInputs<'a> {
    /// Plans the policies. Returns the member namespaces in which somebody else's policy has the name.
    pub(super) fn plan(&self, seat: Option<Seat>, changes: &mut Changes<'_>) -> Vec<&'a str> {
        let Some(policy) = self.policy(seat) else {
            for existing in &self.isolation.policies {
                changes.delete(Kind::NetworkPolicy, existing);
            }
            return Vec::new();
        };
        let mut blocked = Vec::new();
        for member in &self.namespaces.members {
            match &member.isolation_policy {
                // A namespace that is being deleted takes no new objects.
                None if member.precedence.terminating => {}
                None => changes.write(&self.in_namespace(member.host(), &policy), None),
                Some(existing) if self.is_ours(existing) => {
                    changes.write(&self.in_namespace(member.host(), &policy), Some(&existing.live));
                }
                Some(_) => blocked.push(member.host()),
            }
        }
        self.delete_outside_members(changes);
        blocked
    }

    /// Deletes the policies of the namespaces that have left the workspace.
    pub(super) fn delete_outside_members(&self, changes: &mut Changes<'_>) {
        let members = BTreeSet::from_iter(self.namespaces.members.iter().map(Member::host));
        for existing in self.isolation.policies.iter().filter(|existing| !members.contains(existing.namespace())) {
            changes.delete(Kind::NetworkPolicy, existing);
        }
    }

    /// Whether no policy needs a write, be it one that the API server has refused.
    pub(super) fn is_in_place(&self, seat: Option<Seat>) -> bool {
        let no_attempts = Attempts::default();
        let mut changes = Changes::new(&self.nameserver.objects, &no_attempts);
        self.plan(seat, &mut changes);
        !changes.list.iter().any(|change| matches!(change, Change::Write(..)))
    }

    fn is_ours(&self, policy: &Owned) -> bool {
        let manager = policy.live.label(labels::MANAGER);
        policy.ours && manager.is_none_or(|manager| manager == self.installation.sync_target.namespace)
    }

    fn in_namespace(&self, namespace: &str, policy: &NetworkPolicy) -> Desired {
        let sync_target = &self.installation.sync_target;
        let desired = Desired::new(namespace, ISOLATION_POLICY, policy)
            .label(labels::WORKSPACE, self.workspace.as_str())
            .owned_by(sync_target);
        match &sync_target.isolation_owner {
            Some((name, uid)) => desired.owned_by_role(name, uid),
            None => desired,
        }
    }

    /// The policy, which is the same in every namespace. `None` if there is to be none.
    fn policy(&self, seat: Option<Seat>) -> Option<NetworkPolicy> {
        if !self.isolation.is_on {
            return None;
        }
        let Installation { flags, host, .. } = self.installation;
        let workspace = rules::workspace(self.namespaces)?;

        let mut egress = vec![self.to_namespaces(workspace.clone())];
        egress.extend(self.to_nameserver(seat));
        egress.extend(self.isolation.shared_pods.values().map(rules::to_service_pods));
        if self.isolation.shares.iter().any(|share| share.as_str() == API_SERVER) {
            egress.extend(to_api_server(host, &flags.network));
        }
        let upstreams = Vec::from_iter(flags.nameserver.upstreams.iter().map(|server| server.address));
        let closed = if self.isolation.closes_outside_dns { RESOLVER_PORTS.into() } else { BTreeSet::new() };
        egress.extend(to_outside(host, &upstreams, &closed));

        let mut from = vec![workspace];
        from.extend(rules::namespaces(self.isolation.previews.iter().map(String::as_str)));
        from.extend(flags.network.isolation_peers.iter().cloned());
        // A vcluster's control plane needs the host's DNS and the host's API server.
        let pods = if flags.rules.serves_vclusters() { vcluster::tenants_pods() } else { LabelSelector::default() };
        Some(rules::policy(pods, vec![Ingress { from: Some(from), ports: None }], egress))
    }

    /// To the workspace's own namespaces, to those that are shared as a whole, and to its base's.
    fn to_namespaces(&self, workspace: Peer) -> Egress {
        let shared = self.isolation.shares.iter().filter(|share| share.service().is_none()).map(HostKey::namespace);
        let mut to = vec![workspace];
        to.extend(rules::namespaces(shared.chain(self.of_base.iter().map(Member::host))));
        Egress { to: Some(to), ports: None }
    }

    /// To the pods of both back ends, and to the Service's address for the plugins that judge that.
    fn to_nameserver(&self, seat: Option<Seat>) -> Vec<Egress> {
        let Nameserver { dedicated, traffic, addresses, .. } = self.nameserver;
        let to_pods = |name: &str, ports: BTreeSet<u16>| Egress {
            to: Some(vec![rules::pods(&dedicated.namespace, pod_template::selector(name))]),
            ports: Some(rules::ports(DNS, ports)),
        };
        let mut egress = Vec::new();
        if self.nameserver.may_have_dedicated_pods() {
            egress.push(to_pods(&dedicated.name, traffic.ports.clone()));
        }
        if let Some(seat) = seat {
            egress.push(to_pods(&seat.pool.to_string(), [seat.port].into()));
        }
        egress.extend(rules::to_addresses(DNS, addresses.live.iter().map(|address| SocketAddr::new(*address, 53))));
        egress
    }
}

/// Whether the workspace's policy is in place in a member namespace.
pub(super) fn confines(workspace: &WorkspaceId, member: &Member) -> bool {
    member.isolation_policy.as_ref().is_some_and(|policy| policy.workspace().as_ref() == Some(workspace))
}

fn to_api_server(host: &HostNetwork, network: &Network) -> Vec<Egress> {
    let mut egress = rules::to_addresses(&["TCP"], host.api_addresses.iter().copied());
    if network.api_server_by_port && !host.api_ports.is_empty() {
        egress.push(Egress { to: None, ports: Some(rules::ports(&["TCP"], host.api_ports.iter().copied())) });
    }
    egress
}

/// Everything outside the cluster but the host's DNS and the `closed` ports. An IP family whose pod network is unknown
/// stays closed.
fn to_outside(host: &HostNetwork, upstreams: &[SocketAddr], closed: &BTreeSet<u16>) -> Vec<Egress> {
    let all_ports_but = |closed: &BTreeSet<u16>| (!closed.is_empty()).then(|| rules::ports_but(1..=u16::MAX, closed));
    let mut egress = Vec::new();
    for everything in [IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())] {
        let pod_cidrs: Vec<_> = host.pod_cidrs.iter().copied().filter(|cidr| everything.contains(cidr)).collect();
        if pod_cidrs.is_empty() || pod_cidrs.contains(&everything) {
            continue;
        }
        // AWS's plugin judges a Service's address before it is translated, so the Service network is inside too.
        let service_cidrs = host.service_cidrs.iter().copied().filter(|cidr| everything.contains(cidr));
        let inside = Vec::from_iter(pod_cidrs.into_iter().chain(service_cidrs));
        let mut dns_ports = BTreeMap::<IpAddr, BTreeSet<u16>>::new();
        for server in host.dns_addresses.iter().chain(upstreams) {
            if everything.contains(&server.ip()) && !inside.iter().any(|cidr| cidr.contains(&server.ip())) {
                dns_ports.entry(server.ip()).or_insert_with(|| closed.clone()).insert(server.port());
            }
        }
        let except = inside.into_iter().chain(dns_ports.keys().copied().map(IpNet::from));
        egress.push(Egress { to: Some(vec![rules::block(everything, except)]), ports: all_ports_but(closed) });

        // Such an address may be a node's, with the API server or an ingress on its other ports.
        let mut by_ports = BTreeMap::<_, Vec<_>>::new();
        for (address, ports) in dns_ports {
            by_ports.entry(ports).or_default().push(rules::address(address));
        }
        egress.extend(by_ports.into_iter().map(|(closed, to)| Egress { to: Some(to), ports: all_ports_but(&closed) }));
    }
    egress
}

/// Why an isolated workspace is more open, or more closed, than was asked.
pub(super) fn problems(
    installation: &Installation,
    workspace: &WorkspaceId,
    members: &[Member],
    addresses: &[IpAddr],
) -> Vec<Problem> {
    if !installation.can_isolate {
        return vec![Problem::new(
            Reason::NotEnabled,
            "the manager has no rights for isolation",
            Remedy::EnableIsolation,
        )];
    }
    let mut problems = Vec::new();
    for member in members.iter().filter(|member| !member.precedence.terminating && !confines(workspace, member)) {
        let fault = format!("namespace {} has no isolation policy, so its gate is shut", member.host());
        problems.push(Problem::new(Reason::PolicyMissing, fault, Remedy::SeeReconciled));
    }
    let HostNetwork { pod_cidrs, service_cidrs, .. } = &*installation.host;
    let has_cidr = |address: IpAddr| pod_cidrs.iter().any(|cidr| cidr.addr().is_ipv4() == address.is_ipv4());
    let mut of_each_family = addresses.iter().copied().chain(service_cidrs.iter().map(IpNet::addr));
    if pod_cidrs.is_empty() || !of_each_family.all(has_cidr) {
        let fault = "the pod network is not known for every IP family, \
            so pods reach nothing outside the cluster in that family";
        problems.push(Problem::new(Reason::PodNetworkUnknown, fault, Remedy::SetPodNetwork));
    }
    for member in members.iter().filter(|member| !member.other_policies.is_empty()) {
        let namespace = member.host();
        let names = member.other_policies.join(", ");
        let fault = format!("policies only add up, so these in namespace {namespace} can widen isolation: {names}");
        problems.push(Problem::new(Reason::OtherPolicies, fault, Remedy::ReviewPolicies));
    }
    problems
}

#[cfg(test)]
mod tests {
    use daemon::watch::Change;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        fixture::Cluster,
        index::{Event, Task},
        plan::inputs,
    };

    fn blocks(cluster: &mut Cluster) -> Vec<Value> {
        let body = json!(inputs::isolation(&cluster.snapshot("a")).policy(None).unwrap());
        body["spec"]["egress"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|rule| rule.pointer("/to/0/ipBlock/except").cloned())
            .collect()
    }

    #[test]
    fn the_outside_stays_closed_until_the_nodes_give_a_pod_network_and_then_follows_them() {
        let mut cluster = Cluster::new("--isolation=opt-out");
        cluster.namespace("h1", "a", "shop", json!({}));
        cluster.resource("a", json!({"spec": {}}));
        assert!(blocks(&mut cluster).is_empty());
        let snapshot = cluster.snapshot("a");
        let problems = problems(&snapshot.installation, &snapshot.workspace.id, &snapshot.namespaces.members, &[]);
        let reasons = Vec::from_iter(problems.iter().map(|problem| problem.reason.to_string()));
        assert_eq!(reasons, ["PolicyMissing", "PodNetworkUnknown"]);

        let node = |name, cidrs| {
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"podCIDRs": cidrs}})).unwrap()
        };
        cluster.0.apply(Event::Node(Change::Put(node("n1", json!(["10.1.0.0/24", "fd00:1::/64"])))));
        let tasks = cluster.0.apply(Event::Node(Change::Put(node("n2", json!(["10.1.1.0/24"])))));
        assert_eq!(tasks.bulk, [Task::Workspace(dns_gate::WorkspaceId::of("a"))]);
        assert_eq!(blocks(&mut cluster), [json!(["10.1.0.0/23"]), json!(["fd00:1::/64"])]);
        cluster.0.apply(Event::Node(Change::Gone(node("n1", json!([])))));
        assert_eq!(blocks(&mut cluster), [json!(["10.1.1.0/24"])]);
    }

    #[test]
    fn the_service_network_is_not_the_outside_and_the_api_server_may_be_allowed_by_its_own_port() {
        let networks = "--isolation=opt-out --pod-cidr=10.1.0.0/16 --service-cidr=10.96.0.0/16";
        let mut cluster = Cluster::new(&format!("{networks} --api-server-by-port --api-server-address=192.0.2.1:6443"));
        cluster.namespace("h1", "a", "shop", json!({}));
        cluster.service(json!({"metadata": {"namespace": "default", "name": "kubernetes"}}));
        assert_eq!(blocks(&mut cluster), [json!(["10.1.0.0/16", "10.96.0.0/16"])]);
        let mut egress = inputs::isolation(&cluster.snapshot("a")).policy(None).unwrap().spec.unwrap().egress.unwrap();
        egress.retain(|rule| rule.to.is_none());
        assert_eq!(json!(egress), json!([{"ports": [{"protocol": "TCP", "port": 6443}]}]));
    }

    #[test]
    fn the_ports_around_the_closed_ones_stay_open() {
        let ranges: Vec<_> = rules::ports_but(1..=u16::MAX, &[53, 54, 65535].into())
            .iter()
            .step_by(2)
            .map(|range| json!(range))
            .map(|range| format!("{}-{}", range["port"], range["endPort"]))
            .collect();
        assert_eq!(ranges, ["1-52", "55-65534"]);
    }
}
