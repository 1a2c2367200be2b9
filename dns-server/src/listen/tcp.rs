//! DNS over TCP (RFC 7766): pipelined queries are answered as they finish, and every wait is bounded.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use hickory_server::net::xfer::Protocol;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::OwnedReadHalf},
    time::timeout,
};

use crate::{handler, wire::LONGEST_PACKET, workspace::Workspace};

/// For a whole query to arrive, so that trickling bytes gains a client nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// Queries under way on one connection. More wait in its socket.
const PIPELINE: usize = 8;

pub(crate) async fn serve(listener: &TcpListener, cap: usize, workspace: &Arc<Workspace>) -> Infallible {
    daemon::connections::accept(listener, cap, |stream, client| converse(stream, client, workspace.clone())).await
}

async fn converse(stream: TcpStream, client: SocketAddr, workspace: Arc<Workspace>) {
    let (reader, mut writer) = stream.into_split();
    let queries = stream::unfold(reader, |mut reader| async {
        let query = timeout(READ_TIMEOUT, read(&mut reader)).await.ok()??;
        Some((query, reader))
    });
    let replies = queries.map(|query| handler::reply(workspace.clone(), query, client, Protocol::Tcp, Instant::now()));
    // As tasks they finish while a write blocks, and so hold encoded bytes and not the far larger records.
    let mut replies = pin!(replies.map(tokio::spawn).buffer_unordered(PIPELINE));
    while let Some(reply) = replies.next().await {
        let Ok(Some(reply)) = reply else { continue };
        let framed = [&(reply.len() as u16).to_be_bytes(), reply.as_slice()].concat();
        if !matches!(timeout(WRITE_TIMEOUT, writer.write_all(&framed)).await, Ok(Ok(()))) {
            return;
        }
    }
}

/// The next query, or `None` to end the connection.
async fn read(reader: &mut OwnedReadHalf) -> Option<Vec<u8>> {
    let length = reader.read_u16().await.ok().filter(|length| (1..=LONGEST_PACKET).contains(length))?;
    let mut query = vec![0; length.into()];
    reader.read_exact(&mut query).await.ok()?;
    Some(query)
}
