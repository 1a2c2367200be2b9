//! A server that fails in one role, or for some names, stays healthy for the rest.

use hickory_proto::op::ResponseCode::*;

use crate::{server::*, upstream::*};

/// Gives every name `address`, but is silent for the names that end in `suffix`.
fn silent_for(suffix: &'static str, address: &'static str) -> Upstream {
    Upstream::start(move |asked| {
        if asked.name().ends_with(suffix) { vec![] } else { vec![asked.answer(&[&format!("@ 0 A {address}")])] }
    })
}

fn stub_flag(zone: &str, upstream: &Upstream) -> String {
    format!("--stub-zone={zone}={}", upstream.address)
}

fn is_healthy(server: &Server, upstream: &Upstream, stub_zone: Option<&str>) -> bool {
    let more_labels = stub_zone.map(|zone| format!(r#",stub_zone="{zone}""#)).unwrap_or_default();
    server.metric(&format!(r#"upstream_healthy{{upstream="{}"{more_labels}}}"#, upstream.address)) == 1
}

#[test]
fn a_server_that_is_silent_for_one_stub_zone_is_dead_and_asked_last_only_there() {
    let first = silent_for("slow.", "10.0.0.1");
    let second = Upstream::answering("10.0.0.2", 0);
    let mut flags = vec![format!("--upstream={}", second.address)];
    flags.extend(["slow", "quick"].into_iter().flat_map(|zone| [stub_flag(zone, &first), stub_flag(zone, &second)]));
    let server = Server::start(&first, &Vec::from_iter(flags.iter().map(String::as_str)));
    eventually("the probe to fail", || server.log().contains("an upstream does not answer"));

    assert!(is_healthy(&server, &first, None) && is_healthy(&server, &first, Some("quick")));
    assert!(server.get("/status").contains(&format!(r#""{}":true"#, first.address)));
    for name in [WEB, "www.example.", "db.quick."] {
        assert_eq!(server.lookup(name), "10.0.0.1", "{name}");
    }
    // Those replies do not bring it back for the zone in which it is silent.
    assert!(!is_healthy(&server, &first, Some("slow")));
    assert_eq!(server.lookup("db.slow."), "10.0.0.2");
    assert!(first.asked().iter().all(|asked| asked.name() != "db.slow."));
}

#[test]
fn a_stub_zones_replies_neither_make_the_pod_ready_nor_end_the_probes_of_the_host() {
    let upstream = silent_for("cluster.local.", "10.0.0.1");
    let flag = stub_flag("corp", &upstream);
    let server = Server::launch(upstream.address, &[&flag], |path| std::fs::write(path, "shop: h1").unwrap());
    eventually("the probe to fail", || server.log().contains("an upstream does not answer"));
    assert_eq!(server.lookup("db.corp."), "10.0.0.1");
    assert!(!server.is_ready() && !is_healthy(&server, &upstream, None));
    upstream.set(|asked| vec![asked.code(NXDomain)]);
    eventually("readiness", || server.is_ready());
}

#[test]
fn an_upstream_that_is_silent_for_an_outside_zone_stays_healthy_and_first() {
    let first = silent_for("slow.example.", "10.0.0.1");
    let second = Upstream::answering("10.0.0.2", 0);
    let server = Server::start(&first, &[&format!("--upstream={}", second.address)]);
    // The second probe for the name shows that the round of the first has ended.
    eventually("two rounds of probes", || {
        assert_eq!(server.lookup("www.slow.example."), "10.0.0.2");
        first.probes().iter().filter(|asked| asked.name().ends_with("slow.example.")).count() >= 2
    });
    assert!(!server.log().contains("an upstream does not answer"), "{}", server.log());
    assert!(server.is_ready() && is_healthy(&server, &first, None));
    assert_eq!([server.lookup(WEB), server.lookup("www.example.")], ["10.0.0.1"; 2]);
}

#[test]
fn a_loop_through_one_stub_zone_is_blamed_on_that_zones_server_alone() {
    let host = Upstream::answering("10.0.0.1", 0);
    let stub = Upstream::start(|_| vec![]);
    let server = Server::start(&host, &[&stub_flag("circle", &stub), &stub_flag("sound", &stub)]);
    let back = server.dns;
    // The stub server replies in order, so some probes of the sound zone are under way while another probe loops.
    stub.set(move |asked| {
        if asked.name().ends_with("circle.") {
            return vec![receive(&send(back, &asked.query.to_vec().unwrap()))];
        }
        vec![asked.code(Refused)]
    });
    eventually("the loop and the sound zone's return", || {
        server.metric("forwarding_loops_total") > 0 && is_healthy(&server, &stub, Some("sound"))
    });
    assert!(is_healthy(&server, &host, None));
    eventually("the looping server to count as dead", || !is_healthy(&server, &stub, Some("circle")));
}
