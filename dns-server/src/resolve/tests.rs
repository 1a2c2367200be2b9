//! Each decision of the resolver, as a table of questions to a scripted host.

use dns_mapping::{Mapping, Settings};
use hickory_proto::{
    op::{Edns, OpCode, ResponseCode::*},
    rr::RecordType::*,
};

use super::*;
use crate::{
    answer::Dnssec,
    rig::{question, received, record},
};

const ENTRIES: [(&str, &str); 6] = [
    ("shop", "h1"),
    ("api.flat", "api-x.h3"),
    ("kube-dns.kube-system", "ours.home"),
    ("pay", "base"),
    ("db.pay", "db.mine"),
    ("db.gone", "no-service.home"),
];
const SETTINGS: &str = r#"{
    "zone": "own",
    "formerZones": ["old"],
    "stubZones": {"corp": ["192.0.2.53"]},
    "hosts": {
        "fixed.example": ["192.0.2.7"],
        "mock.example": ["web.shop"],
        "lost.example": ["web.nowhere"],
        "bad.example": ["no-service.no-namespace"]
    }
}"#;

/// `NAME TYPE`, the code, and the records. One that starts with `+` is additional, and with `^` an authority.
const HOST: &[(&str, ResponseCode, &[&str])] = &[
    ("web.h1.svc.host. A", NoError, &["web.h1.svc.host. 30 A 10.0.0.1"]),
    ("web.h1.svc.host. AAAA", NoError, &["^host. 900 SOA 900"]),
    ("web.h1.svc.host. CNAME", NoError, &[]),
    ("api-x.h3.svc.host. A", NoError, &["api-x.h3.svc.host. 30 A 10.0.0.3"]),
    ("ours.home.svc.host. A", NoError, &["ours.home.svc.host. 30 A 10.0.0.53"]),
    (
        "db.h1.svc.host. SRV",
        NoError,
        &["db.h1.svc.host. 30 SRV db-0.db.h1.svc.host.", "+db-0.db.h1.svc.host. 30 A 10.0.0.2"],
    ),
    ("extra.h1.svc.host. A", NoError, &["extra.h1.svc.host. 30 A 10.0.0.4", "web.h9.svc.host. 30 A 10.6.6.6"]),
    // The host cannot chase an ExternalName whose target is a workspace's name.
    ("alias.h1.svc.host. A", NoError, &[]),
    ("alias.h1.svc.host. CNAME", NoError, &["alias.h1.svc.host. 30 CNAME web.shop.svc.own."]),
    ("alias.h1.svc.host. SRV", NoError, &["alias.h1.svc.host. 30 SRV web.shop.svc.own."]),
    (
        "peek.h1.svc.host. A",
        NoError,
        &["peek.h1.svc.host. 30 CNAME web.h9.svc.host.", "web.h9.svc.host. 30 A 10.6.6.6"],
    ),
    ("chain.h1.svc.host. A", NoError, &["chain.h1.svc.host. 30 CNAME peek.shop.svc.own."]),
    ("circle.h1.svc.host. A", NoError, &["circle.h1.svc.host. 30 CNAME circle.shop.svc.own."]),
    ("site.h1.svc.host. A", NoError, &["site.h1.svc.host. 30 CNAME www.example.", "www.example. 30 A 192.0.2.1"]),
    ("stub.h1.svc.host. A", NoError, &["stub.h1.svc.host. 30 CNAME db.corp.", "db.corp. 30 A 10.6.6.6"]),
    ("paid.h1.svc.host. A", NoError, &["paid.h1.svc.host. 30 CNAME fixed.example.", "fixed.example. 30 A 10.6.6.6"]),
    ("dead.h1.svc.host. A", NoError, &["dead.h1.svc.host. 30 CNAME nope.corp."]),
    ("sick.h1.svc.host. A", NoError, &["sick.h1.svc.host. 30 CNAME sick.corp."]),
    ("far.h1.svc.host. SRV", NoError, &["far.h1.svc.host. 30 SRV cdn.example."]),
    ("far.h1.svc.host. CNAME", NoError, &["far.h1.svc.host. 30 CNAME cdn.example."]),
    ("cdn.example. A", NoError, &["cdn.example. 30 CNAME www.example.", "www.example. 30 A 192.0.2.1"]),
    ("cdn.example. AAAA", NoError, &["cdn.example. 30 CNAME www.example.", "^example. 900 SOA 900"]),
    ("post.h1.svc.host. MX", NoError, &["post.h1.svc.host. 30 CNAME mx.corp."]),
    ("mx.corp. MX", NoError, &["mx.corp. 30 MX db.corp.", "+db.corp. 30 A 192.0.2.2"]),
    ("unsure.h1.svc.host. A", NoError, &[]),
    ("unsure.h1.svc.host. CNAME", Refused, &[]),
    ("failing.h1.svc.host. A", ServFail, &[]),
    // CoreDNS before 1.9 expands `any` and `*`, and a later one takes `any` as a name.
    ("*.h1.svc.host. A", NoError, &["web.h1.svc.host. 30 A 10.0.0.1"]),
    ("any.h1.svc.host. A", NoError, &["any.h1.svc.host. 30 A 10.0.0.1"]),
    ("any.base.svc.host. A", NoError, &["any.base.svc.host. 30 A 10.0.0.5"]),
    ("web.h9.svc.host. A", NoError, &["web.h9.svc.host. 30 A 10.6.6.6"]),
    ("www.example. A", NoError, &["www.example. 30 A 192.0.2.1"]),
    ("www.example. MX", NoError, &["www.example. 30 MX web.shop.svc.own.", "www.example. 30 MX web.h9.svc.host."]),
    ("glue.example. MX", NoError, &["glue.example. 30 MX fixed.example.", "+fixed.example. 30 A 10.6.6.6"]),
    ("in.example. A", NoError, &["in.example. 30 CNAME web.shop.svc.own."]),
    ("peek.example. A", NoError, &["peek.example. 30 CNAME web.h9.svc.host.", "web.h9.svc.host. 30 A 10.6.6.6"]),
    ("export.example. A", NoError, &["export.example. 30 CNAME a.clusterset.local."]),
    ("two.example. A", NoError, &["two.example. 30 CNAME in.example.", "in.example. 30 CNAME web.shop.svc.own."]),
    ("stray.example. A", NoError, &["other.example. 30 CNAME web.shop.svc.own."]),
    ("multi.example. MX", NoError, &["multi.example. 30 MX a.clusterset.local."]),
    ("raw.example. MX", NoError, &["raw.example. 30 MX web.h1.svc.host."]),
    ("odd.example. A", BADCOOKIE, &[]),
    (
        "kinds.example. TXT",
        NoError,
        &[
            "kinds.example. 30 ANAME web.h9.svc.host.",
            "kinds.example. 30 SVCB web.h9.svc.host.",
            "kinds.example. 30 HTTPS web.h9.svc.host.",
            "kinds.example. 30 NAPTR web.h9.svc.host.",
            "kinds.example. 30 SOA-OF web.h9.svc.host.",
        ],
    ),
    ("db.corp. A", NoError, &["db.corp. 30 A 192.0.2.2"]),
    ("sick.corp. A", Refused, &[]),
    ("1.0.0.10.in-addr.arpa. PTR", NoError, &["1.0.0.10.in-addr.arpa. 30 PTR web.h1.svc.host."]),
    ("6.0.0.10.in-addr.arpa. PTR", NoError, &["6.0.0.10.in-addr.arpa. 30 PTR web.h9.svc.host."]),
    (
        "7.0.0.10.in-addr.arpa. PTR",
        NoError,
        &["7.0.0.10.in-addr.arpa. 30 PTR web.h9.svc.host.", "7.0.0.10.in-addr.arpa. 30 PTR api-x.h3.svc.host."],
    ),
    ("8.0.0.10.in-addr.arpa. PTR", NXDomain, &["^10.in-addr.arpa. 900 SOA 900"]),
    ("9.0.0.10.in-addr.arpa. PTR", NoError, &["^10.in-addr.arpa. 900 SOA 900"]),
];

fn config(changes: &str, has_mapping: bool) -> Config {
    let mut stored: serde_json::Value = serde_json::from_str(SETTINGS).unwrap();
    let changes: serde_json::Map<_, _> = serde_json::from_str(changes).unwrap();
    stored.as_object_mut().unwrap().extend(changes);
    let settings = Settings::default().with_json(&stored.to_string()).unwrap();
    let mapping = Mapping::parse(ENTRIES).0.with_own_namespaces("pay=mine");
    Config::new(settings, "host".parse().unwrap(), has_mapping.then_some(mapping))
}

/// `hop-N` is a chain of N ExternalNames that ends at `web`.
fn link_of_a_chain(asked: &str) -> Option<Message> {
    let links: usize = asked.strip_prefix("hop-")?.strip_suffix(".h1.svc.host. A")?.parse().ok()?;
    let next = if links == 1 { "web".into() } else { format!("hop-{}", links - 1) };
    let mut reply = Message::error_msg(0, OpCode::Query, NoError);
    reply.answers.push(record(&format!("hop-{links}.h1.svc.host. 30 CNAME {next}.shop.svc.own.")));
    Some(reply)
}

/// Any other question that the script lacks gets NXDOMAIN.
fn host_reply(asked: &str) -> Message {
    if let Some(reply) = link_of_a_chain(asked) {
        return reply;
    }
    let (code, lines) = HOST.iter().find(|row| row.0 == asked).map_or((NXDomain, &[][..]), |row| (row.1, row.2));
    let mut reply = Message::error_msg(0, OpCode::Query, code);
    reply.metadata.authentic_data = true;
    reply.metadata.authoritative = asked.contains(".corp.");
    reply.set_edns(Edns::new());
    for line in lines {
        match line.split_at(1) {
            ("+", line) => reply.additionals.push(record(line)),
            ("^", line) => reply.authorities.push(record(line)),
            _ => reply.answers.push(record(line)),
        }
    }
    reply
}

/// The answer, and each request that it took, with its destination.
fn run(config: &Config, question: &Question) -> (Answer, Vec<(String, Destination)>) {
    let mut replies = UpstreamReplies::default();
    let mut requests = Vec::new();
    loop {
        let need = match resolve(config, question, &replies, None) {
            Ok(answer) => return (answer, requests),
            Err(need) => need,
        };
        let query = Message::from_vec(&need.request.with_id([0; 2])).unwrap().queries.remove(0);
        let asked = format!("{} {}", query.name.to_ascii(), query.query_type);
        replies.add(received(&need.request, &host_reply(&asked)).unwrap());
        requests.push((asked, need.destination));
    }
}

fn ask(config: &Config, name: &str, kind: RecordType) -> Answer {
    run(config, &Question { kind, ..question(name) }).0
}

/// The code and then the records, marked as in [`HOST`]. An SOA shows its TTL in place of its data.
fn shown(answer: &Answer) -> String {
    let mut parts = vec![format!("{:?}", answer.code)];
    for (mark, records) in [("", &answer.answers), ("^", &answer.authorities), ("+", &answer.additionals)] {
        for record in records {
            let data = match &record.data {
                RData::SOA(_) => format!("SOA {}", record.ttl),
                RData::SRV(srv) => srv.target.to_string(),
                data => data.to_string(),
            };
            parts.push(format!("{mark}{} {data}", record.name));
        }
    }
    parts.join(", ")
}

#[track_caller]
fn check_answers(cases: &[(&str, &str, RecordType, &str)]) {
    let config = config("{}", true);
    for (case, name, kind, expected) in cases {
        assert_eq!(shown(&ask(&config, name, *kind)), *expected, "{case}");
    }
}

#[test]
fn a_cluster_name_is_answered_in_the_spelling_that_was_asked() {
    check_answers(&[
        ("by its namespace", "web.shop.svc.own", A, "NoError, web.shop.svc.own. 10.0.0.1"),
        ("by a Service entry", "api.flat.svc.own", A, "NoError, api.flat.svc.own. 10.0.0.3"),
        ("by the host's name", "web.h1.svc.own", A, "NoError, web.h1.svc.own. 10.0.0.1"),
        ("no such type gets our SOA", "web.shop.svc.own", AAAA, "NoError, ^own. SOA 5"),
        ("no such Service gets our SOA", "nope.shop.svc.own", A, "NXDomain, ^own. SOA 5"),
        ("a record under another name", "extra.shop.svc.own", A, "NoError, extra.shop.svc.own. 10.0.0.4"),
        ("a host that expands `any`", "any.shop.svc.own", A, "NXDomain, ^own. SOA 5"),
        ("a Service named `any`", "any.pay.svc.own", A, "NoError, any.pay.svc.own. 10.0.0.5"),
        ("a failure", "failing.shop.svc.own", A, "ServFail"),
    ]);
}

#[test]
fn a_services_peers_are_spelt_as_the_service_was_asked() {
    let config = config("{}", true);
    for domain in ["shop.svc.own", "h1.svc.own", "h1.svc.host", "shop.svc.old"] {
        let expected = format!("NoError, db.{domain}. db-0.db.{domain}., +db-0.db.{domain}. 10.0.0.2");
        assert_eq!(shown(&ask(&config, &format!("db.{domain}"), SRV)), expected);
    }
}

#[test]
fn the_nameserver_answers_for_the_zone_itself() {
    let ns = "NoError, own. kube-dns.kube-system.svc.own., +kube-dns.kube-system.svc.own. 10.0.0.53";
    check_answers(&[
        ("the SOA", "own", SOA, "NoError, own. SOA 5"),
        ("the NS", "own", NS, ns),
        ("the nameserver", "ns.dns.own", A, "NoError, ns.dns.own. 10.0.0.53"),
        ("the nameserver in a family that it lacks", "ns.dns.own", AAAA, "NoError, ^own. SOA 5"),
        ("the version", "dns-version.own", TXT, "NoError, dns-version.own. 1.1.0"),
        ("a namespace", "shop.svc.own", A, "NoError, ^own. SOA 5"),
        ("a pod record", "10-0-0-9.flat.pod.own", A, "NoError, 10-0-0-9.flat.pod.own. 10.0.0.9"),
        ("a pod record of the other family", "10-0-0-9.flat.pod.own", AAAA, "NoError, ^own. SOA 5"),
        ("a stranger's name", "web.h9.svc.host", A, "NXDomain, ^host. SOA 5"),
        ("a name in a former zone", "web.shop.svc.old", A, "NoError, web.shop.svc.old. 10.0.0.1"),
        ("no name in a former zone", "nope.shop.svc.old", A, "NXDomain, ^old. SOA 5"),
    ]);
}

#[test]
fn an_alias_is_followed_in_the_workspaces_terms() {
    let web = "web.shop.svc.own., web.shop.svc.own. 10.0.0.1";
    let srv = "NoError, alias.shop.svc.own. web.shop.svc.own., +web.shop.svc.own. 10.0.0.1";
    check_answers(&[
        ("one that the host hides", "alias.shop.svc.own", A, &format!("NoError, alias.shop.svc.own. {web}")),
        ("its SRV", "alias.shop.svc.own", SRV, srv),
        ("its CNAME alone", "alias.shop.svc.own", CNAME, "NoError, alias.shop.svc.own. web.shop.svc.own."),
        ("to a stranger", "peek.shop.svc.own", A, "NoError, ^own. SOA 5"),
        ("a loop", "circle.shop.svc.own", A, "NoError, ^own. SOA 5"),
        ("outside", "site.shop.svc.own", A, "NoError, site.shop.svc.own. www.example., www.example. 192.0.2.1"),
        ("into a stub zone", "stub.shop.svc.own", A, "NoError, stub.shop.svc.own. db.corp., db.corp. 192.0.2.2"),
        (
            "into `hosts`",
            "paid.shop.svc.own",
            A,
            "NoError, paid.shop.svc.own. fixed.example., fixed.example. 192.0.2.7",
        ),
        ("to no outside name", "dead.shop.svc.own", A, "NoError, dead.shop.svc.own. nope.corp."),
        ("to a name that fails", "sick.shop.svc.own", A, "Refused"),
        ("the check for one fails", "unsure.shop.svc.own", A, "ServFail"),
        ("from outside", "in.example", A, &format!("NoError, in.example. {web}")),
        ("from further outside", "two.example", A, &format!("NoError, two.example. in.example., in.example. {web}")),
        ("another name's is not", "stray.example", A, "NoError, other.example. web.shop.svc.own."),
        ("from outside to a stranger", "peek.example", A, "NXDomain, peek.example. web.h9.svc.host., ^host. SOA 5"),
    ]);
}

#[test]
fn an_outside_answer_loses_only_what_the_workspace_may_not_see() {
    let nameless = "NXDomain, ^in-addr.arpa. SOA 5";
    check_answers(&[
        ("an address", "www.example", A, "NoError, www.example. 192.0.2.1"),
        ("a hidden target", "www.example", MX, "NoError, www.example. 1 web.shop.svc.own."),
        ("the real address of a name in `hosts`", "glue.example", MX, "NoError, glue.example. 1 fixed.example."),
        ("a multi-cluster target", "multi.example", MX, "NoError"),
        ("a stranger as the target of each other type", "kinds.example", TXT, "NoError"),
        ("a visible target keeps its spelling", "raw.example", MX, "NoError, raw.example. 1 web.h1.svc.host."),
        ("the SOA stays", "cdn.example", AAAA, "NoError, cdn.example. www.example., ^example. SOA 900"),
        ("a code that concerns only our exchange", "odd.example", A, "ServFail"),
        ("an address without a pointer", "9.0.0.10.in-addr.arpa", PTR, "NoError, ^10.in-addr.arpa. SOA 5"),
        ("our address", "1.0.0.10.in-addr.arpa", PTR, "NoError, 1.0.0.10.in-addr.arpa. web.shop.svc.own."),
        ("a stranger's address", "6.0.0.10.in-addr.arpa", PTR, nameless),
        ("an address of both", "7.0.0.10.in-addr.arpa", PTR, "NoError, 7.0.0.10.in-addr.arpa. api.flat.svc.own."),
        ("nobody's address", "8.0.0.10.in-addr.arpa", PTR, nameless),
    ]);
}

#[test]
fn a_name_in_hosts_has_addresses_and_nothing_else() {
    check_answers(&[
        ("an address", "fixed.example", A, "NoError, fixed.example. 192.0.2.7"),
        ("the other family", "fixed.example", AAAA, "NoError, ^fixed.example. SOA 5"),
        ("a Service", "mock.example", A, "NoError, mock.example. 10.0.0.1"),
        ("a Service's other types", "mock.example", SRV, "NoError, ^mock.example. SOA 5"),
        ("a missing Service", "lost.example", A, "NoError, ^lost.example. SOA 5"),
    ]);
}

#[test]
fn each_request_goes_to_the_servers_of_its_name_and_a_hidden_name_makes_none() {
    let cluster = |asked| (asked, Destination::Cluster);
    let corp = Destination::Stub("corp".parse().unwrap());
    for (case, name, kind, expected) in [
        ("a Service", "web.shop.svc.own", A, vec![cluster("web.h1.svc.host. A")]),
        (
            "an empty answer may hide an alias",
            "web.shop.svc.own",
            AAAA,
            vec![cluster("web.h1.svc.host. AAAA"), cluster("web.h1.svc.host. CNAME")],
        ),
        ("a Service's own SRV hides none", "db.shop.svc.own", SRV, vec![cluster("db.h1.svc.host. SRV")]),
        ("the host has chased it", "site.shop.svc.own", A, vec![cluster("site.h1.svc.host. A")]),
        ("a stub zone", "stub.shop.svc.own", A, vec![cluster("stub.h1.svc.host. A"), ("db.corp. A", corp)]),
        ("outside", "www.example", A, vec![("www.example. A", Destination::Outside)]),
        ("reverse", "1.0.0.10.in-addr.arpa", PTR, vec![("1.0.0.10.in-addr.arpa. PTR", Destination::Reverse)]),
        ("a stranger's", "web.h9.svc.host", A, vec![]),
        ("multi-cluster", "a.clusterset.local", A, vec![]),
        ("in `hosts`", "fixed.example", MX, vec![]),
    ] {
        let (_, requests) = run(&config("{}", true), &Question { kind, ..question(name) });
        let requests = Vec::from_iter(requests.iter().map(|(asked, to)| (asked.as_str(), to.clone())));
        assert_eq!(requests, expected, "{case}");
    }
}

#[test]
fn only_an_untouched_outside_answer_is_authentic_and_only_for_a_client_that_asks() {
    for (case, name, kind, ok, expected) in [
        ("untouched", "www.example", A, true, true),
        ("not asked for", "www.example", A, false, false),
        ("a record dropped", "www.example", MX, true, false),
        ("an alias that we followed", "in.example", A, true, false),
        ("a cluster name", "web.shop.svc.own", A, true, false),
    ] {
        let question = Question { kind, dnssec: Dnssec { ok, ..Dnssec::default() }, ..question(name) };
        assert_eq!(run(&config("{}", true), &question).0.authentic, expected, "{case}");
    }
}

#[test]
fn a_forwarded_name_outside_the_mapping_is_marked_if_it_exists_and_is_never_explained() {
    let config = config(r#"{"unmapped": "Forward"}"#, true);
    for (name, code, shows_unmapped) in
        [("web.h9.svc.own", NoError, true), ("nope.h9.svc.own", NXDomain, false), ("web.shop.svc.own", NoError, false)]
    {
        let answer = ask(&config, name, A);
        assert_eq!((answer.code, answer.shows_unmapped, answer.cause), (code, shows_unmapped, None), "{name}");
    }
}

#[test]
fn without_a_mapping_only_outside_names_are_answered() {
    for (name, kind, code, cause) in [
        ("web.shop.svc.own", A, ServFail, Some(Cause::NoMapping)),
        ("in.example", A, ServFail, Some(Cause::NoMapping)),
        ("1.0.0.10.in-addr.arpa", PTR, NXDomain, Some(Cause::NoMapping)),
        ("www.example", A, NoError, None),
    ] {
        let answer = ask(&config("{}", false), name, kind);
        assert_eq!((answer.code, answer.cause), (code, cause), "{name}");
    }
}

#[test]
fn each_name_that_is_hidden_or_fails_has_its_cause() {
    let stranger = "this is an alias of `web.h9.svc.host`: this workspace has no namespace `h9`";
    let kept = |name| {
        format!(
            "this preview does not take `{name}` from its base: it is in `own`, was just deleted, or is headless with \
             no ready pod"
        )
    };
    let missing = |name| format!("this workspace has no Service `{name}`, or it is headless with no ready pod");
    let cases: [(&str, &str, &str); 24] = [
        ("no namespace", "web.nowhere.svc.own", "this workspace has no namespace `nowhere`"),
        ("in a former zone", "web.nowhere.svc.old", "this workspace has no namespace `nowhere`"),
        ("in the host's zone", "web.shop.svc.host", "this workspace's names end in `own`"),
        ("not shared", "x.flat.svc.own", "this workspace has no Service `x.flat`, and none is shared with it"),
        ("no Service", "nope.shop.svc.own", &missing("nope.shop")),
        ("no Service in the base either", "nope.pay.svc.own", &missing("nope.pay")),
        ("no endpoint", "db-9.db.shop.svc.own", "no Service `db.shop` has such a ready pod or port"),
        ("no pod record", "x.flat.pod.own", "this workspace has no such pod record"),
        ("no form", "www.example.own", "no cluster name has this form"),
        ("a preview's own", "db.pay.svc.own", &kept("db.pay")),
        ("the same by the host's name", "db.mine.svc.own", &kept("db.mine")),
        ("the same without its namespace", "db.gone.svc.own", &kept("db.gone")),
        ("an ExternalName", "peek.shop.svc.own", stranger),
        ("a chain names its end", "chain.shop.svc.own", stranger),
        ("an outside alias", "peek.example", stranger),
        (
            "an alias to a multi-cluster name",
            "export.example",
            "this is an alias of `a.clusterset.local`: multi-cluster names are hidden from this workspace",
        ),
        (
            "a loop",
            "circle.shop.svc.own",
            "this is an alias of `circle.shop.svc.own`: the chain of aliases is too long, or is a loop",
        ),
        (
            "`hosts`",
            "lost.example",
            "`hosts` leads to `web.nowhere.svc.own`: this workspace has no namespace `nowhere`",
        ),
        ("a bad entry of `hosts`", "bad.example", "this name's entry in `hosts` cannot be used"),
        ("the host fails", "failing.shop.svc.own", "the cluster's DNS answered SERVFAIL"),
        ("the check for an alias fails", "unsure.shop.svc.own", "the cluster's DNS answered REFUSED"),
        ("an alias's target fails", "sick.shop.svc.own", "the servers of the stub zone `corp` answered REFUSED"),
        ("an answer", "alias.shop.svc.own", ""),
        ("no outside name", "dead.shop.svc.own", ""),
    ];
    for (case, name, expected) in cases {
        let cause = ask(&config("{}", true), name, A).cause;
        assert_eq!(cause.map(|cause| cause.to_string()).unwrap_or_default(), expected, "{case}");
    }
}

#[test]
fn an_alias_brings_its_targets_additional_records_along_and_each_only_once() {
    let srv = "NoError, far.shop.svc.own. cdn.example., +cdn.example. www.example., +www.example. 192.0.2.1";
    let mx = "NoError, post.shop.svc.own. mx.corp., mx.corp. 1 db.corp., +db.corp. 192.0.2.2";
    check_answers(&[("an SRV", "far.shop.svc.own", SRV, srv), ("an MX", "post.shop.svc.own", MX, mx)]);
}

#[test]
fn eight_aliases_are_followed_and_no_more() {
    let config = config("{}", true);
    assert!(shown(&ask(&config, "hop-8.shop.svc.own", A)).ends_with("web.shop.svc.own. 10.0.0.1"));
    assert_eq!(shown(&ask(&config, "hop-9.shop.svc.own", A)), "NoError, ^own. SOA 5");
}

#[test]
fn what_the_nameserver_makes_up_itself_is_authoritative() {
    let config = config("{}", true);
    for (name, kind) in [("own", SOA), ("own", NS), ("fixed.example", A), ("alias.shop.svc.own", SRV)] {
        assert!(ask(&config, name, kind).authoritative, "{name} {kind}");
    }
    let as_the_upstream_says = ["www.example", "db.corp"].map(|name| ask(&config, name, A).authoritative);
    assert_eq!(as_the_upstream_says, [false, true]);
}

#[test]
fn a_zone_without_a_dns_service_names_its_own_nameserver() {
    let config = crate::rig::config(Settings::default(), &[]);
    assert_eq!(shown(&ask(&config, "cluster.local", NS)), "NoError, cluster.local. ns.dns.cluster.local.");
}

#[test]
fn until_its_settings_have_come_a_nameserver_asks_for_no_outside_name() {
    let config = Config { awaits_settings: true, ..config("{}", false) };
    let (answer, requests) = run(&config, &question("www.example"));
    assert_eq!((answer.code, requests.len()), (ServFail, 0));
}

#[test]
fn an_unlisted_name_is_recorded_whether_it_is_denied_answered_or_fails() {
    for (mode, name, expected) in [
        ("Enforce", "www.example", "NXDomain, ^. SOA 5"),
        ("Audit", "www.example", "NoError, www.example. 192.0.2.1"),
        ("Audit", "sick.corp", "Refused"),
    ] {
        let answer = ask(&config(&format!(r#"{{"outside": {{"mode": "{mode}"}}}}"#), true), name, A);
        assert_eq!(shown(&answer), expected);
        assert_eq!(answer.unlisted.unwrap().name.to_string(), format!("{name}."));
    }
}

#[test]
fn the_first_request_for_a_service_is_never_one_that_the_cache_may_stand_in_for() {
    for (settings, kind) in [("{}", A), ("{}", CNAME), (r#"{"outside": {}}"#, A)] {
        let question = Question { kind, ..question("web.shop.svc.own") };
        let need = resolve(&config(settings, true), &question, &UpstreamReplies::default(), None);
        assert!(!need.unwrap_err().checks_for_alias, "{settings} {kind}");
    }
}

#[test]
fn only_a_pointer_that_an_address_lacks_is_explained_as_a_nameless_address() {
    for (name, kind, cause) in [
        ("6.0.0.10.in-addr.arpa", PTR, Some(Cause::NamelessAddress)),
        ("1.0.0.10.in-addr.arpa", PTR, None),
        ("8.0.0.10.in-addr.arpa", A, None),
        ("www.example", PTR, None),
    ] {
        assert_eq!(ask(&config("{}", true), name, kind).cause, cause, "{name} {kind}");
    }
}

#[test]
fn under_a_list_cluster_names_get_the_same_answers_and_a_missing_one_takes_one_request() {
    let free = config(r#"{"unmapped": "Forward"}"#, true);
    let listed = config(r#"{"unmapped": "Forward", "outside": {"allow": ["cdn.example"]}}"#, true);
    for (name, kind) in
        [("web.shop.svc.own", A), ("web.h9.svc.own", A), ("alias.shop.svc.own", SRV), ("far.shop.svc.own", SRV)]
    {
        assert_eq!(shown(&ask(&listed, name, kind)), shown(&ask(&free, name, kind)), "{name} {kind}");
    }
    let (answer, requests) = run(&listed, &question("nope.shop.svc.own"));
    assert_eq!((answer.code, requests.len()), (NXDomain, 1));
}

#[test]
fn replies_know_their_size_and_which_of_them_is_the_newest() {
    let requests = [A, AAAA].map(|kind| Request::new(&question("www.example").name, kind, Dnssec::default()));
    let mut replies = UpstreamReplies::default();
    requests.iter().for_each(|request| replies.add_empty(request, NoError));
    assert!(!replies.is_empty());
    assert_eq!(replies.bytes(), 2 * requests[0].empty_reply(NoError).len());
    assert_eq!(requests.each_ref().map(|request| replies.find(request).unwrap().1), [false, true]);
}
