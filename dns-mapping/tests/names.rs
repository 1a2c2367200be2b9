//! Tables and properties of the mapping, in both directions.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use dns_mapping::*;
use hickory_proto::rr::Name;
use proptest::{prelude::*, test_runner::RngSeed};

const ENTRIES: [(&str, &str); 7] = [
    ("shop", "h1"),
    ("store", "h1"),
    ("moved.shop", "moved-x.h3"),
    ("api.flat", "api-x.h3"),
    ("h2", "h4"),
    ("data", "h2"),
    ("front.edge", "web.h1"),
];

fn view(zone: &str, unmapped: Unmapped) -> View {
    View {
        mapping: Mapping::parse(ENTRIES).0,
        zone: zone.parse().unwrap(),
        host_zone: "host".parse().unwrap(),
        unmapped,
        ..View::default()
    }
}

fn route(view: &View, name: &str) -> String {
    match view.route(&name.parse().unwrap()) {
        Route::Cluster(lookup) => lookup.host_name.to_string(),
        Route::Local(local, _) => format!("{local:?}"),
        Route::Outside => "Outside".into(),
    }
}

#[test]
fn names_take_the_route_of_the_answer_table() {
    let view = view("host", Unmapped::Hide);
    for (name, expected) in [
        ("web.shop.svc.host", "web.h1.svc.host."),
        ("WeB.ShOp.SvC.HoSt", "web.h1.svc.host."),
        ("db-0.db.shop.svc.host", "db-0.db.h1.svc.host."),
        ("_http._tcp.api.flat.svc.host", "_http._tcp.api-x.h3.svc.host."),
        ("moved.shop.svc.host", "moved-x.h3.svc.host."),
        ("1-2-3-4.shop.pod.host", "1-2-3-4.h1.pod.host."),
        ("1-2-3-4.flat.pod.host", "Pod(1.2.3.4)"),
        ("fd00--1.flat.pod.host", "Pod(fd00::1)"),
        ("1-2-3-4.h3.pod.host", "Hidden"),
        ("web.h1.svc.host", "web.h1.svc.host."),
        ("api-x.h3.svc.host", "api-x.h3.svc.host."),
        ("neighbour.h3.svc.host", "Hidden"),
        // A workspace name wins a clash, and entries never chain.
        ("web.h2.svc.host", "web.h4.svc.host."),
        ("web.data.svc.host", "web.h2.svc.host."),
        ("other.flat.svc.host", "Hidden"),
        ("flat.svc.host", "Empty"),
        ("h3.svc.host", "Empty"),
        ("shop.pod.host", "Empty"),
        ("stranger.svc.host", "Hidden"),
        ("svc.host", "Empty"),
        ("host", "Apex"),
        ("dns-version.host", "Version"),
        ("ns.dns.host", "Nameserver"),
        ("*.shop.svc.host", "Impossible"),
        ("a.b.c.web.shop.svc.host", "Impossible"),
        ("www.example.com.host", "Impossible"),
        ("web.shop.svc.ghost", "Outside"),
    ] {
        assert_eq!(route(&view, name), expected, "{name}");
    }
}

#[test]
fn with_a_zone_of_its_own_the_host_zone_holds_only_host_names() {
    for zone in ["own", "own.host"] {
        let view = view(zone, Unmapped::Hide);
        assert_eq!(route(&view, &format!("web.shop.svc.{zone}")), "web.h1.svc.host.");
        assert_eq!(route(&view, &format!("web.h1.svc.{zone}")), "web.h1.svc.host.");
        assert_eq!(route(&view, "web.shop.svc.host"), "Hidden");
        assert_eq!(route(&view, "web.h2.svc.host"), "web.h2.svc.host.");
    }
}

#[test]
fn forwarding_unmapped_names_leaves_mapped_ones_alone() {
    let view = view("own", Unmapped::Forward);
    assert_eq!(route(&view, "*.*.svc.host"), "Impossible");
    assert_eq!(route(&view, "web.stranger.svc.own"), "web.stranger.svc.host.");
    assert_eq!(route(&view, "web.shop.svc.own"), "web.h1.svc.host.");
}

#[test]
fn a_label_that_holds_a_dot_is_not_two_labels() {
    let view = view("host", Unmapped::Hide);
    let name = Name::from_labels([b"api.flat".as_slice(), b"svc", b"host"]).unwrap();
    assert!(matches!(view.route(&WorkspaceName::new(&name)), Route::Local(Local::Hidden, _)));
}

#[test]
fn mapping_back_prefers_the_question_then_a_service_then_a_namespace() {
    let view = view("host", Unmapped::Hide);
    for (host, asked, expected) in [
        ("web.h1", Some("web.store"), Some("web.store")),
        ("web.h1", Some("web.h1"), Some("web.h1")),
        ("web.h1", None, Some("front.edge")),
        ("db-0.db.h1", None, Some("db-0.db.shop")),
        ("moved.h1", None, Some("moved.store")),
        ("web.h2", Some("web.shop"), Some("web.data")),
        ("neighbour.h3", Some("api.flat"), None),
        ("web.stranger", Some("web.h1"), None),
    ] {
        let lookup = asked.map(|asked| match view.route(&format!("{asked}.svc.host").parse().unwrap()) {
            Route::Cluster(lookup) => lookup,
            other => panic!("{other:?}"),
        });
        let back = view.map_back(&format!("{host}.svc.host").parse().unwrap(), lookup.as_ref());
        assert_eq!(back.map(|name| name.to_string()), expected.map(|name| format!("{name}.svc.host.")), "{host}");
    }
}

#[test]
fn bad_entries_are_skipped_with_their_reason() {
    let long = "x".repeat(64);
    let pairs = [
        ("Shop", " H1 "),
        ("shop", "h1"),
        ("a_b", "h"),
        ("a.b", "h"),
        ("w", "any"),
        ("d", "1"),
        ("D", "2"),
        (&long, "h"),
        ("a.b.c", "a.b"),
    ];
    let (mapping, rejected) = Mapping::parse(pairs);
    assert_eq!(mapping, Mapping::parse([("shop", "h1")]).0);
    let reasons: Vec<_> = rejected.iter().map(|rejected| &rejected.reason).collect();
    use EntryError::*;
    assert!(matches!(reasons[..], [Key(_), Mismatch, Wildcard, Key(_), Key(_), Ambiguous]), "{rejected:?}");
}

#[test]
fn the_digest_is_the_same_in_every_release() {
    assert_eq!(Mapping::default().digest(), "cbf29ce484222325");
    assert_eq!(Mapping::parse([("shop", "h1")]).0.digest(), "39fca7a7cad96444");
}

#[test]
fn server_addresses_default_to_port_53() {
    for (text, expected) in
        [("192.0.2.1", "192.0.2.1:53"), ("::1", "[::1]:53"), ("[::1]", "[::1]:53"), ("[::1]:5", "[::1]:5")]
    {
        assert_eq!(parse_server(text).unwrap().to_string(), expected);
    }
    assert!(parse_server("dns.example").is_err() && parse_server("192.0.2.1:0").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn the_host_is_asked_only_for_what_an_entry_covers_and_the_name_maps_back(
        pairs in prop::collection::vec(("([ab]\\.)?[abcd]", "([ab]\\.)?[abcd]"), 0..8),
        name in "(x\\.)?[ab]\\.[abcd]\\.svc\\.(own|host)",
        zone in "own|host",
    ) {
        let view = View { mapping: Mapping::parse(pairs).0, ..view(&zone, Unmapped::Hide) };
        let name: WorkspaceName = name.parse().unwrap();
        if let Route::Cluster(lookup) = view.route(&name) {
            let (namespace, service) = view.service_of(&lookup.host_name).unwrap();
            let hosts = [namespace.to_owned(), format!("{service}.{namespace}")];
            let covers = |entry: &Entry| hosts.contains(&entry.host().to_string());
            prop_assert!(view.mapping.entries().iter().any(covers));
            prop_assert_eq!(view.map_back(&lookup.host_name, Some(&lookup)), Some(name));
        }
    }
}

#[test]
fn a_previews_own_host_namespace_leads_to_its_own_services_and_else_to_the_bases() {
    let mut view = view("host", Unmapped::Hide);
    view.mapping = Mapping::parse([("shop", "base"), ("web.shop", "web.own")]).0.with_own_namespaces("shop=own,,x=");
    for (name, expected) in [
        ("web.shop.svc.host", "web.own.svc.host."),
        ("web.own.svc.host", "web.own.svc.host."),
        ("db.shop.svc.host", "db.base.svc.host."),
        ("db-0.db.own.svc.host", "db-0.db.base.svc.host."),
        ("10-0-0-1.shop.pod.host", "Pod(10.0.0.1)"),
        ("10-0-0-1.own.pod.host", "Pod(10.0.0.1)"),
        ("own.svc.host", "Empty"),
    ] {
        assert_eq!(route(&view, name), expected, "{name}");
    }
    let back = |name: &str| view.map_back(&name.parse().unwrap(), None).map(|name| name.to_string());
    assert_eq!(back("web.own.svc.host").unwrap(), "web.shop.svc.host.");
    assert_eq!(back("db.base.svc.host").unwrap(), "db.shop.svc.host.");
    assert_eq!(back("web.base.svc.host"), None, "the preview has replaced it");
}

#[test]
fn a_zone_is_labels_of_letters_digits_and_hyphens_and_at_most_128_characters() {
    let of_length = |length: usize| format!("{}.{}.{}", "a".repeat(63), "b".repeat(62), "c".repeat(length - 127));
    for (text, is_zone) in [(of_length(128), true), (of_length(129), false), ("a_b.c".into(), false)] {
        assert_eq!(text.parse::<Zone>().is_ok(), is_zone, "{text}");
    }
}

#[test]
fn the_zone_of_multi_cluster_services_is_hidden_unless_it_is_forwarded_or_the_workspaces_own() {
    for (zone, unmapped, name, hidden) in [
        ("own", Unmapped::Hide, "web.shop.svc.clusterset.local.", Some("clusterset.local")),
        ("own", Unmapped::Hide, "example.com.", None),
        ("own", Unmapped::Forward, "web.shop.svc.clusterset.local.", None),
        ("clusterset.local", Unmapped::Hide, "web.shop.svc.clusterset.local.", None),
    ] {
        let found = view(zone, unmapped).hidden_zone(&name.parse().unwrap());
        assert_eq!(found.map(Zone::to_string).as_deref(), hidden, "{zone} {unmapped:?} {name}");
    }
}

#[test]
fn a_form_of_the_hosts_own_is_forwarded_only_in_the_hosts_zone_and_never_with_a_wildcard() {
    let view = view("own", Unmapped::Forward);
    for (name, expected) in [("a.b.host", "a.b.host."), ("a.b.own", "Impossible"), ("*.b.host", "Impossible")] {
        assert_eq!(route(&view, name), expected, "{name}");
    }
}

#[test]
fn entries_patterns_and_stub_servers_read_back_as_they_were_given() {
    assert_eq!(Entry::new("shop", "h1").unwrap().to_string(), "shop: h1");
    assert_eq!("*.example".parse::<HostPattern>().unwrap().name().to_string(), "*.example.");
    let stub = parse_stub_zone("corp=192.0.2.1").unwrap();
    let settings = Settings::new(Zone::default(), Unmapped::Hide, [stub.clone()]);
    assert_eq!(Vec::from_iter(settings.stub_servers()), [(&stub.0, stub.1.address)]);
}

#[test]
fn nothing_in_a_hidden_namespace_has_its_host_name_although_unmapped_names_are_forwarded() {
    let mapping = Mapping::parse([("web.shop", "web-x.vc")]).0;
    let view = View { mapping, hidden_namespaces: ["vc".to_owned()].into(), ..view("host", Unmapped::Forward) };
    for name in ["web-x.vc.svc.host", "etcd.vc.svc.host", "vc.svc.host", "1-2-3-4.vc.pod.host"] {
        assert_eq!(route(&view, name), "Hidden", "{name}");
    }
    assert_eq!(route(&view, "web.shop.svc.host"), "web-x.vc.svc.host.");
    assert_eq!(route(&view, "web.other.svc.host"), "web.other.svc.host.");
}
