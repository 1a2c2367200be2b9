//! Whether a workspace's pods may start on the settings that it has.
//!
//! A workspace that runs keeps its last good settings through a typo. A new one has none to keep, and without its base
//! and its hosts its pods would call the real thing. So they wait.

use dns_record::Standing;

use crate::model::{
    census::Census,
    problem::{Problem, Reason, Remedy},
    snapshot::{Base, BaseHosts},
};

/// Why the base's hosts are not known, if they are not.
pub(super) fn doubt_about(base: &Base) -> Option<Problem> {
    let id = &base.id;
    match base.hosts {
        BaseHosts::Known(_) => None,
        BaseHosts::Starting => Some(Problem::new(Reason::Starting, format!("waiting for the base {id}"), None)),
        BaseHosts::Forgotten => {
            let fault = format!("the base {id} has come back without settings, so its earlier hosts stay");
            Some(Problem::new(Reason::BaseMissing, fault, Remedy::AnnotateBase))
        }
        BaseHosts::Unknown if base.members.is_empty() => {
            let fault = format!("the base {id} has no namespaces, so only the workspace's own Services resolve");
            Some(Problem::new(Reason::BaseMissing, fault, Remedy::CorrectBase))
        }
        BaseHosts::Unknown => {
            let fault = format!("the settings of the base {id} cannot be used, so its hosts are not known");
            Some(Problem::new(Reason::BaseMissing, fault, Remedy::Correct))
        }
    }
}

/// The settings that a workspace has been given.
#[derive(Clone, Copy)]
pub(super) enum Given {
    Nothing,
    Good,
    /// Some cannot be used.
    Doubtful,
    /// They name a base whose hosts the workspace has never had, so there are no last good ones to keep.
    BaseNeverKnown,
}

/// The standing from now on. `None` if it takes a census to tell.
pub(super) fn next(recorded: Standing, given: Given, census: Option<&Census>) -> Option<Standing> {
    Some(match given {
        Given::BaseNeverKnown => Standing::Awaited,
        _ if recorded == Standing::Established => Standing::Established,
        Given::Nothing => Standing::Plain,
        Given::Good => Standing::Established,
        // Pods that already run have shown that the workspace can do with what it has, and must be replaceable.
        Given::Doubtful if census?.has_started => Standing::Established,
        Given::Doubtful => Standing::Awaited,
    })
}

/// The reason that a workspace whose settings are awaited is not ready.
pub(super) fn hold(doubts: &[Problem]) -> Option<Problem> {
    let summary = Problem::summary(doubts)?;
    if doubts.iter().all(|doubt| doubt.reason == Reason::Starting) {
        return Some(summary);
    }
    let fault = format!("the workspace has no usable settings yet, so its pods wait: {}", summary.fault);
    Some(Problem::new(Reason::SettingsUnusable, fault, summary.remedy))
}
