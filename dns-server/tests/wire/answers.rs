//! What a well-behaved upstream's replies become. The differential suite holds these against real CoreDNS.

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::{op::ResponseCode::*, rr::RecordType::*};

use crate::{server::*, upstream::*};

#[test]
fn hidden_names_are_answered_without_asking_the_host() {
    let upstream = Upstream::answering("10.6.6.6", 30);
    let server = Server::start(&upstream, &[]);
    let reply = server.udp(&query("web.stranger.svc.cluster.local.", A));
    assert_eq!((reply.response_code, reply.authorities[0].record_type(), reply.authorities[0].ttl), (NXDomain, SOA, 5));
    assert_eq!(server.lookup("shop.svc.cluster.local."), "NoError");
    assert!(upstream.asked().is_empty());
}

#[test]
fn forwarded_unmapped_names_are_counted_and_cannot_flood_the_log() {
    let server = Server::start(&Upstream::answering("10.0.0.9", 30), &["--unmapped=Forward"]);
    for n in 0..100 {
        assert_eq!(server.lookup(&format!("n{n}.stranger.svc.cluster.local.")), "10.0.0.9");
    }
    assert_eq!(server.metric("unmapped_answers_total"), 100);
    eventually("the log", || server.log().matches("outside the mapping").count() == 20);
}

#[test]
fn a_cname_from_the_internet_into_the_zone_is_a_workspace_name() {
    let server = Server::start(
        &Upstream::start(|asked| {
            vec![match asked.name().as_str() {
                "in.example." => asked.answer(&[&format!("@ 30 CNAME {WEB}"), &format!("{WEB} 30 A 10.6.6.6")]),
                "peek.example." => {
                    asked.answer(&["@ 30 CNAME x.h9.svc.cluster.local.", "x.h9.svc.cluster.local. 30 A 10.6.6.6"])
                }
                "web.h1.svc.cluster.local." => asked.answer(&["@ 30 A 10.0.0.1"]),
                _ => asked.code(NXDomain),
            }]
        }),
        &[],
    );
    assert_eq!(server.lookup("in.example."), format!("{WEB} 10.0.0.1"));
    let peek = server.udp(&query("peek.example.", A));
    assert_eq!((peek.response_code, data(&peek.answers).as_str()), (NXDomain, "x.h9.svc.cluster.local."));
}

#[test]
fn stub_zones_get_their_names_and_the_aliases_into_them() {
    let host =
        Upstream::start(|asked| vec![asked.answer(&["@ 30 CNAME db.corp.example.", "db.corp.example. 30 A 10.6.6.6"])]);
    let outer = Upstream::answering("10.0.0.1", 30);
    let inner = Upstream::answering("10.0.0.2", 30);
    let flags = [
        format!("--stub-zone=corp.example={}", outer.address),
        format!("--stub-zone=EU.corp.example.={}", inner.address),
    ];
    let server = Server::start(&host, &[&flags[0], &flags[1]]);
    assert_eq!(server.lookup("db.corp.example."), "10.0.0.1");
    assert_eq!(server.lookup("db.eu.corp.example."), "10.0.0.2");
    assert_eq!(server.lookup(WEB), "db.corp.example. 10.0.0.1");
}

#[test]
fn truncation_is_decided_after_rewriting_and_keeps_every_record_that_fits() {
    let upstream = Upstream::start(|asked| {
        let mut reply = asked.answer(&[]);
        reply.metadata.truncation = !asked.tcp;
        if asked.tcp {
            reply.answers.extend((0..100).map(|n| record(&format!("{} 30 A 10.0.0.{n}", asked.name()))));
        }
        vec![reply]
    });
    let server = Server::start(&upstream, &[]);
    for name in [WEB, "WEB.shop.svc.cluster.LOCAL."] {
        let mut query = query(name, A);
        let sizes = |reply: hickory_proto::op::Message| (reply.truncation, reply.answers.len());
        assert_eq!(sizes(server.udp(&query)), (true, (1232 - 44 - 11) / 16));
        query.edns = None;
        assert_eq!(sizes(server.udp(&query)), (true, (512 - 44) / 16));
        assert_eq!(sizes(server.tcp(&query)), (false, 100));
        assert_eq!(server.udp(&query).queries[0].name.to_ascii(), name);
    }
}

#[test]
fn answers_and_negatives_are_cached_and_their_ttls_count_down() {
    let upstream = Upstream::start(|asked| {
        let mut missing = asked.code(NXDomain);
        missing.add_authority(record(
            "cluster.local. 900 SOA ns.dns.cluster.local. hostmaster.cluster.local. 1 1 1 1 900",
        ));
        vec![if asked.name().starts_with("web") { asked.answer(&["@ 60 A 10.0.0.1"]) } else { missing }]
    });
    let server = Server::start(&upstream, &[]);
    for _ in 0..3 {
        assert!(server.udp(&query("nope.shop.svc.cluster.local.", A)).authorities[0].ttl <= 5);
    }
    eventually("a lower TTL", || server.udp(&query(WEB, A)).answers[0].ttl < 60);
    assert_eq!(upstream.asked().len(), 2);
    assert_eq!(server.metric(r#"queries_total{outcome="cached",code="NXDOMAIN"}"#), 2);
}

#[test]
fn a_bare_port_serves_both_ip_families() {
    // The other tests bind 127.0.0.1 alone. This one still sends to loopback only.
    let server = Server::start(&Upstream::answering("10.0.0.1", 30), &["--listen=0"]);
    for address in [(Ipv4Addr::LOCALHOST, server.dns.port()).into(), (Ipv6Addr::LOCALHOST, server.dns.port()).into()] {
        assert_eq!(data(&receive(&send(address, &query(WEB, A).to_vec().unwrap())).answers), "10.0.0.1");
    }
}

#[test]
fn the_query_log_keeps_a_tenants_bytes_as_text() {
    let server = Server::start(&Upstream::answering("10.0.0.1", 30), &["--log-queries"]);
    let mut query = query(WEB, A);
    query.queries[0].name = hickory_proto::rr::Name::from_labels([b"a\n\"b".as_slice()]).unwrap();
    (0..2).for_each(|_| drop(server.udp(&query)));
    eventually("both lines", || server.log().matches(r#""message":"query""#).count() == 2);
    assert!(server.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}

#[test]
fn other_tenants_exported_services_are_hidden_unless_a_stub_zone_opens_them() {
    const EXPORTED: &str = "db.theirs.svc.clusterset.local.";
    let upstream = Upstream::start(|asked| {
        let address = format!("{EXPORTED} 30 A 10.0.0.9");
        vec![match (asked.name().as_str(), asked.kind()) {
            (EXPORTED, _) => asked.answer(&[&address]),
            (_, PTR) => asked.answer(&[&format!("@ 30 PTR {EXPORTED}")]),
            _ => asked.answer(&[&format!("@ 30 CNAME {EXPORTED}"), &address]),
        }]
    });
    let server = Server::start(&upstream, &[]);
    assert_eq!([server.lookup(EXPORTED), server.lookup(WEB)], ["NXDomain", EXPORTED]);
    assert!(server.udp(&query("9.0.0.10.in-addr.arpa.", PTR)).answers.is_empty());
    let opened = Server::start(&upstream, &[&format!("--stub-zone=clusterset.local={}", upstream.address)]);
    assert_eq!(opened.lookup(EXPORTED), "10.0.0.9");
}

#[test]
fn a_udp_reply_holds_all_that_fits_the_clients_size_past_4096_bytes_too() {
    let upstream = Upstream::start(|asked| {
        let count = if asked.tcp { 400 } else { 0 };
        let records = Vec::from_iter((0..count).map(|n| format!("@ 30 A 10.0.{}.{}", n / 256, n % 256)));
        let mut reply = asked.answer(&Vec::from_iter(records.iter().map(String::as_str)));
        reply.metadata.truncation = !asked.tcp && asked.name().starts_with("web");
        vec![reply]
    });
    let server = Server::start(&upstream, &[]);
    let mut query = query(WEB, A);
    query.edns.as_mut().unwrap().set_max_payload(8192);
    for source in ["the upstream", "the cache"] {
        let reply = server.udp(&query);
        assert_eq!((reply.answers.len(), reply.truncation), (400, false), "from {source}");
    }
}

#[test]
fn an_answer_that_proves_a_name_ends_its_cached_nxdomains() {
    let upstream = Upstream::start(|asked| vec![asked.code(NXDomain)]);
    let server = Server::start(&upstream, &[]);
    let codes = || [AAAA, TXT].map(|kind| server.udp(&query(WEB, kind)).response_code);
    assert_eq!(codes(), [NXDomain; 2]);
    upstream.set(|asked| vec![asked.answer(if asked.kind() == A { &["@ 30 A 10.0.0.1"] } else { &[] })]);
    assert_eq!(server.lookup(WEB), "10.0.0.1");
    assert_eq!(codes(), [NoError; 2]);
}

#[test]
fn the_zones_nameserver_has_the_addresses_of_the_dns_service_if_that_is_mapped() {
    const NS_DNS: &str = "ns.dns.cluster.local.";
    let upstream = Upstream::start(|asked| {
        vec![match (asked.name().as_str(), asked.kind()) {
            ("ours.home.svc.cluster.local.", A) => asked.answer(&["@ 30 A 10.96.0.53"]),
            ("circle.home.svc.cluster.local.", _) => asked.answer(&[&format!("@ 30 CNAME {NS_DNS}")]),
            _ => asked.answer(&[]),
        }]
    });
    for (mapping, target, address) in [
        ("kube-dns.kube-system: ours.home", "kube-dns.kube-system.svc.cluster.local.", "10.96.0.53"),
        ("kube-dns.kube-system: circle.home", NS_DNS, ""),
        ("shop: h1", NS_DNS, ""),
    ] {
        let server = Server::launch(upstream.address, &[], |path| std::fs::write(path, mapping).unwrap());
        eventually("readiness", || server.is_ready());
        let reply = server.udp(&query("cluster.local.", NS));
        assert_eq!([data(&reply.answers), data(&reply.additionals)], [target, address], "{mapping}");
        assert!(reply.additionals.iter().all(|record| record.name.to_ascii() == target));

        let reply = server.udp(&query(NS_DNS, A));
        assert_eq!((reply.response_code, data(&reply.answers).as_str()), (NoError, address), "{mapping}");
        let reply = server.udp(&query(NS_DNS, AAAA));
        assert_eq!((reply.response_code, reply.answers.len()), (NoError, 0), "{mapping}");
        assert_eq!(reply.authorities[0].name.to_ascii(), "cluster.local.");
    }
}
