//! Asks one upstream for a name that does not exist, to learn whether it replies, and whether it forwards to us.
//!
//! A probe's name starts with a label that only this process knows, so one that arrives here has gone round a loop.

use std::{
    collections::BTreeMap,
    fmt, io,
    net::SocketAddr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use hickory_proto::rr::{Name, RecordType};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::{net::UdpSocket, time::timeout};

use super::group::Upstream;
use crate::{
    answer::Dnssec,
    wire::{Dialect, Query, Received, Request},
};

const TIMEOUT: Duration = Duration::from_secs(1);
/// A probe's label ends with its serial number, in this many hexadecimal digits.
const SERIAL_DIGITS: usize = 8;

pub(super) enum ProbeFailure {
    NameTooLong,
    Connection(anyhow::Error),
    Silence,
    Loop,
}

impl fmt::Display for ProbeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NameTooLong => f.write_str("the name is too long to probe"),
            Self::Connection(error) => write!(f, "{error:#}"),
            Self::Silence => f.write_str("no reply within a second"),
            Self::Loop => f.write_str("it forwards to us"),
        }
    }
}

pub(super) struct Prober {
    label_prefix: String,
    next_serial: AtomicU32,
    /// For each probe under way, whether it has come back to us. A loop is so blamed on its own upstream alone.
    has_returned: Mutex<BTreeMap<u32, bool>>,
}

impl Prober {
    pub(super) fn new() -> Self {
        let label_prefix = format!("probe-{:016x}", rand::random::<u64>());
        Self { label_prefix, next_serial: AtomicU32::new(0), has_returned: Mutex::default() }
    }

    /// Whether `query` is one of our probes. If so, that probe fails.
    pub(super) fn take_returned(&self, query: &Query<'_>) -> bool {
        let Some(serial) = self.serial_of(query) else { return false };
        if let Some(has_returned) = self.has_returned.lock().get_mut(&serial) {
            *has_returned = true;
        }
        true
    }

    fn serial_of(&self, query: &Query<'_>) -> Option<u32> {
        let (prefix, rest) = query.question.get(1..)?.split_at_checked(self.label_prefix.len())?;
        if !prefix.eq_ignore_ascii_case(self.label_prefix.as_bytes()) {
            return None;
        }
        u32::from_str_radix(str::from_utf8(rest.get(..SERIAL_DIGITS)?).ok()?, 16).ok()
    }

    /// Asks `upstream` for a name below `parent`. A reply with any code will do.
    pub(super) async fn probe(&self, upstream: &Upstream, parent: &Name) -> Result<(), ProbeFailure> {
        let serial = self.next_serial.fetch_add(1, Relaxed);
        let label = format!("{}{serial:0SERIAL_DIGITS$x}", self.label_prefix);
        let name = parent.prepend_label(label.as_bytes()).map_err(|_| ProbeFailure::NameTooLong)?;
        let request = Request::new(&name, RecordType::A, Dnssec::default());

        self.has_returned.lock().insert(serial, false);
        let reply = async {
            match &upstream.stream {
                Some(stream) => stream.exchange(&request.with_id([0; 2])).await.map(drop),
                None => Ok(await_reply(upstream.address, &request).await?),
            }
        };
        let outcome = timeout(TIMEOUT, reply).await;
        if self.has_returned.lock().remove(&serial) == Some(true) {
            return Err(ProbeFailure::Loop);
        }
        outcome.map_err(|_| ProbeFailure::Silence)?.map_err(ProbeFailure::Connection)
    }
}

/// hickory's own UDP client does not connect its socket, and so could not tell a closed port from silence.
async fn await_reply(upstream: SocketAddr, request: &Request) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(upstream), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&upstream.into())?;
    let socket = UdpSocket::from_std(socket.into())?;
    let reply = ask(&socket, request, Dialect::Edns).await?;
    // An upstream that turns EDNS down has not forwarded the probe, so a loop through that upstream would not show.
    if reply.is_some_and(|reply| reply.may_reject_edns()) {
        ask(&socket, request, Dialect::WithoutEdns).await?;
    }
    Ok(())
}

/// Returns `None` for a reply that cannot be decoded.
async fn ask(socket: &UdpSocket, request: &Request, dialect: Dialect) -> io::Result<Option<Received>> {
    let id = rand::random();
    socket.send(&request.packet(id, dialect)).await?;
    let mut buffer = [0; 512];
    loop {
        let length = socket.recv(&mut buffer).await?;
        let packet = &buffer[..length];
        if packet.starts_with(&id) && request.is_answered_by(packet) {
            return Ok(request.decode_reply(packet));
        }
    }
}
