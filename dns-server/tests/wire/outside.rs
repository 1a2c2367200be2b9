//! A workspace's list of outside names.

use hickory_proto::{
    op::ResponseCode::NXDomain,
    rr::RecordType::{A, CNAME},
};

use crate::{server::*, upstream::Upstream};

const VENDOR: &str = "vendor.shop.svc.cluster.local.";

/// Its Service `vendor` is an ExternalName, which it chases as CoreDNS does.
fn host() -> Upstream {
    Upstream::start(|asked| {
        let alias = "@ 30 CNAME api.vendor.example.";
        vec![match (asked.name().as_str(), asked.kind()) {
            ("vendor.h1.svc.cluster.local.", CNAME) => asked.answer(&[alias]),
            ("vendor.h1.svc.cluster.local.", _) => asked.answer(&[alias, "api.vendor.example. 30 A 192.0.2.1"]),
            ("pypi.example.", _) => asked.answer(&["@ 30 CNAME cdn.example.", "cdn.example. 30 A 192.0.2.1"]),
            (_, CNAME) => asked.answer(&[]),
            _ => asked.answer(&["@ 30 A 192.0.2.1"]),
        }]
    })
}

fn settings(mode: &str) -> String {
    format!(r#"--settings={{"outside": {{"allow": ["PyPI.example."], "mode": "{mode}"}}}}"#)
}

#[test]
fn a_name_that_is_not_listed_is_blocked_also_behind_an_external_name_and_its_owners_aliases_need_no_entry() {
    let upstream = host();
    let server = Server::start(&upstream, &[&settings("Enforce")]);
    assert_eq!([server.lookup("pypi.example."), server.lookup(WEB)], ["cdn.example. 192.0.2.1", "192.0.2.1"]);
    let before = upstream.asked().len();
    for name in ["cdn.example.", VENDOR] {
        let reply = server.udp(&query(name, A));
        assert_eq!((reply.response_code, extended_error(&reply)), (NXDomain, Some(15)), "{name}");
    }
    assert_eq!(Vec::from_iter(upstream.asked()[before..].iter().map(|asked| asked.kind())), [CNAME]);
    assert_eq!(server.metric(r#"unlisted_queries_total{mode="enforce"}"#), 2);
}

#[test]
fn an_audit_answers_and_records_the_name_that_would_need_an_entry() {
    let upstream = host();
    let server = Server::start(&upstream, &[&settings("Audit")]);
    assert_eq!(server.lookup("pypi.example."), "cdn.example. 192.0.2.1");
    for _ in 0..2 {
        assert_eq!(server.lookup(VENDOR), "api.vendor.example. 192.0.2.1");
    }
    assert_eq!(server.metric(r#"unlisted_queries_total{mode="audit"}"#), 2);
    assert!(server.get("/lookups").contains(&format!(r#""unlisted":{{"{VENDOR}":"api.vendor.example."}}"#)));
}
