//! Packets that are not ordinary queries.

use hickory_proto::{
    op::{Message, MessageType, OpCode, ResponseCode::*},
    rr::{DNSClass, RecordType::*},
};

use crate::{server::*, upstream::*};

#[test]
fn unusual_queries_get_the_code_that_the_rfcs_give_with_their_question() {
    let server = Server::start(&Upstream::start(|asked| vec![asked.code(NXDomain)]), &[]);
    type Change = fn(&mut Message);
    let cases: [(&str, Change, _); 9] = [
        ("update", |query| query.metadata.op_code = OpCode::Update, Refused),
        ("notify", |query| query.metadata.op_code = OpCode::Notify, NotImp),
        ("unknown opcode", |query| query.metadata.op_code = OpCode::Unknown(9), NotImp),
        ("AXFR", |query| query.queries[0].query_type = AXFR, Refused),
        ("IXFR", |query| query.queries[0].query_type = IXFR, Refused),
        ("MAILB", |query| query.queries[0].query_type = 253.into(), NotImp),
        ("unknown type", |query| query.queries[0].query_type = 4242.into(), NXDomain),
        ("chaos class", |query| query.queries[0].query_class = DNSClass::CH, Refused),
        ("EDNS 1", |query| _ = query.edns.as_mut().unwrap().set_version(1), BADVERS),
    ];
    for (case, change, code) in cases {
        let mut query = query("Web.Shop.svc.cluster.local.", A);
        change(&mut query);
        for reply in [server.udp(&query), server.tcp(&query)] {
            assert_eq!(u16::from(reply.response_code), u16::from(code), "{case}");
            assert!(
                reply.queries[0].name.eq_case(&query.queries[0].name) && reply.version() == 0 && reply.edns.is_some(),
                "{case}"
            );
        }
    }
}

#[test]
fn malformed_queries_get_formerr_and_are_not_logged() {
    let server = Server::start(&Upstream::answering("10.0.0.1", 30), &[]);
    let good = query(WEB, A);
    let wire = good.to_vec().unwrap();
    let mut two = good.clone();
    let mut none = good.clone();
    two.add_query(good.queries[0].clone());
    none.queries.clear();
    let self_pointer = [&wire[..10], &[0, 0, 0xc0, 12, 0, 1, 0, 1]].concat();
    for packet in [&wire[..20], &wire[..wire.len() - 3], &two.to_vec().unwrap(), &none.to_vec().unwrap(), &self_pointer]
    {
        let reply = receive(&server.send(packet));
        assert_eq!((reply.id, reply.response_code), (good.id, FormErr));
    }
    // The log is in order, so once a later line has arrived, any line about those packets has too.
    std::fs::write(&server.mapping, "shop: h1\n").unwrap();
    eventually("the second mapping's line", || server.log().contains(r#""entries":1"#));
    let log = server.log();
    assert!(log.lines().all(|line| line.contains("the mapping")), "{log}");
}

#[test]
fn responses_and_scraps_get_silence() {
    let server = Server::start(&Upstream::answering("10.0.0.1", 30), &[]);
    server.lookup(WEB);
    let mut response = query(WEB, A);
    response.metadata.message_type = MessageType::Response;
    let socket = server.send(&response.to_vec().unwrap());
    socket.send(b"scrap").unwrap();
    socket.send(b"").unwrap();
    eventually("all three to be dropped", || server.metric("dropped_packets_total") == 3);
    let real = query(WEB, A);
    socket.send(&real.to_vec().unwrap()).unwrap();
    assert_eq!(receive(&socket).id, real.id);
}
