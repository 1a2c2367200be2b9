//! The workspace's one Node, and its lease. The workspace deletes the pods of a Node that is gone, so a finalizer
//! keeps a deleted Node in place until a syncer is there to replace it.

use std::net::SocketAddr;

use daemon::process::one_line;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{DaemonEndpoint, Node, NodeAddress, NodeCondition, NodeDaemonEndpoints, NodeStatus, Service, Taint},
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::{
    host_namespace::{self, Unfit},
    names::{FINALIZER, NODE, NODE_LEASES, NOT_READY},
    sync::Syncer,
};

const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"), "-spec-syncer");
const GATE_OPEN: &str = "workspacedns.dev/GateOpen";

/// A condition's type, and if it is false, the reason and the message.
type Health = (&'static str, Result<(), (&'static str, String)>);

/// Where the workspace's API server finds the kubelet's routes.
#[derive(Clone, Copy)]
pub(crate) enum Endpoint<'a> {
    Address(SocketAddr),
    /// A Service in the sync-target namespace. Unlike a pod's address, its address passes to no other pod.
    Service {
        name: &'a str,
        port: u16,
    },
}

impl Endpoint<'_> {
    async fn resolve(self, syncer: &Syncer) -> kube::Result<Option<SocketAddr>> {
        match self {
            Self::Address(address) => Ok(Some(address)),
            Self::Service { name, port } => {
                let services = Api::<Service>::namespaced(syncer.host.clone(), &syncer.target.sync_target_namespace);
                let address = services.get(name).await?.spec.and_then(|spec| spec.cluster_ip?.parse().ok());
                Ok(address.map(|address| SocketAddr::new(address, port)))
            }
        }
    }
}

pub(crate) async fn register(workspace: &Client) -> kube::Result<Node> {
    let nodes = Api::<Node>::all(workspace.clone());
    let Some(node) = nodes.get_opt(NODE).await? else { return nodes.create(&PostParams::default(), &new_node()).await };
    let is_held = node.finalizers().iter().any(|name| name == FINALIZER);
    let is_deleted = node.metadata.deletion_timestamp.is_some();
    let mut finalizers = Vec::from_iter(node.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER));
    let has_others = !finalizers.is_empty();
    let patch = |finalizers: Vec<&str>| {
        Patch::Merge(json!({"metadata": {"resourceVersion": node.resource_version(), "finalizers": finalizers}}))
    };
    if is_deleted && is_held && !has_others {
        // The workspace waits 40 s before it deletes a missing Node's pods, and by then the new Node is there.
        nodes.patch(NODE, &PatchParams::default(), &patch(finalizers)).await?;
        return nodes.create(&PostParams::default(), &new_node()).await;
    }
    if !is_deleted && !is_held {
        finalizers.push(FINALIZER);
        return nodes.patch(NODE, &PatchParams::default(), &patch(finalizers)).await;
    }
    Ok(node)
}

/// `workspace` is a client that sees a Node's shape.
pub(crate) async fn heartbeat(syncer: &Syncer, workspace: &Client, endpoint: Option<Endpoint<'_>>) -> kube::Result<()> {
    let nodes = Api::<Node>::all(workspace.clone());
    let namespace = &syncer.target.host_namespace;
    let mut node = register(workspace).await?;
    renew_lease(syncer).await?;

    let ready = host_namespace::check(&syncer.host, namespace).await.map_err(|unfit| match unfit {
        Unfit::Unread(..) => ("HostUnreachable", one_line(&unfit)),
        Unfit::Unenforced(_) => ("PodSecurityNotEnforced", one_line(&unfit)),
    });
    let is_ready = ready.is_ok();
    let gate = syncer.gate.check(namespace).map(drop).map_err(|shut| ("WaitingForDNS", shut.to_string()));
    // A Service that cannot be read is reported last, so that the Node's conditions are kept up all the same.
    let resolved = match endpoint {
        Some(endpoint) => endpoint.resolve(syncer).await,
        None => Ok(None),
    };
    let endpoint = resolved.as_ref().ok().copied().flatten();
    let old = node.status.clone().unwrap_or_default();
    let status = status(&old, [("Ready", ready), (GATE_OPEN, gate)], endpoint, Timestamp::now());
    if status != old {
        let mut patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "status": status});
        patch["status"]["addresses"] = json!(status.addresses);
        node = nodes.patch_status(NODE, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    // The API server gives a new Node this taint, and the controller that would lift it may be turned off.
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let (lifted, kept): (Vec<&Taint>, Vec<_>) = taints.partition(|taint| taint.key == NOT_READY);
    if is_ready && !lifted.is_empty() {
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": kept}});
        nodes.patch(NODE, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    resolved.map(drop)
}

fn new_node() -> Node {
    let labels = [("kubernetes.io/hostname", NODE), ("kubernetes.io/os", "linux")];
    let labels = Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    let finalizers = Some(vec![FINALIZER.to_owned()]);
    Node {
        metadata: ObjectMeta { name: Some(NODE.into()), labels, finalizers, ..ObjectMeta::default() },
        ..Node::default()
    }
}

async fn renew_lease(syncer: &Syncer) -> kube::Result<()> {
    let leases = Api::<Lease>::namespaced(syncer.workspace_names.clone(), NODE_LEASES);
    let spec = LeaseSpec {
        holder_identity: Some(NODE.into()),
        lease_duration_seconds: Some(40),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    };
    let lease = Lease { metadata: ObjectMeta { name: Some(NODE.into()), ..ObjectMeta::default() }, spec: Some(spec) };
    match leases.patch(NODE, &PatchParams::default(), &Patch::Merge(&lease)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => leases.create(&PostParams::default(), &lease).await,
        renewed => renewed,
    }
    .map(drop)
}

/// It claims no capacity, and nothing about pressure: those are the host's nodes' to know.
fn status(old: &NodeStatus, health: [Health; 2], endpoint: Option<SocketAddr>, now: Timestamp) -> NodeStatus {
    let mut conditions = old.conditions.clone().unwrap_or_default();
    // While no syncer ran, the workspace's controller has added a kubelet's conditions as unknown.
    conditions.retain(|condition| condition.status != "Unknown");
    for (kind, health) in health {
        let status = if health.is_ok() { "True" } else { "False" };
        let (reason, message) = health.err().unwrap_or(("Syncing", "pods go to the host".into()));
        let position = conditions.iter().position(|condition| condition.type_ == kind);
        let same_status = position.map(|position| &conditions[position]).filter(|old| old.status == status);
        if same_status.is_some_and(|old| old.message.as_ref() == Some(&message)) {
            continue;
        }
        let new = NodeCondition {
            type_: kind.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message),
            last_heartbeat_time: Some(Time(now)),
            last_transition_time: same_status.map_or(Some(Time(now)), |old| old.last_transition_time.clone()),
        };
        match position {
            Some(position) => conditions[position] = new,
            None => conditions.push(new),
        }
    }
    let mut status = NodeStatus { conditions: Some(conditions), ..old.clone() };
    status.addresses =
        endpoint.map(|endpoint| vec![NodeAddress { type_: "InternalIP".into(), address: endpoint.ip().to_string() }]);
    if let Some(endpoint) = endpoint {
        let kubelet_endpoint = Some(DaemonEndpoint { port: endpoint.port().into() });
        status.daemon_endpoints = Some(NodeDaemonEndpoints { kubelet_endpoint });
    }
    status.node_info.get_or_insert_default().kubelet_version = VERSION.into();
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_changes_only_with_the_facts_and_loses_what_was_unknown() {
        let unknown = ["Ready", "DiskPressure"].map(|kind| json!({"type": kind, "status": "Unknown"}));
        let old = serde_json::from_value(json!({"conditions": unknown})).unwrap();
        let at = |old, second, gate| {
            status(old, [("Ready", Ok(())), (GATE_OPEN, gate)], None, Timestamp::from_second(second).unwrap())
        };
        let first = at(&old, 1, Ok(()));
        assert_eq!(at(&first, 2, Ok(())), first);
        let shut = at(&first, 3, Err(("WaitingForDNS", "why".into()))).conditions.unwrap();
        let shown = shut.iter().map(|one| (&*one.status, one.last_transition_time.as_ref().unwrap().0.as_second()));
        assert_eq!(Vec::from_iter(shown), [("True", 1), ("False", 3)]);
    }
}
