//! The sockets that tenants' queries arrive on.

pub(crate) mod tcp;
pub(crate) mod udp;

use std::{
    io,
    net::{SocketAddr, UdpSocket},
};

use daemon::connections;
use socket2::Type;
use tokio::net::TcpListener;

/// Binds UDP and TCP on one port.
pub(crate) fn bind(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let tcp = connections::listen(address)?;
    let udp = connections::bind(tcp.local_addr()?, Type::DGRAM)?;
    // Room for a burst. The kernel grants at most net.core.rmem_max.
    udp.set_recv_buffer_size(1 << 20)?;
    udp.set_nonblocking(false)?;
    Ok((udp.into(), tcp))
}
