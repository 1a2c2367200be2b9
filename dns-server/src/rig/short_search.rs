//! Under `search: Short` a resolver ends at the same addresses as under `Full`, and no other name leaves the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use dns_mapping::Settings;
use hickory_proto::{
    op::{Message, Query as Question, ResponseCode},
    rr::{
        Name, RData, Record,
        RecordType::{self, A, AAAA},
    },
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{Sent, config, decode, received, record, tenant};
use crate::{tenant::Tenant, wire::Packet};

/// A preview, whose `shop` is its base's but for `web`, which it has, and `db`, which it lists in `own`.
const MAPPING: [(&str, &str); 5] =
    [("shop", "base"), ("web.shop", "web.h1"), ("db.shop", "db.h1"), ("data", "h2"), ("com", "h3")];
const SETTINGS: &str = r#"{"zone": "own", "formerZones": ["old"], "hosts": {"pay.example": ["web.shop"]}}"#;
const LISTS: [&str; 3] =
    ["null", r#"{"allow": ["www.example.com", "*.node"]}"#, r#"{"allow": ["example.com"], "mode": "Audit"}"#];
/// What pods type.
const TYPED: [&str; 12] = [
    "web",
    "db",
    "cache",
    "db-0.db",
    "db.data",
    "data",
    "example.com",
    "www.example.com",
    "pay.example",
    "web.shop.svc.own",
    "web.h1.svc.host",
    "a.shop.short-search",
];
/// What the host's DNS may know.
const NAMES: [&str; 16] = [
    "web.h1.svc.host.",
    "db.h1.svc.host.",
    "db.base.svc.host.",
    "cache.base.svc.host.",
    "db-0.db.h1.svc.host.",
    "db.h2.svc.host.",
    "example.h3.svc.host.",
    "www.example.h3.svc.host.",
    "example.com.",
    "www.example.com.",
    "www.example.com.node.",
    "cache.node.",
    "db.data.",
    "db-0.db.",
    "data.",
    "pay.example.",
];

#[derive(Clone, Copy, Debug)]
enum Entry {
    V4,
    V6,
    Both,
    NoAddress,
    /// Its server says NXDOMAIN for AAAA, as only servers outside the cluster do.
    V4OnBrokenServer,
    Fails,
    Alias(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Library {
    /// It goes on after any reply without records, and gives up on an alias that leads to no address.
    Glibc,
    /// It goes on only after NXDOMAIN, for either family.
    Musl,
    /// It goes on after any reply without an address, as c-ares does.
    Go,
}

struct World {
    names: BTreeMap<&'static str, Entry>,
    tenant: Tenant<()>,
    asked_outside: BTreeSet<String>,
}

impl World {
    fn upstream(&mut self, name: &str, kind: RecordType) -> Message {
        let is_outside = !name.ends_with(".host.");
        if is_outside {
            self.asked_outside.insert(name.into());
        }
        let mut reply = Message::query();
        let number = NAMES.iter().position(|known| *known == name).unwrap_or_default();
        let address = |text: String| {
            Record::from_rdata(name.parse().unwrap(), 30, text.parse::<std::net::IpAddr>().unwrap().into())
        };
        match (self.names.get(name), kind) {
            (None, _) => reply.metadata.response_code = ResponseCode::NXDomain,
            (Some(Entry::V4OnBrokenServer), AAAA) if is_outside => {
                reply.metadata.response_code = ResponseCode::NXDomain
            }
            (Some(Entry::Fails), _) => reply.metadata.response_code = ResponseCode::ServFail,
            (Some(Entry::V4 | Entry::Both | Entry::V4OnBrokenServer), A) => {
                reply.answers.push(address(format!("10.0.0.{number}")))
            }
            (Some(Entry::V6 | Entry::Both), AAAA) => reply.answers.push(address(format!("fd00::{number}"))),
            (Some(Entry::Alias(target)), _) => reply.answers.push(record(&format!("{name} 30 CNAME {target}"))),
            _ => {}
        }
        reply
    }

    fn ask(&mut self, name: &str, kind: RecordType) -> Message {
        let packet =
            Message::query().add_query(Question::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap();
        let Packet::Query(query) = decode(&packet) else { panic!("{name} {kind}") };
        let mut sent = Sent::default();
        let now = Instant::now();
        self.tenant.query((), query, now, &mut sent);
        while let Some((key, need)) = sent.asks.pop_front() {
            let asked = Message::from_vec(&need.request.with_id([0; 2])).unwrap().queries.remove(0);
            let reply = self.upstream(&asked.name.to_ascii(), asked.query_type);
            self.tenant.exchanged(key, received(&need.request, &reply), now, &mut sent);
        }
        Message::from_vec(&sent.replies[0].0).unwrap()
    }

    /// The addresses that a resolver ends at, and how many rounds that took.
    fn look_up(&mut self, library: Library, kinds: &[RecordType], typed: &str, path: &[String]) -> (Vec<RData>, usize) {
        let names = path.iter().map(|domain| format!("{typed}.{domain}.")).chain([format!("{typed}.")]);
        for (earlier, name) in names.enumerate() {
            let replies = Vec::from_iter(kinds.iter().map(|kind| self.ask(&name, *kind)));
            let successes = || replies.iter().filter(|reply| reply.response_code == ResponseCode::NoError);
            let records = Vec::from_iter(successes().flat_map(|reply| &reply.answers));
            let addresses = records.iter().filter(|record| record.record_type().is_ip_addr());
            let addresses = Vec::from_iter(addresses.map(|record| record.data.clone()));
            let first_error =
                replies.iter().map(|reply| reply.response_code).find(|code| *code != ResponseCode::NoError);
            match (library, first_error) {
                (Library::Musl, Some(ResponseCode::NXDomain)) => {}
                (Library::Musl, Some(_)) => return (Vec::new(), earlier + 1),
                (Library::Glibc, _) if records.is_empty() => {}
                (Library::Go, _) if addresses.is_empty() => {}
                _ => return (addresses, earlier + 1),
            }
        }
        (Vec::new(), path.len() + 1)
    }
}

fn world(names: BTreeMap<&'static str, Entry>, list: &str, node_searches: &[&str]) -> World {
    let mut json: serde_json::Value = serde_json::from_str(SETTINGS).unwrap();
    json["outside"] = serde_json::from_str(list).unwrap();
    json["shortSearch"] = serde_json::json!({"label": "short-search", "nodes": node_searches});
    let settings = Settings::default().with_json(&json.to_string()).unwrap();
    World { names, tenant: tenant(config(settings, &MAPPING)), asked_outside: BTreeSet::new() }
}

fn short_path(zone: &str, node_searches: &[&str]) -> Vec<String> {
    let in_zone = ["shop.short-search.", "shop.svc.", "svc.", ""].map(|start| format!("{start}{zone}"));
    in_zone.into_iter().chain(node_searches.iter().map(|domain| (*domain).to_owned())).collect()
}

fn any_entry() -> impl Strategy<Value = Entry> {
    use Entry::*;
    let aliases = [Alias("db.data.svc.own."), Alias("www.example.com."), Alias("gone.shop.svc.own.")];
    select([&[V4, V4, V6, Both, NoAddress, V4OnBrokenServer, Fails][..], &aliases].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(25),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn short_ends_where_full_does_and_sends_no_other_name_outside(
        names in prop::collection::btree_map(select(&NAMES[..]), any_entry(), 0..14),
        list in select(&LISTS[..]),
        node_searches in select(vec![&[][..], &["node"]]),
        zone in "own|old",
        library in select(&[Library::Glibc, Library::Musl, Library::Go][..]),
        kinds in select(vec![&[A, AAAA][..], &[A, AAAA], &[A], &[AAAA]]),
    ) {
        let path = short_path(&zone, node_searches);
        let mut full = world(names.clone(), list, node_searches);
        let mut short = world(names, list, node_searches);
        for typed in TYPED {
            let (expected, _) = full.look_up(library, kinds, typed, &path[1..]);
            let (found, _) = short.look_up(library, kinds, typed, &path);
            prop_assert_eq!(found, expected, "{}", typed);
            prop_assert!(short.asked_outside.is_subset(&full.asked_outside), "{typed}: {:?}", short.asked_outside);
        }
    }
}

#[test]
fn a_name_that_has_an_address_takes_one_round() {
    let names = ["web.h1.svc.host.", "cache.base.svc.host.", "db.h2.svc.host.", "example.com.", "www.example.com."];
    let mut world = world(names.map(|name| (name, Entry::V4)).into(), "null", &["node"]);
    for typed in ["web", "cache", "db.data", "example.com", "www.example.com", "pay.example", "web.shop.svc.own"] {
        for library in [Library::Glibc, Library::Musl, Library::Go] {
            let (addresses, rounds) = world.look_up(library, &[A, AAAA], typed, &short_path("own", &["node"]));
            assert_eq!((addresses.len(), rounds), (1, 1), "{typed} {library:?}");
        }
    }
}

#[test]
fn the_alias_lasts_no_longer_than_a_cluster_name_that_was_passed_over_stays_missing() {
    let mut world = world([("example.com.", Entry::V4), ("a.example.net.", Entry::V4)].into(), "null", &[]);
    let mut ttl = |typed: &str| world.ask(&format!("{typed}.shop.short-search.own."), A).answers[0].ttl;
    assert_eq!([ttl("example.com"), ttl("a.example.net")], [5, 30]);
}
