//! A status's list of conditions, in which a condition keeps its time for as long as it stays true or false.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use crate::model::{
    problem::{Problem, Reason},
    snapshot::Declared,
};

pub(super) struct Conditions<'a> {
    declared: &'a Declared,
    now: Timestamp,
    pub(super) list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    /// An empty list, which is to follow the stored one.
    pub(super) fn after(declared: &'a Declared, now: Timestamp) -> Self {
        Self { declared, now, list: Vec::new() }
    }

    /// Adds a condition that is true unless there is a problem.
    pub(super) fn set(&mut self, kind: &str, reason_if_true: &str, problem: Option<Problem>) {
        let status = match &problem {
            None => "True",
            Some(problem) if problem.reason == Reason::Unconfirmed => "Unknown",
            Some(_) => "False",
        };
        let unchanged = self.declared.condition(kind).filter(|old| old.status == status);
        self.list.push(Condition {
            type_: kind.into(),
            status: status.into(),
            reason: problem.as_ref().map_or(reason_if_true.into(), |problem| problem.reason.to_string()),
            message: problem.as_ref().map(Problem::message).unwrap_or_default(),
            observed_generation: self.generation(),
            last_transition_time: unchanged.map_or(Time(self.now), |old| old.last_transition_time.clone()),
        });
    }

    /// Adds the stored condition as it is, if there is one.
    pub(super) fn keep(&mut self, kind: &str) {
        self.list.extend(self.declared.condition(kind).cloned());
    }

    /// Adds the stored condition, as one that holds for the present spec too.
    pub(super) fn renew(&mut self, kind: &str) {
        if let Some(old) = self.declared.condition(kind) {
            self.list.push(Condition { observed_generation: self.generation(), ..old.clone() });
        }
    }

    fn generation(&self) -> Option<i64> {
        self.declared.resource.as_ref()?.metadata.generation
    }
}
