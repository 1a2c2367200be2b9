//! Upstreams and stub servers that turn EDNS down.

use hickory_proto::{
    op::{
        Edns, Message,
        ResponseCode::{self, *},
    },
    rr::RecordType::A,
};

use crate::{server::*, upstream::*};

fn rejection(asked: &Asked, code: ResponseCode, echoes_question: bool) -> Message {
    let mut reply = asked.code(code);
    if code == BADVERS {
        reply.edns = Some(Edns::new());
    }
    if !echoes_question {
        reply.queries.clear();
    }
    reply
}

#[test]
fn a_server_that_rejects_edns_is_asked_again_without_it() {
    for code in [FormErr, NotImp, BADVERS] {
        for echoes_question in [true, false] {
            let upstream = Upstream::start(move |asked| match asked.query.edns {
                Some(_) => vec![rejection(asked, code, echoes_question)],
                None => vec![asked.answer(&["@ 0 A 10.0.0.1"])],
            });
            let server = Server::start(&upstream, &[&format!("--stub-zone=corp={}", upstream.address)]);
            for name in [WEB, "www.example.", "db.corp."] {
                let mut plain = query(name, A);
                plain.edns = None;
                for query in [query(name, A), plain] {
                    for reply in [server.udp(&query), server.tcp(&query)] {
                        assert_eq!(data(&reply.answers), "10.0.0.1", "{code} {echoes_question} {name}");
                        assert_eq!(reply.edns.is_some(), query.edns.is_some());
                    }
                }
            }
        }
    }
}

#[test]
fn a_garbled_rejection_counts_too() {
    // The first leaves the header alone, and the second drops the OPT record that the header still counts.
    for kept in [|_| 12, |length| length - 11] as [fn(usize) -> usize; 2] {
        let upstream = Upstream::answering("10.0.0.1", 0);
        let server = Server::start(&upstream, &[]);
        let sender = upstream.clone();
        upstream.set(move |asked| {
            if asked.query.edns.is_none() {
                return vec![asked.answer(&["@ 0 A 10.0.0.1"])];
            }
            let mut packet = asked.query.to_vec().unwrap();
            packet[2] |= 0x80;
            packet[3] = FormErr.low();
            sender.send_bytes(&packet[..kept(packet.len())], asked.from);
            vec![]
        });
        assert_eq!(server.lookup(WEB), "10.0.0.1");
    }
}

#[test]
fn a_truncated_reply_is_fetched_over_tcp_without_edns_whichever_transport_rejected_it() {
    for rejects_over_udp in [true, false] {
        let upstream = Upstream::start(move |asked| {
            if asked.query.edns.is_some() && (asked.tcp || rejects_over_udp) {
                return vec![asked.code(FormErr)];
            }
            let mut reply = asked.answer(if asked.tcp { &["@ 0 A 10.0.0.1"] } else { &[] });
            reply.metadata.truncation = !asked.tcp;
            vec![reply]
        });
        assert_eq!(Server::start(&upstream, &[]).lookup(WEB), "10.0.0.1");
    }
}

#[test]
fn a_server_that_rejects_both_forms_has_failed_and_is_offered_edns_again() {
    for (code, expected) in [(FormErr, "FormErr"), (BADVERS, "ServFail")] {
        let bad = Upstream::start(move |asked| vec![rejection(asked, code, false)]);
        let server = Server::start(&bad, &[]);
        assert_eq!([server.lookup(WEB), server.lookup(WEB)], [expected; 2]);
        let mut had_edns = Vec::from_iter(bad.asked().iter().map(|asked| asked.query.edns.is_some()));
        had_edns.dedup();
        assert_eq!(had_edns, [true, false, true, false]);

        let good = Upstream::answering("10.0.0.1", 0);
        assert_eq!(Server::start(&bad, &[&format!("--upstream={}", good.address)]).lookup(WEB), "10.0.0.1");
    }
}
