//! Notices when another writer keeps undoing our repair of an object, so that the two do not fight.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use daemon::watch::ObjectKey;

use crate::model::object::Kind;

/// After this many identical repairs in quick succession, we pause.
const MOST_REPAIRS: u32 = 5;
const QUICK: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(60);

struct Repairs {
    /// A hash of what was written.
    content: u64,
    count: u32,
    last: Instant,
}

#[derive(Default)]
pub(super) struct Contests(HashMap<(Kind, ObjectKey), Repairs>);

impl Contests {
    /// Whether this write must wait. New content never does.
    pub(super) fn must_wait(&self, object: &(Kind, ObjectKey), content: u64, now: Instant) -> bool {
        self.0.get(object).is_some_and(|repairs| {
            repairs.content == content && repairs.count >= MOST_REPAIRS && now - repairs.last < PAUSE
        })
    }

    /// For a write that changed the object.
    pub(super) fn record(&mut self, object: (Kind, ObjectKey), content: u64, now: Instant) {
        // A contest is remembered past its pause, so that it gets one try after each and not five.
        let is_remembered =
            |repairs: &Repairs| now - repairs.last < if repairs.count >= MOST_REPAIRS { PAUSE * 2 } else { QUICK };
        let earlier = self.0.get(&object).filter(|repairs| repairs.content == content && is_remembered(repairs));
        let count = earlier.map_or(0, |repairs| repairs.count).saturating_add(1);
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, repairs| is_remembered(repairs));
        }
        self.0.insert(object, Repairs { content, count, last: now });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which writes go through, of those wanted each `step` seconds for 200.
    fn writes(step: usize, content: fn(u64) -> u64) -> Vec<u64> {
        let mut contests = Contests::default();
        let start = Instant::now();
        let object = (Kind::Role, ObjectKey::default());
        let goes_through = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let allowed = !contests.must_wait(&object, content(*second), now);
            allowed.then(|| contests.record(object.clone(), content(*second), now)).is_some()
        };
        (0..200).step_by(step).filter(goes_through).collect()
    }

    #[test]
    fn only_the_same_repair_in_quick_succession_is_slowed_to_one_a_minute() {
        assert_eq!(writes(1, |_| 7), [0, 1, 2, 3, 4, 64, 124, 184]);
        assert_eq!(writes(1, |second| second % 2).len(), 200);
        assert_eq!(writes(20, |_| 7).len(), 10);
    }
}
