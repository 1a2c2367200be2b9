//! Each of a name's addresses comes first in some replies, however the question leads to that name.

use std::collections::BTreeSet;

use hickory_proto::{
    op::Message,
    rr::{
        Record,
        RecordType::{self, *},
    },
};

use crate::{server::*, upstream::*};

const FOUR: [&str; 3] =
    ["cdn.example. 600 A 192.0.2.1", "cdn.example. 600 A 192.0.2.2", "CDN.example. 600 A 192.0.2.3"];
const SIX: [&str; 3] =
    ["cdn.example. 600 AAAA fd00::1", "cdn.example. 600 AAAA fd00::2", "cdn.example. 600 AAAA fd00::3"];

fn reply(asked: &Asked) -> Message {
    let alias = "@ 600 CNAME cdn.example.";
    let set = if asked.kind() == AAAA { SIX } else { FOUR };
    let chain = ["@ 600 CNAME hop.example.", "hop.example. 600 CNAME cdn.example."];
    let lines = match asked.name().split('.').next().unwrap() {
        "external" | "hop" => [&[alias][..], &set].concat(),
        "chain" => [&chain[..], &set].concat(),
        "shuffled" => vec![set[0], chain[1], set[1], chain[0], set[2]],
        "inward" => vec!["@ 600 CNAME set.shop.svc.cluster.local."],
        "stubbed" => vec!["@ 600 CNAME chain.corp."],
        "set" => vec!["@ 600 A 10.0.0.1", "@ 600 A 10.0.0.2", "@ 600 A 10.0.0.3"],
        "cdn" => [FOUR, SIX].concat(),
        _ => vec![],
    };
    asked.answer(&lines)
}

/// The addresses of one family, in the reply's order.
fn addresses(records: &[Record], family: RecordType) -> Vec<String> {
    records.iter().filter(|record| record.record_type() == family).map(|record| record.data.to_string()).collect()
}

#[test]
fn addresses_rotate_behind_any_aliases_even_if_the_id_never_changes() {
    let upstream = Upstream::start(|asked| vec![reply(asked)]);
    let server = Server::start(&upstream, &[&format!("--stub-zone=corp={}", upstream.address)]);
    for (name, kind, family) in [
        ("set.shop.svc.cluster.local.", A, A),
        ("external.shop.svc.cluster.local.", A, A),
        ("external.shop.svc.cluster.local.", AAAA, AAAA),
        ("inward.shop.svc.cluster.local.", A, A),
        ("stubbed.shop.svc.cluster.local.", A, A),
        ("chain.example.", A, A),
        ("shuffled.example.", A, A),
        ("inward.corp.", A, A),
        ("cdn.example.", ANY, A),
        ("cdn.example.", ANY, AAAA),
    ] {
        let query = query(name, kind);
        let first_reply = server.udp(&query).answers;
        let all = BTreeSet::from_iter(addresses(&first_reply, family));
        assert_eq!(all.len(), 3, "{name} {kind}");
        for ask in [Server::udp, Server::tcp] {
            let mut firsts = BTreeSet::new();
            eventually(&format!("each address of {name} {kind} to come first"), || {
                let answers = ask(&server, &query).answers;
                assert!(answers.iter().map(|record| &record.name).eq(first_reply.iter().map(|record| &record.name)));
                assert_eq!(BTreeSet::from_iter(addresses(&answers, family)), all);
                firsts.insert(addresses(&answers, family).remove(0));
                firsts == all
            });
        }
    }
}
