//! Encoded answers, bounded in bytes. It is given the time, and alone decides what may be kept.

use std::time::{Duration, Instant};

use hickory_proto::{
    op::ResponseCode,
    rr::{RData, RecordType},
};
use quick_cache::{Weighter, unsync};

use crate::{
    answer::{Answer, Question},
    config::Config,
    metrics::Outcome,
    resolve::{UpstreamReplies, resolve},
    wire::{Encoded, Key, KeyBuffer, KeyEnding, Reply},
};

const LONGEST_POSITIVE: u32 = 3600;
const LONGEST_NEGATIVE: u32 = 300;
/// How long past its TTL an answer may stand in. RFC 8767 suggests days, but a pod's address is soon another's.
const LONGEST_STALE: u32 = 3600;
/// After a failed refresh, the stale answer is given at once for this long (RFC 8767's failure recheck timer).
const RECHECK: Duration = Duration::from_secs(5);
/// What an entry costs beside its bytes: the allocations' headers, the table's slot, and its trace once evicted.
const OVERHEAD: usize = 256;
/// Each answer for a name that exists costs this many probes at most, beside those for address queries.
const MOST_NXDOMAIN_ENDINGS: usize = 32;

#[derive(Clone)]
pub(super) struct CachedAnswer {
    encoded: Encoded,
    /// What the answer was worked out from.
    pub(super) replies: UpstreamReplies,
    /// The version of the configuration that the answer was worked out under.
    pub(super) version: u64,
    stored: Instant,
    lifetime: u32,
    recheck: Option<Instant>,
}

impl CachedAnswer {
    /// `None` if the answer may not be kept.
    pub(super) fn new(
        question: &Question,
        answer: &Answer,
        encoded: Encoded,
        replies: UpstreamReplies,
        version: u64,
        stored: Instant,
    ) -> Option<Self> {
        if encoded.is_truncated() {
            return None;
        }
        let lifetime = lifetime(question, answer)?;
        Some(Self { encoded, replies, version, stored, lifetime, recheck: None })
    }

    /// The same question's entry under another configuration, unless that needs another reply.
    pub(super) fn under(&self, config: &Config, version: u64, question: &Question) -> Option<Self> {
        let answer = resolve(config, question, &self.replies, None).ok()?;
        let encoded = Encoded::new(question, &answer).ok()?;
        let entry = Self::new(question, &answer, encoded, self.replies.clone(), version, self.stored)?;
        Some(Self { recheck: self.recheck, ..entry })
    }

    pub(super) fn is_nxdomain(&self) -> bool {
        self.encoded.code() == ResponseCode::NXDomain
    }

    pub(super) fn age(&self, now: Instant) -> u32 {
        now.saturating_duration_since(self.stored).as_secs().try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn is_fresh(&self, now: Instant) -> bool {
        self.age(now) < self.lifetime
    }

    pub(super) fn fresh(&self, now: Instant) -> Option<Reply> {
        let age = self.age(now);
        (age < self.lifetime).then(|| Reply { encoded: self.encoded.clone(), age, is_stale: false })
    }

    /// The answer past its TTL, for when no upstream gives a new one.
    pub(super) fn stale(&self, now: Instant) -> Option<Reply> {
        let may_stand_in = self.age(now) < self.lifetime + LONGEST_STALE;
        may_stand_in.then(|| Reply { encoded: self.encoded.clone(), age: 0, is_stale: true })
    }

    /// The answer while it is fresh, or while its last refresh has only just failed.
    pub(super) fn without_asking(&self, now: Instant) -> Option<(Reply, Outcome)> {
        if let Some(fresh) = self.fresh(now) {
            return Some((fresh, Outcome::Cached));
        }
        let failed_lately = self.recheck.is_some_and(|recheck| now < recheck);
        if !failed_lately {
            return None;
        }
        Some((self.stale(now)?, Outcome::Stale))
    }
}

/// For how many seconds an answer may be kept, if at all.
fn lifetime(question: &Question, answer: &Answer) -> Option<u32> {
    if answer.failed() {
        return None;
    }
    let wanted = |kind| kind == question.kind || question.kind == RecordType::ANY;
    let positive =
        answer.code == ResponseCode::NoError && answer.answers.iter().any(|record| wanted(record.record_type()));
    // A negative answer without an SOA may be a chain that broke off, and is not kept (RFC 2308, section 5).
    let longest = if positive {
        LONGEST_POSITIVE
    } else {
        answer.authorities.iter().find_map(|record| match &record.data {
            RData::SOA(soa) => Some(soa.minimum.min(LONGEST_NEGATIVE)),
            _ => None,
        })?
    };
    // A TTL with its top bit set means zero (RFC 2181, section 8).
    let ttls = answer.records().map(|record| if record.ttl >> 31 == 0 { record.ttl } else { 0 });
    ttls.chain([longest]).min().filter(|lifetime| *lifetime > 0)
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Key, CachedAnswer> for Bytes {
    fn weight(&self, key: &Key, entry: &CachedAnswer) -> u64 {
        (key.bytes().len() + entry.encoded.bytes() + entry.replies.bytes() + OVERHEAD) as u64
    }
}

pub(super) struct Cache {
    /// Its eviction policy keeps popular names through a flood of unique ones.
    entries: unsync::Cache<Key, CachedAnswer, Bytes>,
    /// The key endings under which an NXDOMAIN has been kept, so that all of one name's can be found.
    nxdomain_endings: Vec<KeyEnding>,
}

impl Cache {
    pub(super) fn new(bytes: u64) -> Self {
        Self { entries: unsync::Cache::with_weighter(bytes, Bytes), nxdomain_endings: Vec::new() }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<&CachedAnswer> {
        self.entries.get(key)
    }

    /// Records a new answer with this code. The older answer goes even if the new one may not be kept, because
    /// an outdated answer must never be served as a stale one.
    pub(super) fn update(&mut self, key: &Key, code: ResponseCode, entry: Option<CachedAnswer>) {
        if code == ResponseCode::NoError {
            self.forget_nxdomains(key);
        }
        self.replace(key, entry);
    }

    /// Replaces an entry with what `rework` makes of it.
    pub(super) fn rework(&mut self, key: &Key, rework: impl FnOnce(&CachedAnswer) -> Option<CachedAnswer>) {
        let entry = self.entries.peek(key).and_then(rework);
        self.replace(key, entry);
    }

    fn replace(&mut self, key: &Key, entry: Option<CachedAnswer>) {
        match entry.filter(|entry| !entry.is_nxdomain() || self.admit_nxdomain(key)) {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => _ = self.entries.remove(key),
        }
    }

    /// Records that a lookup which began at `asked` has failed.
    pub(super) fn note_failure(&mut self, key: &Key, asked: Instant) {
        if let Some(mut entry) = self.entries.get_mut(key) {
            entry.recheck = Some(asked + RECHECK);
        }
    }

    /// Whether an NXDOMAIN may be kept under this key. Address queries always have room.
    fn admit_nxdomain(&mut self, key: &Key) -> bool {
        let (_, ending) = key.name_and_ending();
        if self.nxdomain_endings.contains(&ending) {
            return true;
        }
        let has_room = key.other_family().is_some() || self.nxdomain_endings.len() < MOST_NXDOMAIN_ENDINGS;
        if has_room {
            self.nxdomain_endings.push(ending);
        }
        has_room
    }

    /// Drops the NXDOMAINs of a name that exists. musl fails a lookup whose AAAA gets NXDOMAIN although its A exists.
    fn forget_nxdomains(&mut self, key: &Key) {
        let (name, _) = key.name_and_ending();
        let mut other = KeyBuffer::from(key.bytes());
        for ending in &self.nxdomain_endings {
            other[name.len()..].copy_from_slice(ending);
            self.entries.remove_if(other.as_slice(), CachedAnswer::is_nxdomain);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&CachedAnswer) -> bool) {
        self.entries.retain(|_, entry| keep(entry));
    }

    /// The number of entries, and their weight in bytes.
    pub(super) fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.entries.weight())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rig::{question, record};

    fn answer(code: ResponseCode, answers: &[&str], authorities: &[&str]) -> Answer {
        let records = |lines: &[&str]| lines.iter().map(|line| record(line)).collect();
        Answer { answers: records(answers), authorities: records(authorities), ..Answer::bare(code) }
    }

    #[test]
    fn only_whole_answers_are_kept_and_for_their_shortest_ttl() {
        use ResponseCode::*;
        for (case, answer, expected) in [
            ("positive", answer(NoError, &["a. 60 CNAME b.", "b. 20 A 192.0.2.1"], &[]), Some(20)),
            ("very long", answer(NoError, &["a. 999999 A 192.0.2.1"], &[]), Some(3600)),
            ("zero TTL", answer(NoError, &["a. 0 A 192.0.2.1"], &[]), None),
            ("top bit", answer(NoError, &["a. 2147483648 A 192.0.2.1"], &[]), None),
            ("negative", answer(NXDomain, &[], &[". 60 SOA 30"]), Some(30)),
            ("negative without an SOA", answer(NXDomain, &[], &[]), None),
            ("broken chain", answer(NoError, &["a. 60 CNAME b."], &[]), None),
            ("failure", answer(ServFail, &["a. 60 A 192.0.2.1"], &[]), None),
        ] {
            assert_eq!(lifetime(&question("a."), &answer), expected, "{case}");
        }
    }
}
