//! Why a name is hidden or a lookup fails, in words for the tenant. A client with EDNS gets it as an extended error
//! (RFC 8914), which `dig` prints.
//!
//! No cause holds anything that an upstream said of a name outside the workspace's view, so none can tell whether
//! another tenant has that name.

use std::fmt::{self, Write};

use dns_mapping::{Absence, AskedService, WorkspaceName};
use hickory_proto::op::ResponseCode;

use crate::config::Destination;

/// The EDNS option's code (RFC 8914, section 2).
pub(crate) const EXTENDED_ERROR: u16 = 15;
/// How many characters are shown of a name that a tenant chose. That is enough for `SERVICE.NAMESPACE`.
const LONGEST_QUOTE: usize = 127;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The cluster name does not exist for this workspace.
    Absent(Absence),
    /// The name is in the zone of multi-cluster Services, which has every tenant's.
    HiddenZone,
    /// The name is outside the cluster, and the workspace's list lacks it.
    Unlisted,
    /// The query came from another workspace's pod.
    Stranger,
    /// The address has no name, or only a stranger's. The two must look alike.
    NamelessAddress,
    /// The name is an alias, and this is the cause for the last target of its chain.
    Alias {
        target: WorkspaceName,
        cause: Box<Cause>,
    },
    /// The same for a name that `hosts` leads to a Service.
    Hosts {
        target: WorkspaceName,
        cause: Box<Cause>,
    },
    /// The manager has led a name in `hosts` nowhere, because its entry cannot be used.
    UnusableHostsEntry,
    TooManyAliases,
    NoMapping,
    Overloaded,
    /// The workspace left this nameserver while the lookup was under way.
    Departed,
    Unreachable(Destination),
    UpstreamFailed(Destination, ResponseCode),
    /// An upstream's reply cannot be read, or cannot be written again.
    UnusableReply,
    /// One of this nameserver's own probes has come back to it.
    ForwardingLoop,
    MalformedQuery,
    /// The query asks for what this names, in the plural.
    Unsupported(&'static str),
}

/// The INFO-CODEs of RFC 8914, section 4.
pub(crate) mod info_code {
    pub(super) const OTHER: u16 = 0;
    pub(crate) const STALE_ANSWER: u16 = 3;
    pub(super) const NOT_READY: u16 = 14;
    pub(super) const BLOCKED: u16 = 15;
    pub(super) const PROHIBITED: u16 = 18;
    pub(crate) const STALE_NXDOMAIN: u16 = 19;
    pub(super) const NOT_SUPPORTED: u16 = 21;
    pub(super) const NO_REACHABLE_AUTHORITY: u16 = 22;
    pub(super) const NETWORK_ERROR: u16 = 23;
}

impl Cause {
    /// The option's data: the INFO-CODE, and then the EXTRA-TEXT.
    pub(crate) fn option_data(&self) -> Vec<u8> {
        [&self.info_code().to_be_bytes(), self.to_string().as_bytes()].concat()
    }

    /// A name that the workspace lacks is not called blocked, since that would suggest that it exists.
    fn info_code(&self) -> u16 {
        match self {
            Self::Alias { cause, .. } | Self::Hosts { cause, .. } => cause.info_code(),
            Self::HiddenZone | Self::Unlisted => info_code::BLOCKED,
            Self::Stranger => info_code::PROHIBITED,
            Self::NoMapping | Self::Departed => info_code::NOT_READY,
            Self::Unreachable(_) => info_code::NO_REACHABLE_AUTHORITY,
            Self::UpstreamFailed(..) | Self::UnusableReply => info_code::NETWORK_ERROR,
            Self::Unsupported(_) => info_code::NOT_SUPPORTED,
            Self::Absent(_)
            | Self::NamelessAddress
            | Self::UnusableHostsEntry
            | Self::TooManyAliases
            | Self::Overloaded
            | Self::ForwardingLoop
            | Self::MalformedQuery => info_code::OTHER,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(absence) => describe_absence(absence, f),
            Self::HiddenZone => f.write_str("multi-cluster names are hidden from this workspace"),
            Self::Unlisted => f.write_str("this name is not in the workspace's `outside.allow`"),
            Self::Stranger => f.write_str("this nameserver is another workspace's"),
            Self::NamelessAddress => f.write_str("this address has no name in this workspace"),
            Self::Alias { target, cause } => write!(f, "this is an alias of {}: {cause}", quote(target.iter())),
            Self::Hosts { target, cause } => write!(f, "`hosts` leads to {}: {cause}", quote(target.iter())),
            Self::UnusableHostsEntry => f.write_str("this name's entry in `hosts` cannot be used"),
            Self::TooManyAliases => f.write_str("the chain of aliases is too long, or is a loop"),
            Self::NoMapping => f.write_str("no mapping has loaded yet"),
            Self::Overloaded => f.write_str("too many queries in flight"),
            Self::Departed => f.write_str("the workspace has left this nameserver"),
            Self::Unreachable(destination) => write!(f, "{} did not answer", servers(destination)),
            Self::UpstreamFailed(destination, code) => {
                write!(f, "{} answered {}", servers(destination), mnemonic(*code))
            }
            Self::UnusableReply => f.write_str("an upstream's reply cannot be used"),
            Self::ForwardingLoop => f.write_str("an upstream forwards this nameserver's queries back to it"),
            Self::MalformedQuery => f.write_str("the query is malformed"),
            Self::Unsupported(what) => write!(f, "this nameserver does not serve {what}"),
        }
    }
}

/// Most names on a search path get one of these, and the cache keeps it, so they are short.
fn describe_absence(absence: &Absence, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let service = |service: &AskedService| quote([service.name.as_bytes(), service.namespace.as_bytes()]);
    match absence {
        Absence::Form => f.write_str("no cluster name has this form"),
        Absence::OtherZone(zone) => write!(f, "this workspace's names end in {}", quote(zone.name().iter())),
        Absence::Namespace(namespace) => write!(f, "this workspace has no namespace {}", quote([namespace.as_bytes()])),
        Absence::Unshared(asked) => {
            write!(f, "this workspace has no Service {}, and none is shared with it", service(asked))
        }
        Absence::Service(asked) => {
            write!(f, "this workspace has no Service {}, or it is headless with no ready pod", service(asked))
        }
        Absence::PreviewsOwn(asked) => write!(
            f,
            "this preview does not take {} from its base: it is in `own`, was just deleted, or is headless with no \
             ready pod",
            service(asked)
        ),
        Absence::EndpointOrPort(asked) => write!(f, "no Service {} has such a ready pod or port", service(asked)),
        Absence::PodRecord => f.write_str("this workspace has no such pod record"),
    }
}

/// The servers' addresses stay out of the text, since they are the operator's business.
fn servers(destination: &Destination) -> String {
    match destination {
        Destination::Cluster | Destination::Reverse => "the cluster's DNS".into(),
        Destination::Outside => "the cluster's DNS, which forwards outside names,".into(),
        Destination::Stub(zone) if zone.is_root() => "the servers of the stub zone `.`".into(),
        Destination::Stub(zone) => format!("the servers of the stub zone {}", quote(zone.name().iter())),
    }
}

fn mnemonic(code: ResponseCode) -> String {
    match code {
        ResponseCode::FormErr => "FORMERR".into(),
        ResponseCode::ServFail => "SERVFAIL".into(),
        ResponseCode::NotImp => "NOTIMP".into(),
        ResponseCode::Refused => "REFUSED".into(),
        other => format!("with code {}", u16::from(other)),
    }
}

/// A name between backticks. A label may hold any byte and a terminal will show the text, so unusual bytes are
/// written as `\DDD` (RFC 1035, section 5.1).
fn quote<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut text = String::new();
    for label in labels {
        if !text.is_empty() {
            text.push('.');
        }
        for &byte in label {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
                text.push(byte.into());
            } else {
                _ = write!(text, "\\{byte:03}");
            }
        }
    }
    let ellipsis = if text.len() > LONGEST_QUOTE { "..." } else { "" };
    format!("`{text:.LONGEST_QUOTE$}{ellipsis}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_name_is_printable_and_bounded() {
        let longest = [b'a'; 63];
        let whole = format!("`{0}.{0}`", "a".repeat(63));
        let cut = format!("`{}\\00...`", "\\000".repeat(31));
        let cases: [(&str, &[&[u8]], &str); 5] = [
            ("plain", &[b"_http", b"db-0"], "`_http.db-0`"),
            ("controls and quotes", &[b"\x1b[2J\n`"], r"`\027\0912J\010\096`"),
            ("a dot in a label, and no text", &[b"a.b", b"\xff"], r"`a\046b.\255`"),
            ("the longest Service", &[&longest, &longest], &whole),
            ("too long once escaped", &[&[0; 63]], &cut),
        ];
        for (case, labels, expected) in cases {
            assert_eq!(quote(labels.iter().copied()), expected, "{case}");
        }
    }
}
