//! Clients that never retry.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, UdpSocket},
    time::{Duration, Instant},
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};

use super::model_host::scramble;

const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn query(name: &str, kind: RecordType) -> Vec<u8> {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind)).to_vec().unwrap()
}

pub(super) fn framed(name: &str) -> Vec<u8> {
    let query = query(name, RecordType::A);
    [&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()
}

pub(super) fn socket(port: u16) -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Sends a query for each type together, from a new socket, as glibc does.
pub(super) fn ask<const N: usize>(port: u16, name: &str, kinds: [RecordType; N]) -> io::Result<Vec<Message>> {
    let socket = socket(port);
    let mut packet = [0; 512];
    kinds.iter().try_for_each(|kind| socket.send(&query(name, *kind)).map(drop))?;
    (0..N).map(|_| socket.recv(&mut packet).map(|length| Message::from_vec(&packet[..length]).unwrap())).collect()
}

pub(super) fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// The reply stays encoded, because decoding a large one would take much of the machine.
pub(super) fn ask_over_tcp(port: u16, name: &str) -> io::Result<Vec<u8>> {
    let mut stream = connect(port)?;
    let mut length = [0; 2];
    stream.write_all(&framed(name))?;
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply).map(|()| reply)
}

/// Counts up at this rate for this long, or slower if the caller cannot keep up.
pub(super) fn paced(per_second: u32, length: Duration) -> impl Iterator<Item = u32> {
    let start = Instant::now();
    (0..).take_while(move |_| start.elapsed() < length).inspect(move |n| {
        std::thread::sleep(
            (start + Duration::from_secs(1) * *n / per_second).saturating_duration_since(Instant::now()),
        );
    })
}

/// One of `count` ranks, each about as likely as one over its number (Zipf's law).
pub(super) fn popular(count: u32, seed: impl std::hash::Hash) -> u32 {
    f64::from(count + 1).powf(f64::from(scramble(seed)) / 2_f64.powi(32)) as u32
}

/// The latency that this share of the samples stay within, in milliseconds.
pub(super) fn percentile(samples: &mut [Duration], share: f64) -> f64 {
    samples.sort();
    samples[((samples.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3
}
