//! The objects that make a nameserver: one workspace's, or a pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use daemon::network_policy::Port;
use dns_gate::Mode;
use dns_mapping::{Mapping, Settings};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{ConfigMap, Service, ServiceAccount, ServicePort, ServiceSpec},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::util::intstr::IntOrString,
    jiff::Timestamp,
};
use serde_json::{Value, json};

use super::{
    address,
    mapping::Contents,
    pod_template,
    rollout::{self, Version},
};
use crate::model::{
    flags::NameserverFlags,
    kcp, labels,
    object::{Desired, Kind, Written},
    pod::PodRow,
    pool::Seat,
    snapshot::{Member, Snapshot},
};

/// `kubectl rollout restart` sets this, and removing it would undo the restart.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";
/// kcp's pod has no lame-duck period: it closes its port while kube-proxy still sends it queries, and a resolver that
/// is refused twice gives up. So it leaves the Service once ours is ready, and is stopped only this much later.
const KCP_OVERLAP_SECONDS: i32 = 10;
const PROGRESS_DEADLINE_SECONDS: i32 = 120;

/// Gives one of the workspace's or the pool's objects its name and labels.
pub(super) fn object(snapshot: &Snapshot, object: &impl Written) -> Desired {
    let desired = Desired::new(&snapshot.sync_target.namespace, &snapshot.workspace.object_name, object)
        .label(labels::MANAGED_BY.0, labels::MANAGED_BY.1);
    match snapshot.as_pool() {
        Some(pool) => desired.label(labels::POOL, pool.to_string()),
        None => desired.label(labels::WORKSPACE, snapshot.workspace.id.as_str()),
    }
}

fn has_kcp_pod(snapshot: &Snapshot) -> bool {
    snapshot.pods.iter().any(|pod| pod.is_kcps)
}

fn service_selector(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let workspace = &snapshot.workspace;
    if has_kcp_pod(snapshot) && snapshot.pods_for(Mode::Dedicated).any(|pod| pod.ready && !pod.is_kcps) {
        pod_template::labels(&workspace.object_name, workspace.id.as_str())
    } else {
        [("app".into(), workspace.object_name.clone())].into()
    }
}

/// It leads to the seat or, without one, to the workspace's own pods.
pub(super) fn service(snapshot: &Snapshot, seat: Option<Seat>) -> Desired {
    let addresses = address::pinned(snapshot);
    // A name lets old and new pods listen on different ports during a rollout. But kcp's pods name no port.
    let kcp_port = Some(kcp::PORT).filter(|port| snapshot.adopts() && snapshot.flags.nameserver.port == *port);
    let target = seat.map(|seat| seat.port).or(kcp_port).map(|port| IntOrString::Int(port.into()));
    // Until its pool is ready for it, a new Service selects nothing, which spares EndpointSlice writes. One that has
    // had a selector must keep one, or its slices would stay as they are.
    let has_selector =
        || snapshot.live(Kind::Service).is_some_and(|live| live.field::<Value>("/spec/selector").is_some());
    let selector = match seat {
        Some(seat) => Some([("app".into(), seat.pool.to_string())].into()),
        None => (snapshot.may_have_own_pods() || has_selector()).then(|| service_selector(snapshot)),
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
    let service = object(snapshot, &Service { spec: Some(spec), ..Service::default() }).claim(seat);
    // With no members the status lists none, and one deleted ConfigMap must not make the address look unused.
    if snapshot.members.is_empty() { service.annotate(labels::SERVED, served_namespaces(snapshot)) } else { service }
}

/// The namespaces whose pods may have the nameserver's address.
fn served_namespaces(snapshot: &Snapshot) -> String {
    let served: BTreeSet<_> =
        snapshot.members.iter().map(Member::host).chain(snapshot.former.iter().map(String::as_str)).collect();
    Vec::from_iter(served).join(",")
}

/// Since when the workspace has had no namespaces, if it has none.
pub(super) fn empty_since(snapshot: &Snapshot, now: Timestamp) -> Option<Timestamp> {
    let recorded = snapshot.recorded(labels::EMPTY_SINCE).and_then(|time| time.parse().ok());
    snapshot.members.is_empty().then(|| recorded.unwrap_or(now))
}

pub(super) fn configmap(
    snapshot: &Snapshot,
    contents: &Contents,
    settings: Option<&Settings>,
    now: Timestamp,
) -> Desired {
    let Contents { data, own_namespaces, base, dark, standing } = contents;
    let own_namespaces = Vec::from_iter(own_namespaces.iter().map(|(name, host)| format!("{name}={host}"))).join(",");
    let configmap = ConfigMap { data: Some(data.clone()).filter(|data| !data.is_empty()), ..ConfigMap::default() };
    let addresses = Vec::from_iter(address::pinned(snapshot).iter().map(IpAddr::to_string));
    let is_served = snapshot.serving || snapshot.pods_for(Mode::Dedicated).any(|pod| pod.terminating);
    object(snapshot, &configmap)
        .annotate(labels::ADDRESSES, addresses.join(","))
        .annotate(labels::SERVED, served_namespaces(snapshot))
        .annotate(labels::DEFAULTS, rollout::defaults_hash(&snapshot.flags))
        .annotate_some(Settings::ANNOTATION, settings.map(Settings::to_json))
        .annotate_some(Mapping::OWN_NAMESPACES, Some(own_namespaces).filter(|list| !list.is_empty()))
        .annotate_some(labels::BASE, base.as_ref())
        .annotate_some(labels::DARK_NAMES, (!dark.is_empty()).then(|| json!(dark)))
        .annotate_some(labels::STANDING, standing.to_record())
        .annotate_some(
            labels::ACCEPTED_SETTINGS,
            snapshot.annotations.accepted.as_ref().map(|accepted| json!(accepted)),
        )
        .annotate_some(labels::EMPTY_SINCE, empty_since(snapshot, now))
        .annotate_some(labels::REPLACED_PODS, replaced_pods(snapshot, now))
        .annotate_some(labels::UNROUTED_PODS, unrouted_pods(snapshot))
        .annotate_some(labels::SERVING, is_served.then_some("true"))
}

/// The terminating pods that the EndpointSlices have let go, once another is ready and in them. Until they read their
/// name here, they keep serving.
pub(super) fn replaced_pods(snapshot: &Snapshot, now: Timestamp) -> Option<String> {
    let has_left = |pod: &&PodRow| pod.terminating && !snapshot.endpoints.contains(&pod.name);
    let left = Vec::from_iter(snapshot.pods_for(Mode::Dedicated).filter(has_left).map(|pod| pod.name.as_str()));
    // A pod that is ready only between two crashes is no successor.
    let is_successor = |pod: &PodRow| pod.ready && !pod.has_crashed_lately(now);
    let has_successor = snapshot.serving && snapshot.pods_for(snapshot.present_mode()).any(is_successor);
    (has_successor && !left.is_empty()).then(|| left.join(","))
}

/// The terminating pods that no EndpointSlice shows as serving. Their lame-duck period begins when they read this.
pub(super) fn unrouted_pods(snapshot: &Snapshot) -> Option<String> {
    let is_unrouted = |pod: &&PodRow| pod.terminating && !snapshot.routed.contains(&pod.name);
    let pods = Vec::from_iter(snapshot.pods_for(Mode::Dedicated).filter(is_unrouted).map(|pod| pod.name.as_str()));
    (!pods.is_empty()).then(|| pods.join(","))
}

/// The ServiceAccount, and its right to read its own ConfigMap and no other. A pool's are picked by a label, which a
/// Role cannot name.
pub(super) fn access(snapshot: &Snapshot) -> [Desired; 3] {
    let name = &snapshot.workspace.object_name;
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["configmaps".into()]),
        resource_names: snapshot.as_pool().is_none().then(|| vec![name.clone()]),
        verbs: ["get", "list", "watch"].map(String::from).into(),
        non_resource_urls: None,
    };
    let account = Subject {
        kind: "ServiceAccount".into(),
        name: name.clone(),
        namespace: Some(snapshot.sync_target.namespace.clone()),
        api_group: None,
    };
    let role_ref = RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: "Role".into(), name: name.clone() };
    [
        object(snapshot, &ServiceAccount::default()),
        object(snapshot, &Role { rules: Some(vec![rule]), ..Role::default() }),
        object(snapshot, &RoleBinding { role_ref, subjects: Some(vec![account]), ..RoleBinding::default() }),
    ]
}

pub(super) fn deployment(snapshot: &Snapshot, version: &Version) -> Desired {
    let newest = &snapshot.flags.nameserver;
    match version {
        Version::Current => deployment_of(snapshot, newest, 0),
        // The old pod stays until the new one has been ready this long, so a new one that soon crashes does no harm.
        Version::Upgrading => {
            deployment_of(snapshot, newest, snapshot.flags.rollout_soak_seconds.into()).label(labels::UPGRADING, "true")
        }
        Version::Previous(fleet) => deployment_of(snapshot, fleet, 0),
        Version::Frozen => frozen_deployment(snapshot),
    }
}

fn deployment_of(snapshot: &Snapshot, fleet: &NameserverFlags, soak_seconds: i32) -> Desired {
    let (name, revision) = (&snapshot.workspace.object_name, rollout::revision_for(snapshot, fleet));
    let mut template = match snapshot.as_pool() {
        Some(pool) => pod_template::of_pool(pool, fleet),
        None => pod_template::template(name, snapshot.workspace.id.as_str(), fleet),
    };
    let live = snapshot.live(Kind::Deployment);
    let mut annotations: BTreeMap<String, String> =
        live.and_then(|live| live.field("/spec/template/metadata/annotations")).unwrap_or_default();
    annotations.retain(|key, _| key == RESTARTED);
    // A crash is blamed on the revision that its pod names.
    annotations.insert(labels::REVISION.into(), revision.clone());
    template.metadata.get_or_insert_default().annotations = Some(annotations);

    let min_ready = if has_kcp_pod(snapshot) { KCP_OVERLAP_SECONDS.max(soak_seconds) } else { soak_seconds };
    let surge =
        RollingUpdateDeployment { max_surge: Some(IntOrString::Int(1)), max_unavailable: Some(IntOrString::Int(0)) };
    let spec = DeploymentSpec {
        replicas: Some(snapshot.settings.replicas),
        selector: pod_template::selector(name),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(surge) }),
        min_ready_seconds: Some(min_ready).filter(|seconds| *seconds > 0),
        progress_deadline_seconds: Some(PROGRESS_DEADLINE_SECONDS + soak_seconds),
        revision_history_limit: Some(1),
        template,
        paused: None,
    };
    object(snapshot, &Deployment { spec: Some(spec), ..Deployment::default() })
        .annotate(labels::SETTINGS, json!(fleet).to_string())
        .annotate(labels::REVISION, revision)
}

/// The Deployment as it is, but for the number of replicas.
fn frozen_deployment(snapshot: &Snapshot) -> Desired {
    let live = snapshot.live(Kind::Deployment);
    let mut desired = object(snapshot, &Deployment::default());
    // This stays JSON, since our types would drop a field that is newer than they are, and so restart the pods.
    desired.body["spec"] = live.and_then(|live| live.field("/spec")).unwrap_or_default();
    desired.body["spec"]["replicas"] = snapshot.settings.replicas.into();
    let recorded = |key| live?.annotation(key);
    desired
        .annotate_some(labels::SETTINGS, recorded(labels::SETTINGS))
        .annotate_some(labels::REVISION, recorded(labels::REVISION))
}

/// With one replica, a budget would only block node drains.
pub(super) fn disruption_budget(snapshot: &Snapshot) -> Option<Desired> {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        min_available: None,
        selector: Some(pod_template::selector(&snapshot.workspace.object_name)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
    };
    let budget = PodDisruptionBudget { spec: Some(spec), ..PodDisruptionBudget::default() };
    (snapshot.settings.replicas > 1).then(|| object(snapshot, &budget))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixture::Cluster,
        model::{
            pod::Crash,
            problem::{Problem, Reason},
        },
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
            snapshot.pods = pods;
            assert_eq!(service_selector(&snapshot).contains_key("app.kubernetes.io/name"), only_ours);
            assert_eq!(deployment(&snapshot, &Version::Current).body["spec"]["minReadySeconds"].is_number(), delayed);
        }
    }

    #[test]
    fn a_terminating_pod_is_named_as_replaced_only_once_another_is_ready_and_in_the_service() {
        let mut snapshot = Cluster::new("").snapshot("a");
        let old = PodRow { name: "old".into(), terminating: true, ..Default::default() };
        for (ready, serving, replaced) in
            [(false, false, None), (false, true, None), (true, false, None), (true, true, Some("old"))]
        {
            snapshot.pods = vec![old.clone(), PodRow { ready, ..Default::default() }];
            snapshot.serving = serving;
            assert_eq!(
                replaced_pods(&snapshot, Timestamp::UNIX_EPOCH).as_deref(),
                replaced,
                "ready {ready}, serving {serving}"
            );
        }
        let problem = Problem::new(Reason::Crashing, "", None);
        snapshot.pods[1].last_crash = Some(Crash { at: Timestamp::UNIX_EPOCH, problem });
        assert_eq!(replaced_pods(&snapshot, Timestamp::UNIX_EPOCH), None, "the other pod keeps crashing");
    }

    #[test]
    fn an_ipv6_address_gives_an_ipv6_service() {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"nameservers": ["fd00::5"]}}));
        let spec = &service(&cluster.snapshot("a"), None).body["spec"];
        assert_eq!((&spec["clusterIP"], &spec["ipFamilies"]), (&json!("fd00::5"), &json!(["IPv6"])));
    }
}
