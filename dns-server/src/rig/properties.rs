//! What holds for any packet and any upstream.

use hickory_proto::{
    op::{Edns, Message, OpCode, Query, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{exercise, exercise_upstream_packet};
use crate::{
    answer::{Dnssec, Question},
    wire,
};

pub(crate) fn question(name: &str) -> Question {
    Question { name: name.parse().unwrap(), kind: RecordType::A, dnssec: Dnssec::default() }
}

/// `OWNER TTL TYPE DATA`, where an SOA's data is its minimum.
pub(crate) fn record(line: &str) -> Record {
    let name = |text| Name::from_ascii(text).unwrap();
    let [owner, ttl, kind, data] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let data = match kind {
        "A" => RData::A(data.parse().unwrap()),
        "CNAME" => RData::CNAME(rdata::CNAME(name(data))),
        "MX" => RData::MX(rdata::MX::new(1, name(data))),
        "NS" => RData::NS(rdata::NS(name(data))),
        "PTR" => RData::PTR(rdata::PTR(name(data))),
        "SRV" => RData::SRV(rdata::SRV::new(0, 100, 80, name(data))),
        "ANAME" => RData::ANAME(rdata::ANAME(name(data))),
        "SVCB" => RData::SVCB(rdata::SVCB::new(1, name(data), Vec::new())),
        "HTTPS" => RData::HTTPS(rdata::HTTPS(rdata::SVCB::new(1, name(data), Vec::new()))),
        "NAPTR" => RData::NAPTR(rdata::NAPTR::new(1, 1, [].into(), [].into(), [].into(), name(data))),
        "SOA-OF" => RData::SOA(rdata::SOA::new(name(data), Name::root(), 1, 1, 1, 1, 1)),
        _ => RData::SOA(rdata::SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, data.parse().unwrap())),
    };
    Record::from_rdata(name(owner), ttl.parse().unwrap(), data)
}

/// Only the names with `secret` in them are outside the mapping, and only they have this address.
const SECRET_ADDRESS: &str = "10.6.6.6";
const NAMES: [&str; 13] = [
    "web.shop.svc.host.",
    "web.shop.svc.own.",
    "api.flat.svc.own.",
    "web.h1.svc.host.",
    "WEB.h1.svc.Host.",
    "db-0.db.h1.svc.host.",
    "api-x.h3.svc.host.",
    "secret.h3.svc.host.",
    "web.secret.svc.host.",
    "1-2-3-4.secret.pod.HOST.",
    "www.example.",
    "cdn.example.",
    "1.0.0.10.in-addr.arpa.",
];

fn any_record() -> impl Strategy<Value = Record> {
    let kinds = select(&["A", "A", "A", "CNAME", "MX", "NS", "PTR", "SRV", "SOA"][..]);
    (select(&NAMES[..]), 1..90u32, kinds, select(&NAMES[..]), any::<u8>()).prop_map(
        |(owner, ttl, kind, target, number)| {
            let data = match kind {
                "A" if owner.contains("secret") => SECRET_ADDRESS.to_owned(),
                "A" => format!("10.0.0.{number}"),
                "SOA" => number.to_string(),
                _ => target.to_owned(),
            };
            record(&format!("{owner} {ttl} {kind} {data}"))
        },
    )
}

fn any_reply() -> impl Strategy<Value = Message> {
    let section = |most| prop::collection::vec(any_record(), 0..most);
    let codes = select(&[0, 0, 0, 0, 2, 3, 5][..]);
    (codes, section(24), section(3), section(4), any::<bool>()).prop_map(
        |(code, answers, authorities, additionals, flag)| {
            let mut reply = Message::error_msg(0, OpCode::Query, ResponseCode::from_low(code));
            reply.metadata.authoritative = flag;
            reply.metadata.authentic_data = flag;
            reply.answers = answers;
            reply.authorities = authorities;
            reply.additionals = additionals;
            reply
        },
    )
}

fn any_query() -> impl Strategy<Value = Message> {
    use RecordType::*;
    let kinds = select(&[A, A, A, AAAA, SRV, PTR, CNAME, MX, ANY][..]);
    let edns = prop::option::of((0..5000u16, any::<bool>()));
    (select(&NAMES[..]), kinds, any::<u16>(), any::<[bool; 3]>(), edns).prop_map(
        |(name, kind, id, [rd, cd, ad], edns)| {
            let mut query = Message::query();
            let metadata = &mut query.metadata;
            metadata.id = id;
            metadata.recursion_desired = rd;
            metadata.checking_disabled = cd;
            metadata.authentic_data = ad;
            query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
            if let Some((payload, ok)) = edns {
                query.edns.insert(Edns::new()).set_max_payload(payload).set_dnssec_ok(ok);
            }
            query
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1500)
    })]

    #[test]
    fn any_packet_is_read_as_hickory_reads_it_and_answered_as_hickory_would_encode_it(
        replies in prop::collection::vec(any_reply(), 1..3),
        query in any_query(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..2),
        tail in prop::option::weighted(0.1, any::<u8>()),
        age in 0..6u8,
    ) {
        let mut packet = query.to_vec().unwrap();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut packet) = byte);
        packet.extend(tail);
        exercise("own", &replies, &packet, age);
    }

    #[test]
    fn an_upstreams_packet_is_taken_only_as_the_reply_to_its_own_question(
        mut reply in any_reply(),
        query in any_query(),
        damage in prop::collection::vec((0..60usize, any::<u8>()), 0..3),
        length in 0..400usize,
    ) {
        reply.queries = query.queries.clone();
        let mut packet = reply.to_vec().unwrap();
        damage.into_iter().for_each(|(at, byte)| _ = packet.get_mut(at).map(|old| *old = byte));
        packet.truncate(length);
        exercise_upstream_packet(&query.to_vec().unwrap(), &packet);
    }

    #[test]
    fn no_reply_carries_a_host_record_that_the_mapping_does_not_cover(
        replies in prop::collection::vec(any_reply(), 1..4),
        query in any_query(),
        zone in "own|host",
    ) {
        let packet = query.to_vec().unwrap();
        let reply = exercise(&zone, &replies, &packet, 0).unwrap();
        // An alias's target is its author's own text, and so is that target when an ExternalName's SRV repeats it.
        let may_dangle = |record: &Record| match record.data {
            RData::SRV(_) => record.name == query.queries[0].name && record.name.iter().any(|label| label == b"svc"),
            _ => record.record_type() == RecordType::CNAME,
        };
        for record in reply.all_sections() {
            let shown = if may_dangle(record) { record.name.to_string() } else { record.to_string() };
            prop_assert!(!shown.contains("secret") && !shown.contains(SECRET_ADDRESS), "{record}");
        }
    }
}

#[test]
fn the_plain_parser_takes_everyday_queries_and_address_sets_of_any_size_rotate() {
    for count in [1, 2, 60, 250] {
        let mut reply = Message::response(0, OpCode::Query);
        reply.answers = (0..count).map(|n| record(&format!("web.h1.svc.host. 30 A 10.0.0.{n}"))).collect();
        let mut query = Message::query();
        query.metadata.id = 61;
        query.add_query(Query::query(Name::from_ascii("web.shop.svc.own.").unwrap(), RecordType::A));
        query.edns.insert(Edns::new()).set_max_payload(4096);
        let packet = query.to_vec().unwrap();
        assert!(wire::Query::parse_plain(&packet).is_some());
        let answers = exercise("own", &[reply], &packet, 2).unwrap().answers;
        assert_eq!((answers.len(), answers[0].data.to_string()), (count, format!("10.0.0.{}", 61 % count)));
    }
}
