//! A work queue: bounded concurrency, one run at a time and a backoff for each key, and urgent work first.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    hash::Hash,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Bulk work gets at most one in this many of the workers, so that it leaves the API server room for the rest.
const BULK_SHARE: usize = 4;

/// Which line a key waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It goes on with urgent work that has begun, so that in a flood the first to come are the first to be done.
    Begun,
    /// Somebody is waiting for it, so one worker always keeps at it.
    Urgent,
    /// It may take its time, though one worker always keeps at it.
    Bulk,
}

/// When a key should run again, unless something asks for it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Only when asked.
    Idle,
    /// After this long.
    After(Duration, Priority),
    /// The run failed: after a delay that doubles with each failure in a row, and no longer ahead of urgent work.
    Retry,
}

/// The keys that need a run.
pub struct Queue<K> {
    schedule: Mutex<Schedule<K>>,
    wake: Notify,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let schedule = Schedule {
            line: BTreeMap::new(),
            wanted: HashMap::new(),
            tickets: 0,
            running: HashMap::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            retries: HashMap::new(),
        };
        Self { schedule: Mutex::new(schedule), wake: Notify::new() }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    /// Asks for an urgent run of each key.
    pub fn extend(&self, keys: impl IntoIterator<Item = K>) {
        keys.into_iter().for_each(|key| self.push(key, Priority::Urgent));
    }

    /// Asks for a run. A key that is running runs once more, and one that waits keeps the better place.
    pub fn push(&self, key: K, priority: Priority) {
        self.schedule.lock().want(key, priority);
        self.wake.notify_one();
    }

    /// How many keys wait for a run.
    pub fn waiting(&self) -> usize {
        self.schedule.lock().wanted.len()
    }

    /// Runs `work` for the keys as they come, `concurrency` at a time. Call it once.
    pub async fn run(&self, concurrency: usize, work: impl AsyncFn(&K) -> Next) -> Infallible {
        let work = &work;
        let mut running = FuturesUnordered::new();
        loop {
            let alarm = {
                let mut schedule = self.schedule.lock();
                let alarm = schedule.ring(Instant::now());
                while let Some(key) = schedule.start(concurrency) {
                    running.push(async move { (work(&key).await, key) });
                }
                alarm
            };
            tokio::select! {
                Some((next, key)) = running.next() => self.schedule.lock().finish(key, next, Instant::now()),
                () = self.wake.notified() => {}
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
            // Runs with nothing to write never wait, and a thousand in a row would hold up everything else.
            tokio::task::yield_now().await;
        }
    }
}

/// A line, and a ticket that keeps the order of arrival in it.
type Place = (Priority, u64);

struct Schedule<K> {
    /// The wanted keys that are not running.
    line: BTreeMap<Place, K>,
    wanted: HashMap<K, Place>,
    tickets: u64,
    running: HashMap<K, Priority>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, (Instant, Priority)>,
    retries: HashMap<K, Duration>,
}

impl<K: Clone + Ord + Hash> Schedule<K> {
    fn want(&mut self, key: K, priority: Priority) {
        if self.wanted.get(&key).is_some_and(|(line, _)| *line <= priority) {
            return;
        }
        self.tickets += 1;
        let place = (priority, self.tickets);
        if let Some(worse) = self.wanted.insert(key.clone(), place) {
            self.line.remove(&worse);
        }
        if !self.running.contains_key(&key) {
            self.line.insert(place, key);
        }
    }

    fn start(&mut self, concurrency: usize) -> Option<K> {
        if self.running.len() >= concurrency {
            return None;
        }
        let workers_in = |line| self.running.values().filter(|priority| **priority == line).count();
        let first = |line| self.line.range((line, 0)..=(line, u64::MAX)).next().map(|(place, _)| *place);
        let has_room_for_bulk = workers_in(Priority::Bulk) < concurrency.div_ceil(BULK_SHARE);
        let bulk = if has_room_for_bulk { first(Priority::Bulk) } else { None };
        let mut heads = [first(Priority::Begun), first(Priority::Urgent), bulk].into_iter().flatten();
        let unattended = heads.clone().find(|(line, _)| workers_in(*line) == 0);
        let place = unattended.or(heads.next())?;

        let key = self.line.remove(&place)?;
        self.wanted.remove(&key);
        self.running.insert(key.clone(), place.0);
        if let Some((due, _)) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next, now: Instant) {
        let priority = self.running.remove(&key).unwrap_or(Priority::Urgent);
        let last_retry = self.retries.remove(&key);
        let again = match next {
            Next::Idle => None,
            Next::After(delay, priority) => Some((delay, priority)),
            Next::Retry => {
                let delay = last_retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
                self.retries.insert(key.clone(), delay);
                Some((delay, priority.max(Priority::Urgent)))
            }
        };
        if let Some(place) = self.wanted.get(&key) {
            self.line.insert(*place, key.clone());
        }
        // Even if it is wanted, since it may wait in the bulk line past this time.
        if let Some((due, priority)) = again.and_then(|(delay, priority)| Some((now.checked_add(delay)?, priority))) {
            self.due.insert(key.clone(), (due, priority));
            self.timers.insert((due, key));
        }
    }

    /// Wants the keys whose time has come, and returns the next time.
    fn ring(&mut self, now: Instant) -> Option<Instant> {
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            let (_, priority) = self.due.remove(&key)?;
            self.want(key, priority);
        }
        self.timers.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::{Priority::*, *};

    fn schedule(keys: &[u8]) -> Schedule<u8> {
        let queue = Queue::default();
        queue.extend(keys.iter().copied());
        queue.schedule.into_inner()
    }

    #[test]
    fn a_key_wanted_while_it_runs_runs_once_more_afterwards() {
        let mut schedule = schedule(&[1, 1]);
        assert_eq!(schedule.start(8), Some(1));
        schedule.want(1, Urgent);
        schedule.want(1, Urgent);
        assert_eq!(schedule.start(8), None);
        schedule.finish(1, Next::Idle, Instant::now());
        assert_eq!((schedule.start(8), schedule.start(8)), (Some(1), None));
    }

    fn started(schedule: &mut Schedule<u8>) -> Vec<u8> {
        std::iter::from_fn(|| schedule.start(8)).collect()
    }

    #[test]
    fn bulk_work_leaves_workers_free_and_a_key_that_turns_urgent_moves_ahead() {
        let mut schedule = schedule(&[]);
        (1..=100).for_each(|key| schedule.want(key, Bulk));
        assert_eq!(started(&mut schedule), [1, 2]);
        schedule.want(200, Urgent);
        schedule.want(200, Bulk);
        schedule.want(100, Urgent);
        assert_eq!(started(&mut schedule), [200, 100]);
        assert_eq!(schedule.line.len(), 97);
    }

    #[test]
    fn a_flood_of_urgent_work_leaves_bulk_work_one_worker() {
        let mut schedule = schedule(&Vec::from_iter(1..=100));
        [200, 201].into_iter().for_each(|key| schedule.want(key, Bulk));
        assert_eq!(started(&mut schedule), [1, 200, 2, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn work_that_has_begun_goes_ahead_of_new_work_and_leaves_it_one_worker() {
        let mut schedule = schedule(&Vec::from_iter(1..=100));
        (50..=200).for_each(|key| schedule.want(key, Begun));
        assert_eq!(started(&mut schedule), [50, 1, 51, 52, 53, 54, 55, 56]);
    }

    #[test]
    fn work_that_has_begun_and_fails_goes_behind_those_that_wait() {
        let mut schedule = schedule(&[1, 2]);
        let now = Instant::now();
        schedule.want(3, Begun);
        assert_eq!(schedule.start(1), Some(3));
        schedule.finish(3, Next::Retry, now);
        schedule.ring(now + FIRST_RETRY);
        assert_eq!(started(&mut schedule), [1, 2, 3]);
    }

    #[test]
    fn an_urgent_timer_rings_for_a_key_that_waits_in_the_bulk_line() {
        let mut schedule = schedule(&[1]);
        let now = Instant::now();
        assert_eq!(schedule.start(8), Some(1));
        [2, 3, 4, 1].into_iter().for_each(|key| schedule.want(key, Bulk));
        schedule.finish(1, Next::After(Duration::ZERO, Urgent), now);
        schedule.ring(now);
        assert_eq!(started(&mut schedule), [1, 2, 3]);
    }

    #[test]
    fn a_failing_key_backs_off_to_a_limit_and_success_resets_it() {
        let mut schedule = schedule(&[1]);
        let mut now = Instant::now();
        let mut run = |next| {
            assert_eq!(schedule.start(8), Some(1));
            schedule.finish(1, next, now);
            let delay = schedule.ring(now).unwrap() - now;
            now += delay;
            assert_eq!(schedule.ring(now), None);
            delay.as_millis()
        };
        let delays: Vec<_> = (0..10).map(|_| run(Next::Retry)).collect();
        assert_eq!(delays, [50, 100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000]);
        assert_eq!(run(Next::After(Duration::from_secs(1), Urgent)), 1000);
        assert_eq!(run(Next::Retry), 50);
    }
}
