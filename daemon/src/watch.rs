//! Watches that survive API server outages, and say what a relist found missing.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Config, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tracing::{info, warn};

/// The API server ends each watch after this long, so a connection that died silently is noticed soon after.
const WATCH_SECONDS: u32 = 30;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// An object's namespace (empty if it has none) and name.
pub type Key = (String, String);

/// The [`Key`] of an object.
pub fn key(object: &impl Resource) -> Key {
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
    Only(HashSet<Key>),
}

/// Connects with a bound on every request. Callers retry with their own backoff.
pub fn client(mut config: Config) -> kube::Result<Client> {
    config.connect_timeout = Some(Duration::from_secs(5));
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 10));
    config.default_retry = false;
    Client::try_from(config)
}

/// Follows the selected objects for ever. An outage is logged once, under the name `what`.
pub fn follow<K>(what: &'static str, api: Api<K>, selection: watcher::Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = watcher::watcher(api, selection.timeout(WATCH_SECONDS)).boxed();
    futures::stream::unfold((events, HashSet::new()), move |(mut events, mut listed)| async move {
        let mut retry = None;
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
                    if retry.is_none() {
                        warn!(what, error = crate::process::one_line(&error), "a watch failed; keeping the last state");
                    }
                    let delay = retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
                    retry = Some(delay);
                    // Jitter keeps a fleet from returning all at once.
                    tokio::time::sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
                    continue;
                }
            };
            if retry.is_some() {
                info!(what, "the watch has recovered");
            }
            return Some((change, (events, listed)));
        }
    })
}
