//! A scripted upstream.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{Name, RData, Record, RecordType},
};

#[derive(Clone)]
pub(crate) struct Asked {
    pub(crate) query: Message,
    pub(crate) from: SocketAddr,
    pub(crate) tcp: bool,
}

impl Asked {
    pub(crate) fn name(&self) -> String {
        self.query.queries[0].name.to_ascii()
    }

    pub(crate) fn kind(&self) -> RecordType {
        self.query.queries[0].query_type
    }

    pub(crate) fn code(&self, code: ResponseCode) -> Message {
        let mut reply = Message::error_msg(self.query.id, self.query.op_code, code);
        reply.queries = self.query.queries.clone();
        reply
    }

    /// A reply with these answers, where `@` is the name asked.
    pub(crate) fn answer(&self, lines: &[&str]) -> Message {
        let mut reply = self.code(ResponseCode::NoError);
        reply.answers = lines.iter().map(|line| record(&line.replace('@', &self.name()))).collect();
        reply
    }
}

/// `OWNER TTL TYPE DATA`, as in a zone file.
pub(crate) fn record(line: &str) -> Record {
    let [owner, ttl, kind, data] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let data = RData::try_from_str(kind.parse().unwrap(), data).unwrap();
    Record::from_rdata(Name::from_ascii(owner).unwrap(), ttl.parse().unwrap(), data)
}

type Script = Box<dyn Fn(&Asked) -> Vec<Message> + Send>;

#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    socket: Arc<UdpSocket>,
    script: Arc<Mutex<Script>>,
    log: Arc<Mutex<Vec<Asked>>>,
}

impl Upstream {
    pub(crate) fn start(script: impl Fn(&Asked) -> Vec<Message> + Send + 'static) -> Self {
        let (udp, tcp) = std::iter::repeat_with(|| UdpSocket::bind("127.0.0.1:0").unwrap())
            .find_map(|udp| TcpListener::bind(udp.local_addr().unwrap()).ok().map(|tcp| (udp, tcp)))
            .unwrap();
        let script: Script = Box::new(script);
        let upstream = Self {
            address: udp.local_addr().unwrap(),
            socket: udp.into(),
            script: Arc::new(script.into()),
            log: Arc::default(),
        };
        let this = upstream.clone();
        thread::spawn(move || {
            let mut packet = [0; 512];
            while let Ok((length, from)) = this.socket.recv_from(&mut packet) {
                this.replies(&packet[..length], from, false).iter().for_each(|reply| this.send(reply, from));
            }
        });
        let this = upstream.clone();
        thread::spawn(move || {
            while let Ok((mut stream, from)) = tcp.accept() {
                for reply in this.replies(&read_framed(&mut stream).unwrap(), from, true) {
                    stream.write_all(&framed(&reply)).unwrap();
                }
            }
        });
        upstream
    }

    /// Gives every name one address.
    pub(crate) fn answering(address: &'static str, ttl: u32) -> Self {
        Self::start(move |asked| vec![asked.answer(&[&format!("@ {ttl} A {address}")])])
    }

    pub(crate) fn set(&self, script: impl Fn(&Asked) -> Vec<Message> + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    pub(crate) fn send(&self, reply: &Message, to: SocketAddr) {
        self.send_bytes(&reply.to_vec().unwrap(), to);
    }

    pub(crate) fn send_bytes(&self, packet: &[u8], to: SocketAddr) {
        self.socket.send_to(packet, to).unwrap();
    }

    /// What it was asked, the server's probes aside.
    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.log.lock().unwrap().iter().filter(|asked| !asked.name().starts_with("probe-")).cloned().collect()
    }

    pub(crate) fn probes(&self) -> Vec<Asked> {
        self.log.lock().unwrap().iter().filter(|asked| asked.name().starts_with("probe-")).cloned().collect()
    }

    fn replies(&self, packet: &[u8], from: SocketAddr, tcp: bool) -> Vec<Message> {
        let asked = Asked { query: Message::from_vec(packet).unwrap(), from, tcp };
        self.log.lock().unwrap().push(asked.clone());
        self.script.lock().unwrap()(&asked)
    }
}

pub(crate) fn framed(message: &Message) -> Vec<u8> {
    let wire = message.to_vec().unwrap();
    [&(wire.len() as u16).to_be_bytes(), wire.as_slice()].concat()
}

pub(crate) fn read_framed(stream: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut wire = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut wire).map(|()| wire)
}
