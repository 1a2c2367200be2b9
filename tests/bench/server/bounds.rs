//! What the worst that a tenant can do costs its ordinary lookups, with the server under its pod's memory limit.

use std::{
    collections::VecDeque,
    io::{Read, Write},
    net::UdpSocket,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use hickory_proto::rr::RecordType::A;
use workspace_dns_tests::sh;

use super::{
    client::{ask, ask_over_tcp, connect, framed, paced, percentile, query, socket},
    model_host::{LARGEST_SET, ModelHost},
    start::{self, MappingFile},
};
use crate::process::Process;

const PORT: u16 = 5407;
const LIMIT_BYTES: u64 = 64 << 20;
const LENGTH: Duration = Duration::from_secs(12);
const MAPPING: &str = "shop: bench-1\n";

/// A cgroup, of either version, that kills what goes past the limit.
struct MemoryCap(PathBuf);

impl MemoryCap {
    fn new() -> Self {
        let is_version_1 = Path::new("/sys/fs/cgroup/memory").exists();
        let (root, limit) = if is_version_1 { ("memory", "memory.limit_in_bytes") } else { ("", "memory.max") };
        let folder = Path::new("/sys/fs/cgroup").join(root).join(format!("workspace-dns-bench-{}", std::process::id()));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join(limit), LIMIT_BYTES.to_string()).unwrap();
        Self(folder)
    }

    fn start(&self, line: &str) -> Process {
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, format!("echo $$ >{}/cgroup.procs && exec {line}", self.0.display())).unwrap();
        let process = Process::start(&format!("sh {}", script.path().display()));
        start::await_answers(PORT);
        process
    }
}

impl Drop for MemoryCap {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

/// What the kernel holds for the server's TCP connections. Version 1 of cgroups leaves it out of the limit.
fn socket_mebibytes() -> f64 {
    let report = sh(&format!("ss -tmnH sport = :{PORT}")).ok();
    let amounts = report.split([',', '(']).filter_map(|field| field.strip_prefix(['r', 'w'])?.parse::<f64>().ok());
    amounts.sum::<f64>() / f64::from(1 << 20)
}

fn big(n: u32) -> String {
    format!("big-{n}.shop.svc.cluster.local.")
}

/// One sender, which never waits.
fn flood_a_dead_stub_zone(_: &MappingFile) {
    let socket = socket(PORT);
    let start = Instant::now();
    for n in (0..).take_while(|_| start.elapsed() < LENGTH) {
        let _ = socket.send(&query(&format!("n{n}.dead."), A));
    }
}

/// 250 clients and then 70 more a second. Each sends what `opening` gives, and reads 100 bytes a second or nothing.
fn hog_connections(opening: impl Fn(u32) -> Vec<u8>, reads: bool) {
    let mut clients = VecDeque::new();
    for n in (0..250).chain(paced(70, LENGTH).map(|n| n + 250)) {
        let Ok(mut stream) = connect(PORT) else { continue };
        stream.set_nonblocking(true).unwrap();
        let _ = stream.write(&opening(n));
        clients.push_front(stream);
        clients.truncate(500);
        if reads && n % 70 == 0 {
            clients.iter_mut().for_each(|stream| _ = stream.read(&mut [0; 100]));
        }
    }
}

/// Sixteen clients, each asking for a new one as soon as it has the last.
fn fetch_the_largest_answers(_: &MappingFile) {
    let start = Instant::now();
    thread::scope(|scope| {
        for client in 0..16 {
            scope.spawn(move || {
                for n in (client..).step_by(16).take_while(|_| start.elapsed() < LENGTH) {
                    assert_eq!(ask_over_tcp(PORT, &big(n)).unwrap()[6..8], (LARGEST_SET as u16).to_be_bytes());
                }
            });
        }
    });
}

/// 125,000 entries in 4 MiB.
fn rewrite_the_largest_mapping(file: &MappingFile) {
    let filler = String::from_iter((2..125_000).map(|n| format!("s{n:06}.tenant-1: s{n:06}.host-1\n")));
    for n in paced(10, LENGTH) {
        file.write(&format!("{MAPPING}changing: h{n}\n{filler}"));
    }
}

/// Uncached cluster names, a tenth of them over TCP. Returns the latencies of those that were answered, and the count.
fn ordinary_lookups() -> (Vec<Duration>, usize) {
    let look_up = |n| {
        let name = format!("svc-{n}.shop.svc.cluster.local.");
        let start = Instant::now();
        let is_answered = match n % 10 {
            0 => ask_over_tcp(PORT, &name).is_ok_and(|reply| reply[7] == 1),
            _ => ask(PORT, &name, [A]).is_ok_and(|replies| replies[0].answers.len() == 1),
        };
        is_answered.then(|| start.elapsed())
    };
    let results = Vec::from_iter(paced(100, LENGTH).map(look_up));
    (results.iter().flatten().copied().collect(), results.len())
}

pub(crate) fn run() {
    let host = ModelHost::start();
    let dead = UdpSocket::bind("127.0.0.1:0").unwrap();
    type Load = fn(&MappingFile);
    let loads: [(&str, Load); 7] = [
        ("None", |_| {}),
        ("A dead stub zone, asked as fast as one sender can", flood_a_dead_stub_zone),
        ("TCP clients that are idle, or stop within a query", |_| hog_connections(|n| vec![1; n as usize % 4], false)),
        ("TCP clients that ask 100 times for 64 KB and never read", |_| {
            hog_connections(|_| framed(&big(0)).repeat(100), false)
        }),
        ("TCP clients that ask for 100 different such answers and read slowly", |_| {
            hog_connections(|_| (0..100).flat_map(|n| framed(&big(n))).collect(), true);
        }),
        ("The largest answers, never the same", fetch_the_largest_answers),
        ("The largest mapping, rewritten ten times a second", rewrite_the_largest_mapping),
    ];
    println!("\n| Load | Ordinary lookups lost | p99, ms | Slowest, ms | Peak RSS, MiB | TCP buffers, MiB |");
    println!("|---|---|---|---|---|---|");
    for (name, load) in loads {
        let cap = MemoryCap::new();
        let mapping = MappingFile::new(MAPPING);
        let stub = dead.local_addr().unwrap();
        let server =
            cap.start(&format!("{} {} --stub-zone dead={stub}", start::ours(PORT, host.address), mapping.flag()));
        let ((mut latencies, count), sockets) = thread::scope(|scope| {
            scope.spawn(|| load(&mapping));
            let sockets = scope.spawn(|| paced(1, LENGTH).map(|_| socket_mebibytes()).fold(0.0, f64::max));
            (ordinary_lookups(), sockets.join().unwrap())
        });
        let lost = count - latencies.len();
        let peak = server.mebibytes("VmHWM");
        let [p99, slowest] = [0.99, 1.0].map(|share| percentile(&mut latencies, share));
        println!("| {name} | {lost} of {count} | {p99:.1} | {slowest:.1} | {peak:.1} | {sockets:.1} |");
    }
}
