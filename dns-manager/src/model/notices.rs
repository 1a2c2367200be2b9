//! What a workspace's member namespaces are told of its faults. A tenant may have no right to read the WorkspaceDNS.

use std::{collections::BTreeSet, time::Duration};

use daemon::event::Event;
use dns_gate::WorkspaceDNS;
use k8s_openapi::jiff::Timestamp;

use super::problem::is_alarming;

/// A fault's text may change with every pod, and each change is an Event in every member.
const PAUSE: Duration = Duration::from_secs(30);
/// The API server drops an Event after an hour by default.
pub(crate) const RENEWAL: Duration = Duration::from_secs(1800);

/// A workspace's faults, and the namespaces that are to hear of them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notice {
    pub(crate) namespaces: BTreeSet<String>,
    faults: Vec<Event>,
}

/// The notice that the namespaces last got.
#[derive(Clone, Debug)]
pub(crate) struct Told {
    pub(crate) notice: Notice,
    pub(crate) at: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Due {
    Nothing,
    After(Duration),
    /// Record these in each namespace.
    Now(Vec<Event>),
}

impl Notice {
    pub(crate) fn new(resource: Option<&WorkspaceDNS>, namespaces: BTreeSet<String>) -> Self {
        let conditions = resource.iter().flat_map(|resource| &resource.status).flat_map(|status| &status.conditions);
        let faults = conditions.filter(|condition| is_alarming(condition));
        Self { namespaces, faults: faults.map(|fault| Event::warning(&fault.reason, &fault.message)).collect() }
    }

    pub(crate) fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub(crate) fn due(&self, told: Option<&Told>, now: Timestamp) -> Due {
        let as_of_now = |events: &[Event]| {
            Due::Now(events.iter().map(|event| Event { occasion: Some(now), ..event.clone() }).collect())
        };
        let Some(told) = told else { return if self.has_faults() { as_of_now(&self.faults) } else { Due::Nothing } };
        let interval = if told.notice == *self { RENEWAL } else { PAUSE };
        let elapsed = now.duration_since(told.at).unsigned_abs();
        if elapsed < interval {
            return Due::After(interval.saturating_sub(elapsed));
        }
        if !self.has_faults() {
            return as_of_now(&[Event::normal("Recovered", "the workspace's DNS has no fault any more")]);
        }
        as_of_now(&self.faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::resource;

    fn notice(ready: &str, namespaces: &[&str]) -> Notice {
        Notice::new(Some(&resource(ready, &[])), namespaces.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_fault_is_told_at_once_its_changes_after_a_pause_and_its_end_too() {
        let told = Told { notice: notice("False", &["h1"]), at: Timestamp::UNIX_EPOCH };
        for (case, notice, told, seconds, expected) in [
            ("healthy", notice("True", &["h1"]), None, 0, "nothing"),
            ("a new fault", notice("False", &["h1"]), None, 0, "Why"),
            ("the same fault", notice("False", &["h1"]), Some(&told), 100, "in 1700"),
            ("a lasting fault", notice("False", &["h1"]), Some(&told), 1800, "Why"),
            ("a namespace has just joined", notice("False", &["h1", "h2"]), Some(&told), 10, "in 20"),
            ("a namespace has joined", notice("False", &["h1", "h2"]), Some(&told), 30, "Why"),
            ("mended", notice("True", &["h1"]), Some(&told), 30, "Recovered"),
        ] {
            let due = match notice.due(told, Timestamp::UNIX_EPOCH + Duration::from_secs(seconds)) {
                Due::Nothing => "nothing".to_owned(),
                Due::After(delay) => format!("in {}", delay.as_secs()),
                Due::Now(events) => events.into_iter().map(|event| event.reason).collect(),
            };
            assert_eq!(due, expected, "{case}");
        }
    }
}
