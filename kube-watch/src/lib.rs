//! Watches that survive API server outages, and say what a relist found missing. It is no public interface.

mod error;

use std::{collections::HashSet, fmt::Debug, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::{info, warn};

pub use self::error::one_line;

/// The API server ends each watch after this long, so a connection that died silently is noticed soon after.
pub const WATCH_SECONDS: u32 = 30;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// A watch has recovered once it has gone this long without a failure.
const HEALTHY_AFTER: Duration = Duration::from_secs(15);

/// An object's namespace (empty if it has none) and name.
pub type ObjectKey = (String, String);

/// The [`ObjectKey`] of an object.
pub fn key(object: &impl Resource) -> ObjectKey {
    let meta = object.meta();
    (meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
}

/// What a watch learned.
#[derive(Debug)]
pub enum Change<K> {
    /// The object exists, as given.
    Put(K),
    /// The object was deleted, or no longer matches the selector.
    Gone(K),
    /// A list completed: these objects exist and no others. A list that fails part-way never says this.
    Only(HashSet<ObjectKey>),
}

/// The delays between a watch's attempts.
#[derive(Default)]
struct Backoff {
    /// The last failure's time and delay.
    last: Option<(Instant, Duration)>,
}

impl Backoff {
    /// Whether a failure came lately. An event in between proves little: a list may work while its watch fails.
    fn is_failing(&self, now: Instant) -> bool {
        self.last.is_some_and(|(failed, _)| now - failed < HEALTHY_AFTER)
    }

    fn fail(&mut self, now: Instant) -> Duration {
        let last = if self.is_failing(now) { self.last } else { None };
        let delay = last.map_or(FIRST_RETRY, |(_, delay)| LONGEST_RETRY.min(delay * 2));
        self.last = Some((now, delay));
        delay
    }
}

/// Follows the selected objects for ever. An outage is logged once, under the name `what`.
pub fn follow<K>(what: &'static str, api: Api<K>, selection: watcher::Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = watcher::watcher(api, selection.timeout(WATCH_SECONDS)).boxed();
    let state = (events, HashSet::new(), Backoff::default());
    futures::stream::unfold(state, move |(mut events, mut listed, mut backoff)| async move {
        loop {
            let change = match events.next().await? {
                Ok(Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    listed.insert(key(&object));
                    Change::Put(object)
                }
                Ok(Event::InitDone) => Change::Only(std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => Change::Put(object),
                Ok(Event::Delete(object)) => Change::Gone(object),
                Err(error) => {
                    if !backoff.is_failing(Instant::now()) {
                        warn!(what, error = one_line(&error), "a watch failed; keeping the last state");
                    }
                    let delay = backoff.fail(Instant::now());
                    // Jitter keeps a fleet from returning all at once.
                    tokio::time::sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
                    continue;
                }
            };
            if !backoff.is_failing(Instant::now()) && backoff.last.take().is_some() {
                info!(what, "the watch has recovered");
            }
            return Some((change, (events, listed, backoff)));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_to_a_limit_and_starts_over_only_after_a_healthy_spell() {
        let mut backoff = Backoff::default();
        let mut now = Instant::now();
        let delays = [0, 1, 1, 14, 1, 1, 15, 1].map(|seconds| {
            now += Duration::from_secs(seconds);
            backoff.fail(now).as_millis()
        });
        assert_eq!(delays, [200, 400, 800, 1600, 3000, 3000, 200, 400]);
    }
}
