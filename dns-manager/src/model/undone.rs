//! Notices a tool that prunes or reverts a workspace's companions, however slowly. Each time, pods lose lookups.

use std::collections::BTreeMap;

use daemon::watch::ObjectKey;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// GitOps tools compare every three to ten minutes by default.
const REMEMBERED: SignedDuration = SignedDuration::from_mins(30);
/// The first write may be the companion's creation, and the second may follow a person's slip.
const TELLING_WRITES: u32 = 3;

/// A companion that we have had to write again and again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Undone {
    pub(crate) companion: ObjectKey,
    pub(crate) by: Interference,
    /// When it stops counting, unless it happens again.
    pub(crate) until: Timestamp,
}

/// What we found when we last had to write a companion.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Interference {
    /// The API server does not record by whom.
    Deleted,
    /// With the field manager that last wrote to it.
    Changed(Option<String>),
}

/// The recent writes of one workspace's companions.
#[derive(Default)]
pub(crate) struct Rewrites(BTreeMap<ObjectKey, SameWrites>);

struct SameWrites {
    /// A hash of what was written.
    content: u64,
    count: u32,
    last: Timestamp,
    found: Interference,
}

impl Rewrites {
    pub(crate) fn wrote(&mut self, companion: ObjectKey, content: u64, found: Interference, now: Timestamp) {
        let earlier = self.0.get(&companion).filter(|writes| writes.content == content && writes.is_recent(now));
        let count = earlier.map_or(0, |writes| writes.count).saturating_add(1);
        self.0.insert(companion, SameWrites { content, count, last: now, found });
    }

    /// For a companion that we deleted ourselves.
    pub(crate) fn forget(&mut self, companion: &ObjectKey) {
        self.0.remove(companion);
    }

    /// Forgets the old writes, and returns whether any is left.
    pub(crate) fn keep_recent(&mut self, now: Timestamp) -> bool {
        self.0.retain(|_, writes| writes.is_recent(now));
        !self.0.is_empty()
    }

    pub(crate) fn undone(&self) -> Vec<Undone> {
        let telling = self.0.iter().filter(|(_, writes)| writes.count >= TELLING_WRITES);
        let undone = |(companion, writes): (&ObjectKey, &SameWrites)| Undone {
            companion: companion.clone(),
            by: writes.found.clone(),
            until: writes.last + REMEMBERED,
        };
        telling.map(undone).collect()
    }
}

impl SameWrites {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.last) < REMEMBERED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
    }

    #[test]
    fn only_the_same_write_for_the_third_time_tells_of_another_writer_and_only_for_half_an_hour() {
        for (case, writes, asked_at, is_undone) in [
            ("pruned every ten minutes", &[(0, 7), (10, 7), (20, 7)][..], 49, true),
            ("no longer pruned", &[(0, 7), (10, 7), (20, 7)], 50, false),
            ("deleted once", &[(0, 7), (1, 7)], 1, false),
            ("moved to a pool and back", &[(0, 7), (1, 8), (2, 7), (3, 8), (4, 7)], 4, false),
            ("deleted every hour", &[(0, 7), (60, 7), (120, 7)], 120, false),
        ] {
            let mut rewrites = Rewrites::default();
            for (at, content) in writes {
                rewrites.wrote(ObjectKey::default(), *content, Interference::Deleted, minute(*at));
            }
            rewrites.keep_recent(minute(asked_at));
            assert_eq!(!rewrites.undone().is_empty(), is_undone, "{case}");
        }
    }
}
