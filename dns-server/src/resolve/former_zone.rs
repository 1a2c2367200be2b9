//! Names in a zone that the workspace used to have. A pod's search path cannot change, so running pods still ask there.

use dns_mapping::{WorkspaceName, Zone};
use hickory_proto::rr::{Name, RData, RecordType};

use crate::answer::{Answer, Question};

/// The same question in `zone`. `None` if the name would be too long there.
pub(super) fn question_in(zone: &Zone, former: &Zone, asked: &Question) -> Option<Question> {
    let name = moved_name(&asked.name, former, zone)?;
    Some(Question { name: WorkspaceName::new(&name), ..asked.clone() })
}

/// The answer to `moved`, as an answer to the question that was asked in the former zone.
pub(super) fn answer_in(former: &Zone, zone: &Zone, asked: &Question, moved: &Question, mut answer: Answer) -> Answer {
    for record in answer.answers.iter_mut().filter(|record| record.name == *moved.name) {
        record.name = (*asked.name).clone();
    }
    if answer.answers.is_empty() {
        for record in answer.authorities.iter_mut().filter(|record| record.record_type() == RecordType::SOA) {
            record.name = former.name().clone();
        }
    }
    // A pod looks for its own name among its peers, and that name is in the zone that the pod started in.
    for record in &mut answer.answers {
        if let RData::SRV(srv) = &mut record.data
            && let Some(target) = moved_name(&srv.target, zone, former)
        {
            srv.target = target;
        }
    }
    if asked.kind == RecordType::SRV {
        for record in &mut answer.additionals {
            if let Some(owner) = moved_name(&record.name, zone, former) {
                record.name = owner;
            }
        }
    }
    answer
}

/// `None` if the name is not in `from`, or would be too long in `to`.
fn moved_name(name: &Name, from: &Zone, to: &Zone) -> Option<Name> {
    if !from.contains(name) {
        return None;
    }
    let own_labels = name.iter().len().saturating_sub(from.name().iter().len());
    to.child(name.iter().take(own_labels))
}
