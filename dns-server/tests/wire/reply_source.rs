//! A reply comes from the address that was asked. These servers listen on every address, and are asked on loopback.

use std::net::{IpAddr, UdpSocket};

use hickory_proto::{
    op::{OpCode, ResponseCode::*},
    rr::RecordType::A,
};
use nix::sys::signal::Signal;

use crate::{server::*, upstream::*};

/// A client at the usual loopback address. It is connected, so it gets only packets from the address that it asks.
fn client_of(address: IpAddr, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind(if address.is_ipv4() { "127.0.0.1:0" } else { "[::1]:0" }).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect((address, port)).unwrap();
    socket
}

#[test]
fn every_kind_of_reply_comes_from_the_address_that_was_asked_even_in_a_mixed_batch() {
    let upstream = Upstream::answering("10.0.0.1", 600);
    for (listen, addresses) in [
        ("--listen=0", &["127.0.0.2", "::1", "127.0.0.1", "127.9.9.9"][..]),
        ("--listen=0.0.0.0:0", &["127.0.0.2", "127.0.0.1", "127.9.9.9"]),
        ("--listen=127.0.0.2:0", &["127.0.0.2"]),
    ] {
        let server = Server::start(&upstream, &[listen]);
        let mut unusual = query(WEB, A);
        unusual.metadata.op_code = OpCode::Notify;
        for (case, query, code) in [
            ("forwarded", query(WEB, A), NoError),
            ("cached", query(WEB, A), NoError),
            ("local", query("web.stranger.svc.cluster.local.", A), NXDomain),
            ("rejected", unusual, NotImp),
        ] {
            let addresses = addresses.iter().cycle().take(12);
            let clients =
                Vec::from_iter(addresses.map(|address| client_of(address.parse().unwrap(), server.dns.port())));
            // The queries gather while the server is stopped, so that it reads them in one batch.
            server.signal(Signal::SIGSTOP);
            for (id, client) in (0..).zip(&clients) {
                let mut query = query.clone();
                query.metadata.id = id;
                client.send(&query.to_vec().unwrap()).unwrap();
            }
            server.signal(Signal::SIGCONT);
            for (id, client) in (0..).zip(&clients) {
                let reply = receive(client);
                assert_eq!((reply.id, reply.response_code), (id, code), "{listen}, {case}");
            }
        }
    }
}
