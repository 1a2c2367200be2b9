//! The labels and the annotation by which a syncer marks what it creates, and the scheduling gate.

/// On a host namespace: its workspace. On a nameserver's objects: the workspace's ID.
pub const WORKSPACE: &str = "workspacedns.dev/workspace";
/// On a host namespace or Service: the namespace's name in the workspace.
pub const NAMESPACE: &str = "workspacedns.dev/namespace";
/// On a host Service: its name in the workspace.
pub const NAME: &str = "workspacedns.dev/name";
/// The scheduling gate that admission adds while the gate is shut.
pub const SCHEDULING_GATE: &str = "workspacedns.dev/ready";
/// On a pool's pods and its other objects, and on the ConfigMap and Service of a workspace in it: the pool's name.
pub const POOL: &str = "workspacedns.dev/pool";
/// An annotation on a member namespace: fields of the WorkspaceDNS's spec, as YAML or JSON.
pub const NAMESPACE_SETTINGS: &str = "workspacedns.dev/settings";
/// On a Service in the sync-target namespace: the ID of the workspace for which it is `kubernetes.default`.
pub const API_SERVER: &str = "workspacedns.dev/api-server";
/// An annotation on a syncer's copies: the workspace's ID. Admission cannot see whether such a pod is a hook.
pub const SYNCED_FROM: &str = "workspacedns.dev/synced-from";
