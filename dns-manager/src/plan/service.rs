//! A workspace's Service, whose address its pods have. It leads to the workspace's own pods, or to its seat in a pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use daemon::network_policy::Port;
use dns_record::keys;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use super::{address, pod_template};
use crate::model::{
    backend::Backend,
    kcp,
    object::{Desired, Kind},
    pool::Seat,
    snapshot::Snapshot,
};

/// kcp's pod leaves the Service once one of ours is ready, by a selector that only ours match.
fn own_selector(own: &Backend) -> BTreeMap<String, String> {
    let has_kcp_pod = own.pods.iter().any(|pod| pod.is_kcps);
    if has_kcp_pod && own.pods.iter().any(|pod| pod.ready && !pod.is_kcps) {
        pod_template::labels(&own.name, &own.owner.to_string())
    } else {
        [("app".into(), own.name.clone())].into()
    }
}

/// It leads to the seat or, without one, to the workspace's own pods.
pub(super) fn service(snapshot: &Snapshot, seat: Option<Seat>) -> Desired {
    let addresses = address::pinned(snapshot);
    // A name lets old and new pods listen on different ports during a rollout. But kcp's pods name no port.
    let kcp_port = (snapshot.objects.adopts && snapshot.flags.nameserver.port == kcp::PORT).then_some(kcp::PORT);
    let target = seat.map(|seat| seat.port).or(kcp_port).map(|port| IntOrString::Int(port.into()));
    // Until its pool is ready for it, a new Service selects nothing, which spares EndpointSlice writes. One that has
    // had a selector must keep one, or its slices would stay as they are.
    let has_selector =
        || snapshot.objects.live(Kind::Service).is_some_and(|live| live.field::<Value>("/spec/selector").is_some());
    let selector = match seat {
        Some(seat) => Some([("app".into(), seat.pool.to_string())].into()),
        None => (snapshot.may_have_own_pods() || has_selector()).then(|| own_selector(&snapshot.own)),
    };
    let ports = Port::dns(53).map(|Port { protocol, name, number }| ServicePort {
        name: Some(name.into()),
        protocol: Some(protocol.into()),
        port: number.into(),
        target_port: target.clone().or(Some(IntOrString::String(name.into()))),
        ..ServicePort::default()
    });
    let family = |address: &IpAddr| String::from(if address.is_ipv4() { "IPv4" } else { "IPv6" });
    let spec = ServiceSpec {
        type_: Some("ClusterIP".into()),
        cluster_ip: addresses.first().map(IpAddr::to_string),
        cluster_ips: Some(addresses.iter().map(IpAddr::to_string).collect()),
        ip_families: Some(addresses.iter().map(family).collect()),
        ip_family_policy: Some("PreferDualStack".into()),
        selector,
        ports: Some(ports.into()),
        internal_traffic_policy: Some("Cluster".into()),
        session_affinity: Some("None".into()),
        ..ServiceSpec::default()
    };
    let service = snapshot.own.desired(&Service { spec: Some(spec), ..Service::default() }).claim(seat);
    // With no members the status lists none, and one deleted ConfigMap must not make the address look unused.
    if snapshot.members.is_empty() {
        service.annotate(keys::SERVED_NAMESPACES, dns_record::join(served_namespaces(snapshot)))
    } else {
        service
    }
}

/// A Service that leads nowhere yet, for a workspace whose mode is not known.
pub(super) fn address_only(snapshot: &Snapshot) -> Desired {
    let mut service = service(snapshot, None);
    service.body["spec"]["selector"] = Value::Null;
    service
}

/// The namespaces whose pods may have the nameserver's address.
pub(super) fn served_namespaces(snapshot: &Snapshot) -> BTreeSet<String> {
    let members = snapshot.members.iter().map(|member| member.host().to_owned());
    members.chain(snapshot.former.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        fixture::Cluster,
        model::pod::PodRow,
        plan::{rollout::Version, workload::deployment},
    };

    #[test]
    fn kcps_pod_leaves_the_service_once_ours_is_ready_and_before_it_is_stopped() {
        let mut snapshot = Cluster::new("").snapshot("a");
        let pod = |is_kcps, ready| PodRow { is_kcps, ready, ..Default::default() };
        for (pods, only_ours, delayed) in [
            (vec![pod(true, true), pod(false, false)], false, true),
            (vec![pod(true, true), pod(false, true)], true, true),
            (vec![pod(false, true)], false, false),
        ] {
            snapshot.own.pods = pods;
            assert_eq!(own_selector(&snapshot.own).contains_key("app.kubernetes.io/name"), only_ours);
            assert_eq!(
                deployment(&snapshot.own, &Version::Current, 1, &snapshot.flags).body["spec"]["minReadySeconds"]
                    .is_number(),
                delayed
            );
        }
    }

    #[test]
    fn an_ipv6_address_gives_an_ipv6_service() {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"nameservers": ["fd00::5"]}}));
        let spec = &service(&cluster.snapshot("a"), None).body["spec"];
        assert_eq!((&spec["clusterIP"], &spec["ipFamilies"]), (&json!("fd00::5"), &json!(["IPv6"])));
    }
}
