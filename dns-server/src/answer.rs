//! Questions and answers in the workspace's terms, apart from any one packet.

use std::sync::Arc;

use dns_mapping::{OutsideMode, WorkspaceName, Zone};
use hickory_proto::{
    op::ResponseCode,
    rr::{Name, RData, Record, RecordType, rdata::SOA},
};

use crate::cause::Cause;

/// The TTL of what we make up ourselves. StatefulSet peers look for each other before they exist, so it is short.
pub(crate) const LOCAL_TTL: u32 = 5;

/// The DNSSEC bits of a query, which change what an upstream answers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Dnssec {
    pub(crate) ok: bool,
    pub(crate) checking_disabled: bool,
    pub(crate) authentic_data: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub(crate) name: WorkspaceName,
    pub(crate) kind: RecordType,
    pub(crate) dnssec: Dnssec,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    pub(crate) code: ResponseCode,
    pub(crate) authoritative: bool,
    pub(crate) authentic: bool,
    pub(crate) answers: Vec<Record>,
    pub(crate) authorities: Vec<Record>,
    pub(crate) additionals: Vec<Record>,
    /// Why the name is hidden or missing, or why the lookup failed.
    pub(crate) cause: Option<Cause>,
    /// Whether the host answered for a name outside the mapping on the way to it.
    pub(crate) shows_unmapped: bool,
    pub(crate) unlisted: Option<Arc<Unlisted>>,
    pub(crate) search_end: Option<Arc<SearchEnd>>,
}

/// Where a search that we made for a pod has ended. The log has both names, and the counts the one that was found.
#[derive(Debug)]
pub(crate) struct SearchEnd {
    /// The name as the pod typed it, with every byte that is not plain escaped.
    pub(crate) typed: String,
    /// The name that was found, in wire format.
    pub(crate) found: Vec<u8>,
}

/// An outside name that an answer needs, and that the workspace's list lacks.
#[derive(Debug)]
pub(crate) struct Unlisted {
    pub(crate) name: WorkspaceName,
    pub(crate) mode: OutsideMode,
}

impl Answer {
    pub(crate) fn bare(code: ResponseCode) -> Self {
        Self { code, ..Self::default() }
    }

    pub(crate) fn failure(cause: Cause) -> Self {
        Self::bare(ResponseCode::ServFail).because(cause)
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// NXDOMAIN or NODATA, with the SOA that lets a client cache it (RFC 2308, section 3).
    pub(crate) fn negative(code: ResponseCode, zone: &Zone) -> Self {
        Self { authoritative: true, authorities: vec![soa(zone.name())], ..Self::bare(code) }
    }

    /// Whether the answer says nothing about the name.
    pub(crate) fn failed(&self) -> bool {
        is_failure(self.code)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.answers.iter().chain(&self.authorities).chain(&self.additionals)
    }
}

pub(crate) fn is_failure(code: ResponseCode) -> bool {
    !matches!(code, ResponseCode::NoError | ResponseCode::NXDomain)
}

/// A zone's SOA, as CoreDNS writes it. Its serial is constant, since nothing can transfer the zone.
pub(crate) fn soa(zone: &Name) -> Record {
    let hostmaster = zone.prepend_label(b"hostmaster".as_slice()).unwrap_or_default();
    let soa = SOA::new(nameserver(zone), hostmaster, 1, 7200, 1800, 86400, LOCAL_TTL);
    Record::from_rdata(zone.clone(), LOCAL_TTL, RData::SOA(soa))
}

pub(crate) fn nameserver(zone: &Name) -> Name {
    Name::from_labels([b"ns".as_slice(), b"dns"].into_iter().chain(zone.iter())).unwrap_or_default()
}
