//! Pools' servers alone, on loopback, with their ConfigMaps on the real API server.

use std::{
    net::{SocketAddr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use hickory_proto::rr::RecordType::A;
use workspace_dns_tests::*;

use super::{
    client::{paced, percentile, query, socket},
    cost::HOST_DNS,
    start,
};
use crate::{
    api::ApiClient,
    heading, median,
    pools::has_only_its_own_names,
    process::{Process, dnsperf},
    row,
};

const HOME: &str = "bench-pools";
const POOLS: u16 = 100;
const SIZE: u16 = 100;
/// Clear of the ports of the kubelet and its like, on whose network this runs.
const FIRST_PORT: u16 = 20000;
const DEDICATED: u16 = 5407;
const ROUNDS: usize = 5;
const NAME: &str = "kubernetes.default.svc.cluster.local.";

/// The ConfigMaps of a pool whose workspaces have these numbers, and a namespace named for each.
fn configmaps(pool: &str, numbers: std::ops::Range<u16>) -> Vec<Vec<Value>> {
    let configmap = |name: &str, data: Value| {
        let metadata = json!({"labels": {"workspacedns.dev/pool": pool}});
        vec![object("ConfigMap", HOME, name, json!({"metadata": metadata, "data": data}))]
    };
    let seats = Value::from_iter(numbers.clone().map(|n| ((FIRST_PORT + n).to_string(), format!("w{n}"))));
    let mapping = |n| json!({format!("n{n}"): "kube-system", "shop": "h1", "data": "h2", "default": "default"});
    numbers.map(|n| configmap(&format!("w{n}"), mapping(n))).chain([configmap(pool, seats)]).collect()
}

fn start_pool(pool: &str, last: u16) -> Process {
    start::server(&format!("{} -n {HOME} --pool {pool}", start::ours(0, HOST_DNS)), FIRST_PORT + last)
}

fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

/// CPU time for each query, with these ports asked in turn: at a rate, or as fast as 100 at a time are answered.
fn cost(server: &Process, ports: &[u16], per_second: Option<u32>) -> f64 {
    let client = UdpSocket::bind(local(0)).unwrap();
    let packet = query(NAME, A);
    let length = Duration::from_secs(3);
    client.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let before = server.cpu_microseconds();
    let start = Instant::now();
    let mut answered = 0;
    for n in paced(per_second.unwrap_or(u32::MAX), length) {
        client.send_to(&packet, local(ports[n as usize % ports.len()])).unwrap();
        if n >= 100 {
            answered += u32::from(client.recv(&mut [0; 512]).is_ok());
        }
    }
    assert!(start.elapsed() < length + Duration::from_secs(1), "a query was lost");
    (server.cpu_microseconds() - before) / f64::from(answered + 100)
}

/// The p99 of one workspace's lookups in milliseconds, and how many were lost.
fn latency(port: u16) -> (f64, usize) {
    let client = socket(port);
    let packet = query(NAME, A);
    let times = Vec::from_iter(paced(500, Duration::from_secs(4)).map(|_| {
        let start = Instant::now();
        client.send(&packet).and_then(|_| client.recv(&mut [0; 512])).ok().map(|_| start.elapsed())
    }));
    let mut answered = Vec::from_iter(times.iter().flatten().copied());
    (percentile(&mut answered, 0.99), times.len() - answered.len())
}

/// The same while dnsperf asks at `flooded` as fast as it can.
fn latency_beside_flood(port: u16, flooded: u16) -> (f64, usize) {
    thread::scope(|scope| {
        scope.spawn(|| dnsperf(&format!("{NAME} A\n"), &format!("-s 127.0.0.1 -p {flooded} -l 4 -c 8 -q 1000 -t 1")));
        latency(port)
    })
}

pub(crate) fn run() {
    let client = ApiClient::connect();
    let all = POOLS * SIZE;
    host().apply(object("Namespace", "", HOME, json!({})));
    let _clean = Finally(|| drop(host().run(&format!("delete --raw /api/v1/namespaces/{HOME}/configmaps"))));
    client.create([configmaps("lone", all..all + 1), configmaps("p0", 0..SIZE)].concat());
    let lone = start_pool("lone", all);
    let pool = start_pool("p0", SIZE - 1);
    let dedicated =
        start::server(&format!("{} -n {HOME} --configmap-name w0", start::ours(DEDICATED, HOST_DNS)), DEDICATED);
    heading("A pool of 100 workspaces");
    let [one, hundred] = [&lone, &pool].map(|server| server.mebibytes("RssAnon") * 1024.0);
    row("Heap for each idle workspace, KiB", format!("{:.0}", (hundred - one) / f64::from(SIZE - 1)));
    row("Idle RSS, MiB", format!("{:.1} (dedicated: {:.1})", pool.mebibytes("VmRSS"), dedicated.mebibytes("VmRSS")));

    let ports = Vec::from_iter(FIRST_PORT..FIRST_PORT + SIZE);
    for (load, rate) in [("10,000 a second", Some(10_000)), ("flat out", None)] {
        let rounds = [(); ROUNDS].map(|()| [cost(&pool, &ports, rate), cost(&dedicated, &[DEDICATED], rate)]);
        let [pooled, alone] = [0, 1].map(|n| median(rounds.map(|round| round[n])));
        row(&format!("CPU per warm query, {load}"), format!("{pooled:.1} µs, {:.2} of dedicated", pooled / alone));
    }
    let floods = [None, Some(FIRST_PORT + 1), Some(DEDICATED)];
    let measure = |flooded: Option<u16>| {
        flooded.map_or_else(|| latency(FIRST_PORT), |port| latency_beside_flood(FIRST_PORT, port))
    };
    let rounds = [(); ROUNDS].map(|()| floods.map(measure));
    for (n, beside) in ["quiet", "a flood in its pool", "a flood in another process"].into_iter().enumerate() {
        let p99 = median(rounds.map(|round| round[n].0));
        let lost = rounds.iter().map(|round| round[n].1).sum::<usize>();
        row(&format!("A neighbour's p99, {beside}"), format!("{p99:.2} ms, {lost} lost"));
    }

    drop((lone, dedicated));
    client.create((1..POOLS).flat_map(|n| configmaps(&format!("p{n}"), n * SIZE..(n + 1) * SIZE)).collect());
    let mut servers = Vec::from_iter((1..POOLS).map(|n| start_pool(&format!("p{n}"), (n + 1) * SIZE - 1)));
    servers.push(pool);
    let right = (0..all).filter(|n| has_only_its_own_names(local(FIRST_PORT + n), (*n).into(), "kube-dns")).count();
    let cpu = || servers.iter().map(Process::cpu_microseconds).sum::<f64>();
    let before = cpu();
    thread::sleep(Duration::from_secs(30));
    heading("100 pools on one machine");
    row("Workspaces that answer with their own names only", format!("{right} of {all}"));
    let [heap, rss] =
        ["RssAnon", "VmRSS"].map(|field| servers.iter().map(|server| server.mebibytes(field)).sum::<f64>());
    row("Heap, and RSS with the shared program counted each time, MiB", format!("{heap:.0} and {rss:.0}"));
    row("Idle CPU, share of a core", format!("{:.2}%", (cpu() - before) / 30e4));
}
