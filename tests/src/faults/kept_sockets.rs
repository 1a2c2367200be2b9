//! Every routine way in which a nameserver's pod goes, beside a full pool and under a slow kube-proxy.

use crate::*;

/// With the workspace that moves in, the pool is full.
const POOLED: usize = 99;

/// Returns the lookups of each stage. They come from the pool's first and last workspace, and from a dedicated one.
pub fn replace_every_nameserver(min_sync_seconds: u32) -> [(&'static str, Lookups); 3] {
    let _usual_proxy = Finally(|| restart_kube_proxy("1s"));
    restart_kube_proxy(&format!("{min_sync_seconds}s"));
    let values = json!({
        "defaults": {"mode": "Pooled"},
        "rolloutSoakSeconds": 0,
        "gateDelay": format!("{}s", min_sync_seconds + 2),
    });
    let release = Release::install("kept", values);
    release.configure("own", json!({"mode": "Dedicated"}));
    let ids = Vec::from_iter((0..POOLED).map(|n| format!("w{n}")).chain(["own".into()]));
    host().apply(json!(Vec::from_iter(ids.iter().flat_map(|id| release.member(id, "shop")))));
    becomes(ids.len(), || release.kubectl().ok("get wsdns").matches("Serving").count());
    await_rest(&release);
    let probed = [&ids[0], &ids[POOLED - 1], &ids[POOLED]];
    let probers =
        probed.map(|id| Prober::on_each_node(&release.host_name(&format!("{id}-shop")), "kubernetes.default"));

    let mut counted = Lookups::default();
    let mut stage = |name: &'static str, act: &dyn Fn()| {
        act();
        await_rest(&release);
        let all: Lookups = probers.iter().map(Prober::lookups).sum();
        let of_stage = all.since(&counted);
        counted = all;
        (name, of_stage)
    };
    let move_to = |id: &str, mode: &str| {
        release.configure(id, json!({"mode": mode}));
        let is_pooled = || release.kubectl().get(&format!("wsdns {id}"))["status"]["pool"].is_string();
        becomes(mode == "Pooled", is_pooled);
    };
    let moves = stage("a move into the pool and one out of it", &|| {
        move_to("own", "Pooled");
        move_to("w0", "Dedicated");
    });
    let rollout = stage("a rollout", &|| release.upgrade(json!({"nameserver": {"image": image("-next")}})));
    let drain = stage("a drain", &|| {
        let pods = release.kubectl().items("pods -l app=nameserver-w0");
        let node = text(&pods[0]["spec"]["nodeName"]);
        let _uncordon = Finally(|| drop(host().run(&format!("uncordon {node}"))));
        host().ok(&format!("drain {node} --force --pod-selector=app.kubernetes.io/name=dns-server --timeout=400s"));
    });
    release.remove();
    [moves, rollout, drain]
}

fn await_rest(release: &Release) {
    release.manager("wait --all --timeout 400s").ok();
    let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
    becomes(false, || release.pods_of("dns-server").iter().any(is_leaving));
}
