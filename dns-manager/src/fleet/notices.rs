//! Records a workspace's faults in its member namespaces. That is a task of its own, since there may be hundreds.

use daemon::{
    process::one_line,
    queue::{Next, Priority},
};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use tracing::warn;

use super::Fleet;
use crate::model::notices::{Due, RENEWAL, Told};

impl Fleet {
    pub(super) async fn tell_members(&self, id: &WorkspaceId) -> Next {
        let notice = self.replica.index.lock().notice(id);
        let told = self.told.lock().get(id).cloned();
        let events = match notice.due(told.as_ref(), Timestamp::now()) {
            Due::Nothing => return Next::Idle,
            Due::After(delay) => return Next::After(delay, Priority::Bulk),
            Due::Now(events) => events,
        };
        for namespace in &notice.namespaces {
            for event in &events {
                // A namespace's quota may refuse Events, and the others must still get theirs.
                if let Err(error) = self.replica.record_in_namespace(namespace, event).await {
                    warn!(workspace = id.as_str(), namespace, error = one_line(&error), "cannot record an Event");
                }
            }
        }
        if !notice.has_faults() {
            self.told.lock().remove(id);
            return Next::Idle;
        }
        self.told.lock().insert(id.clone(), Told { notice, at: Timestamp::now() });
        Next::After(RENEWAL, Priority::Bulk)
    }
}
