//! Starting and stopping.

use std::process::Command;

use hickory_proto::rr::RecordType::A;
use nix::sys::signal::Signal;

use crate::{server::*, upstream::*};

#[test]
fn readiness_needs_a_mapping_and_an_upstream_and_cluster_names_fail_until_the_mapping() {
    let upstream = Upstream::start(|_| vec![]);
    let server = Server::launch(upstream.address, &[], |_| {});
    assert!(server.get("/healthz").starts_with("HTTP/1.1 200"));
    assert!(server.get("/readyz").ends_with("no mapping has loaded yet\n"));
    assert_eq!(server.lookup(WEB), "ServFail");
    assert_eq!(extended_error(&server.udp(&query(WEB, A))), Some(14));
    std::fs::write(&server.mapping, "shop: h1").unwrap();
    eventually("the mapping", || server.get("/readyz").ends_with("no upstream has answered yet\n"));
    upstream.set(|asked| vec![asked.answer(&["@ 30 A 10.0.0.1"])]);
    eventually("readiness", || server.is_ready());
    assert_eq!(server.lookup(WEB), "10.0.0.1");
}

#[test]
fn sigterm_fails_readiness_keeps_answering_and_then_drains() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let mut server = Server::start(&upstream, &["--lame-duck=1h"]);
    server.signal(Signal::SIGTERM);
    eventually("readiness to fail", || server.get("/readyz").starts_with("HTTP/1.1 503"));
    assert_eq!(server.lookup(WEB), "10.0.0.1");

    upstream.set(|_| vec![]);
    let waiting = server.send(&query("last.example.", A).to_vec().unwrap());
    eventually("the lookup", || upstream.asked().len() > 1);
    // A second signal ends the lame-duck period.
    server.signal(Signal::SIGTERM);
    assert_eq!(extended_error(&receive(&waiting)), Some(22));
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn both_probes_fail_while_the_thread_that_answers_hangs() {
    let server = Server::start(&Upstream::answering("10.0.0.1", 600), &["--log-queries"]);
    server.lookup(WEB);
    let packet = query(WEB, A).to_vec().unwrap();
    let blocked = server.block_log();
    eventually("liveness to fail", || {
        (0..100).for_each(|_| drop(server.send(&packet)));
        !server.is_alive()
    });
    assert!(server.get("/healthz").ends_with("the thread that answers DNS hangs\n"));
    assert!(!server.is_ready());
    drop(blocked);
    eventually("both probes to pass", || server.is_alive() && server.is_ready());
}

#[test]
fn neither_an_idle_nor_a_flooded_server_fails_its_liveness_probe() {
    let upstream = Upstream::answering("10.0.0.1", 600);
    let server = Server::start(&upstream, &["--max-in-flight=4"]);
    assert!((0..3).all(|_| server.is_alive()));
    upstream.set(|_| vec![]);
    let packets = Vec::from_iter((0..100).map(|n| query(&format!("n{n}.example."), A).to_vec().unwrap()));
    std::thread::scope(|scope| {
        let flood = scope.spawn(|| {
            let socket = server.send(&packets[0]);
            packets.iter().cycle().take(100_000).for_each(|packet| drop(socket.send(packet)));
        });
        while !flood.is_finished() {
            assert!(server.is_alive());
        }
    });
    assert!(server.metric(r#"queries_total{outcome="overloaded",code="SERVFAIL"}"#) > 0);
}

#[test]
fn bad_flags_end_with_a_line_that_names_the_cause() {
    for (flag, cause) in [
        ("--stub-zone=svc.cluster.local=127.0.0.1", "inside the cluster zone"),
        ("--zone=a..b", "not a zone"),
        ("--upstream=dns.example", "IPV4:PORT"),
        ("--zone=fine", "cannot watch /no/such"),
    ] {
        let flags = ["--upstream=127.0.0.1:9", "--mapping=/no/such/file", flag];
        let output = Command::new(env!("CARGO_BIN_EXE_dns-server")).args(flags).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.lines().next().unwrap().contains(cause), "{error}");
    }
}
