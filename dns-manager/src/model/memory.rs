//! What the leader knows of a workspace that the cluster's objects do not show.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::{census::Census, object::Kind, pool::PoolNotes, problem::Problem, rollout::RolloutState};

#[derive(Clone, Debug, Default)]
pub(crate) struct Memory {
    pub(crate) rollout: RolloutState,
    /// Of the pool in which the workspace has or claims a seat.
    pub(crate) pool: PoolNotes,
    /// For a workspace that is about to turn ready: when its first endpoint did.
    pub(crate) serving_since: Option<Timestamp>,
    /// For a new workspace: since when it has been without a WorkspaceDNS.
    pub(crate) undeclared_since: Option<Timestamp>,
    /// When this replica began to lead. What happened just before may have gone unseen.
    pub(crate) leading_since: Timestamp,
    pub(crate) attempts: Attempts,
}

/// What the reconcile under way has already tried.
///
/// An object is written at most once in a reconcile, so one that a webhook keeps changing causes no endless loop.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attempts {
    /// By kind and namespace, since a workspace has one object of a kind in each. The value is a refusal.
    writes: BTreeMap<(Kind, String), Option<Problem>>,
    /// For a workspace without namespaces: what the API server said when asked whether anything still needs it.
    pub(crate) in_use: Option<bool>,
    /// What it said of the workspace's pods, if it was asked.
    pub(crate) census: Option<Census>,
}

impl Attempts {
    pub(crate) fn record(&mut self, kind: Kind, namespace: &str, refusal: Option<Problem>) {
        self.writes.insert((kind, namespace.to_owned()), refusal);
    }

    pub(crate) fn has_tried(&self, kind: Kind, namespace: &str) -> bool {
        self.writes.contains_key(&(kind, namespace.to_owned()))
    }

    pub(crate) fn has_written(&self, kind: Kind, namespace: &str) -> bool {
        self.writes.get(&(kind, namespace.to_owned())).is_some_and(Option::is_none)
    }

    /// In the order of [`Kind`], which puts a cause before its effects.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = &Problem> {
        self.writes.values().flatten()
    }
}
