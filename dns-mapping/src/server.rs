//! The DNS servers that questions are forwarded to, as people write them.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{NameError, Zone, is_label};

const DNS_PORT: u16 = 53;
/// RFC 7858, section 3.1.
const TLS_PORT: u16 = 853;

/// An upstream or a stub zone's server: `IP[:PORT]`, `tcp://IP[:PORT]` or `tls://IP[:PORT]#NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    /// How it is asked.
    pub transport: Transport,
}

/// How a server is asked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    /// Over UDP, and over TCP after a truncated reply.
    Udp,
    /// Over TCP alone.
    Tcp,
    /// Over TLS, with a certificate that must be valid for this name.
    Tls(String),
}

impl FromStr for Server {
    type Err = NameError;

    /// Ignores letter case, and the final dot of a certificate's name.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let lower_case = text.to_ascii_lowercase();
        let server = match lower_case.split_once("://") {
            None => address(&lower_case, DNS_PORT).map(Self::from),
            Some(("tcp", rest)) => address(rest, DNS_PORT).map(|address| Self { address, transport: Transport::Tcp }),
            Some(("tls", rest)) => over_tls(rest),
            Some(_) => None,
        };
        let expected = if lower_case.starts_with("tls://") {
            "tls://IP#NAME or tls://IP:PORT#NAME, with the name on the server's certificate"
        } else {
            "IP, IPV4:PORT or [IPV6]:PORT, alone or as in tcp://IP or tls://IP#NAME"
        };
        server.ok_or_else(|| NameError::new(text, expected))
    }
}

fn over_tls(text: &str) -> Option<Server> {
    let (place, name) = text.split_once('#')?;
    let name = name.strip_suffix('.').unwrap_or(name);
    let address = address(place, TLS_PORT)?;
    let is_name = name.len() <= 253 && name.split('.').all(is_label);
    is_name.then(|| Server { address, transport: Transport::Tls(name.into()) })
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.transport {
            Transport::Udp => write!(f, "{}", self.address),
            Transport::Tcp => write!(f, "tcp://{}", self.address),
            Transport::Tls(name) => write!(f, "tls://{}#{name}", self.address),
        }
    }
}

impl From<SocketAddr> for Server {
    fn from(address: SocketAddr) -> Self {
        Self { address, transport: Transport::Udp }
    }
}

impl From<Server> for String {
    fn from(server: Server) -> Self {
        server.to_string()
    }
}

impl TryFrom<String> for Server {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

fn address(text: &str, default_port: u16) -> Option<SocketAddr> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let address = bare.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, default_port)).or_else(|_| text.parse());
    address.ok().filter(|address| address.port() != 0)
}

/// Parses a nameserver's address, `IP[:PORT]`. The port defaults to 53.
pub fn parse_server(text: &str) -> Result<SocketAddr, NameError> {
    address(text, DNS_PORT).ok_or_else(|| NameError::new(text, "IP, IPV4:PORT or [IPV6]:PORT"))
}

/// Parses a stub zone and one of its servers, `ZONE=SERVER`.
pub fn parse_stub_zone(text: &str) -> Result<(Zone, Server), NameError> {
    let (zone, server) = text.split_once('=').ok_or_else(|| NameError::new(text, "ZONE=IP[:PORT]"))?;
    Ok((Zone::parse_stub(zone)?, server.parse()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_its_port_and_reads_back() {
        for (text, expected) in [
            ("192.0.2.1", "192.0.2.1:53"),
            ("TCP://fd00::1", "tcp://[fd00::1]:53"),
            ("tls://192.0.2.1#DNS.example.", "tls://192.0.2.1:853#dns.example"),
            ("tls://[fd00::1]:8853#dns.example", "tls://[fd00::1]:8853#dns.example"),
        ] {
            let server: Server = text.parse().unwrap();
            assert_eq!((server.to_string(), expected.parse()), (expected.to_owned(), Ok(server)));
        }
    }

    #[test]
    fn a_server_needs_an_address_and_over_tls_a_name() {
        for text in ["tls://192.0.2.1", "tls://192.0.2.1#", "tls://dns.example#a", "tcp://::1#a", "https://192.0.2.1"] {
            assert!(text.parse::<Server>().unwrap_err().to_string().contains("tls://IP#NAME"), "{text}");
        }
    }
}
