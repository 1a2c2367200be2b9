//! The labels and annotations that objects carry.

pub(crate) use daemon::network_policy::NAMESPACE_NAME;
pub(crate) use dns_gate::labels::*;

pub(crate) const PREFIX: &str = "workspacedns.dev/";
/// Annotation on a pod that a manager has gated, and label on what it keeps outside its namespace: that namespace.
pub(crate) const MANAGER: &str = "workspacedns.dev/manager";
/// Annotation on everything that a manager made. It outlasts the loss of a label.
pub(crate) const MANAGED: &str = "workspacedns.dev/managed";
/// Label on a companion: the UID of the tenant's NetworkPolicy that it follows.
pub(crate) const COMPANION_OF: &str = "workspacedns.dev/companion-of";
/// Annotation on a nameserver's policy, for a moment: since when it has allowed for which new settings.
pub(crate) const NEXT_SETTINGS: &str = "workspacedns.dev/next-settings";
/// Annotation on a pooled workspace's policy that has no rule for DNS, because its pool's opens the port to anyone.
pub(crate) const OPEN_IN_POOL: &str = "workspacedns.dev/open-in-pool";
/// Annotation on the ConfigMap and Service of a workspace in a pool: its port there.
pub(crate) const POOL_PORT: &str = "workspacedns.dev/pool-port";
/// Annotation on a manager's pod: the revision that it gives pools.
pub(crate) const POOL_REVISION: &str = "workspacedns.dev/pool-revision";
/// Annotation on the Deployment: the fleet's settings that it was made from.
pub(crate) const SETTINGS: &str = "workspacedns.dev/settings";
/// Annotation on the Deployment, its pods and a manager's pod: a hash of the pod that those settings give.
pub(crate) const REVISION: &str = "workspacedns.dev/revision";
/// Annotation on a manager's pod: a hash of the fleet's defaults that need no new pod.
pub(crate) const DEFAULTS: &str = dns_record::keys::DEFAULTS;
/// Label on the Deployment, while it has a turn in the rollout. `kubectl rollout undo` would bring back an annotation.
/// A turn for a change of mode is marked on the ConfigMap.
pub(crate) const UPGRADING: &str = "workspacedns.dev/upgrading";
/// Annotation on the webhook's Secret: when its certificates were last rotated.
pub(crate) const ROTATED: &str = "workspacedns.dev/rotated";
/// Annotation on a manager's pod: the features that it must stop running.
pub(crate) const RETIRED: &str = "workspacedns.dev/retired";

/// The label and value on every one of a nameserver's objects.
pub(crate) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", super::names::MANAGER);
/// Selects the manager's pods.
pub(crate) const MANAGER_PODS: &str = "app.kubernetes.io/name=dns-manager";
/// On an EndpointSlice: its Service.
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Annotation on a pod: the nameserver that admission gave it.
pub(crate) const NAMESERVER: &str = "workspacedns.dev/nameserver";
/// Annotation on a gated pod that must not start without the leader's leave, even when admission is removed.
pub(crate) const NEEDS_CLEARANCE: &str = "workspacedns.dev/needs-clearance";
/// Annotation on the webhook's configuration: the namespace selector that the manager gave it.
pub(crate) const SELECTOR: &str = "workspacedns.dev/selector";
/// Annotation on the API's copy of a pod that a kubelet runs by itself.
pub(crate) const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// Helm takes over an object that has this label and these annotations, with its release's values.
pub(crate) const HELM_LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "Helm");
pub(crate) const HELM_ANNOTATIONS: [&str; 2] = ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"];
