//! Workspace isolation: one NetworkPolicy in each member namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use dns_mapping::HostKey;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::{
    api::networking::v1::{
        NetworkPolicy, NetworkPolicyEgressRule as Egress, NetworkPolicyIngressRule as Ingress, NetworkPolicyPort,
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use super::{
    address,
    change::Changes,
    pod_template,
    rules::{self, DNS},
};
use crate::model::{
    labels,
    names::ISOLATION_POLICY,
    object::{Desired, Kind, Owned},
    pool::Seat,
    problem::{Problem, Reason, Remedy},
    snapshot::{Member, Snapshot},
};

/// Plans the policies. Returns the member namespaces in which somebody else's policy has the name.
pub(super) fn plan<'a>(snapshot: &'a Snapshot, seat: Option<Seat>, changes: &mut Changes<'_>) -> Vec<&'a str> {
    let is_readable = snapshot.unreadable.is_none();
    let policy = if is_readable { policy(snapshot, seat) } else { None };
    let is_ours = |policy: &Owned| {
        let manager = policy.live.label(labels::MANAGER);
        policy.ours && manager.is_none_or(|manager| manager == snapshot.sync_target.namespace)
    };
    let mut blocked = Vec::new();
    for (policy, member) in policy.iter().flat_map(|policy| snapshot.members.iter().map(move |member| (policy, member)))
    {
        match &member.isolation_policy {
            // A namespace that is being deleted takes no new objects.
            None if member.precedence.terminating => {}
            Some(existing) if !is_ours(existing) => blocked.push(member.host()),
            existing => {
                let mut desired = Desired::new(member.host(), ISOLATION_POLICY, policy)
                    .label(labels::WORKSPACE, snapshot.workspace.id.as_str())
                    .owned_by(&snapshot.sync_target);
                if let Some((name, uid)) = &snapshot.sync_target.isolation_owner {
                    desired = desired.owned_by_role(name, uid);
                }
                changes.write(&desired, existing.as_ref().map(|existing| &existing.live));
            }
        }
    }

    // While the settings cannot be read, members keep the policies that they have.
    let members_keep_theirs = policy.is_some() || !is_readable;
    let kept: BTreeSet<_> =
        if members_keep_theirs { snapshot.members.iter().map(Member::host).collect() } else { BTreeSet::new() };
    for existing in snapshot.isolation_policies.iter().filter(|existing| !kept.contains(existing.namespace())) {
        changes.delete(Kind::NetworkPolicy, existing);
    }
    blocked
}

/// Whether no policy needs a write, be it one that the API server has refused.
pub(super) fn is_settled(snapshot: &Snapshot, seat: Option<Seat>) -> bool {
    let mut changes = Changes::new(&snapshot.objects, &snapshot.memory.attempts);
    plan(snapshot, seat, &mut changes);
    !changes.needs_write
}

/// Whether the workspace's policy is in place in a member namespace.
pub(super) fn confines(snapshot: &Snapshot, member: &Member) -> bool {
    member.isolation_policy.as_ref().is_some_and(|policy| policy.workspace().as_ref() == Some(&snapshot.workspace.id))
}

/// The policy, which is the same in every namespace. `None` if there is to be none.
fn policy(snapshot: &Snapshot, seat: Option<Seat>) -> Option<NetworkPolicy> {
    let workspace = snapshot.is_isolated().then(|| rules::workspace(snapshot)).flatten()?;
    let shares = snapshot.reachable_shares();
    let of_base = snapshot.base.iter().flat_map(|base| &base.members).map(Member::host);
    let shared_namespaces =
        rules::namespaces(shares.iter().filter(|host| host.service().is_none()).map(HostKey::namespace).chain(of_base));
    let to_nameserver = |name: &str, ports: BTreeSet<u16>| Egress {
        to: Some(vec![rules::pods(&snapshot.sync_target.namespace, pod_template::selector(name))]),
        ports: Some(rules::ports(DNS, ports)),
    };
    let own_ports = snapshot.traffic.ports.clone();
    let nameserver_addresses = address::live(snapshot).into_iter().map(|address| SocketAddr::new(address, 53));

    let mut egress =
        vec![Egress { to: Some([workspace.clone()].into_iter().chain(shared_namespaces).collect()), ports: None }];
    egress.extend(snapshot.may_have_own_pods().then(|| to_nameserver(&snapshot.workspace.object_name, own_ports)));
    egress.extend(seat.map(|seat| to_nameserver(&seat.pool.to_string(), [seat.port].into())));
    egress.extend(rules::to_addresses(DNS, nameserver_addresses));
    egress.extend(snapshot.shared_pods.values().map(rules::to_service_pods));
    if shares.iter().any(|host| host.as_str() == "kubernetes.default") {
        egress.extend(rules::to_addresses(&["TCP"], snapshot.host.api_addresses.iter().copied()));
        if snapshot.flags.network.api_server_by_port && !snapshot.host.api_ports.is_empty() {
            egress.push(Egress {
                to: None,
                ports: Some(rules::ports(&["TCP"], snapshot.host.api_ports.iter().copied())),
            });
        }
    }
    egress.extend(to_outside(snapshot));

    let previews = rules::namespaces(snapshot.previews.iter().map(String::as_str));
    let from = [workspace].into_iter().chain(previews).chain(snapshot.flags.network.isolation_peers.iter().cloned());
    Some(rules::policy(LabelSelector::default(), vec![Ingress { from: Some(from.collect()), ports: None }], egress))
}

/// Everything outside the cluster but the host's DNS. An IP family whose pod network is unknown stays closed.
fn to_outside(snapshot: &Snapshot) -> Vec<Egress> {
    let host = &snapshot.host;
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
        for server in host.dns_addresses.iter().chain(&snapshot.flags.nameserver.upstreams) {
            if everything.contains(&server.ip()) && !inside.iter().any(|cidr| cidr.contains(&server.ip())) {
                dns_ports.entry(server.ip()).or_default().insert(server.port());
            }
        }
        let except = inside.into_iter().chain(dns_ports.keys().copied().map(IpNet::from));
        egress.push(Egress { to: Some(vec![rules::block(everything, except)]), ports: None });

        // Such an address may be a node's, with the API server or an ingress on its other ports.
        let mut by_ports = BTreeMap::<_, Vec<_>>::new();
        for (address, ports) in dns_ports {
            by_ports.entry(ports).or_default().push(rules::address(address));
        }
        egress.extend(
            by_ports.into_iter().map(|(closed, to)| Egress { to: Some(to), ports: Some(all_ports_but(&closed)) }),
        );
    }
    egress
}

fn all_ports_but(closed: &BTreeSet<u16>) -> Vec<NetworkPolicyPort> {
    let mut first = 1;
    let mut open = Vec::new();
    for closed in closed.iter().map(|port| i32::from(*port)).chain([65536]) {
        if first < closed {
            open.extend(DNS.iter().map(|protocol| NetworkPolicyPort {
                end_port: Some(closed - 1),
                ..rules::port(protocol, IntOrString::Int(first))
            }));
        }
        first = closed + 1;
    }
    open
}

/// Why an isolated workspace is more open, or more closed, than was asked.
pub(super) fn problems(snapshot: &Snapshot) -> Vec<Problem> {
    if !snapshot.can_isolate {
        return vec![Problem::new(
            Reason::NotEnabled,
            "the manager has no rights for isolation",
            Remedy::EnableIsolation,
        )];
    }
    let mut problems = Vec::new();
    for member in snapshot.members.iter().filter(|member| !member.precedence.terminating && !confines(snapshot, member))
    {
        let fault = format!("namespace {} has no isolation policy, so its gate is shut", member.host());
        problems.push(Problem::new(Reason::PolicyMissing, fault, Remedy::SeeReconciled));
    }
    let has_cidr =
        |address: &IpAddr| snapshot.host.pod_cidrs.iter().any(|cidr| cidr.addr().is_ipv4() == address.is_ipv4());
    if snapshot.host.pod_cidrs.is_empty() || !address::live(snapshot).iter().all(has_cidr) {
        let fault = "the pod network is not known for every IP family, \
            so pods reach nothing outside the cluster in that family";
        problems.push(Problem::new(Reason::PodNetworkUnknown, fault, Remedy::SetPodNetwork));
    }
    for member in snapshot.members.iter().filter(|member| !member.other_policies.is_empty()) {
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
    };

    fn blocks(cluster: &mut Cluster) -> Vec<Value> {
        let body = json!(policy(&cluster.snapshot("a"), None).unwrap());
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
        let reasons: Vec<_> =
            problems(&cluster.snapshot("a")).iter().map(|problem| problem.reason.to_string()).collect();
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
        let mut egress = policy(&cluster.snapshot("a"), None).unwrap().spec.unwrap().egress.unwrap();
        egress.retain(|rule| rule.to.is_none());
        assert_eq!(json!(egress), json!([{"ports": [{"protocol": "TCP", "port": 6443}]}]));
    }

    #[test]
    fn the_ports_around_the_closed_ones_stay_open() {
        let ranges: Vec<_> = all_ports_but(&[53, 54, 65535].into())
            .iter()
            .step_by(2)
            .map(|range| json!(range))
            .map(|range| format!("{}-{}", range["port"], range["endPort"]))
            .collect();
        assert_eq!(ranges, ["1-52", "55-65534"]);
    }
}
