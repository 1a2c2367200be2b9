//! Names in a zone that the workspace used to have. A pod's search path cannot change, so running pods still ask there.

use dns_mapping::{WorkspaceName, Zone};
use hickory_proto::rr::RecordType;

use crate::answer::{Answer, Question};

/// The same question in `zone`. `None` if the name would be too long there.
pub(super) fn question_in(zone: &Zone, former: &Zone, asked: &Question) -> Option<Question> {
    let own_labels = asked.name.iter().len().saturating_sub(former.name().iter().len());
    let name = zone.child(asked.name.iter().take(own_labels))?;
    Some(Question { name: WorkspaceName::new(&name), ..asked.clone() })
}

/// The answer to `moved`, as an answer to the question that was asked in the former zone.
pub(super) fn answer_in(former: &Zone, asked: &Question, moved: &Question, mut answer: Answer) -> Answer {
    for record in answer.answers.iter_mut().filter(|record| record.name == *moved.name) {
        record.name = (*asked.name).clone();
    }
    if answer.answers.is_empty() {
        for record in answer.authorities.iter_mut().filter(|record| record.record_type() == RecordType::SOA) {
            record.name = former.name().clone();
        }
    }
    answer
}
