//! The one finding that sums up a search.

use hickory_proto::rr::RecordType;

use super::step::Step;
use crate::{
    diagnose::finding::{Finding, Severity, some_of},
    model::problem::Reason,
};

/// A name of two labels, such as `pypi.org`, may mean a Service or an outside name. Where the workspace has no such
/// namespace, the list's denial of the outside name is a second cause.
pub(super) fn denial_beside(verdict: &Finding, steps: &[Step]) -> Option<Finding> {
    if !verdict.is(Reason::UnmappedNamespace) && !verdict.is(Reason::NoSuchName) {
        return None;
    }
    // Every other step has a search domain added, which may be a node's and so outside too.
    let as_typed = steps.iter().min_by_key(|step| step.name.len())?;
    as_typed.fault.clone().filter(|fault| fault.is(Reason::NameDenied))
}

/// Judges the name that the asker most likely meant, of all those tried. In a tie, the last.
pub(super) fn of(steps: &[Step], kind: RecordType) -> Option<Finding> {
    let step = steps.iter().max_by_key(|step| (step.ends_search(), step.likelihood))?;
    let name = &step.name;
    Some(match (&step.fault, step.code.as_deref()) {
        (Some(denial), _) if denial.is(Reason::NameDenied) => denial.clone(),
        (_, Some(code)) if step.expected && !["NOERROR", "NODATA"].contains(&code) => {
            let asked = step.host_name.as_deref().unwrap_or(name);
            let message = format!("{name} should resolve, but the nameserver gets {code} for {asked}");
            let remedy = "check the host's DNS, and that the chart value hostZone is its cluster domain";
            Finding::error(Reason::HostDisagrees, message, remedy)
        }
        (Some(fault), _) if fault.severity == Severity::Error => fault.clone(),
        _ if !step.answers.is_empty() => Finding::ok("Resolves", format!("{name} gives {}", some_of(&step.answers))),
        (Some(fault), Some(_)) => Finding { severity: Severity::Error, ..fault.clone() },
        (_, Some("NODATA")) => Finding::error(
            Reason::NoSuchType,
            format!("{name} exists, but has no {kind} record"),
            "ask for another type",
        ),
        (_, Some("NXDOMAIN")) => {
            let message = format!("no name on the search path resolves; {name} gives NXDOMAIN");
            Finding::error(Reason::NoSuchName, message, "check the spelling, and --from")
        }
        (_, Some(code)) => {
            let message = format!("{name} is {}, and the lookup fails with {code}", step.route);
            Finding::error(Reason::LookupFails, message, "check those servers, and that they can resolve the name")
        }
        (_, None) => {
            let message = format!("no running nameserver could be asked for {name}");
            Finding::warning(Reason::NotAsked, message, "mend any fault above")
        }
    })
}
