//! What a reply should be, built with hickory's types alone and none of our byte patching.

use hickory_proto::{
    op::{Edns, Message, Metadata},
    rr::{RData, Record, rdata::opt::EdnsOption},
};

use crate::{answer::Answer, cause::Cause};

/// Panics unless `wire` is the UDP reply to `packet` with this answer, `age` seconds old.
pub(super) fn check(wire: &[u8], packet: &[u8], mut answer: Answer, age: u32) {
    let query = Message::from_vec(packet).unwrap();
    let limit = usize::from(query.max_payload());
    let got = Message::from_vec(wire);
    let has_options = got.as_ref().is_ok_and(|got| got.edns.iter().any(|edns| !edns.options().as_ref().is_empty()));
    if let Some(cause) = &answer.cause
        && query.edns.is_some()
        && !has_options
    {
        // An extended error is left out only where there is no room for it, with its option's code and length.
        let is_truncated = got.as_ref().is_ok_and(|got| got.truncation);
        assert!(is_truncated || wire.len() + 4 + cause.option_data().len() > limit, "{cause}");
        answer.cause = None;
    }
    let expected = reply(&query, answer, age);
    // hickory reads some records that it cannot write, or writes so that it cannot read them.
    let Some(expected) = expected.to_vec().ok().and_then(|wire| Message::from_vec(&wire).ok()) else { return };
    let got = got.unwrap();
    assert!(!(got.truncation && has_options), "an extended error has pushed a record out");
    assert!(wire.len() <= limit && got.queries[0].name.eq_case(&query.queries[0].name));
    assert_eq!((&got.queries, &got.edns), (&expected.queries, &expected.edns));
    let mut metadata = expected.metadata;
    metadata.truncation = got.truncation;
    assert_eq!(got.metadata, metadata);

    let records = |message: &Message| -> Vec<(usize, Record, u32)> {
        let sections = [&message.answers, &message.authorities, &message.additionals].into_iter().enumerate();
        sections.flat_map(|(n, records)| records.iter().map(move |record| (n, record.clone(), record.ttl))).collect()
    };
    let kept = records(&got);
    let all = records(&expected);
    assert!(all.starts_with(&kept), "{got}\n{expected}");
    assert_eq!(got.truncation, kept.len() < all.len());
    // Nothing is cut from a reply that hickory could have sent whole.
    assert!(!got.truncation || expected.to_vec().unwrap().len() + all.len() > limit);
}

fn reply(query: &Message, mut answer: Answer, age: u32) -> Message {
    for section in [&mut answer.answers, &mut answer.authorities, &mut answer.additionals] {
        *section = rotated(section, query.id);
    }
    let mut reply = Message::response(query.id, query.op_code);
    reply.metadata = Metadata::response_from_request(&query.metadata);
    reply.metadata.response_code = answer.code;
    reply.metadata.authoritative = answer.authoritative;
    reply.metadata.authentic_data = answer.authentic;
    reply.metadata.recursion_available = true;
    reply.queries = query.queries.clone();
    reply.edns = query.edns.as_ref().map(|edns| opt(edns, answer.cause.as_ref()));
    reply.answers = answer.answers;
    reply.authorities = answer.authorities;
    reply.additionals = answer.additionals;
    let records = reply.answers.iter_mut().chain(&mut reply.authorities).chain(&mut reply.additionals);
    records.for_each(|record| record.ttl -= age);
    reply
}

/// The records, with each address replaced by the one that comes `rotation` places later in its set.
fn rotated(records: &[Record], rotation: u16) -> Vec<Record> {
    let is_address = |record: &Record| matches!(record.data, RData::A(_) | RData::AAAA(_));
    let mut rotated = records.to_vec();
    for (position, record) in rotated.iter_mut().enumerate().filter(|(_, record)| is_address(record)) {
        let is_in_set = |other: &&Record| {
            is_address(other) && other.name == record.name && other.record_type() == record.record_type()
        };
        let set = Vec::from_iter(records.iter().filter(is_in_set));
        let rank = records[..position].iter().filter(is_in_set).count();
        let later = set[(rank + usize::from(rotation)) % set.len()];
        record.ttl = later.ttl;
        record.data = later.data.clone();
    }
    rotated
}

fn opt(asked: &Edns, cause: Option<&Cause>) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(1232).set_dnssec_ok(asked.flags().dnssec_ok);
    if let Some(cause) = cause {
        edns.options_mut().insert(EdnsOption::Unknown(15, cause.option_data()));
    }
    edns
}
