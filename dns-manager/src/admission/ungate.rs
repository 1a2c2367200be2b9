//! Lifts the scheduling gate from pods.

use daemon::queue::Next;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::standing::{Standing, standing};
use crate::{
    fleet::{
        Manager,
        write::{Failure, unless_gone},
    },
    labels,
};

/// Lifts them once the gate is open, or the namespace has left its workspace.
pub(crate) async fn lift_gates(manager: &Manager, namespace: &str) -> Result<Next, Failure> {
    let pods = manager.index.lock().gated_pods(namespace);
    let open = !pods.is_empty()
        && match standing(manager, namespace).await? {
            Standing::Member(id, _) => {
                manager.index.lock().resource(&id).is_some_and(|resource| resource.gate(namespace).is_ok())
            }
            Standing::Broken(_) => false,
            Standing::Outsider => true,
        };
    let mut result = Ok(Next::Idle);
    for pod in pods.iter().filter(|_| open) {
        // One pod that cannot be patched does not keep the others waiting.
        if let Err(error) = lift(&manager.client, namespace, pod).await {
            result = Err(error.into());
        }
    }
    result
}

/// Removes our gate and our label, and leaves any others.
pub(crate) async fn lift(client: &Client, namespace: &str, name: &str) -> kube::Result<()> {
    let patch = json!({
        "metadata": {"labels": {labels::MANAGER: null}},
        "spec": {"schedulingGates": [{"name": labels::SCHEDULING_GATE, "$patch": "delete"}]},
    });
    unless_gone(
        Api::<Pod>::namespaced(client.clone(), namespace)
            .patch_metadata(name, &PatchParams::default(), &Patch::Strategic(patch))
            .await,
    )
}
