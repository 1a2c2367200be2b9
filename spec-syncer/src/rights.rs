//! The rights that the syncer needs. It starts only once it has them all.

use std::fmt;

use daemon::access;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use kube::Client;

use crate::{
    names::{LEASE, NODE_LEASES},
    options::Options,
    translate::Target,
};

const SYNCED: &str = "pods services configmaps secrets persistentvolumeclaims networkpolicies.networking.k8s.io";
const UNSYNCED: &str = "persistentvolumes ingresses.networking.k8s.io gateways.gateway.networking.k8s.io \
    httproutes.gateway.networking.k8s.io grpcroutes.gateway.networking.k8s.io poddisruptionbudgets.policy \
    volumesnapshots.snapshot.storage.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Workspace,
    Host,
}

/// Where a right must hold. An empty namespace or name stands for all.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Scope<'a> {
    side: Side,
    namespace: &'a str,
    name: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Right<'a> {
    scope: Scope<'a>,
    verb: &'static str,
    /// As `RESOURCE.GROUP/SUBRESOURCE`.
    resource: &'static str,
}

impl fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.scope.side {
            Side::Workspace => "in the workspace",
            Side::Host => "on the host",
        };
        write!(f, "{} {} {place}", self.verb, self.resource)
    }
}

/// `workspace-rbac.yaml` and the chart grant these.
pub(crate) fn needed<'a>(options: &'a Options, target: &'a Target) -> Vec<Right<'a>> {
    let workspace = Scope { side: Side::Workspace, namespace: "", name: "" };
    let host = Scope { side: Side::Host, namespace: &target.host_namespace, name: "" };
    let home = Scope { namespace: &target.sync_target_namespace, ..host };
    let mut rights = Vec::new();
    let mut need = |scope, verbs: &'static str, resources: &'static str| {
        for resource in resources.split_whitespace() {
            rights.extend(verbs.split_whitespace().map(|verb| Right { scope, verb, resource }));
        }
    };
    need(workspace, "get list watch", SYNCED);
    need(workspace, "get list watch", "namespaces");
    need(workspace, "list watch", UNSYNCED);
    need(workspace, "patch", "pods persistentvolumeclaims nodes nodes/status");
    need(workspace, "update", "pods/status persistentvolumeclaims/status");
    need(workspace, "delete", "pods");
    need(workspace, "create", "pods/binding");
    need(workspace, "get create", "nodes events.events.k8s.io");
    need(workspace, "get create patch", "events");
    need(workspace, "list create patch delete", "storageclasses.storage.k8s.io");
    need(Scope { namespace: NODE_LEASES, ..workspace }, "create patch", "leases.coordination.k8s.io");
    need(host, "get list watch create update delete", SYNCED);
    need(host, "get list watch", "events");
    need(host, "get create", "events.events.k8s.io");
    need(Scope { namespace: "", ..host }, "list", "storageclasses.storage.k8s.io");
    need(Scope { name: target.workspace.as_str(), ..home }, "list watch", "workspacednses.workspacedns.dev");
    if options.leader_elect {
        need(host, "create", "leases.coordination.k8s.io");
        need(Scope { name: LEASE, ..host }, "get patch", "leases.coordination.k8s.io");
    }
    if options.serves_kubelet() {
        need(workspace, "create", "subjectaccessreviews.authorization.k8s.io tokenreviews.authentication.k8s.io");
        need(host, "get", "pods/log");
        need(host, "get create", "pods/exec pods/attach pods/portforward");
    }
    if let Some(name) = &options.node_service {
        need(Scope { name, ..home }, "get", "services");
    }
    if options.api_listen.is_some() {
        need(workspace, "create", "serviceaccounts/token");
    }
    rights
}

/// Those of the rights that the API servers do not grant.
pub(crate) async fn missing<'a>(
    rights: &[Right<'a>],
    workspace: &Client,
    host: &Client,
) -> kube::Result<Vec<Right<'a>>> {
    let mut missing = Vec::new();
    for right in rights {
        let client = match right.scope.side {
            Side::Workspace => workspace,
            Side::Host => host,
        };
        if access::may(client, attributes(right)).await? != Some(true) {
            missing.push(*right);
        }
    }
    Ok(missing)
}

fn attributes(right: &Right<'_>) -> ResourceAttributes {
    let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    ResourceAttributes {
        verb: Some(right.verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: Some(right.scope.namespace.into()),
        name: Some(right.scope.name.into()),
        ..ResourceAttributes::default()
    }
}
