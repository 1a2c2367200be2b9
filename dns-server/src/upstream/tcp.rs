//! One attempt over TCP, through hickory-resolver's client. It is rare, so it runs as a task, off the loop.

use std::sync::Arc;

use futures::StreamExt;
use hickory_proto::op::SerialMessage;
use hickory_resolver::net::{DnsStreamHandle, runtime::TokioRuntimeProvider, tcp::TcpClientStream};
use tokio::sync::OwnedSemaphorePermit;

use super::group::Server;

/// A packet with the request's ID. The server's turn lasts until the loop has dealt with it, which bounds those
/// waiting.
pub(super) struct TcpReply {
    pub(super) packet: Vec<u8>,
    _turn: OwnedSemaphorePermit,
}

/// It has no timeout, since the exchange aborts it.
pub(super) async fn attempt(server: Arc<Server>, request: Vec<u8>) -> Option<TcpReply> {
    let turn = server.tcp_turns.clone().acquire_owned().await.ok()?;
    let id: [u8; 2] = *request.first_chunk()?;
    let (connection, mut sender) = TcpClientStream::new(server.address, None, None, TokioRuntimeProvider::default());
    let mut replies = connection.await.ok()?;
    sender.send(SerialMessage::new(request, server.address)).ok()?;
    let (packet, _) = replies.next().await?.ok()?.into_parts();
    packet.starts_with(&id).then_some(TcpReply { packet, _turn: turn })
}
