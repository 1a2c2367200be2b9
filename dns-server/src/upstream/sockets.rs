//! The UDP sockets that queries go out on: one query at a time on each, from a port that the kernel picks at random.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use async_trait::async_trait;
use hickory_resolver::net::runtime::{DnsUdpSocket, RuntimeProvider, TokioRuntimeProvider, TokioTime};
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;

/// Opening a socket is much of a miss's cost. So while at least this many are in use, one that has had its reply
/// serves again. With less going on, every query has a new port.
const BUSY: usize = 8;
/// Few enough that a port is gone before anyone could find it by probing.
const MOST_USES: u8 = 32;
const MOST_SPARE: usize = 64;

#[derive(Default)]
pub(super) struct Sockets {
    pub(super) runtime: TokioRuntimeProvider,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    lent: usize,
    spare: Vec<Connected>,
}

impl Sockets {
    pub(super) fn lend(&self, server: SocketAddr) -> io::Result<Loan<'_>> {
        let mut pool = self.pool.lock();
        let socket = match pool.spare.iter().position(|socket| socket.server == server) {
            Some(position) => pool.spare.swap_remove(position),
            None => Connected::open(server, self.runtime.clone())?,
        };
        pool.lent += 1;
        Ok(Loan { sockets: self, socket, answered: false })
    }
}

pub(super) struct Loan<'a> {
    sockets: &'a Sockets,
    pub(super) socket: Connected,
    /// Without this, a late reply or an error may still come, and the socket is closed.
    pub(super) answered: bool,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut pool = self.sockets.pool.lock();
        pool.lent -= 1;
        if pool.lent == 0 {
            pool.spare.clear();
        } else if self.answered && pool.lent >= BUSY && self.socket.uses < MOST_USES && pool.spare.len() < MOST_SPARE {
            pool.spare.push(Connected { uses: self.socket.uses + 1, ..self.socket.clone() });
        }
    }
}

/// A socket, and a hickory runtime that offers just that one.
///
/// hickory's own sockets are unconnected, and so never learn that a port is closed. These fail at once.
#[derive(Clone)]
pub(super) struct Connected {
    socket: Arc<UdpSocket>,
    server: SocketAddr,
    uses: u8,
    runtime: TokioRuntimeProvider,
}

impl Connected {
    fn open(server: SocketAddr, runtime: TokioRuntimeProvider) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&server.into())?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?.into(), server, uses: 1, runtime })
    }
}

type Pending<T> = Pin<Box<dyn Send + Future<Output = io::Result<T>>>>;

impl RuntimeProvider for Connected {
    type Handle = <TokioRuntimeProvider as RuntimeProvider>::Handle;
    type Timer = TokioTime;
    type Udp = Self;
    type Tcp = <TokioRuntimeProvider as RuntimeProvider>::Tcp;

    fn create_handle(&self) -> Self::Handle {
        self.runtime.create_handle()
    }

    fn connect_tcp(
        &self,
        server: SocketAddr,
        local: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> Pending<Self::Tcp> {
        self.runtime.connect_tcp(server, local, timeout)
    }

    fn bind_udp(&self, _: SocketAddr, _: SocketAddr) -> Pending<Self> {
        Box::pin(std::future::ready(Ok(self.clone())))
    }
}

#[async_trait]
impl DnsUdpSocket for Connected {
    type Time = TokioTime;

    fn poll_recv_from(&self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<(usize, SocketAddr)>> {
        DnsUdpSocket::poll_recv_from(&*self.socket, cx, buffer)
    }

    /// Unlike the polling form, this wakes for an ICMP error too.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        UdpSocket::recv_from(&self.socket, buffer).await
    }

    /// The socket has nothing else to send, so there is no need to wait for room.
    fn poll_send_to(&self, _: &mut Context<'_>, packet: &[u8], _: SocketAddr) -> Poll<io::Result<usize>> {
        Poll::Ready(SockRef::from(&*self.socket).send(packet))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_serves_again_only_under_load_after_a_reply_and_a_bounded_number_of_times() {
        let (sockets, server) = (Sockets::default(), SocketAddr::from(([127, 0, 0, 1], 9)));
        let uses = |answered| {
            let mut loan = sockets.lend(server).unwrap();
            loan.answered = answered;
            loan.socket.uses
        };
        assert_eq!([true, true].map(uses), [1, 1]);
        let load: Vec<_> = (0..BUSY).map(|_| sockets.lend(server).unwrap()).collect();
        assert_eq!([true, false, false].map(uses), [1, 2, 1]);
        assert_eq!((0..100).map(|_| uses(true)).max(), Some(MOST_USES));
        drop(load);
        assert_eq!(uses(true), 1);
    }
}
