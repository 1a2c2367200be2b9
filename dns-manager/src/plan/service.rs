//! A workspace's Service, whose address its pods have. It leads to the workspace's own pods, or to its seat in a pool.

use std::{collections::BTreeMap, net::IpAddr};

use daemon::network_policy::Port;
use dns_record::keys;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::Value;

use super::pod_template;
use crate::model::{
    backend::Backend,
    kcp,
    object::{Desired, Kind},
    pool::Seat,
    snapshot::{Nameserver, Namespaces},
};

/// kcp's pod leaves the Service once one of ours is ready, by a selector that only ours match.
fn dedicated_selector(dedicated: &Backend) -> BTreeMap<String, String> {
    let has_kcp_pod = dedicated.pods.iter().any(|pod| pod.is_kcps);
    if has_kcp_pod && dedicated.pods.iter().any(|pod| pod.ready && !pod.is_kcps) {
        pod_template::labels(&dedicated.name, &dedicated.owner.to_string())
    } else {
        [("app".into(), dedicated.name.clone())].into()
    }
}

/// What a workspace's Service is made from.
pub(super) struct ServiceInputs<'a> {
    pub(super) nameserver: &'a Nameserver,
    pub(super) namespaces: &'a Namespaces,
    /// The port on which new dedicated pods listen.
    pub(super) port: u16,
}

impl ServiceInputs<'_> {
    /// The Service that leads to the seat or, without one, to the workspace's own pods.
    pub(super) fn leading_to(&self, seat: Option<Seat>) -> Desired {
        let addresses = &self.nameserver.addresses.pinned;
        let family = |address: &IpAddr| String::from(if address.is_ipv4() { "IPv4" } else { "IPv6" });
        let spec = ServiceSpec {
            type_: Some("ClusterIP".into()),
            cluster_ip: addresses.first().map(IpAddr::to_string),
            cluster_ips: Some(self.nameserver.addresses.pinned_as_text()),
            ip_families: Some(addresses.iter().map(family).collect()),
            ip_family_policy: Some(self.family_policy().into()),
            selector: self.selector(seat),
            ports: Some(self.ports(seat)),
            internal_traffic_policy: Some("Cluster".into()),
            session_affinity: Some("None".into()),
            ..ServiceSpec::default()
        };
        let service =
            self.nameserver.dedicated.desired(&Service { spec: Some(spec), ..Service::default() }).claim(seat);
        // With no members the status lists none, and one deleted ConfigMap must not make the address look unused.
        if self.namespaces.members.is_empty() {
            service.annotate(keys::SERVED_NAMESPACES, dns_record::join(self.namespaces.served()))
        } else {
            service
        }
    }

    /// A Service that leads nowhere yet, for a workspace whose mode is not known.
    pub(super) fn address_only(&self) -> Desired {
        let mut service = self.leading_to(None);
        service.body["spec"]["selector"] = Value::Null;
        service
    }

    /// Pods are given one address, and a second would double the EndpointSlices that each change of a pod rewrites. A
    /// Service that has one keeps it.
    fn family_policy(&self) -> &'static str {
        const DUAL: &str = "PreferDualStack";
        let live = self.nameserver.objects.live(Kind::Service);
        let policy: Option<String> = live.and_then(|live| live.field("/spec/ipFamilyPolicy"));
        if self.nameserver.addresses.pinned.len() > 1 || policy.as_deref() == Some(DUAL) { DUAL } else { "SingleStack" }
    }

    fn selector(&self, seat: Option<Seat>) -> Option<BTreeMap<String, String>> {
        if let Some(seat) = seat {
            return Some([("app".into(), seat.pool.to_string())].into());
        }
        // Until its pool is ready for it, a new Service selects nothing, which spares EndpointSlice writes. One that
        // has had a selector must keep one, or its slices would stay as they are.
        let live = self.nameserver.objects.live(Kind::Service);
        let has_selector = || live.is_some_and(|live| live.field::<Value>("/spec/selector").is_some());
        (self.nameserver.may_have_dedicated_pods() || has_selector())
            .then(|| dedicated_selector(&self.nameserver.dedicated))
    }

    fn ports(&self, seat: Option<Seat>) -> Vec<ServicePort> {
        let may_have_kcps_pods = self.nameserver.objects.adopts && self.port == kcp::PORT;
        // A name lets old and new pods listen on different ports during a rollout. But kcp's pods name no port.
        let target = |name: &str| match seat {
            Some(seat) => IntOrString::Int(seat.port.into()),
            None if may_have_kcps_pods => IntOrString::Int(kcp::PORT.into()),
            None => IntOrString::String(name.into()),
        };
        let port = |Port { protocol, name, number }| ServicePort {
            name: Some(name.to_string()),
            protocol: Some(protocol.into()),
            port: number.into(),
            target_port: Some(target(&name)),
            ..ServicePort::default()
        };
        Port::dns(53).map(port).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        fixture::Cluster,
        model::pod::PodRow,
        plan::{inputs, rollout::Version, workload::deployment},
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
            snapshot.nameserver.dedicated.pods = pods;
            assert_eq!(
                dedicated_selector(&snapshot.nameserver.dedicated).contains_key("app.kubernetes.io/name"),
                only_ours
            );
            let deployment =
                deployment(&snapshot.nameserver.dedicated, &Version::Current, 1, &snapshot.installation.flags);
            assert_eq!(deployment.body["spec"]["minReadySeconds"].is_number(), delayed);
        }
    }

    #[test]
    fn an_ipv6_address_gives_an_ipv6_service() {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"nameservers": ["fd00::5"]}}));
        let spec = &inputs::service(&cluster.snapshot("a")).leading_to(None).body["spec"];
        assert_eq!((&spec["clusterIP"], &spec["ipFamilies"]), (&json!("fd00::5"), &json!(["IPv6"])));
    }

    #[test]
    fn a_new_service_has_one_address_and_one_that_had_two_gets_both_back() {
        for (addresses, expected) in [(&[][..], "SingleStack"), (&["10.96.0.5", "fd00::5"], "PreferDualStack")] {
            let mut cluster = Cluster::new("");
            cluster.resource("a", json!({"spec": {}, "status": {"nameservers": addresses}}));
            let spec = &inputs::service(&cluster.snapshot("a")).leading_to(None).body["spec"];
            assert_eq!((&spec["ipFamilyPolicy"], &spec["clusterIPs"]), (&json!(expected), &json!(addresses)));
        }
    }

    #[test]
    fn the_target_is_a_number_only_where_kcps_pods_may_listen_on_it() {
        for (adopts, port, target) in
            [(true, kcp::PORT, json!(kcp::PORT)), (true, 1053, json!("dns")), (false, kcp::PORT, json!("dns"))]
        {
            let mut snapshot = Cluster::new("").snapshot("a");
            snapshot.nameserver.objects.adopts = adopts;
            let service = ServiceInputs { port, ..inputs::service(&snapshot) }.leading_to(None);
            assert_eq!(service.body["spec"]["ports"][0]["targetPort"], target);
        }
    }
}
