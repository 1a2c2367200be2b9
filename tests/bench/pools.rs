//! The mode Pooled with real pods: the gate, moves and a drain.

use std::{
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use hickory_proto::{op::Message, rr::RecordType::A};
use workspace_dns_tests::*;

use crate::{heading, median, pods::seconds, process::dnsperf, row, server::client::query};

/// Whether a nameserver knows `service` in the namespace `nN` for its own number, and not for the next.
pub(crate) fn has_only_its_own_names(server: SocketAddr, number: usize, service: &str) -> bool {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let is_known = |number: usize| {
        let mut packet = [0; 512];
        socket.send_to(&query(&format!("{service}.n{number}.svc.cluster.local."), A), server).ok()?;
        let length = socket.recv(&mut packet).ok()?;
        Some(!Message::from_vec(&packet[..length]).ok()?.answers.is_empty())
    };
    is_known(number) == Some(true) && is_known(number + 1) == Some(false)
}

fn gates_and_moves() {
    let release = Release::install("pooled", json!({"rolloutSoakSeconds": 0}));
    let gate = |id: &str, mode: &str| {
        seconds(|| {
            release.configure(id, json!({"mode": mode}));
            release.await_gate(id, &release.join(id, "shop"));
        })
    };
    gate("a", "Pooled");
    let gates = Vec::from_iter((0..9).map(|n| [gate(&format!("p{n}"), "Pooled"), gate(&format!("d{n}"), "Dedicated")]));
    let [pooled, dedicated] = [0, 1].map(|n| median(gates.iter().map(|pair| pair[n])));
    row("New workspace to open gate, median of 9", format!("{pooled:.2} s, {:.2} of dedicated", pooled / dedicated));

    let address = release.await_gate("a", &release.host_name("a-shop"));
    let under_load = |what: &str, change: &dyn Fn()| {
        let flags = format!("-s {address} -l 75 -Q 500 -c 20 -q 500 -t 2");
        let load = std::thread::spawn(move || dnsperf("kubernetes.default.svc.cluster.local A\n", &flags));
        change();
        release.await_condition("a", "UpToDate", "Current");
        let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
        becomes(false, || release.pods_of("dns-server").iter().any(is_leaving));
        assert!(!load.is_finished(), "{what} outlasted the load");
        let load = load.join().unwrap();
        row(&format!("Lookups lost in {what}"), format!("{} of {}", load.lost, load.lost + load.answered));
    };
    under_load("a pool's rollout", &|| {
        release.kubectl().ok("rollout restart deployment/pool-0");
        release.kubectl().ok("rollout status deployment/pool-0");
    });
    for (what, mode) in [("a move out of a pool", "Dedicated"), ("a move into one", "Pooled")] {
        under_load(what, &|| {
            release.configure("a", json!({"mode": mode}));
            release.await_condition("a", "UpToDate", "Moving");
        });
    }
}

pub(crate) fn run() {
    heading("Pools with real pods");
    gates_and_moves();
    let (lookups, took) = faults::drain_a_pool(100);
    let lookups = Vec::from_iter(lookups.iter().map(Lookups::to_string)).join(" and ");
    row(
        "A drain under a pool of 100: lookups lost by two of them",
        format!("{lookups}, in {:.0} s", took.as_secs_f64()),
    );
}
