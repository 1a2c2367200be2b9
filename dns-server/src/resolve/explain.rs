//! Finds the cause to give with an answer that lacks what was asked for.

use dns_mapping::{HostTarget, NO_SERVICE, WorkspaceName};
use hickory_proto::{op::ResponseCode, rr::RecordType};

use crate::{
    answer::{Answer, Question},
    cause::Cause,
    config::{Config, Destination},
};

/// The cause for the answer of a name that is no alias.
///
/// It looks only at what the workspace is about to see, and never at the upstream's records. So a stranger's name that
/// was dropped on the way gets the same cause as a name that nobody has.
pub(super) fn of_name(config: &Config, question: &Question, answer: &Answer) -> Option<Cause> {
    let name = &question.name;
    if answer.failed() {
        return Some(Cause::UpstreamFailed(config.destination(name), answer.code));
    }
    let has_pointer = answer.answers.iter().any(|record| record.record_type() == RecordType::PTR);
    if question.kind == RecordType::PTR && !has_pointer && config.destination(name) == Destination::Reverse {
        // Without a mapping, the workspace's own names are dropped too.
        return Some(if config.has_mapping { Cause::NamelessAddress } else { Cause::NoMapping });
    }
    if answer.code != ResponseCode::NXDomain {
        return None;
    }
    if config.hidden_zone(name).is_some() {
        return Some(Cause::HiddenZone);
    }
    config.view.absence(name).map(Cause::Absent)
}

/// The cause for `asked`, whose chain of aliases ends at `target`, which has `cause`.
pub(super) fn of_alias(config: &Config, asked: &WorkspaceName, target: WorkspaceName, cause: Cause) -> Cause {
    let cause = Box::new(cause);
    match config.hosts_target(asked) {
        Some(HostTarget::Service(service)) if service.service() == Some(NO_SERVICE) => Cause::UnusableHostsEntry,
        Some(_) => Cause::Hosts { target, cause },
        None => Cause::Alias { target, cause },
    }
}
