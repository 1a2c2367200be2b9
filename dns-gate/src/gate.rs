//! The gate: whether pods in a host namespace may start. It reads only the WorkspaceDNS.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::watcher,
};
use kube_watch::Change;
use tokio::sync::watch::{Receiver, channel};

use crate::{PodDns, WorkspaceDNS, WorkspaceDNSStatus, WorkspaceId, condition::READY};

/// Why the gate is shut.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shut {
    /// The WorkspaceDNS has not been read yet.
    #[error(
        "the WorkspaceDNS has not been read yet; check the connection, the CRD, and the right to list and watch it"
    )]
    Unread,
    /// There is no WorkspaceDNS.
    #[error("the workspace has no WorkspaceDNS yet; label a namespace for it, or run `dns-manager doctor`")]
    NoWorkspace,
    /// The status is missing, or older than the settings.
    #[error("dns-manager has not yet acted on the WorkspaceDNS's latest settings")]
    Unobserved,
    /// The Ready condition is not true.
    #[error("the nameserver is not ready ({reason}): {message}")]
    NotReady {
        /// The condition's reason.
        reason: String,
        /// The condition's message.
        message: String,
    },
    /// The nameserver is ready, but its mapping lacks this host namespace.
    #[error("the nameserver's mapping lacks host namespace {0}; check its labels, or run `dns-manager doctor`")]
    Unmapped(String),
}

impl WorkspaceDNS {
    /// The status, if the nameserver is ready under the latest settings.
    pub fn ready(&self) -> Result<&WorkspaceDNSStatus, Shut> {
        let ready = self.condition(READY).filter(|ready| ready.observed_generation == self.metadata.generation);
        let (ready, status) = ready.zip(self.status.as_ref()).ok_or(Shut::Unobserved)?;
        if ready.status == "True" {
            Ok(status)
        } else {
            Err(Shut::NotReady { reason: ready.reason.clone(), message: ready.message.clone() })
        }
    }

    /// The settings for pods in `host_namespace`, if the gate is open for it.
    pub fn gate(&self, host_namespace: &str) -> Result<PodDns, Shut> {
        let status = self.ready()?;
        let namespace =
            status.namespaces.get(host_namespace).ok_or_else(|| Shut::Unmapped(host_namespace.to_owned()))?;
        Ok(PodDns::of_status(status, namespace))
    }
}

/// One workspace's gate, kept current by a watch. Clones share the watch, which ends with the last of them.
///
/// It needs the rights to list and watch that one WorkspaceDNS.
#[derive(Clone)]
pub struct Gate(Receiver<Result<Arc<WorkspaceDNS>, Shut>>);

impl Gate {
    /// Starts watching in the sync-target namespace. The workspace need not exist yet. Call it in a Tokio runtime.
    pub fn watch(client: Client, sync_target_namespace: &str, workspace: &WorkspaceId) -> Self {
        // Untyped, so that a spec that only a later release can read does not stop the watch.
        let resource = ApiResource::erase::<WorkspaceDNS>(&());
        let api = Api::<DynamicObject>::namespaced_with(client, sync_target_namespace, &resource);
        let changes = kube_watch::follow(
            "the WorkspaceDNS",
            api,
            watcher::Config::default().fields(&format!("metadata.name={workspace}")),
        );
        let (sender, receiver) = channel(Err(Shut::Unread));
        tokio::spawn(async move {
            let mut changes = pin!(changes.take_until(sender.closed()));
            while let Some(change) = changes.next().await {
                let _ = match change {
                    Change::Put(resource) => sender.send(Ok(Arc::new(WorkspaceDNS::read(&resource).0))),
                    Change::Only(found) if !found.is_empty() => continue,
                    Change::Gone(_) | Change::Only(_) => sender.send(Err(Shut::NoWorkspace)),
                };
            }
        });
        Self(receiver)
    }

    /// The WorkspaceDNS as last seen.
    pub fn resource(&self) -> Result<Arc<WorkspaceDNS>, Shut> {
        self.0.borrow().clone()
    }

    /// The gate's state now, without waiting.
    pub fn check(&self, host_namespace: &str) -> Result<PodDns, Shut> {
        self.resource()?.gate(host_namespace)
    }

    /// Waits until the WorkspaceDNS has changed since this was last called on this clone.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            // The runtime that held the watch is shutting down, so nothing will change again.
            std::future::pending().await
        }
    }

    /// Waits until the gate is open for `host_namespace`. After `timeout`, returns why it is still shut.
    pub async fn wait(&self, host_namespace: &str, timeout: Duration) -> Result<PodDns, Shut> {
        let mut gate = self.clone();
        let open = async {
            while gate.check(host_namespace).is_err() {
                gate.changed().await;
            }
        };
        let _ = tokio::time::timeout(timeout, open).await;
        self.check(host_namespace)
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// At generation 2, with host namespace `h1` as `shop` in zone `z`.
    fn resource(ready: &str, observed_generation: i64) -> WorkspaceDNS {
        let condition = json!({
            "type": READY,
            "status": ready,
            "observedGeneration": observed_generation,
            "reason": "Why",
            "message": "m",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let status =
            json!({"nameservers": ["10.96.0.5"], "zone": "z", "namespaces": {"h1": "shop"}, "conditions": [condition]});
        serde_json::from_value(json!({"metadata": {"generation": 2}, "spec": {}, "status": status})).unwrap()
    }

    #[test]
    fn the_gate_needs_a_current_ready_condition_and_the_namespace() {
        let gate = |ready, observed, namespace| resource(ready, observed).gate(namespace);
        assert_eq!(gate("True", 2, "h1"), Ok(PodDns::new(vec!["10.96.0.5".into()], "z", "shop")));
        assert_eq!(gate("True", 1, "h1"), Err(Shut::Unobserved));
        assert_eq!(gate("True", 2, "shop"), Err(Shut::Unmapped("shop".into())));
        assert_eq!(gate("False", 2, "h1"), Err(Shut::NotReady { reason: "Why".into(), message: "m".into() }));
    }
}
