//! `prober NAME PER_SECOND`: looks an address up again and again from a pod, and never retries.
//!
//! It asks the first nameserver of resolv.conf in two ways: from a new port for each query, as glibc does, and from
//! sockets that it keeps, as nginx does. kube-proxy pins each of those to one pod. Once a second it prints
//! `answered N kept N lost N`, and each loss gets a line with its time and cause. It stops after an hour.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test's client fails by panicking")]

use std::{
    cell::Cell,
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{StreamExt, future::join_all, stream};
use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use tokio::{net::UdpSocket, time};

/// As long as glibc waits before it tries again.
const TIMEOUT: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(3600);
/// Enough that each of two pods is likely to have one. Together they ask as often as the new ports do.
const KEPT_SOCKETS: u32 = 5;

struct Prober {
    server: IpAddr,
    question: Query,
    interval: Duration,
    answered: Cell<u64>,
    answered_on_kept: Cell<u64>,
    lost: Cell<u64>,
}

impl Prober {
    async fn connect(&self) -> io::Result<UdpSocket> {
        let any: IpAddr =
            if self.server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect((self.server, 53)).await?;
        Ok(socket)
    }

    fn query(&self, id: u16) -> Vec<u8> {
        let mut query = Message::query();
        query.metadata.id = id;
        query.add_query(self.question.clone()).to_vec().unwrap()
    }

    fn lose(&self, sent: SystemTime, client: &str, cause: &str) {
        self.lost.update(|count| count + 1);
        let sent = sent.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        println!("loss at {sent:.3} from {} on {client}: {cause}", self.server);
    }

    async fn look_up_from_a_new_port(&self) -> Result<(), Box<dyn std::error::Error>> {
        let socket = self.connect().await?;
        let mut packet = [0; 512];
        socket.send(&self.query(1)).await?;
        let length = time::timeout(TIMEOUT, socket.recv(&mut packet)).await??;
        Ok(check(&Message::from_vec(&packet[..length])?)?)
    }

    async fn use_new_ports(&self) {
        let ticks = stream::unfold(time::interval(self.interval), async |mut pace| Some((pace.tick().await, pace)));
        let look_up = async |_| {
            let sent = SystemTime::now();
            match self.look_up_from_a_new_port().await {
                Ok(()) => self.answered.update(|count| count + 1),
                Err(cause) => self.lose(sent, "a new port", &cause.to_string()),
            }
        };
        ticks.for_each_concurrent(None, look_up).await;
    }

    async fn keep_a_socket(&self, number: u32) {
        time::sleep(self.interval * number).await;
        let client = format!("kept socket {number}");
        let socket = self.connect().await.unwrap();
        let mut pace = time::interval(self.interval * KEPT_SOCKETS);
        pace.set_missed_tick_behavior(time::MissedTickBehavior::Skip);
        let mut waiting = BTreeMap::<u16, SystemTime>::new();
        let mut next_id = 0_u16;
        let mut packet = [0; 512];
        loop {
            tokio::select! {
                biased;
                received = socket.recv(&mut packet) => {
                    let (sent, result) = match received {
                        Ok(length) => {
                            let reply = Message::from_vec(&packet[..length]).unwrap();
                            (waiting.remove(&reply.id), check(&reply))
                        }
                        Err(refusal) => (waiting.remove(&next_id), Err(refusal.to_string())),
                    };
                    match (sent, result) {
                        (Some(_), Ok(())) => self.answered_on_kept.update(|count| count + 1),
                        (Some(sent), Err(cause)) => self.lose(sent, &client, &cause),
                        (None, _) => {}
                    }
                }
                _ = pace.tick() => {
                    for (_, sent) in waiting.extract_if(.., |_, sent| sent.elapsed().unwrap_or_default() > TIMEOUT) {
                        self.lose(sent, &client, "no reply");
                    }
                    next_id = next_id.wrapping_add(1);
                    let sent = SystemTime::now();
                    match socket.send(&self.query(next_id)).await {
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

fn check(reply: &Message) -> Result<(), String> {
    if reply.answers.is_empty() { Err(format!("no address: {}", reply.response_code)) } else { Ok(()) }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, name, rate] = Vec::from_iter(std::env::args()).try_into().expect("give NAME and PER_SECOND");
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap();
    let prober = Prober {
        server: settings.lines().find_map(|line| line.strip_prefix("nameserver ")?.parse().ok()).unwrap(),
        question: Query::query(Name::from_ascii(name).unwrap(), RecordType::A),
        interval: Duration::from_secs(1) / rate.parse().unwrap(),
        answered: Cell::default(),
        answered_on_kept: Cell::default(),
        lost: Cell::default(),
    };
    let kept_sockets = join_all((0..KEPT_SOCKETS).map(|number| prober.keep_a_socket(number)));
    let all = async { tokio::join!(prober.use_new_ports(), kept_sockets, prober.report()) };
    let _ = time::timeout(LIFETIME, all).await;
}
