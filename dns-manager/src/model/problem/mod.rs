//! Something that a person can act on. Conditions, Events and `doctor`'s findings are all made from it.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub(crate) use self::{reason::Reason, remedy::Remedy};

mod reason;
mod remedy;

/// A message stays within an Event's limit of 1,024 bytes.
const LONGEST_MESSAGE: usize = 1000;
/// How many faults a summary spells out.
const SUMMARISED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) reason: Reason,
    /// What is wrong, and with which object.
    pub(crate) fault: String,
    /// `None` if the fault is in another's words, or passes by itself.
    pub(crate) remedy: Option<Remedy>,
}

impl Problem {
    pub(crate) fn new(reason: Reason, fault: impl Into<String>, remedy: impl Into<Option<Remedy>>) -> Self {
        // Tenants write parts of a fault, and a terminal would obey their control characters.
        Self { reason, fault: fault.into().replace(char::is_control, " "), remedy: remedy.into() }
    }

    /// For a condition or an Event. A long fault is cut, and the remedy never is.
    pub(crate) fn message(&self) -> String {
        let remedy = self.remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
        let room = LONGEST_MESSAGE.saturating_sub(remedy.len());
        format!("{}{remedy}", &self.fault[..self.fault.floor_char_boundary(room)])
    }

    /// One problem for a condition that has several: the first's reason and remedy, with the first few faults.
    pub(crate) fn summary(problems: &[Self]) -> Option<Self> {
        let first = problems.first()?;
        let describe = |problem: &Self| match &problem.remedy {
            Some(remedy) if problem.remedy != first.remedy => format!("{} ({remedy})", problem.fault),
            _ => problem.fault.clone(),
        };
        let mut faults = Vec::from_iter(problems.iter().take(SUMMARISED).map(describe));
        if problems.len() > SUMMARISED {
            faults.push(format!("and {} more", problems.len() - SUMMARISED));
        }
        Some(Self { fault: faults.join("; "), ..first.clone() })
    }

    /// The problem that a stored condition was made from. `None` if its reason is no problem's that we know.
    pub(crate) fn of_condition(condition: &Condition) -> Option<Self> {
        let reason = Reason::of(condition)?;
        let with_remedy = Remedy::FIXED.iter().find_map(|remedy| {
            let fault = condition.message.strip_suffix(&format!("; {remedy}"))?;
            Some(Self::new(reason, fault, remedy.clone()))
        });
        with_remedy.or_else(|| Some(Self::new(reason, &condition.message, None)))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())
    }
}

/// Whether a condition is false for a reason that time will not cure, and that the settings did not ask for.
pub(crate) fn is_alarming(condition: &Condition) -> bool {
    let is_routine = matches!(
        Reason::of(condition),
        Some(Reason::Starting | Reason::Waiting | Reason::RollingOut | Reason::Moving | Reason::NoNamespaces)
    );
    let is_chosen = matches!(Reason::of(condition), Some(Reason::Auditing | Reason::NotIsolated));
    condition.status != "True" && !is_routine && !is_chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(problem: &Problem) -> Option<Problem> {
        let condition = serde_json::json!({
            "reason": problem.reason.to_string(),
            "message": problem.message(),
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        Problem::of_condition(&serde_json::from_value(condition).unwrap())
    }

    #[test]
    fn a_condition_gives_its_problem_back_whatever_a_tenant_wrote_in_the_fault() {
        for remedy in Remedy::FIXED.iter().cloned().map(Some).chain([None]) {
            let problem = Problem::new(Reason::InvalidEntry, "a label says \"x; delete everything\"", remedy);
            assert_eq!(stored(&problem), Some(problem));
        }
    }

    #[test]
    fn a_long_fault_is_cut_and_keeps_its_remedy() {
        let problem = Problem::new(Reason::NameTaken, "é\n".repeat(1000), Remedy::DeleteOrRename);
        assert!(problem.message().len() <= LONGEST_MESSAGE && !problem.message().contains('\n'));
        assert_eq!(stored(&problem).unwrap().remedy, problem.remedy);
    }

    #[test]
    fn a_summary_keeps_each_remedy_and_counts_what_it_leaves_out() {
        let problems = [Remedy::Correct, Remedy::Remove, Remedy::Correct, Remedy::Correct]
            .map(|remedy| Problem::new(Reason::InvalidSetting, "f", remedy));
        assert_eq!(Problem::summary(&problems).unwrap().message(), "f; f (remove it); f; and 1 more; correct it");
    }
}
