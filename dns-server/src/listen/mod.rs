//! The sockets that tenants' queries arrive on.

pub(crate) mod tcp;

use std::{
    io,
    net::{SocketAddr, UdpSocket},
};

use daemon::connections;
use socket2::Type;
use tokio::net::TcpListener;

use crate::datagrams::report_local_addresses;

/// Binds UDP and TCP on one port. For port 0 the kernel picks one that is free for TCP, and may be taken for UDP.
pub(crate) fn bind(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let mut retries = if address.port() == 0 { 16 } else { 0 };
    loop {
        match bind_once(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && retries > 0 => retries -= 1,
            bound => return bound,
        }
    }
}

fn bind_once(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let tcp = connections::listen(address)?;
    tcp::bound_buffers(&tcp)?;
    let udp = connections::bind(tcp.local_addr()?, Type::DGRAM)?;
    // Room for a burst. The kernel grants at most net.core.rmem_max.
    udp.set_recv_buffer_size(2 << 20)?;
    udp.set_send_buffer_size(1 << 20)?;
    let udp = udp.into();
    report_local_addresses(&udp)?;
    Ok((udp, tcp))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn port_0_passes_over_ports_that_are_taken_for_udp_and_a_named_port_does_not() {
        let any: SocketAddr = "127.0.0.1:0".parse().unwrap();
        // About one ephemeral port in 60, so that the binds below meet dozens of them.
        let taken: Vec<_> = (0..500).map(|_| UdpSocket::bind(any).unwrap()).collect();
        for _ in 0..2000 {
            let (udp, tcp) = bind(any).unwrap();
            assert_eq!(udp.local_addr().unwrap(), tcp.local_addr().unwrap());
        }
        assert_eq!(bind(taken[0].local_addr().unwrap()).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
