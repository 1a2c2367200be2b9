//! Upstreams that are silent, wrong, forged or looping.

use std::{
    collections::HashSet,
    net::{SocketAddr, UdpSocket},
};

use hickory_proto::{
    op::ResponseCode::*,
    rr::{Name, RecordType::*},
};

use crate::{server::*, upstream::*};

/// A socket that is connected to itself is a closed port to everyone else, and no other test can take it.
fn closed_port() -> (UdpSocket, SocketAddr) {
    let held = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = held.local_addr().unwrap();
    held.connect(address).unwrap();
    (held, address)
}

#[test]
fn a_closed_port_is_known_by_its_refusal_and_not_by_a_timeout() {
    let (_held, closed) = closed_port();
    let server = Server::launch(closed, &[], |_| {});
    eventually("the probe to fail", || server.log().contains("an upstream does not answer"));
    assert!(server.log().contains("refused"), "{}", server.log());
}

#[test]
fn a_silent_refusing_or_closed_upstream_is_failed_over() {
    let good = Upstream::answering("10.0.0.1", 30);
    let (_held, closed) = closed_port();
    let silent = Upstream::start(|_| vec![]);
    let refusing = Upstream::start(|asked| vec![asked.code(Refused)]);
    for bad in [silent.address, refusing.address, closed] {
        let server = Server::launch(bad, &[&format!("--upstream={}", good.address)], |_| {});
        assert_eq!(server.lookup("www.example."), "10.0.0.1");
    }
}

#[test]
fn an_error_without_a_question_is_still_the_upstreams_reply() {
    let upstream = Upstream::start(|asked| {
        let mut reply = asked.code(Refused);
        reply.queries.clear();
        vec![reply]
    });
    assert_eq!(Server::start(&upstream, &[]).lookup(WEB), "Refused");
}

#[test]
fn an_upstream_found_dead_is_asked_last_until_it_recovers() {
    let first = Upstream::start(|_| vec![]);
    let second = Upstream::answering("10.0.0.2", 0);
    let server = Server::start(&first, &[&format!("--upstream={}", second.address)]);
    let healthy = format!(r#"upstream_healthy{{upstream="{}"}}"#, first.address);
    eventually("the probe to fail", || server.metric(&healthy) == 0);
    assert_eq!(server.lookup(WEB), "10.0.0.2");
    assert!(first.asked().is_empty());
    first.set(|asked| vec![asked.answer(&["@ 0 A 10.0.0.1"])]);
    eventually("its return", || server.lookup(WEB) == "10.0.0.1");
}

#[test]
fn a_lost_packet_is_sent_again() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let server = Server::start(&upstream, &[]);
    let log = upstream.clone();
    upstream.set(move |asked| if log.asked().len() < 2 { vec![] } else { vec![asked.answer(&["@ 30 A 10.0.0.1"])] });
    assert_eq!(server.lookup(WEB), "10.0.0.1");
}

#[test]
fn ids_and_ports_are_unpredictable_and_forged_replies_are_ignored() {
    let upstream = Upstream::start(|asked| {
        let [mut wrong_id, mut wrong_name, mut wrong_type] = [(); 3].map(|()| asked.answer(&["@ 30 A 10.6.6.6"]));
        wrong_id.metadata.id ^= 1;
        wrong_name.queries[0].name = Name::root();
        wrong_type.queries[0].query_type = MX;
        vec![wrong_id, wrong_name, wrong_type, asked.query.clone(), asked.answer(&["@ 30 A 10.0.0.1"])]
    });
    let server = Server::start(&upstream, &[]);
    for n in 0..40 {
        let mut query = query(&format!("n{n}.example."), A);
        query.metadata.id = 7;
        assert_eq!(data(&server.udp(&query).answers), "10.0.0.1");
    }
    let steps = |value: fn(&Asked) -> u16| {
        upstream.asked().windows(2).map(|pair| value(&pair[1]).wrapping_sub(value(&pair[0]))).collect::<HashSet<_>>()
    };
    assert!(steps(|asked| asked.query.id).len() > 30 && steps(|asked| asked.from.port()).len() > 30);
}

#[test]
fn a_truncated_reply_that_tcp_cannot_complete_is_neither_served_nor_cached() {
    let upstream = Upstream::start(|asked| {
        let mut reply = asked.answer(&["@ 30 A 10.0.0.1"]);
        reply.metadata.truncation = !asked.name().starts_with("probe-");
        if asked.tcp {
            reply.queries[0].name = Name::root();
        }
        vec![reply]
    });
    let server = Server::start(&upstream, &[]);
    assert_eq!(server.lookup(WEB), "ServFail");
    assert_eq!(server.metric("cache_entries"), 0);
}

#[test]
fn a_chain_that_breaks_off_is_a_failure_and_is_not_cached() {
    let upstream = Upstream::start(|asked| {
        vec![match asked.kind() {
            _ if asked.name().starts_with("db.") => asked.code(ServFail),
            CNAME => asked.answer(&["@ 30 CNAME db.data.svc.cluster.local."]),
            _ => asked.answer(&[]),
        }]
    });
    let server = Server::start(&upstream, &[]);
    assert_eq!(server.lookup(WEB), "ServFail");
    assert_eq!(server.metric("cache_entries"), 0);
}

#[test]
fn with_every_upstream_down_it_serves_stale_or_says_why_not() {
    for silent in [true, false] {
        let upstream = Upstream::answering("10.0.0.1", 1);
        let server = Server::start(&upstream, &[]);
        server.lookup(WEB);
        upstream.set(move |asked| if silent { vec![] } else { vec![asked.code(ServFail)] });
        eventually("a stale answer", || {
            let reply = server.udp(&query(WEB, A));
            assert_eq!(data(&reply.answers), "10.0.0.1");
            extended_error(&reply) == Some(3)
        });
        let never_seen = server.udp(&query("new.example.", A));
        assert_eq!(
            (never_seen.response_code, extended_error(&never_seen)),
            (ServFail, Some(if silent { 22 } else { 23 }))
        );
        assert!(server.is_ready());
        upstream.set(|asked| vec![asked.answer(&["@ 1 A 10.0.0.2"])]);
        eventually("a new answer", || server.lookup(WEB) == "10.0.0.2");
    }
}

#[test]
fn a_loop_that_forms_later_ends_in_bounded_work_and_a_log_line() {
    let upstream = Upstream::answering("10.0.0.1", 30);
    let server = Server::start(&upstream, &[]);
    let back = server.dns;
    let relay = upstream.clone();
    // Like a host whose own upstream is set to us: only names outside its zone come back.
    upstream.set(move |asked| {
        if asked.name().ends_with("cluster.local.") {
            return vec![asked.code(NXDomain)];
        }
        let socket = send(back, &asked.query.to_vec().unwrap());
        let relay = relay.clone();
        let client = asked.from;
        std::thread::spawn(move || relay.send(&receive(&socket), client));
        vec![]
    });
    assert_eq!(server.lookup("www.example."), "ServFail");
    eventually("the log line", || server.log().contains("forwarding loop"));
    eventually("the loop to end", || server.metric("queries_in_flight") == 0);
    assert!(upstream.asked().len() <= 3);
}

#[test]
fn a_udp_reply_too_large_to_read_is_fetched_over_tcp() {
    let upstream = Upstream::start(|asked| {
        let count = if asked.name().starts_with("web") { 200 } else { 0 };
        let records = Vec::from_iter((0..count).map(|n| format!("@ 30 A 10.0.0.{n}")));
        vec![asked.answer(&Vec::from_iter(records.iter().map(String::as_str)))]
    });
    let server = Server::start(&upstream, &[]);
    assert_eq!(server.tcp(&query(WEB, A)).answers.len(), 200);
    assert!(upstream.asked().last().unwrap().tcp);
}

#[test]
fn an_upstreams_return_is_logged_when_a_query_finds_it_first() {
    let upstream = Upstream::answering("10.0.0.1", 0);
    let server = Server::start(&upstream, &[]);
    upstream.set(|_| vec![]);
    let _waiting = server.send(&query(WEB, A).to_vec().unwrap());
    eventually("the first line", || server.log().contains("an upstream does not answer"));
    upstream
        .set(|asked| Vec::from_iter((!asked.name().starts_with("probe-")).then(|| asked.answer(&["@ 0 A 10.0.0.1"]))));
    assert_eq!(server.lookup("www.example."), "10.0.0.1");
    eventually("the second line", || server.log().contains("an upstream answers again"));
}
