//! The cluster's nodes, and what runs on them.

use serde_json::{Value, json};

use crate::{address_of, becomes, cluster, host, object, sh, text, unique, until, within};

/// The first has the control plane and kube-proxy in nftables mode, the second kube-proxy in iptables mode.
pub const NODES: [&str; 2] = ["node", "node2"];

/// Runs a function when it is dropped, so that a test which fails still puts the cluster right.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Sends a signal to a pod's first container.
#[track_caller]
pub fn signal(pod: &Value, signal: &str) {
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
    cluster(&format!("--node {} signal {signal} {container}", text(&pod["spec"]["nodeName"])));
}

/// Restarts kube-proxy on each node with this `minSyncPeriod`.
#[track_caller]
pub fn restart_kube_proxy(min_sync_period: &str) {
    for node in NODES {
        let on_node = format!("tests/cluster/cluster --node {node}");
        sh(&format!("{on_node} stop kube-proxy")).ok();
        sh(&format!("env MIN_SYNC_PERIOD={min_sync_period} {on_node} start kube-proxy")).ok();
        let settings = || sh(&format!("{on_node} run busybox wget -qO- http://127.0.0.1:10249/configz")).out;
        until(settings, |settings| settings.to_lowercase().contains(&format!("minsyncperiod\":\"{min_sync_period}")));
    }
    await_nodes();
}

/// Waits until every node takes pods, and routes a new Service. After an outage, kube-proxy backs off for a while.
#[track_caller]
pub fn await_nodes() {
    until(|| host().run("get nodes -o jsonpath={..taints}"), |ran| ran.code == 0 && ran.out.is_empty());
    let name = unique("routed");
    let ports = json!([{"port": 53, "protocol": "UDP"}]);
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.200.0.1"]}],
        "ports": ports,
    });
    host().apply(json!([
        object("Service", "default", &name, json!({"spec": {"ports": ports}})),
        object("EndpointSlice", "default", &name, slice),
    ]));
    let dig = format!("dig +time=1 +tries=1 @{} example.com", address_of("default", &name));
    for node in NODES {
        becomes(0, || sh(&format!("tests/cluster/cluster --node {node} run {dig}")).code);
    }
    within("default").ok(&format!("delete service/{name} endpointslice/{name} --ignore-not-found"));
}
