//! The address of ours that a query came to. Its reply must come from there, or the client drops it.
//!
//! On a socket that is bound to every address, the kernel would pick a reply's source by its route. So such a socket
//! reports each packet's destination, and is told each reply's source, in the system calls that move the packets.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, UdpSocket},
};

use nix::{
    libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo},
    sys::socket::{ControlMessageOwned, setsockopt, sockopt},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LocalAddress {
    /// The socket has only one address.
    OfSocket,
    V4(Ipv4Addr),
    /// A dual-stack socket gives an IPv4 address in its mapped form. `interface` is 0 unless the address is link-local.
    V6 {
        address: Ipv6Addr,
        interface: u32,
    },
}

/// Makes a socket that is bound to every address report which one each packet came to.
pub(crate) fn report_local_addresses(socket: &UdpSocket) -> io::Result<()> {
    let bound = socket.local_addr()?.ip();
    if !bound.to_canonical().is_unspecified() {
        return Ok(());
    }
    if bound.is_ipv4() {
        setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?;
    } else {
        setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    }
    Ok(())
}

impl LocalAddress {
    pub(super) fn from_control_message(message: Option<ControlMessageOwned>) -> Self {
        match message {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => Self::V4(info.ipi_addr.s_addr.to_ne_bytes().into()),
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => {
                let address = Ipv6Addr::from(info.ipi6_addr.s6_addr);
                // Naming the interface for any other address would keep the reply from taking its own route.
                let interface = if address.is_unicast_link_local() { info.ipi6_ifindex } else { 0 };
                Self::V6 { address, interface }
            }
            _ => Self::OfSocket,
        }
    }
}

pub(super) fn source_v4(address: Ipv4Addr) -> in_pktinfo {
    let source = in_addr { s_addr: u32::from_ne_bytes(address.octets()) };
    in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: in_addr { s_addr: 0 } }
}

pub(super) fn source_v6(address: Ipv6Addr, interface: u32) -> in6_pktinfo {
    in6_pktinfo { ipi6_addr: in6_addr { s6_addr: address.octets() }, ipi6_ifindex: interface }
}
