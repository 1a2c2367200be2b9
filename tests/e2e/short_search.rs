//! `search: Short`, with the resolvers that real programs have.

use std::{collections::BTreeSet, net::IpAddr};

use workspace_dns_tests::*;

/// Each library's name, and the command that prints the addresses of the name `NAME`.
type Library = (&'static str, &'static str);

const GLIBC: Library = ("glibc", "getent ahosts NAME");
/// kubectl is built with Go's own resolver, and says what it has found before it connects.
const GO: Library = ("go", "kubectl -v 9 --request-timeout 1s -s http://NAME:9 get --raw / 2>&1 | grep 'DNS Lookup'");
const MUSL: Library = ("musl", "/resolvers/musl NAME");
const C_ARES: Library = ("c-ares", "/resolvers/c-ares NAME");

/// What a pod types, and whether that has an address.
const NAMES: [(&str, bool); 9] = [
    ("www.example.com", true),
    ("dual.example.com", true),
    ("web", true),
    ("db.data", true),
    ("vendor", true),
    ("pay.example", true),
    ("db-0.db", false),
    ("denied.example.org", false),
    ("missing.example.com", false),
];

fn addresses(pod: &Client, (_, command): Library, name: &str) -> BTreeSet<IpAddr> {
    let printed = pod.exec(&command.replace("NAME", name)).out;
    printed.split([' ', '\n', '"']).filter_map(|word| word.parse().ok()).collect()
}

fn ends_where_full_does_in_one_round(libraries: &[Library], folder: Option<String>) {
    let release = Release::install("short", json!({"manager": {"replicas": 1}, "defaults": {"search": "Short"}}));
    let settings =
        json!({"hosts": {"pay.example": "web.shop"}, "outside": {"allow": ["*.example.com"]}, "queryLog": "All"});
    release.configure("a", settings);
    let [shop, data] = ["shop", "data"].map(|name| release.join("a", name));
    let vendor = object(
        "Service",
        &shop,
        "vendor",
        json!({"spec": {"type": "ExternalName", "externalName": "www.example.com"}}),
    );
    host().apply(json!([service(&shop, "web"), service(&data, "db"), vendor]));
    release.await_gate("a", &data);
    let start = |name: &str, own_domains: &[&str]| {
        let mut pod = pod(&shop, name, "");
        pod["spec"]["dnsConfig"] = json!({"searches": own_domains});
        if let Some(folder) = &folder {
            pod["spec"]["volumes"] = json!([{"name": "resolvers", "hostPath": {"path": folder}}]);
            pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "resolvers", "mountPath": "/resolvers"}]);
        }
        Client::create(pod)
    };
    // A pod with a search domain of its own walks its path itself, and only it finds the names in that domain.
    let full = start("full", &["example.com"]);
    assert_eq!(full.resolve("www"), "192.0.2.80");

    for library in libraries {
        let short = start(library.0, &[]);
        let log = || {
            let log = release.kubectl().ok("logs -l app.kubernetes.io/name=dns-server --tail=-1");
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            Vec::from_iter(lines.filter(|line| line["pod"] == library.0).map(|line| text(&line["name"])))
        };
        for (name, has_address) in NAMES {
            let found = addresses(&short, *library, name);
            assert_eq!(found, addresses(&full, *library, name), "{} {name}", library.0);
            assert_eq!(!found.is_empty(), has_address, "{} {name}", library.0);
        }
        // One round is one line for each IP family, under the name as it was typed.
        let in_one_round =
            Vec::from_iter(NAMES[..6].iter().flat_map(|(name, _)| [format!("{name}."), format!("{name}.")]));
        assert_eq!(
            until(log, |names| names.len() > in_one_round.len())[..in_one_round.len()],
            in_one_round,
            "{}",
            library.0
        );
    }
    let counted = release.manager("lookups a --top 100").ok();
    assert!(counted.contains("dual.example.com ") && !counted.contains("short-search"), "{counted}");
    let explained = release.manager("explain a www.example.com --from shop").ok();
    assert!(explained.contains("in one round") && explained.contains("CNAME www.example.com."), "{explained}");

    // A running pod keeps its search path.
    release.configure("a", json!({"search": "Full"}));
    let first = Client::running(&shop, libraries[0].0);
    becomes("NXDOMAIN", || first.status_of("web.shop.short-search.cluster.local"));
    assert_eq!(addresses(&first, libraries[0], "web"), [address_of(&shop, "web").parse().unwrap()].into());
}

#[test]
fn glibc_and_go_end_where_they_would_have_in_one_round() {
    ends_where_full_does_in_one_round(&[GLIBC, GO], None);
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn musl_and_c_ares_end_where_they_would_have_in_one_round() {
    let programs = sh("scripts/tools resolvers").ok();
    ends_where_full_does_in_one_round(&[MUSL, C_ARES], Some(format!("{programs}/resolvers")));
}
