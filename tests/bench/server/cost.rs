//! What a nameserver costs: its own CPU time divided by the queries that it answered, and its memory.

use std::{
    io::{IoSlice, IoSliceMut},
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    time::Duration,
};

use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmmsg};
use workspace_dns_tests::*;

use super::start;
use crate::{
    heading, median,
    process::{Process, dnsperf},
    row,
};

const ROUNDS: usize = 5;
const SECONDS: u32 = 3;
pub(super) const HOST_DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 200, 0, 1)), 53);
const ECHO_PORT: u16 = 5405;

/// The floor: a blocking, batched UDP echo that only sets the response bit.
pub(crate) fn echo() {
    let socket = UdpSocket::bind(("127.0.0.1", ECHO_PORT)).unwrap();
    let mut inbound = MultiHeaders::<SockaddrIn>::preallocate(32, None);
    let mut outbound = MultiHeaders::preallocate(32, None);
    let mut buffers = [[0; 512]; 32];
    loop {
        let mut slices = buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        let packets = recvmmsg(socket.as_raw_fd(), &mut inbound, &mut slices, MsgFlags::MSG_WAITFORONE, None).unwrap();
        let (lengths, clients): (Vec<_>, Vec<_>) = packets.map(|packet| (packet.bytes, packet.address)).unzip();
        buffers.iter_mut().for_each(|buffer| buffer[2] |= 0x80);
        let replies: Vec<_> =
            buffers.iter().zip(lengths).map(|(buffer, length)| [IoSlice::new(&buffer[..length])]).collect();
        sendmmsg(socket.as_raw_fd(), &mut outbound, &replies, &clients, [], MsgFlags::empty()).unwrap();
    }
}

/// What pods send with ndots:5, A and AAAA. Unbound does not rewrite, so it is asked for the host's names.
pub(super) fn warm_questions(shop: &str, data: &str) -> String {
    let names = [
        format!("web.{shop}.svc."),
        format!("api.data.{shop}.svc."),
        format!("api.{data}.svc."),
        format!("db.{data}.svc."),
        format!("www.example.com.{shop}.svc."),
        "www.example.com.svc.".into(),
        "www.example.com.".into(),
    ];
    let names = names.map(|name| name + "cluster.local").into_iter().chain(["www.example.com".into()]);
    names.map(|name| format!("{name} A\n{name} AAAA\n")).collect()
}

fn unique_questions(round: usize, shop: &str) -> String {
    (0..300_000).map(|n| format!("n{round}-{n}.{shop}.svc.cluster.local A\n")).collect()
}

pub(super) fn cost(server: &Process, port: u16, questions: &str) -> f64 {
    let before = server.cpu_microseconds();
    let load = dnsperf(questions, &format!("-s 127.0.0.1 -p {port} -l {SECONDS} -c 8 -q 100 -t 2"));
    assert!(load.lost < load.answered / 100.0 && !load.report.contains("SERVFAIL"), "{}", load.report);
    (server.cpu_microseconds() - before) / load.answered
}

/// dns-server as it runs in a pod, watching its ConfigMap.
fn start_ours(entries: usize, port: u16, flags: &str) -> Process {
    let filler = (2..entries)
        .map(|n| (format!("service-{n}.namespace-{}", n % 100), format!("service-{n}-1f3c9a2b.bench-shared")));
    let data = Value::from_iter(
        [("shop".into(), "bench-1".into()), ("data".into(), "bench-2".into())].into_iter().chain(filler),
    );
    host().apply(object("ConfigMap", "bench-1", &format!("m{entries}"), json!({"data": data})));
    let mapping = format!("-n bench-1 --configmap-name m{entries} {flags}");
    start::server(&format!("{} {mapping}", start::ours(port, HOST_DNS)), port)
}

pub(crate) fn run() {
    let mut db = service("bench-2", "db");
    db["spec"] = json!({"clusterIP": "None"});
    let endpoints = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "db"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.247.0.1"]}, {"addresses": ["10.247.0.2"]}],
    });
    let namespaces = ["bench-1", "bench-2"].map(|name| object("Namespace", "", name, json!({})));
    host().apply(json!([
        namespaces[0],
        namespaces[1],
        service("bench-1", "web"),
        service("bench-2", "api"),
        db,
        object("EndpointSlice", "bench-2", "db", endpoints)
    ]));

    let servers = [
        ("dns-server", start_ours(10, 5401, ""), 5401),
        ("dns-server, 10,000 entries", start_ours(10_000, 5402, ""), 5402),
        ("CoreDNS", start::coredns(HOST_DNS), start::COREDNS),
        ("Unbound", start::unbound(HOST_DNS), start::UNBOUND),
        (
            "UDP echo",
            start::server(&format!("{} echo", std::env::current_exe().unwrap().display()), ECHO_PORT),
            ECHO_PORT,
        ),
    ];
    // A thread that has read a mapping ends 10 s later, and takes its CPU time out of the sum.
    std::thread::sleep(Duration::from_secs(12));
    let idle = servers
        .each_ref()
        .map(|(_, process, _)| (process.mebibytes("VmRSS"), process.mebibytes("RssAnon"), process.cpu_microseconds()));
    std::thread::sleep(Duration::from_secs(10));
    let idle_cpu = [0, 2].map(|n| (servers[n].1.cpu_microseconds() - idle[n].2) / 10.0);

    // Rounds are interleaved, so that a slow spell of the machine falls on every server alike.
    let measure = |questions: &dyn Fn(usize, &str, &str) -> String, count: usize| {
        let names = |name| if name == "Unbound" { ("bench-1", "bench-2") } else { ("shop", "data") };
        let round =
            |round| {
                Vec::from_iter(servers[..count].iter().map(|(name, process, port)| {
                    cost(process, *port, &questions(round, names(*name).0, names(*name).1))
                }))
            };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        Vec::from_iter((0..count).map(|n| median(rounds.iter().map(|round| round[n]))))
    };
    let warm = measure(&|_, shop, data| warm_questions(shop, data), 5);
    let miss = measure(&|round, shop, _| unique_questions(round, shop), 4);

    println!("\n| Server | Warm, µs | of CoreDNS | Miss, µs | of CoreDNS | Idle RSS (heap), MiB | Peak RSS, MiB |");
    println!("|---|---|---|---|---|---|---|");
    for (n, (name, process, _)) in servers.iter().enumerate() {
        let pair =
            |costs: &[f64]| costs.get(n).map_or(" | ".into(), |cost| format!("{cost:.1} | {:.2}", cost / costs[2]));
        println!(
            "| {name} | {} | {} | {:.1} ({:.1}) | {:.1} |",
            pair(&warm),
            pair(&miss),
            idle[n].0,
            idle[n].1,
            process.mebibytes("VmHWM")
        );
    }
    heading("Nameserver");
    row("Warm query, 10,000 entries against 10", format!("{:.2}", warm[1] / warm[0]));
    // The difference is less than the noise between two rounds, so it takes many pairs.
    let uncounted = start_ours(10, 5406, "--counted-names 0");
    let questions = warm_questions("shop", "data");
    let ratios = (0..15).map(|_| cost(&servers[0].1, 5401, &questions) / cost(&uncounted, 5406, &questions));
    row("Warm query, against one whose name is not counted", format!("{:.2}", median(ratios)));
    row("Idle CPU, µs per second", format!("{:.0} (CoreDNS: {:.0})", idle_cpu[0], idle_cpu[1]));
}
