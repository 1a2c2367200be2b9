//! For the unit tests: an index that is driven with plain objects.

use daemon::watch::Change;
use dns_gate::{WorkspaceDNS, WorkspaceId, condition::READY};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::{
    index::{Event, Index, Task},
    model::{flags::Flags, labels, object::Kind, snapshot::Snapshot, sync_target::SyncTarget, vcluster},
};

pub(crate) struct Cluster(pub(crate) Index);

pub(crate) fn merged<T: serde::de::DeserializeOwned>(mut base: Value, extra: &Value) -> T {
    json_patch::merge(&mut base, extra);
    serde_json::from_value(base).unwrap()
}

pub(crate) fn object(name: &str, id: &str, extra: &Value) -> DynamicObject {
    let meta = json!({
        "namespace": "home",
        "name": name,
        "labels": {labels::WORKSPACE: id},
        "annotations": {labels::MANAGED: "true"},
    });
    merged(json!({"metadata": meta}), extra)
}

impl Cluster {
    pub(crate) fn new(flags: &str) -> Self {
        let sync_target = SyncTarget { namespace: "home".into(), ..SyncTarget::default() };
        let mut cluster = Self(Index::new(Flags::for_test(flags).into(), sync_target));
        let selector = json!({"app.kubernetes.io/name": "dns-manager"});
        let spec = json!({"clusterIPs": ["10.96.0.81"], "selector": selector, "ports": [{"port": 8081}]});
        cluster.service(json!({"metadata": {"namespace": "home", "name": "dns-manager-callers"}, "spec": spec}));
        cluster
    }

    pub(crate) fn namespace(&mut self, host: &str, workspace: &str, name: &str, meta: Value) -> Vec<Task> {
        let base = json!({
            "name": host,
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {labels::WORKSPACE: workspace, labels::NAMESPACE: name},
        });
        self.0
            .apply(Event::Namespace(Change::Put(merged(json!({"metadata": base}), &json!({"metadata": meta})))))
            .urgent
    }

    pub(crate) fn service(&mut self, service: Value) -> Vec<Task> {
        self.0.apply(Event::Service(Change::Put(serde_json::from_value(service).unwrap()))).urgent
    }

    pub(crate) fn claim(&mut self, host: &str, service: &str, name: &str, namespace: &str) {
        let marks = json!({labels::NAME: name, labels::NAMESPACE: namespace});
        self.service(json!({"metadata": {"namespace": host, "name": service, "labels": marks}}));
    }

    pub(crate) fn object(&mut self, kind: Kind, id: &str, extra: Value) {
        self.0.apply(Event::Owned(kind, Change::Put(object(&format!("nameserver-{id}"), id, &extra))));
    }

    pub(crate) fn resource(&mut self, id: &str, extra: Value) {
        self.0.apply(Event::Owned(Kind::WorkspaceDNS, Change::Put(object(id, id, &extra))));
    }

    pub(crate) fn snapshot(&mut self, id: &str) -> Snapshot {
        let snapshot = self.0.snapshot_without_memory(&WorkspaceId::stored(id));
        self.0.note_dependencies(&snapshot);
        snapshot
    }
}

/// A WorkspaceDNS with host namespace `h1` as `shop` in zone `z`, whose Ready condition has the reason `Why`.
pub(crate) fn resource(ready: &str, nameservers: &[&str]) -> WorkspaceDNS {
    let time = "2026-01-01T00:00:00Z";
    let ready = json!({"type": READY, "status": ready, "reason": "Why", "message": "m", "lastTransitionTime": time});
    let status = json!({"nameservers": nameservers, "zone": "z", "namespaces": {"h1": "shop"}, "conditions": [ready]});
    serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap()
}

/// The address of the tenant's `kube-dns` in [`Cluster::with_vcluster`].
pub(crate) const KUBE_DNS: &str = "10.96.0.53";

/// The metadata of a copy that the vcluster `t1` has made in `h1`.
pub(crate) fn copy(namespace: &str, name: &str, extra: &Value) -> Value {
    let metadata = json!({
        "namespace": "h1",
        "name": vcluster::host_name(name, namespace, "t1"),
        "labels": {vcluster::MANAGED_BY: "t1"},
        "annotations": {vcluster::OBJECT_NAME: name, vcluster::OBJECT_NAMESPACE: namespace},
    });
    merged(metadata, extra)
}

/// The script that vcluster gives a pod with this full name.
pub(crate) fn hosts_script(full_name: &str) -> String {
    let hostname = full_name.split('.').next().unwrap();
    format!(r"sed -E -e 's/^(\d+.\d+.\d+.\d+\s+){hostname}$/\1 {full_name} {hostname}/' /etc/hosts > /hosts/hosts")
}

/// A pod as that vcluster creates it, in the zone `z`.
pub(crate) fn copied_pod(namespace: &str, name: &str, subdomain: Option<&str>) -> Value {
    let hosts_containers = Vec::from_iter(subdomain.map(|subdomain| {
        let script = hosts_script(&format!("{name}.{subdomain}.{namespace}.svc.z"));
        json!({"name": vcluster::HOSTS_CONTAINER, "args": ["-c", script]})
    }));
    let searches = [format!("{namespace}.svc.z"), "svc.z".into(), "z".into()];
    let config = json!({"nameservers": [KUBE_DNS], "searches": searches, "options": [{"name": "ndots", "value": "2"}]});
    let spec = json!({"dnsPolicy": "None", "dnsConfig": config, "hostname": name, "initContainers": hosts_containers});
    json!({"metadata": copy(namespace, name, &json!({})), "spec": spec})
}

impl Cluster {
    /// Workspace `a`, with the vcluster `t1` in `h1`. It has no pods yet.
    pub(crate) fn with_vcluster() -> Self {
        let mut cluster = Self::new("--source=vcluster --zone=z --admission --companion-policies");
        cluster.install_vcluster("h1", json!({}));
        let metadata = copy("kube-system", "kube-dns", &json!({}));
        cluster.service(json!({"metadata": metadata, "spec": {"clusterIPs": [KUBE_DNS]}}));
        cluster
    }

    pub(crate) fn install_vcluster(&mut self, host: &str, meta: Value) {
        self.namespace(host, "a", "ignored", meta);
        let labels = json!({vcluster::CONTROL_PLANE: "true"});
        self.service(json!({"metadata": {"namespace": host, "name": "t1", "labels": labels}}));
        self.service(json!({"metadata": {"namespace": host, "name": "t1-etcd"}}));
    }

    pub(crate) fn expect_coredns(&mut self) {
        let metadata = copy("kube-system", "kube-dns", &json!({"labels": {"k8s-app": "vcluster-kube-dns"}}));
        self.service(json!({"metadata": metadata, "spec": {"clusterIPs": [KUBE_DNS]}}));
    }

    pub(crate) fn run_coredns(&mut self, is_ready: bool) {
        let metadata = copy("kube-system", "coredns", &json!({"labels": {"k8s-app": "vcluster-kube-dns"}}));
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        self.any_pod(
            json!({"metadata": metadata, "spec": {"dnsPolicy": "Default"}, "status": {"conditions": [ready]}}),
        );
    }

    pub(crate) fn any_pod(&mut self, pod: Value) {
        self.0.apply(Event::AnyPod(Change::Put(serde_json::from_value(pod).unwrap())));
    }
}
