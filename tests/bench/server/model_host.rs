//! An upstream that answers as a host's CoreDNS would for any number of names, and counts what it is asked.
//!
//! | Name | Answer |
//! |---|---|
//! | `svc-*.NAMESPACE.svc.cluster.local`, and a pod's name under it | One IPv4 address, for 30 s |
//! | `big-*.NAMESPACE.svc.cluster.local` | 4,000 of them, which is 64 KB |
//! | Any other under `cluster.local` | NXDOMAIN, for 30 s |
//! | Any other | An IPv4 address, and for half of them IPv6, for 20, 60 or 300 s |

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use hickory_proto::{
    op::Query,
    rr::RecordType::{A, AAAA},
    serialize::binary::{BinDecodable, BinDecoder},
};

pub(super) const LARGEST_SET: u32 = 4000;

pub(super) struct ModelHost {
    pub(super) address: SocketAddr,
    queries: Arc<AtomicU64>,
}

/// A number that follows from `seed` alone.
pub(super) fn scramble(seed: impl std::hash::Hash) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) as u32
}

/// The address of an absolute host name.
pub(super) fn address_of(name: &str) -> Ipv4Addr {
    scramble(name).into()
}

impl ModelHost {
    pub(super) fn start() -> Self {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind(tcp.local_addr().unwrap()).unwrap();
        let host = Self { address: udp.local_addr().unwrap(), queries: Arc::default() };
        let queries = host.queries.clone();
        thread::spawn(move || {
            let mut packet = [0; 512];
            while let Ok((length, client)) = udp.recv_from(&mut packet) {
                queries.fetch_add(1, Relaxed);
                let _ = udp.send_to(&reply(&packet[..length], false), client);
            }
        });
        thread::spawn(move || tcp.incoming().flatten().for_each(|stream| _ = answer_one(stream)));
        host
    }

    /// Over UDP, so far.
    pub(super) fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }
}

fn answer_one(mut stream: TcpStream) -> std::io::Result<()> {
    let mut packet = [0; 512];
    let length = stream.read(&mut packet)?;
    let Some(query) = packet.get(2..length) else { return Ok(()) };
    let reply = reply(query, true);
    stream.write_all(&[&(reply.len() as u16).to_be_bytes(), reply.as_slice()].concat())
}

fn reply(packet: &[u8], over_tcp: bool) -> Vec<u8> {
    let mut decoder = BinDecoder::new(&packet[12..]);
    let query = Query::read(&mut decoder).unwrap();
    let name = query.name.to_lowercase().to_ascii();
    let kind = query.query_type;
    let in_cluster = name.ends_with(".cluster.local.");
    let service = name.strip_suffix(".svc.cluster.local.").and_then(|rest| rest.rsplit('.').nth(1)).unwrap_or_default();
    let is_big = service.starts_with("big-");
    let seed = scramble(&name);
    let exists = !in_cluster || is_big || service.starts_with("svc-");
    let is_truncated = is_big && kind == A && !over_tcp;
    let count = match kind {
        _ if !exists || is_truncated => 0,
        A if is_big => LARGEST_SET,
        A => 1,
        AAAA => u32::from(!in_cluster && seed % 2 == 0),
        _ => 0,
    };
    let has_soa = count == 0 && !is_truncated;
    let ttl: u32 = if in_cluster { 30 } else { [20, 60, 300][seed as usize % 3] };

    let flags = [0x85 | u8::from(is_truncated) << 1, if exists { 0x80 } else { 0x83 }];
    let counts = [1, count as u16, has_soa.into(), 0].map(u16::to_be_bytes);
    let mut wire = [&packet[..2], &flags, counts.as_flattened(), &packet[12..12 + decoder.index()]].concat();
    let mut add = |owner: &[u8], kind: u16, data: &[u8]| {
        let length = (data.len() as u16).to_be_bytes();
        wire.extend([owner, &kind.to_be_bytes(), &[0, 1], &ttl.to_be_bytes(), &length, data].concat());
    };
    for n in 0..count {
        add(&[0xc0, 12], kind.into(), &seed.wrapping_add(n).to_be_bytes().repeat(if kind == A { 1 } else { 4 }));
    }
    if has_soa {
        let zone: &[u8] = if in_cluster { b"\x07cluster\x05local\0" } else { b"\x07example\x03com\0" };
        let timers = [1, 7200, 1800, 86400, ttl].map(u32::to_be_bytes);
        add(zone, 6, &[b"\x02ns\x03dns", zone, b"\x0ahostmaster", zone, timers.as_flattened()].concat());
    }
    wire
}
