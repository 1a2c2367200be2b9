//! One exchange with one server, through hickory's clients: UDP, then TCP if the reply was truncated.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use async_trait::async_trait;
use hickory_resolver::{
    net::{
        DnsHandle, NetError,
        runtime::{DnsUdpSocket, RuntimeProvider, TokioRuntimeProvider, TokioTime},
        tcp::TcpClientStream,
        udp::UdpClientStream,
        xfer::{DnsRequestSender, FirstAnswer},
    },
    proto::op::{DnsRequest, DnsRequestOptions, Message},
};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::{net::UdpSocket, sync::Semaphore};

use super::Exchange;
use crate::resolve::DEADLINE;

/// A reply over TCP may take a megabyte once decoded, so few are read at a time.
const MAX_TCP_EXCHANGES: usize = 8;

pub(crate) struct Network {
    sockets: ConnectedSockets,
    tcp_turns: Semaphore,
}

impl Default for Network {
    fn default() -> Self {
        Self { sockets: ConnectedSockets::default(), tcp_turns: Semaphore::new(MAX_TCP_EXCHANGES) }
    }
}

#[async_trait]
impl Exchange for Network {
    async fn exchange(&self, server: SocketAddr, request: Message) -> Result<Message, NetError> {
        // The client ignores replies with another source, ID or question.
        let client = UdpClientStream::builder(server, self.sockets.clone());
        let mut client = client.with_timeout(Some(DEADLINE)).with_max_retries(1).with_os_port_selection(true).build();
        let request = DnsRequest::new(request, DnsRequestOptions::default());
        let reply = client.send_message(request.clone()).first_answer().await?.into_message();
        if reply.truncation { Box::pin(self.over_tcp(server, request)).await } else { Ok(reply) }
    }
}

impl Network {
    async fn over_tcp(&self, server: SocketAddr, request: DnsRequest) -> Result<Message, NetError> {
        let client = TcpClientStream::exchange(server, None, DEADLINE, None, self.sockets.0.clone()).await?;
        // Only once connected, so that a server whose TCP port is blocked takes no turn from the others.
        let _turn = self.tcp_turns.acquire().await;
        let reply = client.send(request.clone()).first_answer().await?.into_message();
        // Truncated even here, it holds all that a message can, so it is as whole as it will get.
        if reply.queries == request.queries { Ok(reply) } else { Err("the reply is to another question".into()) }
    }
}

/// Gives each query a socket of its own, on a port that the kernel picks at random.
///
/// hickory's own sockets are unconnected, and so never learn that a port is closed. These fail at once.
#[derive(Clone, Default)]
struct ConnectedSockets(TokioRuntimeProvider);

type Pending<T> = Pin<Box<dyn Send + Future<Output = io::Result<T>>>>;

impl RuntimeProvider for ConnectedSockets {
    type Handle = <TokioRuntimeProvider as RuntimeProvider>::Handle;
    type Timer = TokioTime;
    type Udp = Connected;
    type Tcp = <TokioRuntimeProvider as RuntimeProvider>::Tcp;

    fn create_handle(&self) -> Self::Handle {
        self.0.create_handle()
    }

    fn connect_tcp(
        &self,
        server: SocketAddr,
        local: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> Pending<Self::Tcp> {
        self.0.connect_tcp(server, local, timeout)
    }

    fn bind_udp(&self, _: SocketAddr, server: SocketAddr) -> Pending<Connected> {
        Box::pin(async move {
            let socket = Socket::new(Domain::for_address(server), Type::DGRAM.nonblocking(), None)?;
            socket.connect(&server.into())?;
            UdpSocket::from_std(socket.into()).map(Connected)
        })
    }
}

struct Connected(UdpSocket);

#[async_trait]
impl DnsUdpSocket for Connected {
    type Time = TokioTime;

    fn poll_recv_from(&self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<(usize, SocketAddr)>> {
        DnsUdpSocket::poll_recv_from(&self.0, cx, buffer)
    }

    /// Unlike the polling form, this wakes for an ICMP error too.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.recv_from(buffer).await
    }

    /// A new socket has room for one packet, so there is no need to wait.
    fn poll_send_to(&self, _: &mut Context<'_>, packet: &[u8], _: SocketAddr) -> Poll<io::Result<usize>> {
        Poll::Ready(SockRef::from(&self.0).send(packet))
    }
}
