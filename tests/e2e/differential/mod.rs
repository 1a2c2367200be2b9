//! Our answers against those of real CoreDNS on a cluster of the workspace's own.
//!
//! The same Services exist twice: under their own names on a workspace API server, and renamed, beside a stranger's, on
//! the host. Each question goes to the workspace's CoreDNS and to dns-server, which has only the host's and a mapping.

mod cases;
mod stub;

use std::process::Command;

use cases::{MAPPING, ZONES, fixtures, questions};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Record, RecordType::*},
};
use stub::{Transport, ask};
use workspace_dns_tests::*;

/// Everything that must agree. TTLs and the order of records need not.
fn essence(reply: &Message) -> (ResponseCode, [Vec<String>; 3]) {
    let lines = |records: &[Record]| {
        let mut lines: Vec<_> = records
            .iter()
            .map(|record| format!("{} {} {}", record.name, record.record_type(), record.data).to_lowercase())
            .collect();
        lines.sort();
        lines.dedup();
        lines
    };
    let zones = reply
        .authorities
        .iter()
        .filter(|record| record.record_type() == SOA)
        .map(|record| record.name.to_lowercase().to_ascii());
    (reply.response_code, [lines(&reply.answers), zones.collect(), lines(&reply.additionals)])
}

#[test]
fn every_answer_is_the_one_that_coredns_gives_on_a_cluster_of_the_workspaces_own() {
    host().apply(json!(fixtures(true)));
    host().with(&format!("--kubeconfig={}", workspace_kubeconfig(1))).apply(json!(fixtures(false)));
    let mapping = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&mapping, Value::from_iter(MAPPING).to_string()).unwrap();
    let await_alias = |server, name: &str| {
        becomes(true, || ask(server, name, CNAME, Transport::Tcp).is_ok_and(|reply| !reply.answers.is_empty()))
    };
    await_alias(("10.200.0.1", 53), "peek1.d-h1.svc.cluster.local.");

    let mut differences = Vec::new();
    for (n, (zone, port)) in ZONES.into_iter().enumerate() {
        let flags =
            format!("--listen=5600 --http-listen=127.0.0.1:0 --upstream=10.200.0.1 --log-level=warn --zone={zone}");
        let _server = Running(
            Command::new(program_path("dns-server"))
                .args(flags.split(' '))
                .arg("--mapping")
                .arg(mapping.path())
                .spawn()
                .unwrap(),
        );
        [("10.200.0.1", port), ("127.0.0.1", 5600)]
            .into_iter()
            .for_each(|server| await_alias(server, &format!("peek1.d-shop.svc.{zone}.")));
        for (name, kind) in questions(n, zone) {
            let expected = essence(&ask(("10.200.0.1", port), &name, kind, Transport::Tcp).unwrap());
            // The second question meets a warm cache.
            let ways = [
                ("127.0.0.1", Transport::Udp),
                ("127.0.0.1", Transport::Udp),
                ("::1", Transport::Edns),
                ("::1", Transport::Tcp),
            ];
            let actual = ways
                .into_iter()
                .map(|(address, transport)| essence(&ask((address, 5600), &name, kind, transport).unwrap()))
                .find(|actual| *actual != expected);
            differences
                .extend(actual.map(|actual| format!("{name} {kind}\n  ours    {actual:?}\n  CoreDNS {expected:?}")));
        }
        // This host's CoreDNS may be old enough to expand wildcards. No later one does.
        for name in ["any.d-shop", "*.d-shop", "web.any", "web.*", "any.db.d-data"] {
            let reply = ask(("127.0.0.1", 5600), &format!("{name}.svc.{zone}."), A, Transport::Udp).unwrap();
            assert_eq!(reply.response_code, ResponseCode::NXDomain, "{name}");
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
