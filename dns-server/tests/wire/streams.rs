//! Servers that are asked over TCP or TLS, on connections that are kept.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use hickory_proto::op::Message;
use hickory_resolver::net::tls::default_provider;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use crate::{
    server::*,
    upstream::{Asked, Upstream, framed, read_framed},
};

/// Gives every name 192.0.2.53, and closes a connection when it has answered for `last.example`.
struct StreamServer {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
}

impl StreamServer {
    fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), connections: Arc::default() };
        let connections = server.connections.clone();
        thread::spawn(move || {
            while let Ok((stream, from)) = listener.accept() {
                connections.fetch_add(1, Relaxed);
                let tls = tls.clone();
                thread::spawn(move || match tls {
                    Some(tls) => converse(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), from),
                    None => converse(stream, from),
                });
            }
        });
        server
    }
}

fn converse(mut stream: impl Read + Write, from: SocketAddr) {
    while let Ok(packet) = read_framed(&mut stream) {
        let asked = Asked { query: Message::from_vec(&packet).unwrap(), from, tcp: true };
        let written = stream.write_all(&framed(&asked.answer(&["@ 30 A 192.0.2.53"])));
        if written.and_then(|()| stream.flush()).is_err() || asked.name() == "last.example." {
            return;
        }
    }
}

/// A server for `dns.example`, and the flag that makes its certificate trusted.
fn over_tls() -> (StreamServer, String) {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["dns.example".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = builder.with_single_cert(vec![cert.der().clone()], key).unwrap();
    (StreamServer::start(Some(config.into())), format!("--tls-authorities={}", cert.pem()))
}

#[test]
fn the_root_zone_takes_outside_names_over_one_connection_which_is_replaced_when_it_closes() {
    let host = Upstream::answering("10.0.0.1", 30);
    let (tls, trust) = over_tls();
    let tcp = StreamServer::start(None);
    for (stub, form) in [(&tcp, format!("tcp://{}", tcp.address)), (&tls, format!("tls://{}#dns.example", tls.address))]
    {
        let server = Server::start(&host, &[&format!("--stub-zone=.={form}"), &trust]);
        let names = (0..100).map(|number| query(&format!("n{number}.example."), hickory_proto::rr::RecordType::A));
        for socket in Vec::from_iter(names.map(|query| server.send(&query.to_vec().unwrap()))) {
            assert_eq!(data(&receive(&socket).answers), "192.0.2.53", "{form}");
        }
        assert_eq!((server.lookup(WEB).as_str(), stub.connections.load(Relaxed)), ("10.0.0.1", 1), "{form}");
        assert_eq!([server.lookup("last.example."), server.lookup("next.example.")], ["192.0.2.53"; 2], "{form}");
        assert_eq!(stub.connections.load(Relaxed), 2, "{form}");
    }
    assert!(host.asked().iter().all(|asked| asked.name().ends_with("cluster.local.")));
}

#[test]
fn a_certificate_for_another_name_or_from_an_unknown_authority_gets_no_query_and_the_log_says_why() {
    let host = Upstream::answering("10.0.0.1", 30);
    let (tls, trust) = over_tls();
    for (name, trust, cause) in
        [("other.example", trust.as_str(), "not valid for"), ("dns.example", "--zone=z", "UnknownIssuer")]
    {
        let server = Server::start(&host, &[&format!("--stub-zone=example=tls://{}#{name}", tls.address), trust]);
        assert_eq!(server.lookup("www.example."), "ServFail");
        eventually(cause, || server.log().contains(cause));
    }
    assert!(host.asked().is_empty());
}

#[test]
fn a_dead_server_over_tcp_gives_way_to_the_next() {
    let host = Upstream::answering("10.0.0.1", 30);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let servers = [closed, silent.local_addr().unwrap(), StreamServer::start(None).address];
    let flags = servers.map(|address| format!("--stub-zone=example=tcp://{address}"));
    assert_eq!(Server::start(&host, &flags.each_ref().map(String::as_str)).lookup("www.example."), "192.0.2.53");
}
