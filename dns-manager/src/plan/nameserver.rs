//! The objects that make one workspace's nameserver.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    mapping::Data,
    pod_template,
    rollout::{self, Version},
};
use crate::{
    index::{rows::parse_all, snapshot::Snapshot},
    kcp, labels,
    object::{Desired, Kind},
};

const RBAC: &str = "rbac.authorization.k8s.io";
/// `kubectl rollout restart` sets this, and removing it would undo the restart.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";

pub(crate) fn object(snapshot: &Snapshot, kind: Kind, body: Value) -> Desired {
    Desired::new(kind, &snapshot.home.namespace, &snapshot.workspace.object_name, body)
        .label(labels::WORKSPACE, snapshot.workspace.id.as_str())
        .label("app.kubernetes.io/managed-by", labels::MANAGER_NAME)
}

/// The addresses that the Service has now.
pub(crate) fn live_addresses(snapshot: &Snapshot) -> Vec<IpAddr> {
    let addresses = snapshot.live(Kind::Service).map(|service| service.json()["spec"]["clusterIPs"].take());
    addresses.and_then(|addresses| serde_json::from_value(addresses).ok()).unwrap_or_default()
}

/// The addresses that running pods have. Empty if the Service may take any.
///
/// The Service, the ConfigMap and the status each hold them, so that no one edit or deletion can change them.
pub(crate) fn addresses(snapshot: &Snapshot) -> Vec<IpAddr> {
    let annotation = snapshot.recorded(labels::ADDRESSES);
    let recorded: Vec<IpAddr> = parse_all(annotation.unwrap_or_default().split(','));
    let (live, published) = (live_addresses(snapshot), parse_all(&snapshot.status.nameservers));
    let outvoted = !recorded.is_empty() && recorded.first() == published.first() && recorded.first() != live.first();
    if !live.is_empty() && !outvoted {
        live
    } else if !recorded.is_empty() || annotation == Some("") {
        recorded
    } else {
        published
    }
}

/// kcp's pod has no lame-duck period: it closes its port while kube-proxy still sends it queries, and a resolver that
/// is refused twice gives up. So it leaves the Service once ours is ready, and is stopped only this much later.
const HANDOVER_SECONDS: i32 = 10;

fn has_kcp_pod(snapshot: &Snapshot) -> bool {
    snapshot.pods.iter().any(|pod| pod.is_kcps)
}

fn service_selector(snapshot: &Snapshot) -> Value {
    let workspace = &snapshot.workspace;
    if has_kcp_pod(snapshot) && snapshot.pods.iter().any(|pod| pod.ready && !pod.is_kcps) {
        json!(pod_template::labels(&workspace.object_name, workspace.id.as_str()))
    } else {
        json!({"app": workspace.object_name})
    }
}

pub(crate) fn service(snapshot: &Snapshot) -> Desired {
    let addresses = addresses(snapshot);
    // A name lets old and new pods listen on different ports during a rollout. But kcp's pods name no port.
    let by_number = snapshot.adopts() && snapshot.settings.nameserver.port == kcp::PORT;
    let port = |name: &str, protocol| json!({"name": name, "protocol": protocol, "port": 53, "targetPort": if by_number { json!(kcp::PORT) } else { json!(name) }});
    let spec = json!({
        "type": "ClusterIP",
        "clusterIP": addresses.first(),
        "clusterIPs": addresses,
        "ipFamilies": Vec::from_iter(addresses.iter().map(|address| if address.is_ipv4() { "IPv4" } else { "IPv6" })),
        "ipFamilyPolicy": "PreferDualStack",
        "selector": service_selector(snapshot),
        "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")],
        "internalTrafficPolicy": "Cluster",
        "sessionAffinity": "None",
    });
    let service = object(snapshot, Kind::Service, json!({"spec": spec}));
    // With no members the status lists none, and one deleted ConfigMap must not make the address look unused.
    if snapshot.members.is_empty() {
        service.annotate(labels::SERVED, Vec::from_iter(snapshot.former.iter().cloned()).join(","))
    } else {
        service
    }
}

/// Since when the workspace has had no namespaces, if it has none.
pub(crate) fn empty_since(snapshot: &Snapshot, now: Timestamp) -> Option<Timestamp> {
    let recorded = snapshot.recorded(labels::EMPTY_SINCE).and_then(|time| time.parse().ok());
    snapshot.members.is_empty().then(|| recorded.unwrap_or(now))
}

pub(crate) fn configmap(snapshot: &Snapshot, data: &Data, now: Timestamp) -> Desired {
    let served: BTreeSet<_> =
        snapshot.members.iter().map(|member| member.host()).chain(snapshot.former.iter().map(String::as_str)).collect();
    let configmap = object(snapshot, Kind::ConfigMap, json!({"data": Some(data).filter(|data| !data.is_empty())}))
        .annotate(labels::ADDRESSES, Vec::from_iter(addresses(snapshot).iter().map(IpAddr::to_string)).join(","))
        .annotate(labels::SERVED, Vec::from_iter(served).join(","));
    match empty_since(snapshot, now) {
        Some(since) => configmap.annotate(labels::EMPTY_SINCE, since.to_string()),
        None => configmap,
    }
}

/// The ServiceAccount, and its right to read its own ConfigMap and no other.
pub(crate) fn access(snapshot: &Snapshot) -> [Desired; 3] {
    let name = &snapshot.workspace.object_name;
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get", "list", "watch"]});
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": snapshot.home.namespace}],
    });
    [(Kind::ServiceAccount, json!({})), (Kind::Role, json!({"rules": [rule]})), (Kind::RoleBinding, binding)]
        .map(|(kind, body)| object(snapshot, kind, body))
}

fn replicas(snapshot: &Snapshot) -> i32 {
    snapshot.spec.replicas.unwrap_or(snapshot.settings.replicas)
}

pub(crate) fn deployment(snapshot: &Snapshot, version: &Version) -> Desired {
    let name = &snapshot.workspace.object_name;
    let live = snapshot.live(Kind::Deployment);
    let mut live_spec = live.map(|live| live.json()["spec"].take()).unwrap_or_default();
    let fleet = match version {
        Version::Current => &snapshot.settings.nameserver,
        Version::Previous(fleet) => fleet,
        Version::Frozen => {
            live_spec["replicas"] = json!(replicas(snapshot));
            let kept =
                [labels::SETTINGS, labels::REVISION].into_iter().filter_map(|key| Some((key, live?.annotation(key)?)));
            return kept
                .fold(object(snapshot, Kind::Deployment, json!({"spec": live_spec})), |object, (key, value)| {
                    object.annotate(key, value)
                });
        }
    };
    let mut template = pod_template::template(name, snapshot.workspace.id.as_str(), fleet, &snapshot.spec);
    if let Some(time) = live_spec["template"]["metadata"]["annotations"].get(RESTARTED) {
        template["metadata"]["annotations"] = json!({RESTARTED: time});
    }
    let spec = json!({
        "replicas": replicas(snapshot),
        "selector": {"matchLabels": {"app": name}},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "minReadySeconds": has_kcp_pod(snapshot).then_some(HANDOVER_SECONDS),
        "progressDeadlineSeconds": 120,
        "revisionHistoryLimit": 1,
        "template": template,
    });
    object(snapshot, Kind::Deployment, json!({"spec": spec}))
        .annotate(labels::SETTINGS, json!(fleet).to_string())
        .annotate(labels::REVISION, rollout::revision(fleet))
}

/// With one replica, a budget would only block node drains.
pub(crate) fn disruption_budget(snapshot: &Snapshot) -> Option<Desired> {
    let selector = json!({"matchLabels": {"app": snapshot.workspace.object_name}});
    let spec = json!({"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    (replicas(snapshot) > 1).then(|| object(snapshot, Kind::PodDisruptionBudget, json!({"spec": spec})))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::tests::Cluster;

    #[test]
    fn no_one_edit_or_deletion_changes_the_address() {
        const OURS: Option<&str> = Some("10.96.0.1");
        const OTHER: Option<&str> = Some("10.96.0.2");
        for (case, live, recorded, status, expected) in [
            ("new", None, None, None, None),
            ("adopted", OURS, None, None, OURS),
            ("Service deleted", None, OURS, None, OURS),
            ("Service and ConfigMap deleted", None, None, OURS, OURS),
            ("Service replaced", OTHER, OURS, OURS, OURS),
            ("Service made headless", Some("None"), OURS, OURS, OURS),
            ("annotation edited", OURS, OTHER, OURS, OURS),
            ("annotation garbled", None, Some("x"), OURS, OURS),
            ("address given up", None, Some(""), OURS, None),
        ] {
            let mut cluster = Cluster::new("");
            cluster.resource("a", json!({"spec": {}, "status": {"nameservers": Vec::from_iter(status)}}));
            live.inspect(|live| cluster.object(Kind::Service, "a", json!({"spec": {"clusterIPs": [live]}})));
            recorded.inspect(|text| {
                cluster.object(Kind::ConfigMap, "a", json!({"metadata": {"annotations": {labels::ADDRESSES: text}}}))
            });
            assert_eq!(addresses(&cluster.snapshot("a")), parse_all::<IpAddr>(expected), "{case}");
        }
    }

    #[test]
    fn kcps_pod_leaves_the_service_once_ours_is_ready_and_before_it_is_stopped() {
        let mut snapshot = Cluster::new("").snapshot("a");
        let pod = |is_kcps, ready| crate::index::pod::PodRow { is_kcps, ready, ..Default::default() };
        for (pods, only_ours, delayed) in [
            (vec![pod(true, true), pod(false, false)], false, true),
            (vec![pod(true, true), pod(false, true)], true, true),
            (vec![pod(false, true)], false, false),
        ] {
            snapshot.pods = pods;
            assert_eq!(service_selector(&snapshot).get("app.kubernetes.io/name").is_some(), only_ours);
            assert_eq!(deployment(&snapshot, &Version::Current).body["spec"]["minReadySeconds"].is_number(), delayed);
        }
    }

    #[test]
    fn an_ipv6_address_gives_an_ipv6_service() {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"nameservers": ["fd00::5"]}}));
        let spec = &service(&cluster.snapshot("a")).body["spec"];
        assert_eq!((&spec["clusterIP"], &spec["ipFamilies"]), (&json!("fd00::5"), &json!(["IPv6"])));
    }
}
