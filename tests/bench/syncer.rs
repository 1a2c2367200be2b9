//! spec-syncer as a process: killed at random, with many pods, at rest, and away for ten minutes.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::api::{WatchEvent, WatchParams};
use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, process::Process, row};

const KILLS: u64 = 50;
const CHURNED: usize = 200;
const IN_PLACE: usize = 1000;

struct Bench {
    release: Release,
    host_namespace: String,
    kubeconfig: String,
    workspace: Kubectl,
    namespace: String,
}

impl Bench {
    fn new(number: u8) -> Self {
        let release = Release::install("sync", json!({"manager": {"replicas": 1}}));
        let kubeconfig = workspace_kubeconfig(number);
        let host_namespace = release.join("a", "shop");
        let namespace = unique("bench");
        host().ok(&format!("label namespace {host_namespace} pod-security.kubernetes.io/enforce=baseline"));
        release.await_gate("a", &host_namespace);
        let workspace = through(&kubeconfig).within(&namespace);
        workspace.apply(json!([
            object("Namespace", "", &namespace, json!({})),
            object("ServiceAccount", &namespace, "default", json!({}))
        ]));
        Self { release, host_namespace, kubeconfig, workspace, namespace }
    }

    fn start(&self) -> Process {
        let Self { release, host_namespace, kubeconfig, .. } = self;
        let ends = format!(
            "-n {} --host-namespace {host_namespace} --workspace a --workspace-kubeconfig {kubeconfig}",
            release.home
        );
        let rest = "--leader-elect --pod-name bench --http-listen 127.0.0.1:0 --api-listen 127.0.0.1:0";
        Process::start(&format!("{} {ends} {rest}", program_path("spec-syncer")))
    }

    /// With a token, as most pods have.
    fn pod(&self, name: &str) -> Value {
        let mut pod = pod(&self.namespace, name, "");
        pod["spec"]["automountServiceAccountToken"] = json!(true);
        pod
    }

    /// The UID of each copy's source.
    fn copied(&self, kind: &str) -> Vec<String> {
        let uids = r"jsonpath={.items[*].metadata.annotations.workspacedns\.dev/source-uid}";
        let line = format!("get {kind} -l workspacedns.dev/namespace={} -o {uids}", self.namespace);
        within(&self.host_namespace).ok(&line).split_whitespace().map(str::to_owned).collect()
    }

    /// It needs a running syncer.
    fn finish(self) {
        self.workspace.ok(&format!("delete namespace {} --timeout=10m", self.namespace));
        self.release.remove();
    }
}

fn kills(bench: &Bench) -> Process {
    let seen = tempfile::NamedTempFile::new().unwrap();
    let pairs = r#"-o=jsonpath={.metadata.annotations.workspacedns\.dev/source-uid} {.metadata.uid}{"\n"}"#;
    let mut watch = Command::new("kubectl");
    watch.args(["-n", &bench.host_namespace, "get", "pods", "--watch", pairs]).stdout(seen.reopen().unwrap());
    let _watch = Running(watch.spawn().unwrap());
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for n in 0..CHURNED {
                bench.workspace.apply(bench.pod(&format!("p{n}")));
                // Every tenth stays, and so do the last ten.
                if n >= 10 && n % 10 != 0 {
                    bench.workspace.ok(&format!("delete pod p{} --wait=false", n - 10));
                }
                sleep(Duration::from_millis(400));
            }
        });
        for kill in 0..KILLS {
            let _syncer = bench.start();
            sleep(Duration::from_millis(100 + BuildHasherDefault::<DefaultHasher>::default().hash_one(kill) % 2500));
        }
        assert!(!churn.is_finished(), "the kills outlasted the pods");
        let syncer = bench.start();
        churn.join().unwrap();
        let is_settled =
            |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        let pods = until(|| bench.workspace.items("pods"), |pods| pods.iter().all(is_settled));
        let wanted = BTreeSet::from_iter(pods.iter().map(|pod| text(&pod["metadata"]["uid"])));

        let (log, mut copies) = (std::fs::read_to_string(&seen).unwrap(), BTreeMap::<_, BTreeSet<_>>::new());
        log.lines()
            .filter_map(|line| line.split_once(' '))
            .for_each(|(source, copy)| _ = copies.entry(source).or_default().insert(copy));
        let doubled = copies.values().filter(|copies| copies.len() > 1).count();
        let [pods, tokens] = ["pods", "secrets"].map(|kind| bench.copied(kind));
        let orphaned = pods.iter().chain(&tokens).filter(|uid| !wanted.contains(*uid)).count();
        let lost = CHURNED / 10 + 9 - pods.iter().filter(|uid| wanted.contains(*uid)).count();
        row(
            &format!("Killed {KILLS} times while {CHURNED} pods come and go"),
            format!("{doubled} doubled, {orphaned} orphaned and {lost} lost, of {} copies", copies.len()),
        );
        syncer
    })
}

/// The writes that an API server has counted, by resource.
fn writes(kubectl: &Kubectl) -> BTreeMap<String, f64> {
    let page = kubectl.ok("get --raw /metrics");
    let mut writes = BTreeMap::new();
    let is_write = |line: &&str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    for line in page.lines().filter(|line| line.starts_with("apiserver_request_total{")).filter(is_write) {
        let resource = line.split(",resource=\"").nth(1).unwrap().split('"').next().unwrap();
        *writes.entry(resource.to_owned()).or_default() += line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    }
    writes
}

/// The host's scheduler is stopped, since two nodes cannot run that many.
fn many(bench: &Bench, syncer: &Process) {
    cluster("stop kube-scheduler");
    let _scheduler = Finally(|| drop(cluster("start kube-scheduler")));
    let workspace = ApiClient::connect_with(&bench.kubeconfig);
    let on_host = ApiClient::connect();
    let missing = IN_PLACE - bench.copied("pods").len();
    workspace.create((0..missing).map(|n| vec![bench.pod(&format!("q{n}"))]).collect());
    becomes(IN_PLACE, || bench.copied("pods").len());
    sleep(Duration::from_secs(20));

    let before = [&bench.workspace, &host()].map(writes);
    sleep(Duration::from_secs(35));
    for ((side, kubectl), before) in
        [("the workspace", &bench.workspace), ("the host", &host())].into_iter().zip(before)
    {
        let written = writes(kubectl).into_iter().filter(|(resource, count)| before.get(resource) != Some(count));
        row(
            &format!("Written in 35 s at rest, by anyone, in {side}"),
            Vec::from_iter(written.map(|(resource, _)| resource)).join(", "),
        );
    }

    let (copies, _) = on_host.typed(pod(&bench.host_namespace, "any", ""));
    let version = on_host
        .block_on(copies.list_metadata(&kube::api::ListParams::default().limit(1)))
        .unwrap()
        .metadata
        .resource_version;
    let mut changes = on_host.block_on(copies.watch(&WatchParams::default(), &version.unwrap())).unwrap().boxed();
    let mut times = Vec::from_iter((0..200).map(|n| {
        let start = Instant::now();
        workspace.create(vec![vec![bench.pod(&format!("r{n}"))]]);
        while !matches!(on_host.block_on(changes.next()).unwrap().unwrap(), WatchEvent::Added(_)) {}
        start.elapsed()
    }));
    times.sort();
    row(
        "A pod's creation to its copy's, with 1,000 in place",
        format!("median {:.0?}, p99 {:.0?}", times[100], times[197]),
    );
    row("Peak RSS, MiB", format!("{:.0}", syncer.mebibytes("VmHWM")));
    bench.workspace.ok(&format!("delete --raw /api/v1/namespaces/{}/pods", bench.namespace));
    until(|| bench.copied("pods").len(), |left| *left == 0);
}

pub(crate) fn run() {
    let bench = Bench::new(1);
    heading("spec-syncer");
    let syncer = kills(&bench);
    many(&bench, &syncer);
    bench.finish();
}

/// Beside a second Node that stays ready, since Kubernetes evicts nothing while all of its nodes are silent.
pub(crate) fn away() {
    let bench = Bench::new(2);
    let syncer = bench.start();
    bench.workspace.apply(bench.pod("kept"));
    becomes("Running", || bench.workspace.get("pod kept")["status"]["phase"].take());
    let copied = bench.copied("pods");
    drop(syncer);
    bench.workspace.apply(object("Node", "", "other", json!({})));
    let start = Instant::now();
    while start.elapsed() < Duration::from_mins(10) {
        let ready =
            json!({"type": "Ready", "status": "True", "lastHeartbeatTime": k8s_openapi::jiff::Timestamp::now()});
        bench.workspace.patch("node other/status", json!({"status": {"conditions": [ready]}}));
        sleep(Duration::from_secs(10));
    }
    let taints = bench.workspace.ok("get node spec-syncer -o jsonpath={.spec.taints[*].effect}");
    assert!(taints.contains("NoExecute"), "the workspace never tried to evict");
    let _syncer = bench.start();
    becomes("True", || condition(&bench.workspace.get("node spec-syncer"), "Ready")["status"].take());
    becomes("True", || condition(&bench.workspace.get("pod kept"), "Ready")["status"].take());
    heading("spec-syncer, away for ten minutes");
    row("The pod and its copy are the same, and ready", bench.copied("pods") == copied);
    bench.workspace.ok("delete node other");
    bench.finish();
}
