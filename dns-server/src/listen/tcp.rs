//! DNS over TCP (RFC 7766): pipelined queries are answered as they finish, and every wait and buffer is bounded.

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::OwnedReadHalf},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    ids::TenantId,
    server::{Handle, Outgoing},
    wire::{ADVERTISED_PAYLOAD, LONGEST_QUERY},
};

/// The time in which a whole query must arrive, so that trickling bytes gains a client nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a large reply waits behind another. Only this time bounds the memory of waiting replies, so it is short.
const LONGEST_HOLD: Duration = Duration::from_millis(50);
/// How many queries one connection may have under way. Further queries wait in its socket.
const PIPELINE: usize = 8;
/// The kernel's buffers count towards the pod's memory, and would grow to megabytes each. It doubles these figures.
const SEND_BUFFER: usize = 8 << 10;
const RECEIVE_BUFFER: usize = 4 << 10;

/// Sets the limits that accepted connections inherit from the listener.
pub(super) fn bound_buffers(listener: &TcpListener) -> io::Result<()> {
    let socket = SockRef::from(listener);
    socket.set_send_buffer_size(SEND_BUFFER)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    // This also ends a connection that we have closed with bytes unsent.
    socket.set_tcp_user_timeout(Some(READ_TIMEOUT))?;
    // A connection that is cut short is reset, which frees its buffers at once.
    socket.set_linger(Some(Duration::ZERO))
}

/// Once this future is dropped, each connection reads no more queries, writes the replies that it gets, and closes.
pub(crate) async fn serve(listener: TcpListener, cap: usize, server: Handle, tenant: TenantId) -> Infallible {
    let port_closed = CancellationToken::new();
    let _cancel_on_drop = port_closed.clone().drop_guard();
    daemon::connections::accept(&listener, cap, |stream, client| {
        let large_reply_permit = Semaphore::new(1).into();
        let connection = Connection { server: server.clone(), tenant, client, large_reply_permit };
        converse(stream, connection.into(), port_closed.clone())
    })
    .await
}

struct Connection {
    server: Handle,
    tenant: TenantId,
    client: SocketAddr,
    /// A connection holds one large reply at a time.
    large_reply_permit: Arc<Semaphore>,
}

impl Connection {
    async fn answer(self: Arc<Self>, packet: Vec<u8>) -> Option<(Outgoing, Option<OwnedSemaphorePermit>)> {
        let ask = || self.server.query(self.tenant, packet.clone(), self.client);
        let outgoing = ask().await?;
        if !matches!(&outgoing, Outgoing::Answer(_, reply) if reply.encoded.len() > ADVERTISED_PAYLOAD.into()) {
            return Some((outgoing, None));
        }
        if let Ok(Ok(permit)) = timeout(LONGEST_HOLD, self.large_reply_permit.clone().acquire_owned()).await {
            return Some((outgoing, Some(permit)));
        }
        // The client has yet to read an earlier large reply. This reply is freed, and its query is asked and counted
        // again once that one has been written.
        drop(outgoing);
        let permit = self.large_reply_permit.clone().acquire_owned().await.ok()?;
        Some((ask().await?, Some(permit)))
    }
}

async fn converse(stream: TcpStream, connection: Arc<Connection>, port_closed: CancellationToken) {
    let (reader, mut writer) = stream.into_split();
    let queries = stream::unfold(reader, |mut reader| async {
        let query = timeout(READ_TIMEOUT, read(&mut reader)).await.ok()??;
        Some((query, reader))
    });
    let queries = queries.take_until(port_closed.cancelled_owned());
    // Each query is a task, so that it runs while a write blocks and can free a large reply that waits too long.
    let tasks = queries.map(|query| AbortOnDropHandle::new(tokio::spawn(connection.clone().answer(query))));
    let mut replies = pin!(tasks.buffer_unordered(PIPELINE));
    while let Some(reply) = replies.next().await {
        let Ok(Some((outgoing, _permit))) = reply else { continue };
        let framed = frame(outgoing);
        if !matches!(timeout(WRITE_TIMEOUT, writer.write_all(&framed)).await, Ok(Ok(()))) {
            return;
        }
    }
    let _ = SockRef::from(writer.as_ref()).set_linger(None);
}

fn frame(outgoing: Outgoing) -> Vec<u8> {
    let wire = match outgoing {
        Outgoing::Rejection(wire) => wire,
        Outgoing::Answer(query, reply) => {
            let mut wire = Vec::new();
            reply.write(&query, u16::MAX, rand::random(), &mut wire);
            wire
        }
    };
    [&(wire.len() as u16).to_be_bytes(), wire.as_slice()].concat()
}

/// The next query, or `None` to end the connection.
async fn read(reader: &mut OwnedReadHalf) -> Option<Vec<u8>> {
    let length = reader.read_u16().await.ok().filter(|length| (1..=LONGEST_QUERY).contains(length))?;
    let mut query = vec![0; length.into()];
    reader.read_exact(&mut query).await.ok()?;
    Some(query)
}
