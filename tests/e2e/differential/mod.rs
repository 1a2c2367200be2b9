//! Our answers against those of real CoreDNS on a cluster of the workspace's own.
//!
//! The same Services exist twice: under their own names on a workspace API server, and renamed, beside a stranger's, on
//! the host. Each question goes to the workspace's CoreDNS and to dns-server, which has only the host's and a mapping.

mod cases;
mod stub;

use std::{path::Path, process::Command};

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

/// The flags of a dedicated nameserver.
fn file(zone: &str, path: &Path) -> String {
    std::fs::write(path, Value::from_iter(MAPPING).to_string()).unwrap();
    format!("--listen=5600 --zone={zone} --mapping={}", path.display())
}

/// The flags of a pool that serves the workspace on the same port, beside a stranger.
fn pool(zone: &str) -> String {
    let configmap = |name, data: Value| {
        let annotations = json!({"server.workspacedns.dev/settings": json!({"zone": zone}).to_string()});
        let metadata = json!({"labels": {"workspacedns.dev/pool": "pool"}, "annotations": annotations});
        object("ConfigMap", "d-h1", name, json!({"metadata": metadata, "data": data}))
    };
    host().apply(json!([
        configmap("pool", json!({"5600": "ours", "5599": "theirs"})),
        configmap("ours", Value::from_iter(MAPPING)),
        configmap("theirs", json!({"d-shop": "default"})),
    ]));
    "--pool=pool --namespace=d-h1".into()
}

#[test]
fn every_answer_is_the_one_that_coredns_gives_on_a_cluster_of_the_workspaces_own() {
    host().apply(json!(fixtures(true)));
    through(&workspace_kubeconfig(1)).apply(json!(fixtures(false)));
    let await_alias = |server, name: &str| {
        becomes(true, || ask(server, name, CNAME, Transport::Tcp).is_ok_and(|reply| !reply.answers.is_empty()))
    };
    await_alias(("10.200.0.1", 53), "peek1.d-h1.svc.cluster.local.");

    let mut differences = Vec::new();
    for (n, (zone, port), is_pooled) in (0..).zip(ZONES).flat_map(|(n, zone)| [(n, zone, false), (n, zone, true)]) {
        let mapping = tempfile::NamedTempFile::new().unwrap();
        let source = if is_pooled { pool(zone) } else { file(zone, mapping.path()) };
        let flags = format!("--http-listen=127.0.0.1:0 --upstream=10.200.0.1 --log-level=warn {source}");
        let _server = Running(Command::new(program_path("dns-server")).args(flags.split(' ')).spawn().unwrap());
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
            differences.extend(
                actual.map(|actual| format!("{name} {kind}, {source}\n  ours    {actual:?}\n  CoreDNS {expected:?}")),
            );
        }
        // This host's CoreDNS may be old enough to expand wildcards. No later one does.
        for name in ["any.d-shop", "*.d-shop", "web.any", "web.*", "any.db.d-data"] {
            let reply = ask(("127.0.0.1", 5600), &format!("{name}.svc.{zone}."), A, Transport::Udp).unwrap();
            assert_eq!(reply.response_code, ResponseCode::NXDomain, "{name}");
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
