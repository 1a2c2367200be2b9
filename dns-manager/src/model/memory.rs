//! What the leader knows of a workspace that the cluster's objects do not show.

use std::collections::{BTreeMap, BTreeSet};

use daemon::watch::ObjectKey;
use k8s_openapi::jiff::Timestamp;

use super::{census::Census, object::Kind, pool::PoolNotes, problem::Problem, rollout::RolloutState, undone::Undone};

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
    /// The companions that another writer keeps deleting or changing.
    pub(crate) undone: Vec<Undone>,
    pub(crate) attempts: Attempts,
}

/// What the reconcile under way has already tried.
///
/// An object is written at most once in a reconcile, so one that a webhook keeps changing causes no endless loop.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attempts {
    /// The value is a refusal.
    writes: BTreeMap<(Kind, ObjectKey), Option<Problem>>,
    /// For a workspace without namespaces: what the API server said when asked whether anything still needs it.
    pub(crate) in_use: Option<bool>,
    /// What it said of the workspace's pods, if it was asked.
    pub(crate) census: Option<Census>,
    /// The former namespaces in which it found a pod that asks the nameserver, if it was asked.
    pub(crate) with_clients: Option<BTreeSet<String>>,
}

impl Attempts {
    pub(crate) fn record(&mut self, kind: Kind, object: ObjectKey, refusal: Option<Problem>) {
        self.writes.insert((kind, object), refusal);
    }

    pub(crate) fn has_tried(&self, kind: Kind, object: ObjectKey) -> bool {
        self.writes.contains_key(&(kind, object))
    }

    /// Whether it has written an object of this kind in this namespace.
    pub(crate) fn has_written(&self, kind: Kind, namespace: &str) -> bool {
        let mut written = self.writes.iter().filter(|(_, refusal)| refusal.is_none());
        written.any(|((written_kind, object), _)| *written_kind == kind && object.0 == namespace)
    }

    /// In the order of [`Kind`], which puts a cause before its effects.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = &Problem> {
        self.writes.values().flatten()
    }
}
