//! The zone's own nameserver. As with CoreDNS, the NS record names the cluster's DNS Service, and `ns.dns` has that
//! Service's addresses.

use dns_mapping::{WorkspaceName, Zone};
use hickory_proto::{
    op::ResponseCode,
    rr::{RData, Record, rdata::NS},
};

use super::hosts;
use crate::answer::{Answer, LOCAL_TTL, Question};

/// The workspace's name for the Service.
pub(super) fn service(zone: &Zone) -> Option<WorkspaceName> {
    zone.child(["kube-dns", "kube-system", "svc"].map(str::as_bytes)).as_ref().map(WorkspaceName::new)
}

/// The answer for `ns.dns` in `zone`, given the answer for the Service.
pub(super) fn addresses(question: &Question, of_service: Answer, zone: &Zone) -> Answer {
    let answer = hosts::flatten(question, of_service);
    if answer.answers.is_empty() { Answer::negative(ResponseCode::NoError, zone) } else { answer }
}

/// The zone's NS record, with the Service's addresses beside it.
pub(super) fn ns_record(question: &Question, service: &WorkspaceName, addresses: Vec<Record>) -> Answer {
    let record = Record::from_rdata((*question.name).clone(), LOCAL_TTL, RData::NS(NS((**service).clone())));
    Answer { authoritative: true, answers: vec![record], additionals: addresses, ..Answer::default() }
}
