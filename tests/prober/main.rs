//! `prober NAME PER_SECOND`: looks an address up again and again from a pod, and never retries.
//!
//! It asks the first nameserver of resolv.conf in two ways: from a new port for each query, as glibc does, and from
//! sockets that it keeps, as nginx does. kube-proxy pins each of those to one pod. Once a second it prints
//! `answered N kept N lost N`, and each loss gets a line with its time and cause. It stops after an hour.
//!
//! When kube-proxy moves a flow, it deletes the flow's conntrack entry. A reply that is under way at that instant comes
//! from the pod's address and not the Service's, and a resolver drops it. No server can prevent that. The sockets here
//! are not connected, so they see such a reply, and it gets a line that starts with `cut`.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test's client fails by panicking")]

use std::{
    cell::Cell,
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, future::join_all, stream};
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use tokio::{net::UdpSocket, time};
use workspace_dns_tests::PROBER_PORTS;

/// As long as glibc waits before it tries again.
const TIMEOUT: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(3600);
/// Enough that each of two pods is likely to have one. Together they ask as often as the new ports do.
const KEPT_SOCKETS: u32 = 5;

struct Prober {
    server: IpAddr,
    question: Query,
    interval: Duration,
    next_port: Cell<u16>,
    answered: Cell<u64>,
    answered_on_kept: Cell<u64>,
    lost: Cell<u64>,
}

impl Prober {
    async fn bind(&self) -> io::Result<UdpSocket> {
        let any: IpAddr =
            if self.server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        loop {
            let port = self.next_port.get();
            self.next_port.set(if port == *PROBER_PORTS.end() { *PROBER_PORTS.start() } else { port + 1 });
            match UdpSocket::bind((any, port)).await {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => return bound,
            }
        }
    }

    fn query(&self, id: u16) -> Vec<u8> {
        let mut query = Message::query();
        query.metadata.id = id;
        query.add_query(self.question.clone()).to_vec().unwrap()
    }

    fn lose(&self, sent: SystemTime, client: &str, cause: &str) {
        self.lost.update(|count| count + 1);
        println!("loss at {:.3} from {} on {client}: {cause}", seconds(sent), self.server);
    }

    /// Counts or reports what became of a query that got a reply.
    fn judge(&self, sent: SystemTime, client: &str, reply: &Message, from: SocketAddr, answered: &Cell<u64>) {
        if from.ip() != self.server {
            let waited = sent.elapsed().unwrap_or_default();
            println!("cut at {:.3} on {client}: the reply came from {from}, after {waited:.1?}", seconds(sent));
        } else if reply.answers.is_empty() {
            self.lose(sent, client, &format!("no address: {}", reply.response_code));
        } else {
            answered.update(|count| count + 1);
        }
    }

    async fn ask_from_a_new_port(&self) -> Result<(Message, SocketAddr), Box<dyn std::error::Error>> {
        let socket = self.bind().await?;
        let mut packet = [0; 512];
        socket.send_to(&self.query(1), (self.server, 53)).await?;
        let (length, from) = time::timeout(TIMEOUT, socket.recv_from(&mut packet)).await??;
        Ok((Message::from_vec(&packet[..length])?, from))
    }

    async fn use_new_ports(&self) {
        let ticks = stream::unfold(time::interval(self.interval), async |mut pace| Some((pace.tick().await, pace)));
        let look_up = async |_| {
            let sent = SystemTime::now();
            match self.ask_from_a_new_port().await {
                Ok((reply, from)) => self.judge(sent, "a new port", &reply, from, &self.answered),
                Err(cause) => self.lose(sent, "a new port", &cause.to_string()),
            }
        };
        ticks.for_each_concurrent(None, look_up).await;
    }

    async fn keep_a_socket(&self, number: u32) {
        time::sleep(self.interval * number).await;
        let client = format!("kept socket {number}");
        let socket = self.bind().await.unwrap();
        let mut pace = time::interval(self.interval * KEPT_SOCKETS);
        pace.set_missed_tick_behavior(time::MissedTickBehavior::Skip);
        let mut waiting = BTreeMap::<u16, SystemTime>::new();
        let mut next_id = 0_u16;
        let mut packet = [0; 512];
        loop {
            tokio::select! {
                biased;
                received = socket.recv_from(&mut packet) => {
                    let (length, from) = received.unwrap();
                    let reply = Message::from_vec(&packet[..length]).unwrap();
                    if let Some(sent) = waiting.remove(&reply.id) {
                        self.judge(sent, &client, &reply, from, &self.answered_on_kept);
                    }
                }
                _ = pace.tick() => {
                    for (_, sent) in waiting.extract_if(.., |_, sent| sent.elapsed().unwrap_or_default() > TIMEOUT) {
                        self.lose(sent, &client, "no reply");
                    }
                    next_id = next_id.wrapping_add(1);
                    let sent = SystemTime::now();
                    match socket.send_to(&self.query(next_id), (self.server, 53)).await {
                        Ok(_) => _ = waiting.insert(next_id, sent),
                        Err(refusal) => self.lose(sent, &client, &refusal.to_string()),
                    }
                }
            }
        }
    }

    async fn report(&self) {
        loop {
            time::sleep(Duration::from_secs(1)).await;
            let kept = self.answered_on_kept.get();
            println!("answered {} kept {kept} lost {}", self.answered.get() + kept, self.lost.get());
        }
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, name, rate] = Vec::from_iter(std::env::args()).try_into().expect("give NAME and PER_SECOND");
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap();
    let prober = Prober {
        server: settings.lines().find_map(|line| line.strip_prefix("nameserver ")?.parse().ok()).unwrap(),
        question: Query::query(Name::from_ascii(name).unwrap(), RecordType::A),
        interval: Duration::from_secs(1) / rate.parse().unwrap(),
        next_port: Cell::new(*PROBER_PORTS.start()),
        answered: Cell::default(),
        answered_on_kept: Cell::default(),
        lost: Cell::default(),
    };
    let kept_sockets = join_all((0..KEPT_SOCKETS).map(|number| prober.keep_a_socket(number)));
    let all = async { tokio::join!(prober.use_new_ports(), kept_sockets, prober.report()) };
    let _ = time::timeout(LIFETIME, all).await;
}
