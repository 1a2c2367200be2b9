//! Counts the queries for the names that are asked most, in a fixed space.
//!
//! A name has two buckets that it may go into. When those are full, it wears down the weakest holder, and takes over
//! once that is spent (Misra and Gries). So one-off names pass through without pushing a frequent one out.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use daemon::nameserver::NameCounts;
use hickory_proto::{op::ResponseCode, rr::Name, serialize::binary::BinDecodable};

use crate::answer::Unlisted;

const SLOTS_PER_BUCKET: usize = 8;
/// This many queries for other names free the slot of a name that was once frequent.
const MOST_STRENGTH: u16 = 4096;

#[derive(Clone)]
pub(crate) struct Counted {
    hash: u64,
    strength: u16,
    /// The name in wire format, and in lower case.
    name: Box<[u8]>,
    counts: NameCounts,
    last_failure: Option<Instant>,
    last_empty: Option<Instant>,
    unlisted: Option<Arc<Unlisted>>,
}

impl Counted {
    /// The name, with every byte that is not plain escaped, and its counts.
    pub(crate) fn report(&self, now: Instant) -> Option<(String, NameCounts)> {
        let ago = |time: Option<Instant>| time.map(|time| now.saturating_duration_since(time).as_secs());
        let counts = NameCounts {
            failed_seconds_ago: ago(self.last_failure),
            empty_seconds_ago: ago(self.last_empty),
            ..self.counts
        };
        Some((Name::from_bytes(&self.name).ok()?.to_ascii(), counts))
    }

    /// The name, and the outside name that it last needed and the list lacked.
    pub(crate) fn report_unlisted(&self) -> Option<(String, String)> {
        Some((Name::from_bytes(&self.name).ok()?.to_ascii(), self.unlisted.as_ref()?.name.to_string()))
    }
}

pub(super) struct Names {
    /// A bucket takes memory only once it is used.
    buckets: Vec<Vec<Counted>>,
    hasher: RandomState,
}

impl Names {
    pub(super) fn new(most: usize) -> Self {
        Self { buckets: vec![Vec::new(); most.div_ceil(SLOTS_PER_BUCKET)], hasher: RandomState::new() }
    }

    /// Counts a reply. `name` is in wire format.
    pub(super) fn count(&mut self, name: &[u8], code: ResponseCode, has_answers: bool, now: Instant) {
        let Some(Counted { counts, last_failure, last_empty, .. }) = self.slot(name) else { return };
        match code {
            ResponseCode::NoError if has_answers => counts.answered += 1,
            ResponseCode::NoError => {
                counts.empty += 1;
                *last_empty = Some(now);
            }
            ResponseCode::NXDomain => {
                counts.missing += 1;
                *last_failure = Some(now);
            }
            _ => {
                counts.errors += 1;
                *last_failure = Some(now);
            }
        }
    }

    pub(super) fn note_unlisted(&mut self, name: &[u8], unlisted: &Arc<Unlisted>) {
        if let Some(counted) = self.slot(name) {
            counted.unlisted = Some(unlisted.clone());
        }
    }

    fn slot(&mut self, name: &[u8]) -> Option<&mut Counted> {
        if self.buckets.is_empty() {
            return None;
        }
        let mut buffer = [0; 255];
        let lower_case = buffer.get_mut(..name.len())?;
        lower_case.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        let hash = self.hasher.hash_one(&lower_case);
        let choices = [hash as u32, (hash >> 32) as u32].map(|half| half as usize % self.buckets.len());
        let find = |index: usize| Some((index, self.buckets[index].iter().position(|held| held.hash == hash)?));
        if let Some((index, position)) = choices.into_iter().find_map(find) {
            let held = &mut self.buckets[index][position];
            held.strength = MOST_STRENGTH.min(held.strength + 1);
            return Some(held);
        }
        let crowding = |bucket: &[Counted]| (bucket.len(), bucket.iter().map(|held| held.strength).min());
        let index = choices.into_iter().min_by_key(|index| crowding(&self.buckets[*index]))?;
        let bucket = &mut self.buckets[index];
        if bucket.len() == SLOTS_PER_BUCKET {
            let (position, weakest) = bucket.iter_mut().enumerate().min_by_key(|(_, held)| held.strength)?;
            weakest.strength -= 1;
            if weakest.strength > 0 {
                return None;
            }
            // The order stays, so that of several equally weak names the oldest goes.
            bucket.remove(position);
        }
        let name = (*lower_case).into();
        let counts = NameCounts::default();
        bucket.reserve_exact(1);
        bucket.push(Counted { hash, strength: 1, name, counts, last_failure: None, last_empty: None, unlisted: None });
        bucket.last_mut()
    }

    pub(super) fn all(&self) -> Vec<Counted> {
        self.buckets.concat()
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::Duration};

    use super::*;

    fn report(names: &Names, now: Instant) -> BTreeMap<String, NameCounts> {
        names.all().iter().filter_map(|name| name.report(now)).collect()
    }

    #[test]
    fn a_frequent_name_keeps_its_exact_counts_through_a_flood_of_unique_ones() {
        let mut names = Names::new(8);
        let now = Instant::now();
        names.count(b"\x03WEB\0", ResponseCode::NoError, false, now);
        for n in 0..10_000 {
            if n % 100 == 0 {
                names.count(b"\x03web\0", ResponseCode::NoError, true, now);
            }
            names.count(format!("\x05{n:05}\0").as_bytes(), ResponseCode::NXDomain, false, now);
        }
        let report = report(&names, now);
        assert_eq!((report.len(), report["web."].answered, report["web."].empty), (8, 100, 1));
    }

    #[test]
    fn names_that_fill_half_of_the_slots_all_get_one() {
        let mut names = Names::new(1024);
        (0..512).for_each(|n| {
            names.count(format!("\x05{n:05}\0").as_bytes(), ResponseCode::NXDomain, false, Instant::now())
        });
        assert_eq!(names.all().len(), 512);
    }

    #[test]
    fn a_name_is_reported_as_plain_text_with_the_age_of_its_last_failure() {
        let mut names = Names::new(8);
        let mut none = Names::new(0);
        let now = Instant::now();
        for names in [&mut names, &mut none] {
            names.count(b"\x05\x1b[2J\n\0", ResponseCode::ServFail, false, now);
        }
        let (name, counts) = report(&names, now + Duration::from_secs(7)).pop_first().unwrap();
        assert!(name.bytes().all(|byte| byte.is_ascii_graphic()), "{name:?}");
        assert_eq!((counts.errors, counts.failed_seconds_ago), (1, Some(7)));
        assert!(none.all().is_empty());
    }
}
