//! What `dig` says of a name that is hidden or fails.

use hickory_proto::{
    op::{Message, OpCode, ResponseCode::*},
    rr::{
        DNSClass, Name,
        RecordType::{self, *},
    },
};

use crate::{server::*, upstream::*};

const MAPPING: &str = "shop: h1\napi.flat: api-x.h3\ndb.shop: no-service.home\n";
const STRANGERS: &str = "web.h9.svc.cluster.local.";
const NEIGHBOURS: &str = "other.h3.svc.cluster.local.";
const EXPORTED: &str = "web.h9.svc.clusterset.local.";
const ADDRESS: &str = "9.0.0.10.in-addr.arpa.";

fn start(upstream: &Upstream, flags: &[&str]) -> Server {
    let server = Server::launch(upstream.address, flags, |path| std::fs::write(path, MAPPING).unwrap());
    eventually("readiness", || server.is_ready());
    server
}

/// The INFO-CODE and the text, or "".
fn why(reply: &Message) -> String {
    let Some([high, low, text @ ..]) = extended_error_data(reply) else { return String::new() };
    format!("{} {}", u16::from_be_bytes([*high, *low]), str::from_utf8(text).unwrap())
}

/// Answers as CoreDNS does, on a cluster where other tenants have their names or lack them.
fn host(has_strangers: bool) -> Upstream {
    Upstream::start(move |asked| {
        let alias = format!("@ 30 CNAME {STRANGERS}");
        let chased = format!("{STRANGERS} 30 A 10.0.0.9");
        vec![match (asked.name().as_str(), asked.kind(), has_strangers) {
            ("web.h1.svc.cluster.local.", A, _) => asked.answer(&["@ 30 A 10.0.0.1"]),
            ("peek.h1.svc.cluster.local.", CNAME, _) => asked.answer(&[&alias]),
            ("peek.h1.svc.cluster.local." | "peek.example.", A, true) => asked.answer(&[&alias, &chased]),
            ("peek.h1.svc.cluster.local.", _, _) => asked.answer(&[]),
            ("peek.example.", A, false) => {
                let mut dangling = asked.answer(&[&alias]);
                dangling.metadata.response_code = NXDomain;
                dangling
            }
            (STRANGERS | NEIGHBOURS | EXPORTED, _, true) => asked.answer(&["@ 30 A 10.0.0.9"]),
            (ADDRESS, PTR, true) => asked.answer(&[&format!("@ 30 PTR {STRANGERS}")]),
            ("broken.example.", ..) => asked.code(ServFail),
            _ => asked.code(NXDomain),
        }]
    })
}

#[test]
fn a_hidden_name_says_why_in_the_same_bytes_whether_or_not_a_stranger_has_it() {
    let servers = [true, false].map(|has_strangers| start(&host(has_strangers), &[]));
    let alias = "0 this is an alias of `web.h9.svc.cluster.local`: this workspace has no namespace `h9`";
    let cases: [(&str, RecordType, &str); 8] = [
        (STRANGERS, A, "0 this workspace has no namespace `h9`"),
        ("h9.svc.cluster.local.", A, "0 this workspace has no namespace `h9`"),
        (NEIGHBOURS, A, "0 this workspace has no Service `other.h3`, and none is shared with it"),
        (
            "other.flat.svc.cluster.local.",
            SRV,
            "0 this workspace has no Service `other.flat`, and none is shared with it",
        ),
        (EXPORTED, A, "15 multi-cluster names are hidden from this workspace"),
        (ADDRESS, PTR, "0 this address has no name in this workspace"),
        ("peek.shop.svc.cluster.local.", A, alias),
        ("peek.example.", A, alias),
    ];
    for (name, kind, expected) in cases {
        let query = query(name, kind);
        let [with, without] = servers.each_ref().map(|server| server.udp(&query));
        assert_eq!(extended_error_data(&with), extended_error_data(&without), "{name}");
        assert_eq!(with.response_code, without.response_code, "{name}");
        if kind == PTR {
            assert_eq!(
                (with.metadata.authoritative, &with.authorities),
                (without.metadata.authoritative, &without.authorities)
            );
        }
        assert_eq!(why(&with), expected, "{name}");
    }
}

#[test]
fn the_cause_is_cached_with_its_answer_and_goes_only_to_clients_with_edns() {
    let upstream = host(true);
    let server = start(&upstream, &[]);
    let mut query = query("nope.shop.svc.cluster.local.", A);
    let expected = "0 this workspace has no Service `nope.shop`, or it is headless with no ready pod";
    for reply in [server.udp(&query), server.udp(&query), server.tcp(&query)] {
        assert_eq!(why(&reply), expected);
    }
    assert!(server.metric(r#"queries_total{outcome="cached",code="NXDOMAIN"}"#) > 0);
    query.edns = None;
    let plain = server.udp(&query);
    assert_eq!((plain.response_code, plain.edns, plain.additionals.len()), (NXDomain, None, 0));
}

#[test]
fn an_answer_that_is_not_ours_to_explain_has_no_cause() {
    let server = start(&host(true), &[]);
    for name in [WEB, "shop.svc.cluster.local.", "nope.example."] {
        assert_eq!(why(&server.udp(&query(name, A))), "", "{name}");
    }
}

#[test]
fn the_cause_follows_the_mapping() {
    let server = start(&host(true), &[]);
    let cause = || why(&server.udp(&query("db.shop.svc.cluster.local.", A)));
    assert!(cause().starts_with("0 this preview does not take `db.shop` from its base"), "{}", cause());
    std::fs::write(&server.mapping, "data: h2\n").unwrap();
    eventually("the new cause", || cause() == "0 this workspace has no namespace `shop`");
}

#[test]
fn a_failure_names_the_servers_that_failed() {
    let refusing = Upstream::start(|asked| vec![asked.code(Refused)]);
    let silent = Upstream::start(|_| Vec::new());
    let stubs = [format!("--stub-zone=corp={}", refusing.address), format!("--stub-zone=lab={}", silent.address)];
    let server = start(&host(true), &[&stubs[0], &stubs[1]]);
    for (name, expected) in [
        ("broken.example.", "23 the cluster's DNS, which forwards outside names, answered SERVFAIL"),
        ("db.corp.", "23 the servers of the stub zone `corp` answered REFUSED"),
        ("db.lab.", "22 the servers of the stub zone `lab` did not answer"),
    ] {
        assert_eq!(why(&server.udp(&query(name, A))), expected, "{name}");
    }
}

#[test]
fn a_refusal_says_what_is_not_served() {
    let server = start(&host(true), &[]);
    type Change = fn(&mut Message);
    let cases: [(&str, Change); 5] = [
        ("updates", |query| query.metadata.op_code = OpCode::Update),
        ("operations other than queries", |query| query.metadata.op_code = OpCode::Notify),
        ("zone transfers", |query| query.queries[0].query_type = AXFR),
        ("meta-types", |query| query.queries[0].query_type = 253.into()),
        ("classes other than IN", |query| query.queries[0].query_class = DNSClass::CH),
    ];
    for (what, change) in cases {
        let mut query = query(WEB, A);
        change(&mut query);
        assert_eq!(why(&server.udp(&query)), format!("21 this nameserver does not serve {what}"));
        query.edns = None;
        assert_eq!(server.udp(&query).edns, None, "{what}");
    }
}

#[test]
fn a_clients_bytes_stay_text() {
    let server = start(&host(true), &[]);
    let mut query = query(WEB, A);
    let labels: [&[u8]; 5] = [b"web", b"\x1b[2J\n`.", b"svc", b"cluster", b"local"];
    query.queries[0].name = Name::from_labels(labels).unwrap();
    assert_eq!(why(&server.udp(&query)), r"0 this workspace has no namespace `\027\0912j\010\096\046`");
}

#[test]
fn the_cause_is_left_out_where_it_would_not_fit_and_truncates_nothing() {
    let label = "x".repeat(63);
    let target = format!("{label}.{label}.{label}.svc.cluster.local.");
    let server = start(&Upstream::start(move |asked| vec![asked.answer(&[&format!("@ 30 CNAME {target}")])]), &[]);
    let mut query = query(&format!("{label}.example."), A);
    let whole = server.udp(&query);
    assert!(why(&whole).contains("is an alias of"), "{whole}");

    let packet_length = |query: &Message| server.send(&query.to_vec().unwrap()).recv(&mut [0; 2048]).unwrap() as u16;
    let needed = packet_length(&query);
    assert!(needed > 513, "{needed}");
    for (payload, has_cause) in [(needed, true), (needed - 1, false), (512, false)] {
        query.edns.as_mut().unwrap().set_max_payload(payload);
        let reply = server.udp(&query);
        assert_eq!((reply.truncation, !why(&reply).is_empty()), (false, has_cause), "{payload}");
        assert_eq!((&reply.answers, &reply.authorities), (&whole.answers, &whole.authorities), "{payload}");
    }
}
