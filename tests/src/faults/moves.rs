//! A fleet that moves into pools, is upgraded there, and moves back.

use std::{sync::mpsc, thread, time::Duration};

use crate::*;

const WORKSPACES: [&str; 3] = ["a", "b", "isolated"];

/// Does so one workspace at a time, and kills the leader in each move. Returns the lookups of each of the three stages.
pub fn move_a_fleet_there_and_back() -> [Lookups; 3] {
    let values = json!({
        "maxConcurrentRollouts": 1,
        "rolloutSoakSeconds": 0,
        "isolation": {"mode": "opt-in"},
        "nameserver": {"lameDuckSeconds": 8},
        "pool": {"size": 2},
    });
    let release = Release::install("moves", values);
    release.configure("isolated", json!({"isolation": true, "clients": "Anyone"}));
    let shops = WORKSPACES.map(|id| release.join(id, "shop"));
    let addresses = || Vec::from_iter(WORKSPACES.iter().zip(&shops).map(|(id, shop)| release.await_gate(id, shop)));
    let before = addresses();
    let kubectl = release.kubectl();
    let probers = [&shops[0], &shops[2]].map(|shop| Prober::on_each_node(shop, "kubernetes.default"));

    let mut counted = Lookups::default();
    let mut stage = |values: Value, deployments: &str| {
        let is_move = !values["defaults"].is_null();
        release.upgrade(values);
        let turns = || kubectl.items("configmaps -l workspacedns.dev/upgrading").len();
        let (done, is_done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                while is_done.recv_timeout(Duration::from_millis(500)) == Err(mpsc::RecvTimeoutError::Timeout) {
                    assert!(turns() <= 1);
                }
            });
            if is_move {
                becomes(1, turns);
                kubectl.ok(&format!("delete pod {} --wait=false", release.leader()));
            }
            release.manager("wait --all --timeout 300s").ok();
            drop(done);
        });
        let ours = "get deployments -l app.kubernetes.io/managed-by=dns-manager";
        becomes(deployments, || kubectl.ok(&format!("{ours} -o jsonpath={{.items[*].metadata.name}}")));
        assert_eq!(addresses(), before);
        let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        becomes(false, || release.pods_of("dns-server").iter().any(is_leaving));

        let all: Lookups = probers.iter().map(Prober::lookups).sum();
        let of_stage = all.since(&counted);
        counted = all;
        of_stage
    };
    [
        stage(json!({"defaults": {"mode": "Pooled"}}), "pool-0 pool-1"),
        stage(json!({"nameserver": {"image": image("-next")}}), "pool-0 pool-1"),
        stage(json!({"defaults": {"mode": "Dedicated"}}), "nameserver-a nameserver-b nameserver-isolated"),
    ]
}
