//! A node that is drained or lost while it runs a nameserver.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use crate::*;

/// A release whose nameservers run only on the nodes that have its label, with workspace `a` on the second node.
fn on_second_node(name: &str) -> (Release, String) {
    let release = Release::prepare(name);
    allow(&release, "node2");
    release.upgrade(json!({"nameserver": {"nodeSelector": {&release.home: "yes"}}}));
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    (release, shop)
}

fn allow(release: &Release, node: &str) {
    host().ok(&format!("label node {node} {}=yes", release.home));
}

/// Drains the node, and keeps the successor from starting for `delay`. Returns the lookups, and the drain's duration.
pub fn drain(delay: Duration) -> (Lookups, Duration) {
    let (release, shop) = on_second_node("drain");
    let prober = Prober::on_each_node(&shop, "kubernetes.default");
    let old = name_of(&release.pods_of("dns-server")[0]);
    let _uncordon = Finally(|| drop(host().run("uncordon node2")));
    let start = Instant::now();
    let took = thread::scope(|scope| {
        let drain = scope.spawn(|| {
            host().ok("drain node2 --force --ignore-daemonsets --pod-selector=app!=prober --timeout=200s");
            start.elapsed()
        });
        until(|| release.pods_of("dns-server").len(), |pods| *pods == 2);
        // This is the fault itself, and no wait for something to happen.
        thread::sleep(delay);
        allow(&release, "node");
        drain.join().unwrap()
    });
    assert!(release.kubectl().get(&format!("pod {old}")).is_null());
    (prober.lookups(), took)
}

/// Cuts the node off until the workspace is served from the other. Returns the lookups of a pod there.
pub fn lose_a_node() -> Lookups {
    let (release, shop) = on_second_node("lost");
    allow(&release, "node");
    let prober = Prober::on_nodes(&shop, "kubernetes.default", &["node"]);
    let _mend = Finally(|| {
        cluster("mend");
        await_nodes();
    });
    cluster("cut");
    let is_successor = |pod: &Value| pod["spec"]["nodeName"] == "node" && condition(pod, "Ready")["status"] == "True";
    becomes(true, || release.pods_of("dns-server").iter().any(is_successor));
    let address = release.await_gate("a", &shop);
    becomes(true, || Client::running(&shop, "prober-node").is_answered_by(&address));
    prober.lookups()
}

/// Drains a node that runs one of the two pods of a pool with this many workspaces. Returns the lookups of the first
/// and the last, and the drain's duration.
pub fn drain_a_pool(workspaces: usize) -> (Vec<Lookups>, Duration) {
    let release = Release::install("drain-pool", json!({"defaults": {"mode": "Pooled"}}));
    host().apply(json!(Vec::from_iter((0..workspaces).flat_map(|n| release.member(&format!("w{n}"), "shop")))));
    becomes(workspaces, || release.kubectl().ok("get wsdns").matches("Serving").count());
    let nodes = || BTreeSet::from_iter(release.pods_of("dns-server").iter().map(|pod| text(&pod["spec"]["nodeName"])));
    assert_eq!(nodes().len(), 2);
    release.kubectl().ok("rollout status deployment/pool-0 --timeout=150s");
    let shops = [0, workspaces - 1].map(|n| release.host_name(&format!("w{n}-shop")));
    let probers = shops.map(|shop| Prober::on_each_node(&shop, "kubernetes.default"));
    let _uncordon = Finally(|| drop(host().run("uncordon node2")));
    let start = Instant::now();
    host().ok("drain node2 --force --ignore-daemonsets --pod-selector=app!=prober --timeout=200s");
    let took = start.elapsed();
    assert!(!nodes().contains("node2"));
    (probers.iter().map(Prober::lookups).collect(), took)
}
