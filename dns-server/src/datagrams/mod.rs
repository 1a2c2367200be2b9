//! UDP in batches: one system call reads or sends many packets, and none blocks.

mod local_address;

use std::{
    io::{IoSlice, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    os::fd::{AsRawFd, RawFd},
};

use nix::{
    cmsg_space,
    errno::Errno,
    libc::{in_pktinfo, in6_pktinfo},
    sys::socket::{ControlMessage, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, sendmmsg},
};

pub(crate) use self::local_address::{LocalAddress, report_local_addresses};
use self::local_address::{source_v4, source_v6};
use crate::wire::LONGEST_QUERY;

pub(crate) const BATCH: usize = 32;

/// The two ends of a packet that has arrived, which its reply takes in reverse.
#[derive(Clone, Copy)]
pub(crate) struct ReturnPath {
    remote: SockaddrStorage,
    local: LocalAddress,
}

impl ReturnPath {
    pub(crate) fn remote(&self) -> Option<SocketAddr> {
        let v4 = self.remote.as_sockaddr_in().map(|address| SocketAddr::from(*address));
        v4.or_else(|| self.remote.as_sockaddr_in6().map(|address| SocketAddr::from(*address)))
    }
}

pub(crate) struct Datagram<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) return_path: Option<ReturnPath>,
    /// Whether the packet was longer than `bytes`.
    pub(crate) is_cut: bool,
}

/// Where return paths matter, all the sockets that one inbox reads must be bound to the same IP address. nix keeps the
/// lengths from one call to the next, so after a short address or control message it would cut a longer one off.
pub(crate) struct Inbox {
    headers: MultiHeaders<SockaddrStorage>,
    buffers: [Vec<u8>; BATCH],
    received: Vec<(usize, Option<ReturnPath>, MsgFlags)>,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self {
            headers: MultiHeaders::preallocate(BATCH, Some(cmsg_space!(in6_pktinfo))),
            buffers: std::array::from_fn(|_| vec![0; LONGEST_QUERY.into()]),
            received: Vec::with_capacity(BATCH),
        }
    }

    /// Reads what has arrived. On a connected socket, an ICMP error is an error.
    pub(crate) fn receive(
        &mut self,
        socket: &UdpSocket,
    ) -> Result<impl ExactSizeIterator<Item = Datagram<'_>> + use<'_>, Errno> {
        self.received.clear();
        let mut slices = self.buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        match recvmmsg(socket.as_raw_fd(), &mut self.headers, &mut slices, MsgFlags::MSG_DONTWAIT, None) {
            Ok(packets) => self.received.extend(packets.map(|packet| {
                let local = LocalAddress::from_control_message(packet.cmsgs().ok().and_then(|mut all| all.next()));
                (packet.bytes, packet.address.map(|remote| ReturnPath { remote, local }), packet.flags)
            })),
            Err(Errno::EAGAIN | Errno::EINTR | Errno::ENOMEM) => {}
            Err(error) => return Err(error),
        }
        Ok(self.buffers.iter().zip(&self.received).map(|(buffer, (length, return_path, flags))| Datagram {
            bytes: buffer.get(..*length).unwrap_or(buffer),
            return_path: *return_path,
            is_cut: flags.contains(MsgFlags::MSG_TRUNC),
        }))
    }
}

/// Sends at most [`BATCH`] packets in one call.
///
/// nix hands the kernel all the room that a header has for control messages, and the kernel refuses room that is
/// unused. So each kind of source has headers of its own.
pub(crate) struct BatchSender {
    without_source: MultiHeaders<SockaddrStorage>,
    with_v4_source: MultiHeaders<SockaddrStorage>,
    with_v6_source: MultiHeaders<SockaddrStorage>,
}

impl BatchSender {
    pub(crate) fn new() -> Self {
        Self {
            without_source: MultiHeaders::preallocate(BATCH, None),
            with_v4_source: MultiHeaders::preallocate(BATCH, Some(cmsg_space!(in_pktinfo))),
            with_v6_source: MultiHeaders::preallocate(BATCH, Some(cmsg_space!(in6_pktinfo))),
        }
    }

    /// Returns how many packets were sent before the first that failed. A connected socket needs no destinations.
    pub(crate) fn send(
        &mut self,
        socket: RawFd,
        source: LocalAddress,
        packets: &[Vec<u8>],
        destinations: &[Option<SockaddrStorage>],
    ) -> usize {
        let slices: [_; BATCH] = std::array::from_fn(|n| [IoSlice::new(packets.get(n).map_or(&[], Vec::as_slice))]);
        let send = |headers: &mut MultiHeaders<SockaddrStorage>, control: &[ControlMessage<'_>]| {
            let slices = slices.iter().take(packets.len());
            sendmmsg(socket, headers, slices, destinations, control, MsgFlags::MSG_DONTWAIT).map_or(0, Iterator::count)
        };
        match source {
            LocalAddress::OfSocket => send(&mut self.without_source, &[]),
            LocalAddress::V4(address) => {
                send(&mut self.with_v4_source, &[ControlMessage::Ipv4PacketInfo(&source_v4(address))])
            }
            LocalAddress::V6 { address, interface } => {
                send(&mut self.with_v6_source, &[ControlMessage::Ipv6PacketInfo(&source_v6(address, interface))])
            }
        }
    }
}

/// Replies that wait for the end of the loop's turn.
pub(crate) struct Outbox {
    sender: BatchSender,
    socket: RawFd,
    replies: [Vec<u8>; BATCH],
    /// The destination of each reply that is ready.
    clients: Vec<Option<SockaddrStorage>>,
    /// The source address of each reply that is ready.
    sources: Vec<LocalAddress>,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self {
            sender: BatchSender::new(),
            socket: -1,
            replies: Default::default(),
            clients: Vec::with_capacity(BATCH),
            sources: Vec::with_capacity(BATCH),
        }
    }

    /// The buffer to write the next reply into. The socket must stay open until the next flush.
    pub(crate) fn push(&mut self, socket: &UdpSocket, path: ReturnPath) -> &mut Vec<u8> {
        if self.clients.len() == BATCH || self.socket != socket.as_raw_fd() {
            self.flush();
            self.socket = socket.as_raw_fd();
        }
        self.clients.push(Some(path.remote));
        self.sources.push(path.local);
        &mut self.replies[self.clients.len() - 1]
    }

    /// Makes one system call for each source address, since nix gives all the packets of a call the same.
    pub(crate) fn flush(&mut self) {
        let mut next = 0;
        while let Some(&source) = self.sources.get(next) {
            let end = self.gather(source, next);
            while next < end {
                let sent = self.sender.send(self.socket, source, &self.replies[next..end], &self.clients[next..end]);
                // A reply that cannot be sent is lost like any other packet, and must cost no other client theirs.
                next += sent.max(1);
            }
        }
        self.clients.clear();
        self.sources.clear();
    }

    /// Among the replies from `start` on, moves those with this source to the front. Returns where they end.
    fn gather(&mut self, source: LocalAddress, start: usize) -> usize {
        let mut end = start;
        for position in start..self.sources.len() {
            if self.sources[position] != source {
                continue;
            }
            if position != end {
                self.replies.swap(position, end);
                self.clients.swap(position, end);
                self.sources.swap(position, end);
            }
            end += 1;
        }
        end
    }
}
