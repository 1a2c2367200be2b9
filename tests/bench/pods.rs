//! With real pods: how soon a workspace and a namespace work, and what an upgrade loses.

use std::{
    net::UdpSocket,
    time::{Duration, Instant},
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, median, process::dnsperf, row};

const STARTS: u32 = 15;

pub(crate) fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub(crate) fn await_answer(server: &str, name: &str) {
    let query =
        Message::query().add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A)).to_vec().unwrap();
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    let mut reply = [0; 512];
    let start = Instant::now();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    socket.connect((server, 53)).unwrap();
    while socket.send(&query).and_then(|_| socket.recv(&mut reply)).is_err() || reply[7] == 0 {
        assert!(start.elapsed() < PATIENCE, "{name} never resolved");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn run() {
    let release = Release::install("bench", json!({"rolloutSoakSeconds": 0, "maxConcurrentRollouts": 20}));
    let address = release.await_gate("a", &release.join("a", "shop"));
    heading("With real pods");

    let client = ApiClient::connect();
    let joins = (0..15).map(|n| {
        let [namespace, _] = release.member("a", &format!("n{n}"));
        // A pod record resolves as soon as the namespace is mapped, with no Service to wait for.
        seconds(|| {
            client.create(vec![vec![namespace]]);
            await_answer(&address, &format!("10-0-0-1.n{n}.pod.cluster.local."));
        })
    });
    row("New namespace to resolving, median of 15", format!("{:.0} ms", median(joins) * 1e3));

    // A ConfigMap of their own, since a pod that starts beside a serving one waits before it turns ready.
    let mut spec = release.kubectl().get("deployment nameserver-a")["spec"]["template"]["spec"].take();
    spec["containers"][0]["args"][0] = json!("--configmap-name=plain");
    release.kubectl().ok("create configmap plain --from-literal=shop=shop");
    release.kubectl().ok("create role plain --verb=list,watch --resource=configmaps");
    release
        .kubectl()
        .ok(&format!("create rolebinding plain --role=plain --serviceaccount={}:nameserver-a", release.home));
    let (gates, plain): (Vec<_>, Vec<_>) = (0..STARTS)
        .map(|n| {
            // The kubelet looks at its pods once a second, and a start that follows another would always meet that
            // cycle at the same point. So both kinds of start are spread evenly over it.
            let pause = || std::thread::sleep(Duration::from_secs(1) * n / STARTS);
            let workspace = format!("w{n}");
            let name = format!("plain-{n}");
            pause();
            let gate = seconds(|| drop(release.await_gate(&workspace, &release.join(&workspace, "shop"))));
            pause();
            let plain = seconds(|| {
                host().apply(workload("Deployment", &release.home, &name, spec.clone()));
                release.kubectl().ok(&format!("rollout status deployment/{name}"));
            });
            (gate, plain)
        })
        .unzip();
    let gate = median(gates);
    let plain = median(plain);
    row(
        &format!("New workspace to open gate, median of {STARTS}"),
        format!("{gate:.2} s, {:.2} of the same Deployment by kubectl ({plain:.2} s)", gate / plain),
    );

    // Long enough for the rollout, and for the old pod's lame-duck period to end under load.
    let load = std::thread::spawn(move || {
        dnsperf("kubernetes.default.svc.cluster.local A\n", &format!("-s {address} -l 50 -Q 2000 -c 20 -q 500 -t 2"))
    });
    let old = release.kubectl().ok("get pods -l app=nameserver-a -o name");
    release.upgrade(json!({"nameserver": {"image": image("-next")}}));
    release.kubectl().ok(&format!("wait --for=delete {old} --timeout=150s"));
    assert!(!load.is_finished(), "the upgrade outlasted the load");
    let load = load.join().unwrap();
    row("Lookups lost in an upgrade, without retries", format!("{} of {}", load.lost, load.lost + load.answered));
    release.remove();
}
