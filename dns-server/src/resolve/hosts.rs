//! Answers for the names in `hosts`. They have addresses and nothing else, and no upstream is ever asked for them.

use dns_mapping::{HostTarget, WorkspaceName, Zone};
use hickory_proto::rr::{RData, Record};

use super::translate::Hop;
use crate::answer::{Answer, LOCAL_TTL, Question, soa};

pub(super) fn hop(question: &Question, target: &HostTarget, zone: &Zone) -> Hop {
    match target {
        HostTarget::Service(service) if question.kind.is_ip_addr() => {
            let name = zone.child(service.as_str().split('.').chain(["svc"]).map(str::as_bytes));
            Hop { answer: answer(question, []), follow: name.as_ref().map(WorkspaceName::new) }
        }
        HostTarget::Addresses(addresses) => {
            Hop { answer: answer(question, addresses.iter().map(|address| (*address).into())), follow: None }
        }
        _ => Hop { answer: answer(question, []), follow: None },
    }
}

/// The addresses in a Service's answer, as the question's own. A CNAME would have to hold for every type.
pub(super) fn flatten(question: &Question, of_service: Answer) -> Answer {
    let ttl = of_service.records().map(|record| record.ttl).min().unwrap_or(LOCAL_TTL);
    let mut answer = answer(question, of_service.answers.into_iter().map(|record| record.data));
    answer.answers.iter_mut().for_each(|record| record.ttl = ttl.min(LOCAL_TTL));
    answer
}

/// The data of the type that was asked for, or NODATA.
fn answer(question: &Question, data: impl IntoIterator<Item = RData>) -> Answer {
    let wanted = data.into_iter().filter(|data| data.record_type() == question.kind);
    let answers = Vec::from_iter(wanted.map(|data| Record::from_rdata((*question.name).clone(), LOCAL_TTL, data)));
    let authorities = Vec::from_iter(answers.is_empty().then(|| soa(&question.name)));
    Answer { authoritative: true, answers, authorities, ..Answer::default() }
}
