//! Syncs one object at a time, and counts and logs how that went.

mod claim;
mod error;
mod objects;
mod pass;
mod pod;
mod tokens;

use std::sync::Arc;

use daemon::{process::one_line, queue::Next};
use dns_gate::Gate;
use kube::Client;
use tracing::{debug, warn};

use self::{error::Error, objects::Objects, pass::Pass};
use crate::{
    identity::WorkspaceUid,
    kind::{Kind, SourceKey},
    metrics::Metrics,
    secret_use::Need,
    skim::{Allowance, Detail},
    translate::Target,
    watches::Watches,
};

/// For one term. Its clients send nothing once the lease is lost.
pub(crate) struct Syncer {
    pub(crate) target: Target,
    pub(crate) workspace_uid: WorkspaceUid,
    /// Whether pods get tokens.
    pub(crate) has_api: bool,
    pub(crate) kept_labels: Vec<String>,
    /// The image of the init container that writes a pod's `/etc/hosts`.
    pub(crate) hosts_image: Option<String>,
    pub(crate) all_secrets: bool,
    pub(crate) workspace: Client,
    pub(crate) host: Client,
    /// Clients for the workspace and the host that see only objects' names.
    pub(crate) workspace_names: Client,
    pub(crate) host_names: Client,
    pub(crate) gate: Gate,
    pub(crate) watches: Watches,
    pub(crate) metrics: Arc<Metrics>,
}

impl Syncer {
    pub(crate) async fn sync(&self, key: &SourceKey) -> Next {
        let result = self.pass(key).await;
        if result.as_ref().err().is_none_or(|error| error.is_refusal()) {
            self.watches.secrets.lock().finish_pass(key);
        }
        let error = match result {
            Ok(next) => {
                self.metrics.synced(key.kind, "ok");
                return next;
            }
            Err(error) => error,
        };
        if error.is_refusal() || error.is_race() {
            self.metrics.synced(key.kind, if error.is_refusal() { "refused" } else { "conflict" });
            debug!(object = key.to_string(), error = one_line(&error), "retrying");
        } else {
            self.metrics.synced(key.kind, "failed");
            warn!(object = key.to_string(), error = one_line(&error), "a sync failed; retrying");
        }
        Next::Retry
    }

    /// Fails if another workspace has come to answer at the address since the term began, as after a restore.
    pub(crate) async fn confirm_workspace(&self) -> kube::Result<()> {
        if WorkspaceUid::read(&self.workspace_names).await? != self.workspace_uid {
            return Err(kube::Error::Service("another workspace now answers at its address".into()));
        }
        Ok(())
    }

    async fn pass(&self, key: &SourceKey) -> Result<Next, Error> {
        let by_pods = self.watches.secrets.lock().start_pass(key);
        let need = if key.kind == Kind::Secret && !self.all_secrets { by_pods } else { Need::Needed };
        let allowance = Allowance::default();
        let pass = |detail| Pass { objects: Objects::new(self, key, &allowance, detail), need };
        match pass(Detail::Full).run().await {
            Err(error) if error.is_too_large() => pass(Detail::Outline).run().await,
            result => result,
        }
    }
}
