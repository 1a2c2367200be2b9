//! No part of a denied name leaves the cluster, whatever is asked and wherever aliases lead.
//!
//! Each name that must stay inside has the label `secret`, or is the reverse name of an address outside 10.0.0.0/8. The
//! host here looks an ExternalName's target up by itself as CoreDNS does, so that counts as leaving too.

use std::time::Instant;

use dns_mapping::Settings;
use hickory_proto::{
    op::{Message, Query as Question, ResponseCode},
    rr::{Name, RecordType},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{Sent, config, decode, received, record, tenant};
use crate::{tenant::Tenant, wire::Packet};

const SETTINGS: &str = r#"{
    "zone": "own", "formerZones": ["old"], "networks": ["10.0.0.0/8"],
    "stubZones": {"corp": ["192.0.2.53"], "2.0.192.in-addr.arpa": ["192.0.2.53"]},
    "hosts": {"mock.example": ["x0.shop"]}
}"#;
const LIST: &str = r#"{"outside": {"allow": ["listed.example", "*.open.example", "db.corp"]}}"#;
const ROOT_STUB: &str = r#"{"stubZones": {".": ["192.0.2.53"], "corp": ["192.0.2.54"]}}"#;

/// What may be asked, and where the host's ExternalNames `x0` to `x2` and the listed names may lead.
const NAMES: [&str; 21] = [
    "secret.example.",
    "secret.listed.example.",
    "listed.example.secret.",
    "secret.corp.",
    "open.example.secret.corp.",
    "1.2.0.192.in-addr.arpa.",
    "1.100.51.198.in-addr.arpa.",
    "secret.1.0.0.10.in-addr.arpa.",
    "1.0.0.10.in-addr.arpa.",
    "listed.example.",
    "a.open.example.",
    "db.corp.",
    "mock.example.",
    "x0.shop.svc.own.",
    "x1.shop.svc.own.",
    "x2.shop.svc.old.",
    "x1.h1.svc.host.",
    "x2.h1.svc.host.",
    "_http._tcp.x0.shop.svc.own.",
    "any.shop.svc.own.",
    "web.shop.svc.own.",
];
/// A, NS, CNAME, SOA, PTR, MX, TXT, AAAA, SRV, HTTPS and ANY.
const TYPES: [u16; 11] = [1, 2, 5, 6, 12, 15, 16, 28, 33, 65, 255];

fn is_denied(name: &str) -> bool {
    name.contains("secret") || (name.ends_with("in-addr.arpa.") && !name.ends_with(".10.in-addr.arpa."))
}

/// The host's DNS and every stub server, with the names that have left the cluster.
struct World {
    external_names: [&'static str; 3],
    /// Where the owner of the listed names leads them, if that is into the cluster.
    listed_alias: &'static str,
    left: Vec<String>,
}

impl World {
    fn reply(&mut self, name: &str, kind: RecordType, depth: usize) -> Message {
        let mut reply = Message::query();
        if !name.ends_with(".host.") {
            self.left.push(name.into());
            let line = if self.listed_alias.contains(".svc.") {
                format!("CNAME {}", self.listed_alias)
            } else {
                "A 192.0.2.1".into()
            };
            reply.answers.push(record(&format!("{name} 30 {line}")));
            return reply;
        }
        let is_wildcard = name.starts_with("*.") || name.starts_with("any.");
        let all = self.external_names.into_iter().enumerate();
        for (_, target) in all.filter(|(number, _)| is_wildcard || name.contains(&format!("x{number}.h1."))) {
            reply.answers.push(record(&format!("{name} 30 CNAME {target}")));
            if kind != RecordType::CNAME && depth < 4 {
                let mut chased = self.reply(target, kind, depth + 1);
                reply.answers.append(&mut chased.answers);
            }
        }
        reply
    }

    fn ask(&mut self, tenant: &mut Tenant<()>, name: &str, kind: RecordType) -> ResponseCode {
        let packet =
            Message::query().add_query(Question::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap();
        let Packet::Query(query) = decode(&packet) else { panic!("{name} {kind}") };
        let mut sent = Sent::default();
        let now = Instant::now();
        tenant.query((), query, now, &mut sent);
        while let Some((key, need)) = sent.asks.pop_front() {
            let asked = Message::from_vec(&need.request.with_id([0; 2])).unwrap().queries.remove(0);
            let reply = self.reply(&asked.name.to_ascii(), asked.query_type, 0);
            tenant.exchanged(key, received(&need.request, &reply), now, &mut sent);
        }
        Message::from_vec(&sent.replies[0].0).unwrap().response_code
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(23), ..ProptestConfig::default() })]

    #[test]
    fn no_denied_name_leaves_and_none_is_answered_from_the_cache_of_before_the_list(
        external_names in prop::array::uniform3(select(&NAMES[..])),
        listed_alias in select(&NAMES[..]),
        questions in prop::collection::vec((select(&NAMES[..]), select(&TYPES[..])), 1..8),
        has_root_stub: bool,
        was_open: bool,
    ) {
        let open = Settings::default().with_json(SETTINGS).unwrap();
        let open = if has_root_stub { open.with_json(ROOT_STUB).unwrap() } else { open };
        let closed = open.clone().with_json(LIST).unwrap();

        let mut world = World { external_names, listed_alias, left: Vec::new() };
        let mut tenant = tenant(config(open, &[("shop", "h1")]));
        for (name, kind) in questions.iter().filter(|_| was_open) {
            world.ask(&mut tenant, name, (*kind).into());
        }
        world.left.clear();
        tenant.configure(config(closed, &[("shop", "h1")]));
        for (name, kind) in questions {
            let code = world.ask(&mut tenant, name, kind.into());
            prop_assert!(!is_denied(name) || code == ResponseCode::NXDomain, "{name} {kind} gets {code}");
        }
        prop_assert!(!world.left.iter().any(|name| is_denied(name)), "{:?}", world.left);
    }
}
