//! The webhook's secret path, which keeps tenants' pods from asking it about other namespaces.
//!
//! The API server shows no client certificate to a webhook unless its administrator sets that up. So the path is made
//! from the sync-target namespace's UID, which only those can read who can read every namespace's labels anyway.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::model::{object::Live, sync_target::SyncTarget};

/// How long an API server may go on using a configuration that has been replaced.
const CACHED_FOR: Duration = Duration::from_secs(60);

pub(super) fn secret_path(sync_target: &SyncTarget) -> String {
    let hash = Sha256::digest(format!("webhook {}", sync_target.uid));
    format!("/{}", String::from_iter(hash.iter().take(16).map(|byte| format!("{byte:02x}"))))
}

/// Tells the API server's requests from anybody else's.
pub(super) struct PathCheck {
    secret: String,
    stored: Mutex<Stored>,
}

/// The path in the stored configuration. One in format version 2 has none, until the leader has written it anew.
///
/// For as long as it has none, the API server calls `/`, so every path must be answered.
#[derive(Clone, Copy)]
enum Stored {
    Secret,
    None,
    SecretSince(Instant),
}

impl PathCheck {
    pub(super) fn new(sync_target: &SyncTarget) -> Self {
        Self { secret: secret_path(sync_target), stored: Mutex::new(Stored::Secret) }
    }

    pub(super) fn observe(&self, configuration: &Live, now: Instant) {
        let has_path = configuration.field::<String>("/webhooks/0/clientConfig/service/path").is_some();
        let mut stored = self.stored.lock();
        *stored = match (has_path, *stored) {
            (false, _) => Stored::None,
            (true, Stored::None) => Stored::SecretSince(now),
            (true, unchanged) => unchanged,
        };
    }

    pub(super) fn admits(&self, path: &str, now: Instant) -> bool {
        match *self.stored.lock() {
            Stored::None => true,
            Stored::SecretSince(since) if now < since + CACHED_FOR => true,
            Stored::Secret | Stored::SecretSince(_) => path == self.secret,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::api::DynamicObject;
    use serde_json::json;

    use super::*;

    #[test]
    fn another_path_is_admitted_only_while_an_api_server_may_have_none() {
        let check = PathCheck::new(&SyncTarget::default());
        let now = Instant::now();
        let observe = |path: Option<&str>| {
            let object = json!({"metadata": {}, "webhooks": [{"clientConfig": {"service": {"path": path}}}]});
            check.observe(&serde_json::from_value::<DynamicObject>(object).unwrap().into(), now);
        };
        assert!(check.admits(&secret_path(&SyncTarget::default()), now) && !check.admits("/", now));
        observe(None);
        assert!(check.admits("/", now + CACHED_FOR));
        observe(Some("/x"));
        assert!(check.admits("/", now) && !check.admits("/", now + CACHED_FOR));
    }
}
