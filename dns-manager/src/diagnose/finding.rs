//! What a check found, and what to do about it.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::model::problem::{Problem, Reason, Remedy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    /// One CamelCase word, for scripts.
    pub(super) cause: String,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) remedy: Option<String>,
    /// All that the message is about. Text shows the first few after the message, and JSON has every one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) objects: Vec<String>,
    /// What the remedy says to add to an object, or to create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) add: Option<Value>,
}

impl Finding {
    pub(super) fn ok(cause: &str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Ok,
            cause: cause.into(),
            message: message.into(),
            remedy: None,
            objects: Vec::new(),
            add: None,
        }
    }

    /// `usual_remedy` is for a problem that has none of its own.
    pub(super) fn of(problem: Problem, usual_remedy: &str) -> Self {
        let remedy = problem.remedy.map_or_else(|| usual_remedy.to_owned(), |remedy| remedy.to_string());
        Self { severity: Severity::Error, remedy: Some(remedy), ..Self::ok(&problem.reason.to_string(), problem.fault) }
    }

    pub(super) fn error(reason: Reason, fault: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::of(Problem::new(reason, fault, Remedy::Text(remedy.into())), "")
    }

    pub(super) fn warning(reason: Reason, fault: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::error(reason, fault, remedy).only_warning_if(true)
    }

    pub(super) fn about(self, objects: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { objects: objects.into_iter().map(|object| object.to_string()).collect(), ..self }
    }

    /// The finding about these objects, unless there are none.
    pub(super) fn about_any(self, objects: impl IntoIterator<Item = impl ToString>) -> Option<Self> {
        Some(self.about(objects)).filter(|finding| !finding.objects.is_empty())
    }

    pub(super) fn adding(self, add: impl Into<Option<Value>>) -> Self {
        Self { add: add.into(), ..self }
    }

    pub(super) fn is(&self, reason: Reason) -> bool {
        self.cause == reason.to_string()
    }

    pub(super) fn only_warning_if(self, harmless: bool) -> Self {
        Self { severity: if harmless { self.severity.min(Severity::Warning) } else { self.severity }, ..self }
    }

    /// Says that a check could not run.
    pub(super) fn not_checked(what: &str, error: &anyhow::Error) -> Self {
        let cause = daemon::process::one_line(error.as_ref());
        // We go by the text, since a refused port forward comes as a failed upgrade and not as a Status.
        let forbidden = cause.to_ascii_lowercase().contains("forbidden");
        let remedy = if forbidden { "use a kubeconfig that has this right" } else { "mend that, and run this again" };
        Self::warning(Reason::NotChecked, format!("could not check {what}: {cause}"), remedy)
    }
}

/// A check's finding. One that could not run says so, and does not stop the others.
pub(super) fn checked(what: &str, result: anyhow::Result<Finding>) -> Finding {
    result.unwrap_or_else(|error| Finding::not_checked(what, &error))
}

/// A check's findings, or the one that says that it could not run.
pub(super) fn checked_all(what: &str, result: anyhow::Result<Vec<Finding>>) -> Vec<Finding> {
    result.unwrap_or_else(|error| vec![Finding::not_checked(what, &error)])
}

/// Makes one finding of those that differ only in their objects.
pub(super) fn merged(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let mut groups: Vec<(Finding, BTreeSet<String>)> = Vec::new();
    for mut finding in findings {
        let objects = std::mem::take(&mut finding.objects);
        match groups.iter_mut().find(|(known, _)| *known == finding) {
            Some((_, known)) => known.extend(objects),
            None => groups.push((finding, objects.into_iter().collect())),
        }
    }
    groups.into_iter().map(|(finding, objects)| finding.about(objects)).collect()
}

/// The first few names, and how many more there are.
pub(super) fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(5) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => names.join(", "),
    }
}
