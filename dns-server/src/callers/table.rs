//! What one tenant knows of its callers, and the queries that wait to be judged. It is given the time, and has no I/O.
//!
//! An address passes from pod to pod, so no verdict is trusted for long. For a pod that looks a name up now and then:
//!
//! | Time | The address's verdict | The query |
//! |---|---|---|
//! | 0 s | None yet | Waits for the manager, which takes about a millisecond |
//! | 0.5 s | Valid | Is answered |
//! | 1.2 s | Valid, and due for renewal | Is answered, while the manager is asked again |
//! | 60 s | Expired | Waits for the manager, but for no more than 50 ms |

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use daemon::callers::{PodName, Verdict};

/// How long a query waits for its address to become known. A kubelet reports a new pod's within about a second.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// How long a caller that was allowed before waits for a slow manager.
const GRACE: Duration = Duration::from_millis(50);
/// How long a refusal stands in while no manager answers. By then the address may well be another pod's.
const REFUSAL_MEMORY: Duration = Duration::from_mins(10);
const MOST_CALLERS: usize = 8192;
/// How many addresses that were never seen are asked about at once, so that a flood of them delays no renewal. The
/// others wait their turn.
const MOST_NEWCOMERS: usize = 64;
/// What a waiting query costs beside its bytes.
const OVERHEAD: usize = 256;
const MOST_HELD_BYTES: usize = 768 << 10;
const MOST_HELD_BYTES_OF_ONE: usize = 128 << 10;
/// The part of the room for waiting queries that addresses in doubt may take.
const MOST_DOUBTED_BYTES: usize = MOST_HELD_BYTES / 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Admission {
    Answer,
    Refuse,
    /// The query must be given to [`CallerTable::hold`].
    Hold,
    /// There is no room for the query to wait in. The client will ask again.
    Drop,
}

/// Whom to name in the log.
#[derive(Debug, PartialEq)]
pub(crate) enum Identity<'a> {
    Pod(&'a PodName),
    /// It is no pod of this workspace, or no manager can say.
    Nameless,
    NotYetKnown,
}

#[derive(Default)]
struct Caller {
    /// The latest verdict, and when the manager last gave it or failed to give another.
    known: Option<(Verdict, Instant)>,
    /// When the manager last called it a stranger, unless it has been allowed since.
    refused: Option<Instant>,
    is_asked_about: bool,
    held_bytes: usize,
}

/// After how long a verdict is asked for again, and after how long it no longer counts.
fn lifetime(verdict: &Verdict) -> (Duration, Duration) {
    let (renewal, expiry) = match verdict {
        // No address passes from a pod that still asks to one that has started in less than this.
        Verdict::Own(_) | Verdict::Outsider | Verdict::Nobody => (1000, 1500),
        // The manager gives this only while no pod of ours is starting on that node, and a start takes longer.
        Verdict::Stranger => (150, 250),
        Verdict::Starting(_) | Verdict::Undecided => (50, 100),
    };
    (Duration::from_millis(renewal), Duration::from_millis(expiry))
}

fn allows(verdict: &Verdict) -> bool {
    !matches!(verdict, Verdict::Stranger | Verdict::Undecided)
}

impl Caller {
    fn verdict(&self) -> Option<&Verdict> {
        self.known.as_ref().map(|(verdict, _)| verdict)
    }

    fn valid_verdict(&self, now: Instant) -> Option<&Verdict> {
        let (verdict, since) = self.known.as_ref()?;
        (now < *since + lifetime(verdict).1).then_some(verdict)
    }

    fn is_due(&self, now: Instant) -> bool {
        !self.is_asked_about && self.known.as_ref().is_none_or(|(verdict, since)| now >= *since + lifetime(verdict).0)
    }

    /// What becomes of a query that has `waited` so far.
    fn admission(&self, waited: Duration, now: Instant) -> Admission {
        match (self.valid_verdict(now), self.verdict()) {
            (Some(Verdict::Stranger), _) => Admission::Refuse,
            (Some(verdict), _) if allows(verdict) => Admission::Answer,
            (_, Some(expired)) if allows(expired) && waited >= GRACE => Admission::Answer,
            _ if waited < LONGEST_HOLD => Admission::Hold,
            (_, Some(_)) => Admission::Refuse,
            (_, None) => Admission::Answer,
        }
    }

    /// `None` says that no manager answers.
    fn learn(&mut self, verdict: Option<Verdict>, now: Instant) {
        let earlier = self.known.take().map(|(verdict, _)| verdict);
        match &verdict {
            Some(Verdict::Stranger) => self.refused = Some(now),
            Some(verdict) if allows(verdict) => self.refused = None,
            _ => {}
        }
        let verdict = match (verdict, earlier) {
            (Some(verdict), _) => verdict,
            (None, _) if self.refused.is_some_and(|refused| now < refused + REFUSAL_MEMORY) => Verdict::Stranger,
            (None, Some(Verdict::Own(pod))) => Verdict::Own(pod),
            // It is answered like a pod in no workspace, and has no name in the log.
            (None, _) => Verdict::Outsider,
        };
        self.known = Some((verdict, now));
        self.is_asked_about = false;
    }

    /// Whether it is a pod or a node that has asked lately. A flood from forged addresses must not push those out.
    fn is_worth_keeping(&self, now: Instant) -> bool {
        let Some((verdict, since)) = &self.known else { return false };
        matches!(verdict, Verdict::Own(_) | Verdict::Outsider | Verdict::Stranger) && now < *since + REFUSAL_MEMORY
    }
}

struct Held<Query> {
    address: IpAddr,
    since: Instant,
    bytes: usize,
    query: Query,
}

pub(crate) struct CallerTable<Query> {
    callers: HashMap<IpAddr, Caller>,
    /// The size at which the table is next thinned out.
    limit: usize,
    /// The addresses to ask the manager about.
    due: Vec<IpAddr>,
    /// How many callers await their first verdict.
    newcomers: usize,
    held: Vec<Held<Query>>,
    held_bytes: usize,
}

impl<Query> Default for CallerTable<Query> {
    fn default() -> Self {
        let limit = 2 * MOST_NEWCOMERS;
        Self { callers: HashMap::new(), limit, due: Vec::new(), newcomers: 0, held: Vec::new(), held_bytes: 0 }
    }
}

impl<Query> CallerTable<Query> {
    pub(crate) fn admit(&mut self, address: IpAddr, now: Instant) -> Admission {
        self.look_up(address, now).admission(Duration::ZERO, now)
    }

    pub(crate) fn identify(&mut self, address: IpAddr, now: Instant) -> Identity<'_> {
        match self.look_up(address, now).valid_verdict(now) {
            Some(Verdict::Own(pod) | Verdict::Starting(Some(pod))) => Identity::Pod(pod),
            Some(Verdict::Outsider | Verdict::Nobody | Verdict::Stranger) => Identity::Nameless,
            Some(Verdict::Starting(None) | Verdict::Undecided) | None => Identity::NotYetKnown,
        }
    }

    /// Finds or adds a caller, and has the manager asked if that is due.
    fn look_up(&mut self, address: IpAddr, now: Instant) -> &mut Caller {
        if self.callers.len() >= self.limit && !self.callers.contains_key(&address) {
            self.thin_out(now);
        }
        let caller = self.callers.entry(address).or_default();
        let is_newcomer = caller.known.is_none();
        if caller.is_due(now) && (!is_newcomer || self.newcomers < MOST_NEWCOMERS) {
            caller.is_asked_about = true;
            self.newcomers += usize::from(is_newcomer);
            self.due.push(address);
        }
        caller
    }

    fn thin_out(&mut self, now: Instant) {
        let mut room = MOST_CALLERS / 2;
        self.callers.retain(|_, caller| {
            let has_place = room > 0 && caller.is_worth_keeping(now);
            room -= usize::from(has_place);
            has_place || caller.is_asked_about || caller.held_bytes > 0
        });
        self.limit = (2 * self.callers.len()).clamp(2 * MOST_NEWCOMERS, MOST_CALLERS);
    }

    /// Keeps a query of `length` bytes until [`Self::release`]. Without room, it comes back with what to do instead.
    pub(crate) fn hold(
        &mut self,
        address: IpAddr,
        query: Query,
        length: usize,
        now: Instant,
    ) -> Option<(Query, Admission)> {
        let bytes = length + OVERHEAD;
        let Some(caller) = self.callers.get_mut(&address) else { return Some((query, Admission::Drop)) };
        let is_doubted = caller.verdict() == Some(&Verdict::Undecided);
        let room = if is_doubted { MOST_DOUBTED_BYTES } else { MOST_HELD_BYTES };
        if self.held_bytes + bytes > room || caller.held_bytes + bytes > MOST_HELD_BYTES_OF_ONE {
            let was_allowed = caller.verdict().is_some_and(allows);
            return Some((query, if was_allowed { Admission::Answer } else { Admission::Drop }));
        }
        caller.held_bytes += bytes;
        self.held_bytes += bytes;
        self.held.push(Held { address, since: now, bytes, query });
        None
    }

    /// The queries whose wait is over, oldest first. It must be called often while [`Self::is_waiting`].
    pub(crate) fn release(&mut self, now: Instant) -> Vec<(Query, Admission)> {
        let mut released = Vec::new();
        for held in std::mem::take(&mut self.held) {
            let caller = self.look_up(held.address, now);
            match caller.admission(now.saturating_duration_since(held.since), now) {
                Admission::Hold => self.held.push(held),
                admission => {
                    caller.held_bytes -= held.bytes;
                    self.held_bytes -= held.bytes;
                    released.push((held.query, admission));
                }
            }
        }
        released
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.held.is_empty()
    }

    /// The addresses to ask about. Each must lead to one call of [`Self::learn`].
    pub(crate) fn take_due(&mut self) -> Vec<IpAddr> {
        std::mem::take(&mut self.due)
    }

    /// `None` says that no manager answers.
    pub(crate) fn learn(&mut self, address: IpAddr, verdict: Option<Verdict>, now: Instant) {
        let Some(caller) = self.callers.get_mut(&address) else { return };
        self.newcomers -= usize::from(caller.known.is_none());
        caller.learn(verdict, now);
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.callers.len()
    }
}
