//! A large fleet on the real API server, with the nodes' parts stopped.

use std::time::{Duration, Instant};

use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, process::Process, row, writes::Writes};

const KINDS: &str = "wsdns,service,configmap,serviceaccount,role,rolebinding,networkpolicy,deployment";

pub(crate) struct Manager(pub(crate) Process);

impl Manager {
    pub(crate) fn launch(home: &str, flags: &str) -> Self {
        let fixed =
            format!("-n {home} --pod-name bench --namespace-selector fleet={home} --http-listen 127.0.0.1:5480");
        Self(Process::start(&format!("{} run {fixed} {flags}", program_path("dns-manager"))))
    }

    /// Returns once it leads and has gone over `workspaces`, with when it began to lead.
    fn start(home: &str, workspaces: usize) -> (Self, Instant) {
        let start = Instant::now();
        let manager = Self::launch(home, "--image none");
        while manager.metric("reconcile_duration_seconds_count") < workspaces as f64
            || manager.metric(r#"workspaces{state="not_ready"}"#) < workspaces as f64
            || manager.metric(r#"rollout_workspaces{state="current"}"#) < workspaces as f64
        {
            assert!(start.elapsed() < Duration::from_secs(900), "the manager never finished");
            std::thread::sleep((start.elapsed() / 40).max(Duration::from_millis(100)));
        }
        (manager, start)
    }

    pub(crate) fn metric(&self, series: &str) -> f64 {
        metric(&sh("busybox wget -qO- http://127.0.0.1:5480/metrics").out, &format!("workspacedns_manager_{series}"))
    }
}

/// The sync-target namespace, and the chart's Service without which every workspace would report a fault.
pub(crate) fn create_home(client: &ApiClient, home: &str) {
    let callers = json!({"spec": {"selector": {"app.kubernetes.io/name": "dns-manager"}, "ports": [{"port": 8081}]}});
    let service = object("Service", home, "dns-manager-callers", callers);
    client.create(vec![vec![object("Namespace", "", home, json!({})), service]]);
}

/// Creates the namespaces, then times a manager from its start until every object and status is in place.
fn build(client: &ApiClient, workspaces: usize) -> (Manager, f64) {
    let home = format!("fleet-{workspaces}");
    let member = |n: usize| {
        let labels = json!({
            "fleet": home,
            "workspacedns.dev/workspace": format!("w{}", n / 3),
            "workspacedns.dev/namespace": format!("n{}", n % 3),
        });
        vec![object("Namespace", "", &format!("{home}-{n}"), json!({"metadata": {"labels": labels}}))]
    };
    create_home(client, &home);
    client.create((0..workspaces * 3).map(member).collect());
    let (manager, start) = Manager::start(&home, workspaces);
    (manager, start.elapsed().as_secs_f64())
}

/// Times a plain client that creates copies of a fleet's objects.
fn copy(client: &ApiClient, workspaces: usize) -> f64 {
    let home = format!("fleet-{workspaces}");
    let copy = format!("copy-{workspaces}");
    let mut groups = std::collections::BTreeMap::<String, Vec<Value>>::new();
    for mut object in within(&home).items(KINDS) {
        let meta = object["metadata"].take();
        object["metadata"] = json!({
            "namespace": copy,
            "name": meta["name"],
            "labels": meta["labels"],
            "annotations": meta["annotations"],
        });
        object.as_object_mut().unwrap().remove("status");
        object["spec"]
            .as_object_mut()
            .into_iter()
            .for_each(|spec| spec.retain(|field, _| !field.starts_with("clusterIP")));
        object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        groups.entry(text(&meta["name"]).replace("nameserver-", "")).or_default().push(object);
    }
    client.create(vec![vec![object("Namespace", "", &copy, json!({}))]]);
    let start = Instant::now();
    client.create(groups.into_values().collect());
    start.elapsed().as_secs_f64()
}

/// Leaves only the API server running, for good.
pub(crate) fn stop_the_nodes() {
    // Managers of earlier parts would watch the whole fleet too.
    becomes("", || host().ok("get namespaces -l test -o name"));
    // The controllers go too. They would spend both cores on pods that can never run, for us and the plain
    // client alike.
    for node in NODES {
        ["kubelet", "kube-proxy", "enforcer"]
            .iter()
            .for_each(|part| drop(cluster(&format!("--node {node} stop {part}"))));
    }
    ["kube-scheduler", "kube-controller-manager", "coredns"]
        .iter()
        .for_each(|part| drop(cluster(&format!("stop {part}"))));
    install_crd();
}

pub(crate) fn run() {
    stop_the_nodes();
    let client = ApiClient::connect();
    let small = build(&client, 100).1;
    let (manager, large) = build(&client, 1000);
    let before = Writes::so_far().of_our_kinds();
    let peak = manager.0.mebibytes("VmHWM");
    // Past the time at which every watch is renewed.
    std::thread::sleep(Duration::from_secs(35));
    let at_rest = Writes::so_far().of_our_kinds();
    drop(manager);
    let (restarted, _) = Manager::start("fleet-1000", 1000);
    let after = Writes::so_far().of_our_kinds();
    let restarted_peak = restarted.0.mebibytes("VmHWM");
    drop(restarted);
    let plain = copy(&client, 1000);

    heading("1,000 workspaces of 3 namespaces");
    row("All objects in place", format!("{large:.1} s, {:.2} of a plain client ({plain:.1} s)", large / plain));
    row("Against 100 workspaces", format!("{:.1} times {small:.1} s", large / small));
    row("Writes in 35 s at rest, and on a restart", format!("{} and {}", at_rest - before, after - at_rest));
    row("The manager's peak RSS, building and after a restart", format!("{peak:.0} and {restarted_peak:.0} MiB"));
    crate::gated::run(&client, "fleet-1000", 1000);
}
