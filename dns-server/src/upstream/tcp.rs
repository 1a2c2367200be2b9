//! One attempt over TCP or TLS, through hickory-resolver's client. It runs as a task, off the loop.

use std::sync::Arc;

use futures::StreamExt;
use hickory_proto::op::SerialMessage;
use hickory_resolver::net::{DnsStreamHandle, runtime::TokioRuntimeProvider, tcp::TcpClientStream};
use tokio::sync::OwnedSemaphorePermit;

use super::group::Upstream;

/// The packet that came in reply. It holds its permit until the loop has dealt with it, which bounds the replies that
/// wait for the loop.
pub(super) struct TcpReply {
    pub(super) packet: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

/// The attempt has no timeout of its own, since its exchange aborts it.
pub(super) async fn attempt(upstream: Arc<Upstream>, request: Vec<u8>) -> Option<TcpReply> {
    let permit = upstream.tcp_permits.clone().acquire_owned().await.ok()?;
    if let Some(stream) = &upstream.stream {
        return Some(TcpReply { packet: stream.exchange(&request).await.ok()?, _permit: permit });
    }
    let id: [u8; 2] = *request.first_chunk()?;
    let (connection, mut sender) = TcpClientStream::new(upstream.address, None, None, TokioRuntimeProvider::default());
    let mut replies = connection.await.ok()?;
    sender.send(SerialMessage::new(request, upstream.address)).ok()?;
    let (packet, _) = replies.next().await?.ok()?.into_parts();
    packet.starts_with(&id).then_some(TcpReply { packet, _permit: permit })
}
