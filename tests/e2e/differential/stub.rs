//! A stub resolver whose transport the caller picks.

use std::{
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    time::Duration,
};

use hickory_proto::{
    op::{Edns, Message, Query},
    rr::{Name, RecordType},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transport {
    Udp,
    Edns,
    Tcp,
}

/// Asks as a stub resolver does, with TCP after a truncated reply.
pub(super) fn ask(server: (&str, u16), name: &str, kind: RecordType, transport: Transport) -> std::io::Result<Message> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    query.edns = (transport == Transport::Edns).then(|| Edns::new().set_max_payload(1232).clone());
    let packet = query.to_vec().unwrap();
    let mut reply = vec![0; 65535];
    let patience = Some(Duration::from_secs(10));
    let length = if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server)?;
        stream.set_read_timeout(patience)?;
        stream.write_all(&[&(packet.len() as u16).to_be_bytes(), packet.as_slice()].concat())?;
        stream.read_exact(&mut reply[..2])?;
        let length = u16::from_be_bytes([reply[0], reply[1]]).into();
        stream.read_exact(&mut reply[..length]).map(|()| length)?
    } else {
        let socket = UdpSocket::bind((server.0, 0))?;
        socket.set_read_timeout(patience)?;
        socket.connect(server)?;
        socket.send(&packet)?;
        socket.recv(&mut reply)?
    };
    let reply = Message::from_vec(&reply[..length]).unwrap();
    assert_eq!(reply.queries[0].name.to_ascii(), name);
    if reply.truncation { ask(server, name, kind, Transport::Tcp) } else { Ok(reply) }
}
