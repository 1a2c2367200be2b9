//! A pod's traffic: glibc's lookups, with its search path, of Services, pods and outside names.

use std::{
    thread,
    time::{Duration, Instant},
};

use hickory_proto::{
    op::ResponseCode,
    rr::RecordType::{A, AAAA},
};

use super::{
    client::{ask, paced, percentile, popular},
    model_host::{ModelHost, scramble},
    start::{self, MappingFile},
};

const CLIENTS: u32 = 4;
const LOOKUPS_PER_SECOND: u32 = 400;
/// Three times the host's TTL, so that names expire.
const LENGTH: Duration = Duration::from_secs(90);
const OURS: u16 = 5401;

fn name(seed: (u32, u32), data: &str) -> String {
    match scramble(("kind", seed)) % 10 {
        0..4 => format!("svc-{}", popular(200, seed)),
        4..6 => format!("svc-{}.{data}", popular(200, seed)),
        6 => format!("pod-{}.svc-{}", scramble(("pod", seed)) % 5, popular(40, seed)),
        _ => format!("site-{}.example.com", popular(2000, seed)),
    }
}

/// With `ndots:5`, each of these names is tried in the search domains first.
fn look_up(port: u16, name: &str, namespace: &str) -> Duration {
    let start = Instant::now();
    let own = format!("{namespace}.svc.cluster.local.");
    let is_found = [&own, "svc.cluster.local.", "cluster.local.", ""].iter().any(|domain| {
        let replies = ask(port, &format!("{name}.{domain}"), [A, AAAA]).unwrap();
        assert!(replies.iter().all(|reply| reply.response_code != ResponseCode::ServFail), "{name} on port {port}");
        replies.iter().any(|reply| !reply.answers.is_empty())
    });
    assert!(is_found, "{name} on port {port}");
    start.elapsed()
}

pub(crate) fn run() {
    let hosts = [(); 3].map(|()| ModelHost::start());
    let mapping = MappingFile::new("shop: bench-1\ndata: bench-2");
    let ours = start::server(&format!("{} {}", start::ours(OURS, hosts[0].address), mapping.flag()), OURS);
    // Unbound does not rewrite, so it is asked for the host's names.
    let servers = [
        ("dns-server", ours, OURS, ["shop", "data"]),
        ("CoreDNS", start::coredns(hosts[1].address), start::COREDNS, ["shop", "data"]),
        ("Unbound", start::unbound(hosts[2].address), start::UNBOUND, ["bench-1", "bench-2"]),
    ];
    let counters = || [0, 1, 2].map(|n| (servers[n].1.cpu_microseconds(), hosts[n].queries() as f64));
    let before = counters();
    // Each lookup is made of all three in turn, so that a slow spell of the machine falls on every server alike.
    let client = |client| {
        let each =
            |n| servers.each_ref().map(|(_, _, port, [shop, data])| look_up(*port, &name((client, n), data), shop));
        Vec::from_iter(paced(LOOKUPS_PER_SECOND / CLIENTS, LENGTH).map(each))
    };
    let lookups: Vec<_> = thread::scope(|scope| {
        let clients = Vec::from_iter((0..CLIENTS).map(|n| scope.spawn(move || client(n))));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let after = counters();
    let count = lookups.len() as f64;

    println!("\n| Server, {count} lookups | CPU per lookup, µs | of CoreDNS | Upstream queries per lookup | p99, ms |");
    println!("|---|---|---|---|---|");
    let cpu = |n: usize| (after[n].0 - before[n].0) / count;
    for (n, (name, ..)) in servers.iter().enumerate() {
        let p99 = percentile(&mut Vec::from_iter(lookups.iter().map(|lookup| lookup[n])), 0.99);
        let asked = (after[n].1 - before[n].1) / count;
        println!("| {name} | {:.0} | {:.2} | {asked:.2} | {p99:.2} |", cpu(n), cpu(n) / cpu(1));
    }
}
