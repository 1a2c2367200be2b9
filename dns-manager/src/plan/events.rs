//! Which changes of a workspace's conditions are worth an Event.

use dns_gate::{
    WorkspaceDNSStatus,
    condition::{ANNOTATION_ACCEPTED, MAPPING_COMPLETE, READY},
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Condition,
    jiff::{SignedDuration, Timestamp},
};

use crate::model::{
    memory::Attempts,
    problem::{Problem, is_alarming},
    snapshot::{Declared, Member},
};

#[derive(Debug)]
pub(crate) enum Announcement {
    /// On the WorkspaceDNS, with the new condition.
    Worsened(Condition),
    Recovered(Condition),
    /// With how long the workspace was not ready.
    TurnedReady(Condition, SignedDuration),
    /// On a member namespace, for a problem that has no WorkspaceDNS to show on.
    OnNamespace(String, Problem),
    /// In an annotated namespace, whose writer may have no right to read the WorkspaceDNS.
    InNamespace(String, Problem),
}

/// For a workspace without a WorkspaceDNS: why it has none.
pub(super) fn without_resource(members: &[Member], attempts: &Attempts) -> Option<Announcement> {
    let refusal = attempts.refusals().next()?;
    Some(Announcement::OnNamespace(members.first()?.host().to_owned(), refusal.clone()))
}

/// For the conditions that differ between the stored status and the next.
pub(super) fn on_resource(declared: &Declared, next: &WorkspaceDNSStatus, now: Timestamp) -> Vec<Announcement> {
    next.conditions.iter().filter_map(|new| announcement(declared.condition(&new.type_), new, now)).collect()
}

/// For what has turned out to be wrong with the members' annotations.
pub(super) fn in_namespaces(
    declared: &Declared,
    next: &WorkspaceDNSStatus,
    members: &[Member],
    base_problem: Option<Problem>,
) -> Vec<Announcement> {
    let has_changed = |kind: &str| {
        let new = next.conditions.iter().find(|condition| condition.type_ == kind);
        new.map(|new| &new.message) != declared.condition(kind).map(|old| &old.message)
    };
    let mut problems = Vec::new();
    if has_changed(ANNOTATION_ACCEPTED) {
        problems.extend(declared.annotations.refused.iter().cloned());
    }
    if has_changed(MAPPING_COMPLETE)
        && let Some(accepted) = &declared.annotations.accepted
        && accepted.settings.base.is_some()
        && let Some(problem) = base_problem
    {
        problems.push((accepted.namespace.clone(), problem));
    }
    // A namespace that is being deleted takes no new objects.
    problems.retain(|(name, _)| members.iter().any(|member| member.host() == name && !member.precedence.terminating));
    problems.into_iter().map(|(namespace, problem)| Announcement::InNamespace(namespace, problem)).collect()
}

fn announcement(old: Option<&Condition>, new: &Condition, now: Timestamp) -> Option<Announcement> {
    let is_ready = new.type_ == READY;
    let was_true = old.is_some_and(|old| old.status == "True");
    if old.is_some_and(|old| old.reason == new.reason) {
        None
    } else if is_ready && new.status == "True" {
        let since = old.map_or(now, |old| old.last_transition_time.0);
        Some(Announcement::TurnedReady(new.clone(), now.duration_since(since)))
    } else if is_alarming(new) || (is_ready && was_true) {
        Some(Announcement::Worsened(new.clone()))
    } else {
        old.is_some_and(is_alarming).then(|| Announcement::Recovered(new.clone()))
    }
}
