//! The UDP loop: one system call reads a batch of queries, and one sends the replies that the cache had.

use std::{
    convert::Infallible,
    io::{self, IoSlice, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    sync::Arc,
    thread,
    time::Instant,
};

use anyhow::{Context, anyhow};
use futures::poll;
use hickory_server::net::xfer::Protocol;
use nix::{
    errno::Errno,
    libc::MSG_DONTWAIT,
    sys::socket::{MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, sendmmsg},
};
use socket2::SockRef;
use tokio::sync::mpsc;

use crate::{handler, wire::LONGEST_PACKET, workspace::Workspace};

const BATCH: usize = 32;
/// Packets that wait for the full path. More are dropped, as a full socket would drop them.
const BACKLOG: usize = 512;

/// A packet that the fast path declined.
struct Miss {
    packet: Vec<u8>,
    client: SocketAddr,
    received: Instant,
}

/// Serves until the socket fails.
pub(crate) async fn serve(socket: UdpSocket, workspace: &Arc<Workspace>) -> anyhow::Result<Infallible> {
    let socket = Arc::new(socket);
    let (sender, mut misses) = mpsc::channel(BACKLOG);
    let reader = thread::Builder::new().name("udp".into()).spawn({
        let (socket, workspace) = (socket.clone(), workspace.clone());
        move || read(&socket, &workspace, &sender)
    })?;
    while let Some(Miss { packet, client, received }) = misses.recv().await {
        let reply = handler::reply(workspace.clone(), packet, client, Protocol::Udp, received);
        let socket = socket.clone();
        let mut task = Box::pin(async move {
            // A reply that cannot be sent is lost like any other packet.
            let _ = reply
                .await
                .map(|reply| SockRef::from(&*socket).send_to_with_flags(&reply, &client.into(), MSG_DONTWAIT));
        });
        // Only a query that waits for an upstream becomes a task, so the cap on those bounds the tasks too.
        if poll!(&mut task).is_pending() {
            tokio::spawn(task);
        }
    }
    reader.join().map_err(|_| anyhow!("the UDP thread panicked"))?.context("cannot read the UDP socket")
}

/// A thread of its own, blocked on the socket, costs less per query than any poller, and no backlog delays it.
fn read(socket: &UdpSocket, workspace: &Workspace, misses: &mpsc::Sender<Miss>) -> io::Result<Infallible> {
    let (mut inbox, mut outbox) = (Inbox::new(), Outbox::new());
    loop {
        inbox.receive(socket)?;
        let received = Instant::now();
        for (packet, client) in inbox.packets() {
            if workspace.reply_from_cache(packet, received, outbox.next_reply()) {
                outbox.clients.push(Some(client));
            } else if let (Ok(room), Some(client)) = (misses.try_reserve(), socket_address(&client)) {
                room.send(Miss { packet: packet.to_vec(), client, received });
            } else {
                workspace.metrics.dropped.inc();
            }
        }
        outbox.send(socket);
    }
}

fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|address| SocketAddr::from(*address));
    v4.or_else(|| address.as_sockaddr_in6().map(|address| SocketAddr::from(*address)))
}

struct Inbox {
    headers: MultiHeaders<SockaddrStorage>,
    buffers: [Vec<u8>; BATCH],
    /// Each packet's length and sender.
    received: Vec<(usize, Option<SockaddrStorage>)>,
}

impl Inbox {
    fn new() -> Self {
        let buffers = std::array::from_fn(|_| vec![0; LONGEST_PACKET.into()]);
        Self { headers: MultiHeaders::preallocate(BATCH, None), buffers, received: Vec::with_capacity(BATCH) }
    }

    fn receive(&mut self, socket: &UdpSocket) -> io::Result<()> {
        self.received.clear();
        let mut slices = self.buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        match recvmmsg(socket.as_raw_fd(), &mut self.headers, &mut slices, MsgFlags::MSG_WAITFORONE, None) {
            Ok(packets) => self.received.extend(packets.map(|packet| (packet.bytes, packet.address))),
            Err(Errno::EINTR | Errno::ENOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn packets(&self) -> impl Iterator<Item = (&[u8], SockaddrStorage)> {
        let packets = self.buffers.iter().zip(&self.received);
        packets.filter_map(|(buffer, (length, client))| Some((buffer.get(..*length)?, (*client)?)))
    }
}

struct Outbox {
    headers: MultiHeaders<SockaddrStorage>,
    replies: [Vec<u8>; BATCH],
    /// One for each reply that is ready.
    clients: Vec<Option<SockaddrStorage>>,
}

impl Outbox {
    fn new() -> Self {
        Self {
            headers: MultiHeaders::preallocate(BATCH, None),
            replies: Default::default(),
            clients: Vec::with_capacity(BATCH),
        }
    }

    fn next_reply(&mut self) -> &mut Vec<u8> {
        &mut self.replies[self.clients.len()]
    }

    fn send(&mut self, socket: &UdpSocket) {
        let slices = self.replies.each_ref().map(|reply| [IoSlice::new(reply)]);
        let mut next = 0;
        while next < self.clients.len() {
            let sent = sendmmsg(
                socket.as_raw_fd(),
                &mut self.headers,
                &slices[next..],
                &self.clients[next..],
                [],
                MsgFlags::MSG_DONTWAIT,
            );
            // The call stops at a reply that it cannot send. Skip that one, so that it costs no other client theirs.
            next += sent.map_or(1, |sent| sent.count().max(1));
        }
        self.clients.clear();
    }
}
