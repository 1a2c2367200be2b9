//! The manager's memory with 10,000 pooled workspaces, whose gates are all open.
//!
//! No kubelet or controller runs, so this writes what they would, and runs each pool's server as one process.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use kube::api::{ListParams, Patch, PatchParams};
use workspace_dns_tests::*;

use crate::{
    api::ApiClient,
    fleet::{Manager, create_home, stop_the_nodes},
    heading,
    process::Process,
    row,
};

const HOME: &str = "large";
const FLEET: usize = 10_000;
/// As the chart runs it.
const FLAGS: &str = "--image none --mode pooled --companion-policies --admission --webhook-listen 127.0.0.1:5443";
const POOL: &str = "workspacedns.dev/pool";
const REPLICAS: [usize; 2] = [1, 2];

/// Gives a pool's Deployment two ready pods, which both have the address of the returned server.
fn run_pool(client: &ApiClient, deployment: &Value) -> Process {
    let pool = name_of(deployment);
    let address = format!("127.1.{}.1", pool.trim_start_matches("pool-"));
    let set_status = |object: Value, status: Value| {
        let (api, _) = client.typed(object.clone());
        let patch = Patch::Merge(json!({"status": status}));
        client.block_on(api.patch_status(&name_of(&object), &PatchParams::default(), &patch)).unwrap();
    };
    let listen = format!("--listen {address}:0 --http-listen {address}:8080 --upstream 127.0.0.1:9");
    let server = Process::start(&format!("{} -n {HOME} --pool {pool} {listen}", program_path("dns-server")));
    for replica in REPLICAS {
        let pod = object("Pod", HOME, &format!("{pool}-{replica}"), deployment["spec"]["template"].clone());
        client.create(vec![vec![pod.clone()]]);
        let ready = json!([{"type": "Ready", "status": "True"}]);
        set_status(
            pod,
            json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": ready}),
        );
    }
    let counts = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
    });
    set_status(deployment.clone(), counts);
    server
}

fn slice(service: &str, pool: &str) -> Value {
    let endpoint = |replica| {
        let pod = json!({"kind": "Pod", "namespace": HOME, "name": format!("{pool}-{replica}")});
        json!({"addresses": [format!("10.244.0.{replica}")], "targetRef": pod})
    };
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": REPLICAS.map(endpoint),
        "ports": [{"name": "dns", "protocol": "UDP", "port": 20000}, {"name": "dns-tcp", "port": 20000}],
    });
    object("EndpointSlice", HOME, service, slice)
}

/// Polls until the manager has reconciled every workspace, and counts all as ready.
fn await_ready(manager: &Manager) {
    let is_done = || {
        let series = ["reconcile_duration_seconds_count", r#"workspaces{state="ready"}"#];
        series.iter().all(|series| manager.metric(series) >= FLEET as f64) && manager.metric("queued_tasks") < 100.0
    };
    assert!((0..240).inspect(|_| sleep(Duration::from_secs(5))).any(|_| is_done()), "the fleet never turned ready");
}

pub(crate) fn run() {
    stop_the_nodes();
    let client = ApiClient::connect();
    create_home(&client, HOME);
    let manager = Manager::launch(HOME, FLAGS);
    let member = |n: usize| {
        let labels =
            json!({"fleet": HOME, "workspacedns.dev/workspace": format!("w{n}"), "workspacedns.dev/namespace": "shop"});
        vec![object("Namespace", "", &format!("{HOME}-{n}"), json!({"metadata": {"labels": labels}}))]
    };
    client.create((0..FLEET).map(member).collect());

    let (services, _) = client.typed(service(HOME, ""));
    let mut servers = BTreeMap::new();
    let mut all_connected = (0..240).filter_map(|_| {
        sleep(Duration::from_secs(5));
        for deployment in within(HOME).items("deployments") {
            servers.entry(name_of(&deployment)).or_insert_with(|| run_pool(&client, &deployment));
        }
        let connected = client.block_on(services.list_metadata(&ListParams::default().labels(POOL))).unwrap();
        (connected.items.len() == FLEET).then_some(connected)
    });
    let connected = all_connected.next().unwrap().into_iter().map(|service| service.metadata);
    client.create(connected.map(|meta| vec![slice(&meta.name.unwrap(), &meta.labels.unwrap()[POOL])]).collect());
    await_ready(&manager);
    let building = manager.0.mebibytes("VmHWM");
    drop(manager);
    let restarted = Manager::launch(HOME, FLAGS);
    await_ready(&restarted);

    heading("10,000 pooled workspaces");
    let peaks = format!("{building:.0} and {:.0} MiB", restarted.0.mebibytes("VmHWM"));
    row("The manager's peak RSS, building and after a restart", peaks);
    host().ok(&format!("delete mutatingwebhookconfiguration workspace-dns-{HOME}"));
}
