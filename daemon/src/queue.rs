//! A work queue: bounded concurrency, one run at a time per key, and backoff for each key on its own.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    convert::Infallible,
    hash::Hash,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// When a key should run again, unless something asks for it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Only when asked.
    Idle,
    /// After this long.
    After(Duration),
    /// The run failed: after a delay that doubles with each failure in a row.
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
            line: VecDeque::new(),
            wanted: HashSet::new(),
            running: HashSet::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            retries: HashMap::new(),
        };
        Self { schedule: Mutex::new(schedule), wake: Notify::new() }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    /// Asks for a run of each key. A key that is running runs once more.
    pub fn extend(&self, keys: impl IntoIterator<Item = K>) {
        let mut schedule = self.schedule.lock();
        keys.into_iter().for_each(|key| schedule.want(key));
        self.wake.notify_one();
    }

    /// Runs `work` for the keys as they come, `concurrency` at a time. Call it once.
    pub async fn run(&self, concurrency: usize, work: impl AsyncFn(&K) -> Next) -> Infallible {
        let work = &work;
        let mut running = FuturesUnordered::new();
        loop {
            let alarm = {
                let mut schedule = self.schedule.lock();
                let alarm = schedule.ring(Instant::now());
                while running.len() < concurrency
                    && let Some(key) = schedule.start()
                {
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
            tokio::task::consume_budget().await;
        }
    }
}

struct Schedule<K> {
    /// The wanted keys that are not running, oldest first.
    line: VecDeque<K>,
    wanted: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
    retries: HashMap<K, Duration>,
}

impl<K: Clone + Ord + Hash> Schedule<K> {
    fn want(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.running.contains(&key) {
            self.line.push_back(key);
        }
    }

    fn start(&mut self) -> Option<K> {
        let key = self.line.pop_front()?;
        self.wanted.remove(&key);
        self.running.insert(key.clone());
        if let Some(due) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next, now: Instant) {
        self.running.remove(&key);
        let last_retry = self.retries.remove(&key);
        let delay = match next {
            Next::Idle => None,
            Next::After(delay) => Some(delay),
            Next::Retry => {
                let delay = last_retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
                self.retries.insert(key.clone(), delay);
                Some(delay)
            }
        };
        if self.wanted.contains(&key) {
            self.line.push_back(key);
        } else if let Some(due) = delay.and_then(|delay| now.checked_add(delay)) {
            self.due.insert(key.clone(), due);
            self.timers.insert((due, key));
        }
    }

    /// Wants the keys whose time has come, and returns the next time.
    fn ring(&mut self, now: Instant) -> Option<Instant> {
        while self.timers.first()?.0 <= now {
            let (_, key) = self.timers.pop_first()?;
            self.due.remove(&key);
            self.want(key);
        }
        self.timers.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(keys: &[u8]) -> Schedule<u8> {
        let queue = Queue::default();
        queue.extend(keys.iter().copied());
        queue.schedule.into_inner()
    }

    #[test]
    fn a_key_wanted_while_it_runs_runs_once_more_afterwards() {
        let mut schedule = schedule(&[1, 1]);
        assert_eq!(schedule.start(), Some(1));
        schedule.want(1);
        schedule.want(1);
        assert_eq!(schedule.start(), None);
        schedule.finish(1, Next::Idle, Instant::now());
        assert_eq!((schedule.start(), schedule.start()), (Some(1), None));
    }

    #[test]
    fn a_failing_key_backs_off_to_a_limit_and_success_resets_it() {
        let mut schedule = schedule(&[1]);
        let mut now = Instant::now();
        let mut run = |next| {
            assert_eq!(schedule.start(), Some(1));
            schedule.finish(1, next, now);
            let delay = schedule.ring(now).unwrap() - now;
            now += delay;
            assert_eq!(schedule.ring(now), None);
            delay.as_millis()
        };
        let delays: Vec<_> = (0..10).map(|_| run(Next::Retry)).collect();
        assert_eq!(delays, [50, 100, 200, 400, 800, 1600, 3200, 6400, 10000, 10000]);
        assert_eq!(run(Next::After(Duration::from_secs(1))), 1000);
        assert_eq!(run(Next::Retry), 50);
    }
}
