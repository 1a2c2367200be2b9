//! A pod's traffic: glibc's lookups, with its search path, of Services, pods and outside names.

use std::{
    net::SocketAddr,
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
use crate::process::Process;

const CLIENTS: u32 = 4;
const LOOKUPS_PER_SECOND: u32 = 400;
/// Three times the host's TTL, so that names expire.
const LENGTH: Duration = Duration::from_secs(90);
const FULL: u16 = 5401;
const SHORT: u16 = 5402;

fn name(seed: (u32, u32), data: &str) -> String {
    match scramble(("kind", seed)) % 10 {
        0..4 => format!("svc-{}", popular(200, seed)),
        4..6 => format!("svc-{}.{data}", popular(200, seed)),
        6 => format!("pod-{}.svc-{}", scramble(("pod", seed)) % 5, popular(40, seed)),
        _ => format!("site-{}.example.com", popular(2000, seed)),
    }
}

/// A server under measurement, and how its clients ask it.
struct Contender {
    name: &'static str,
    process: Process,
    host: ModelHost,
    port: u16,
    /// The asking pod's namespace, and another. A server that does not rewrite is asked for the host's names.
    namespaces: [&'static str; 2],
    /// The pod's search domains, and the root.
    path: Vec<String>,
}

impl Contender {
    fn new(
        name: &'static str,
        port: u16,
        namespaces: [&'static str; 2],
        start: impl Fn(SocketAddr) -> Process,
    ) -> Self {
        let host = ModelHost::start();
        let own = format!("{}.svc.cluster.local.", namespaces[0]);
        let path = vec![own, "svc.cluster.local.".into(), "cluster.local.".into(), String::new()];
        Self { name, process: start(host.address), host, port, namespaces, path }
    }

    /// With `ndots:5`, each of these names is tried in the search domains first.
    fn look_up(&self, seed: (u32, u32)) -> Lookup {
        let name = name(seed, self.namespaces[1]);
        let start = Instant::now();
        let is_found = |domain: &String| {
            let replies = ask(self.port, &format!("{name}.{domain}"), [A, AAAA]).unwrap();
            assert!(replies.iter().all(|reply| reply.response_code != ResponseCode::ServFail), "{name}: {}", self.name);
            replies.iter().flat_map(|reply| &reply.answers).any(|record| record.record_type() == A)
        };
        let earlier_rounds = self.path.iter().position(is_found).unwrap_or_else(|| panic!("{name}: {}", self.name));
        Lookup { took: start.elapsed(), outside_rounds: name.ends_with(".com").then_some(earlier_rounds + 1) }
    }
}

#[derive(Clone, Copy, Default)]
struct Lookup {
    took: Duration,
    /// Set for an outside name.
    outside_rounds: Option<usize>,
}

fn contenders(mapping: &MappingFile) -> Vec<Contender> {
    const MAPPED: [&str; 2] = ["shop", "data"];
    const ON_THE_HOST: [&str; 2] = ["bench-1", "bench-2"];
    let ours = |port, flags| {
        move |host| start::server(&format!("{} {} {flags}", start::ours(port, host), mapping.flag()), port)
    };
    let mut short = Contender::new(
        "dns-server, `Short`",
        SHORT,
        MAPPED,
        ours(SHORT, r#"--settings {"shortSearch":{"label":"short-search"}}"#),
    );
    short.path.insert(0, "shop.short-search.cluster.local.".into());
    vec![
        Contender::new("CoreDNS", start::COREDNS, MAPPED, start::coredns),
        Contender::new("CoreDNS with `autopath`", start::AUTOPATH, ON_THE_HOST, start::coredns_with_autopath),
        Contender::new("Unbound", start::UNBOUND, ON_THE_HOST, start::unbound),
        Contender::new("dns-server, `Full`", FULL, MAPPED, ours(FULL, "")),
        short,
    ]
}

pub(crate) fn run() {
    let mapping = MappingFile::new("shop: bench-1\ndata: bench-2");
    let servers = contenders(&mapping);
    let counters = |server: &Contender| (server.process.cpu_microseconds(), server.host.queries() as f64);
    let before = Vec::from_iter(servers.iter().map(counters));
    // Each lookup is made of every server in turn, so that a slow spell of the machine falls on all alike. The order is
    // shuffled, since the first also waits for the machine to wake and for the other clients.
    let of_each_server = |seed: (u32, u32)| {
        let mut order = Vec::from_iter(0..servers.len());
        order.sort_by_key(|n| scramble(("order", seed, n.to_owned())));
        let mut lookups = vec![Lookup::default(); servers.len()];
        order.into_iter().for_each(|n| lookups[n] = servers[n].look_up(seed));
        lookups
    };
    let client =
        |client| Vec::from_iter(paced(LOOKUPS_PER_SECOND / CLIENTS, LENGTH).map(|n| of_each_server((client, n))));
    let lookups: Vec<_> = thread::scope(|scope| {
        let clients = Vec::from_iter((0..CLIENTS).map(|n| scope.spawn(move || client(n))));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let after = Vec::from_iter(servers.iter().map(counters));
    let count = lookups.len() as f64;

    print!("\n| Server, {count} lookups | Rounds for an outside name | CPU per lookup, µs | of CoreDNS ");
    println!("| Upstream queries per lookup | Median, ms | p99, ms |\n|---|---|---|---|---|---|---|");
    let cpu = |n: usize| (after[n].0 - before[n].0) / count;
    for (n, Contender { name, .. }) in servers.iter().enumerate() {
        let rounds = lookups.iter().filter_map(|lookup| lookup[n].outside_rounds).max().unwrap();
        let mut times = Vec::from_iter(lookups.iter().map(|lookup| lookup[n].took));
        let [median, p99] = [0.5, 0.99].map(|share| percentile(&mut times, share));
        let asked = (after[n].1 - before[n].1) / count;
        println!(
            "| {name} | {rounds} | {:.0} | {:.2} | {asked:.2} | {median:.2} | {p99:.2} |",
            cpu(n),
            cpu(n) / cpu(0)
        );
    }
}
