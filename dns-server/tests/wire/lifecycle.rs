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
