//! Whose turn it is in a rollout. Labels on Deployments and ConfigMaps record the turns for the next leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{object::Live, owner::Owner};

/// An owner's place in the rollout.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Place {
    /// It needs no turn, or cannot use one.
    #[default]
    None,
    /// It counts against the limit.
    Turn,
    /// The owner waits for a turn. Its last Deployment is remembered, so deleting that brings no new image in early.
    Waiting { deployment: Option<Arc<Live>>, is_serving: bool },
}

/// The rollout, as far as it bears on one workspace or pool.
#[derive(Clone, Debug, Default)]
pub(crate) struct RolloutState {
    /// The revision of the fleet's newest settings.
    pub(crate) revision: String,
    pub(crate) place: Place,
    pub(crate) has_free_turn: bool,
    /// Whether any workspace waits for a turn.
    pub(crate) has_waiting: bool,
    /// Whether this workspace's pods have lately crashed on the newest settings.
    pub(crate) is_crashing: bool,
}

/// Every workspace's place, or every pool's.
///
/// The methods that take `crashing` want the workspaces whose pods crash on the newest settings. Those count against
/// the limit too, so that an image which fails only after its turn has ended still stops the rollout.
pub(crate) struct Rollout {
    revision: String,
    limit: usize,
    turns: BTreeSet<Owner>,
    /// By whether they serve, so that those that do not come first.
    waiting: BTreeMap<(bool, Owner), Option<Arc<Live>>>,
}

impl Rollout {
    pub(crate) fn new(revision: String, limit: usize, turns: BTreeSet<Owner>) -> Self {
        Self { revision, limit, turns, waiting: BTreeMap::new() }
    }

    pub(crate) fn revision(&self) -> &str {
        &self.revision
    }

    pub(crate) fn state(&self, owner: &Owner, crashing: &BTreeSet<Owner>) -> RolloutState {
        let waiting = [false, true].into_iter().find_map(|is_serving| {
            Some(Place::Waiting { deployment: self.waiting.get(&(is_serving, owner.clone()))?.clone(), is_serving })
        });
        let place = if self.turns.contains(owner) { Place::Turn } else { waiting.unwrap_or_default() };
        RolloutState {
            revision: self.revision.clone(),
            place,
            has_free_turn: self.free_turns(crashing) > 0,
            has_waiting: !self.waiting.is_empty(),
            is_crashing: crashing.contains(owner),
        }
    }

    pub(crate) fn set_place(&mut self, owner: &Owner, place: Place) {
        self.turns.remove(owner);
        self.leave_line(owner);
        match place {
            Place::None => {}
            Place::Turn => _ = self.turns.insert(owner.clone()),
            Place::Waiting { deployment, is_serving } => {
                _ = self.waiting.insert((is_serving, owner.clone()), deployment)
            }
        }
    }

    /// For a workspace whose reconcile failed. It keeps a turn that it has, but must not stand first in line.
    pub(crate) fn leave_line(&mut self, owner: &Owner) {
        for is_serving in [false, true] {
            self.waiting.remove(&(is_serving, owner.clone()));
        }
    }

    /// The workspaces that can have a turn now.
    pub(crate) fn next_in_line(&self, crashing: &BTreeSet<Owner>) -> Vec<Owner> {
        self.waiting.keys().take(self.free_turns(crashing)).map(|(_, owner)| owner.clone()).collect()
    }

    fn free_turns(&self, crashing: &BTreeSet<Owner>) -> usize {
        self.limit.saturating_sub(self.turns.union(crashing).count())
    }
}
