//! Starts the program, and talks to it as a client does.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use hickory_proto::{
    op::{Edns, Message, Query},
    rr::{
        Name, Record, RecordType,
        rdata::opt::{EdnsCode, EdnsOption},
    },
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::upstream::{Upstream, framed, read_framed};

pub(crate) const WEB: &str = "web.shop.svc.cluster.local.";
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Server {
    pub(crate) dns: SocketAddr,
    pub(crate) mapping: PathBuf,
    pub(crate) process: Child,
    http: SocketAddr,
    log: Arc<Mutex<String>>,
    folder: tempfile::TempDir,
}

impl Server {
    /// Ready, with the mapping `shop: h1` and `data: h2`.
    pub(crate) fn start(upstream: &Upstream, flags: &[&str]) -> Self {
        let server =
            Self::launch(upstream.address, flags, |path| std::fs::write(path, "shop: h1\ndata: h2\n").unwrap());
        eventually("readiness", || server.is_ready());
        server
    }

    pub(crate) fn launch(upstream: SocketAddr, flags: &[&str], write_mapping: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mapping = folder.path().join("mapping");
        write_mapping(&mapping);
        let mut process = Command::new(env!("CARGO_BIN_EXE_dns-server"))
            .env("LISTEN", "127.0.0.1:0")
            .args(["--http-listen=127.0.0.1:0", "--log-format=json", &format!("--upstream={upstream}")])
            .args(flags)
            .arg("--mapping")
            .arg(&mapping)
            .stderr(Stdio::piped())
            .stdout(std::fs::File::create(folder.path().join("stdout")).unwrap())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap();
        let listening: serde_json::Value = serde_json::from_str(&first).unwrap_or_else(|_| panic!("{first}"));
        let address = |key| listening[key].as_str().unwrap().parse().unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        std::thread::spawn(move || lines.for_each(|line| *sink.lock().unwrap() += &(line + "\n")));
        Self { dns: address("dns"), http: address("http"), mapping, process, log, folder }
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The lines of its log by pod.
    pub(crate) fn query_log(&self) -> Vec<serde_json::Value> {
        let text = std::fs::read_to_string(self.folder.path().join("stdout")).unwrap();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Reads no more of the log until the guard is dropped. Once the pipe is full, a thread that logs hangs.
    pub(crate) fn block_log(&self) -> MutexGuard<'_, String> {
        self.log.lock().unwrap()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.get("/healthz").starts_with("HTTP/1.1 200")
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    pub(crate) fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.http).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.get("/readyz").starts_with("HTTP/1.1 200")
    }

    pub(crate) fn metric(&self, series: &str) -> u64 {
        let prefix = format!("workspacedns_server_{series} ");
        self.get("/metrics").lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap_or(0)
    }

    /// Sends a packet, and returns the socket that its reply will come to.
    pub(crate) fn send(&self, packet: &[u8]) -> UdpSocket {
        send(self.dns, packet)
    }

    pub(crate) fn udp(&self, query: &Message) -> Message {
        receive(&self.send(&query.to_vec().unwrap()))
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.dns).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub(crate) fn tcp(&self, query: &Message) -> Message {
        let mut stream = self.connect();
        stream.write_all(&framed(query)).unwrap();
        Message::from_vec(&read_framed(&mut stream).unwrap()).unwrap()
    }

    /// The answers to an A query, or else its code.
    pub(crate) fn lookup(&self, name: &str) -> String {
        let reply = self.udp(&query(name, RecordType::A));
        if reply.answers.is_empty() { format!("{:?}", reply.response_code) } else { data(&reply.answers) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub(crate) fn send(to: SocketAddr, packet: &[u8]) -> UdpSocket {
    let socket = UdpSocket::bind((to.ip(), 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(to).unwrap();
    socket.send(packet).unwrap();
    socket
}

pub(crate) fn receive(socket: &UdpSocket) -> Message {
    let mut packet = [0; 8192];
    let length = socket.recv(&mut packet).unwrap();
    Message::from_vec(&packet[..length]).unwrap()
}

/// A query with EDNS.
pub(crate) fn query(name: &str, kind: RecordType) -> Message {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    query.edns.insert(Edns::new()).set_max_payload(1232);
    query
}

pub(crate) fn data(records: &[Record]) -> String {
    records.iter().map(|record| record.data.to_string()).collect::<Vec<_>>().join(" ")
}

/// The INFO-CODE.
pub(crate) fn extended_error(reply: &Message) -> Option<u8> {
    extended_error_data(reply).map(|data| data[1])
}

pub(crate) fn extended_error_data(reply: &Message) -> Option<&[u8]> {
    match reply.edns.as_ref()?.option(EdnsCode::from(15))? {
        EdnsOption::Unknown(_, data) => Some(data),
        _ => None,
    }
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
