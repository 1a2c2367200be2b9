//! A thousand pooled workspaces with real pods: how long they take, beside the last release, and what a drain writes.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    pin::pin,
    thread::{scope, sleep},
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, WatchEvent, WatchParams},
};
use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, pools::has_only_its_own_names, process::of_running, row, writes::Writes};

const FLEET: usize = 1000;
/// The controller manager's default limit, for each of its controllers.
const WRITES_PER_SECOND: f64 = 20.0;
/// The chart's default for `nameserver.handoverSeconds`.
const HANDOVER_SECONDS: f64 = 120.0;
/// The chart's default for `nameserver.lameDuckSeconds`, less kube-proxy's default `minSyncPeriod`, and less the 9 s
/// that the kubelet takes to see that a pod has turned unready.
const SPARE_SECONDS: f64 = 15.0 - 1.0 - 9.0;

/// Returns the seconds from the first namespace to the last open gate, and the writes until then.
fn build(release: &Release) -> (f64, Writes) {
    release.upgrade(json!({"defaults": {"mode": "Pooled"}, "manager": {"replicas": 1, "nodeSelector": on("node")}}));
    let member = |n: usize| {
        let [namespace, _] = release.member(&format!("w{n}"), &format!("n{n}"));
        let alias = json!({"spec": {"type": "ExternalName", "externalName": "www.example.com"}});
        vec![namespace.clone(), object("Service", &name_of(&namespace), "web", alias)]
    };
    let leader = release.kubectl().get(&format!("pod {}", release.leader()));
    let before = Writes::so_far();
    let start = Instant::now();
    ApiClient::connect().create((0..FLEET).map(member).collect());
    while metric(&metrics_of(&leader), r#"workspacedns_manager_workspaces{state="ready"}"#) < FLEET as f64 {
        assert!(start.elapsed() < Duration::from_mins(20), "the fleet never turned ready");
        sleep(Duration::from_secs(2));
    }
    (start.elapsed().as_secs_f64(), Writes::so_far() - &before)
}

fn on(node: &str) -> Value {
    json!({"kubernetes.io/hostname": node})
}

fn describe(release: &Release) {
    let answers = |resource: &&Value| {
        let address = SocketAddr::new(text(&resource["status"]["nameservers"][0]).parse().unwrap(), 53);
        has_only_its_own_names(address, name_of(resource)[1..].parse().unwrap(), "web")
    };
    let right = release.kubectl().items("wsdns").iter().filter(answers).count();
    row("Answering at their own address, with their own names only", format!("{right} of {FLEET}"));
    row("Pods", release.pods_of("dns-server").len());
    row("EndpointSlices", release.kubectl().ok("get endpointslices -o name").lines().count());
    let nat = cluster("--node node2 run iptables-save -t nat");
    row("kube-proxy's IPv4 rules in iptables mode", nat.matches(&format!("{}/nameserver-", release.home)).count());
    let peak = |program| of_running(program, "VmHWM").into_iter().fold(0.0, f64::max);
    let peaks = format!("{:.0} and {:.1}", peak("dns-manager.run"), peak("dns-server.--pool"));
    row("Peak RSS of the manager, and of a pool's pod, MiB", peaks);
}

/// Calls `begin`, and counts the writes of EndpointSlices in each of the two steps that a stopping pod waits for: until
/// no slice has a leaving pod as ready, and from then until none has one as serving.
fn slice_writes(release: &Release, leaving: &[String], begin: impl FnOnce()) -> [usize; 2] {
    let has_leaving = |slice: &DynamicObject, condition: &str| {
        let mut endpoints = slice.data["endpoints"].as_array().into_iter().flatten();
        endpoints.any(|it| it["conditions"][condition] == true && leaving.contains(&text(&it["targetRef"]["name"])))
    };
    let client = ApiClient::connect();
    let (api, _) = client.typed(object("EndpointSlice", &release.home, "", json!({})));
    client.block_on(async {
        let listed = api.list(&ListParams::default()).await.unwrap();
        let version = listed.metadata.resource_version.clone().unwrap();
        let mut slices = BTreeMap::from_iter(listed.into_iter().map(|slice| (slice.name_any(), slice)));
        let mut events = pin!(api.watch(&WatchParams::default().disable_bookmarks(), &version).await.unwrap());
        begin();
        let mut writes = [0, 0];
        for (count, condition) in writes.iter_mut().zip(["ready", "serving"]) {
            while slices.values().any(|slice| has_leaving(slice, condition)) {
                let Some(Ok(WatchEvent::Modified(slice))) = events.next().await else { panic!("not a rewrite") };
                slices.insert(slice.name_any(), slice);
                *count += 1;
            }
        }
        writes
    })
}

/// Drains the node that has one pod of every pool.
fn drain(release: &Release) {
    let pods = release.pods_of("dns-server");
    let leaving = Vec::from_iter(pods.iter().filter(|pod| pod["spec"]["nodeName"] == "node2").map(name_of));
    let namespaces = [0, FLEET / 2, FLEET - 1].map(|n| release.host_name(&format!("w{n}-n{n}")));
    let probers = namespaces.map(|namespace| Prober::on_each_node(&namespace, "kubernetes.default"));
    let _uncordon = Finally(|| drop(host().run("uncordon node2")));
    let before = Writes::so_far();
    let start = Instant::now();
    let evict = || host().ok("drain node2 --force --ignore-daemonsets --pod-selector=app!=prober --timeout=600s");
    let steps = scope(|threads| slice_writes(release, &leaving, || drop(threads.spawn(evict))));
    let took = start.elapsed().as_secs_f64();
    let lookups: Lookups = probers.iter().map(Prober::lookups).sum();

    row(&format!("A drain of {} pools' pods, in {took:.0} s: lookups lost", leaving.len()), lookups);
    row("Its writes for each workspace", (Writes::so_far() - &before).for_each_of(FLEET));
    let [first, second] = steps;
    row("Slice writes until no leaving pod is ready, and then until none is serving", format!("{first} and {second}"));
    let covered = |seconds: f64, writes: usize| seconds * WRITES_PER_SECOND * FLEET as f64 / writes as f64;
    let [waited_for, answered] = [covered(HANDOVER_SECONDS, first), covered(HANDOVER_SECONDS + SPARE_SECONDS, second)];
    // A pod that gives up on the first step goes on answering, so only the second can lose a lookup.
    row("Workspaces for which the first step ends in time", format!("{waited_for:.0}"));
    row("Workspaces whose slices are written before a leaving pod stops", format!("{answered:.0}"));
}

pub(crate) fn run() {
    let release = Release::prepare("thousand");
    let (seconds, writes) = build(&release);
    heading("1,000 pooled workspaces");
    row("From the first namespace to the last open gate", format!("{seconds:.0} s"));
    row("Writes for each", writes.for_each_of(FLEET));
    describe(&release);
    drain(&release);
    release.remove();

    let mut last = Release::prepare("thousand");
    last.chart = format!("{}/manifests/chart", setting("LAST_RELEASE"));
    last.tag = "last-release".into();
    let (of_last, writes) = build(&last);
    row("The last release", format!("{of_last:.0} s, of which ours is {:.2}", seconds / of_last));
    row("Its writes for each", writes.for_each_of(FLEET));
    last.remove();
}
