//! Answers for the cluster names that need no lookup.

use std::net::IpAddr;

use dns_mapping::{Local, Zone};
use hickory_proto::{
    op::ResponseCode,
    rr::{
        RData, Record, RecordType,
        rdata::{NS, TXT},
    },
};

use crate::answer::{Answer, LOCAL_TTL, Question, nameserver, soa};

/// The version of the Kubernetes DNS specification that we serve.
const SCHEMA: &str = "1.1.0";

pub(super) fn answer(question: &Question, local: Local, zone: &Zone) -> Answer {
    let data = match (local, question.kind) {
        (Local::Apex, RecordType::SOA) => soa(zone.name()).data,
        (Local::Apex, RecordType::NS) => RData::NS(NS(nameserver(zone.name()))),
        (Local::Version, RecordType::TXT) if let Ok(version) = TXT::try_from(SCHEMA.to_owned()) => RData::TXT(version),
        (Local::Pod(address @ IpAddr::V4(_)), RecordType::A)
        | (Local::Pod(address @ IpAddr::V6(_)), RecordType::AAAA) => address.into(),
        (Local::Apex | Local::Version | Local::Nameserver | Local::Empty | Local::Pod(_), _) => {
            return Answer::negative(ResponseCode::NoError, zone);
        }
        _ => return Answer::negative(ResponseCode::NXDomain, zone),
    };
    let record = Record::from_rdata((*question.name).clone(), LOCAL_TTL, data);
    Answer { authoritative: true, answers: vec![record], ..Answer::default() }
}
