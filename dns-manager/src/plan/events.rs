//! Which changes of a workspace's conditions are worth an Event.

use dns_gate::{
    WorkspaceDNSStatus,
    condition::{ANNOTATION_ACCEPTED, MAPPING_COMPLETE, READY},
};
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Condition,
    jiff::{SignedDuration, Timestamp},
};

use super::preview;
use crate::model::{
    problem::{Problem, is_alarming},
    snapshot::{Member, Snapshot},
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

pub(super) fn announcements(snapshot: &Snapshot, status: &WorkspaceDNSStatus, now: Timestamp) -> Vec<Announcement> {
    let Some(resource) = &snapshot.resource else {
        let refused = snapshot.members.first().zip(snapshot.memory.attempts.refusals().next());
        let announce = |(member, problem): (&Member, &Problem)| {
            Announcement::OnNamespace(member.host().to_owned(), problem.clone())
        };
        return refused.map(announce).into_iter().collect();
    };
    let has_changed = |kind: &str| {
        let new = status.conditions.iter().find(|condition| condition.type_ == kind);
        new.map(|new| &new.message) != resource.condition(kind).map(|old| &old.message)
    };
    let mut in_namespaces = Vec::new();
    if has_changed(ANNOTATION_ACCEPTED) {
        in_namespaces.extend(snapshot.annotations.refused.iter().cloned());
    }
    if has_changed(MAPPING_COMPLETE) {
        let asks_for_base = snapshot.annotations.accepted.as_ref().filter(|accepted| accepted.settings.base.is_some());
        in_namespaces
            .extend(asks_for_base.map(|accepted| accepted.namespace.clone()).zip(preview::base_problem(snapshot)));
    }
    // A namespace that is being deleted takes no new objects.
    let takes_events = |(name, _): &(String, Problem)| {
        snapshot.members.iter().any(|member| member.host() == name && !member.precedence.terminating)
    };
    let in_namespaces = in_namespaces.into_iter().filter(takes_events);
    let on_resource = status.conditions.iter().filter_map(|new| announcement(resource.condition(&new.type_), new, now));
    on_resource.chain(in_namespaces.map(|(namespace, problem)| Announcement::InNamespace(namespace, problem))).collect()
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
