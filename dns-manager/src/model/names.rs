//! The names of the objects that the manager writes.

use dns_gate::WorkspaceId;
use sha2::{Digest, Sha256};

/// The manager's own Deployment, Service and Lease.
pub(crate) const MANAGER: &str = "dns-manager";
/// The NetworkPolicy in each namespace of an isolated workspace.
pub(crate) const ISOLATION_POLICY: &str = "workspace-isolation";
/// The Service through which nameservers ask the managers who is calling.
pub(crate) const CALLERS_SERVICE: &str = "dns-manager-callers";
/// The webhook, as the API server quotes it when a call fails.
pub(crate) const WEBHOOK: &str = "pods.workspacedns.dev";
/// The match condition under which a webhook that is left behind is no longer called.
pub(crate) const INSTALLED_CONDITION: &str = "manager-is-installed";
/// The Secret with the webhook's certificates.
pub(crate) const WEBHOOK_SECRET: &str = "dns-manager-webhook";

/// A workspace's name for its own nameserver's Service.
pub(crate) const CLUSTER_DNS: &str = "kube-dns.kube-system";
/// A workspace's name for the Service of its API server.
pub(crate) const API_SERVER: &str = "kubernetes.default";

const NAMESERVER_PREFIX: &str = "nameserver-";

/// A workspace's objects, with any source but kcp.
pub(crate) fn nameserver(id: &WorkspaceId) -> String {
    format!("{NAMESERVER_PREFIX}{id}")
}

/// The reverse of [`nameserver`].
pub(crate) fn workspace_of(object_name: &str) -> Option<WorkspaceId> {
    object_name.strip_prefix(NAMESERVER_PREFIX).map(WorkspaceId::stored)
}

/// Each manager has a MutatingWebhookConfiguration of its own.
pub(crate) fn webhook_configuration(sync_target: &str) -> String {
    format!("workspace-dns-{sync_target}")
}

/// The names of one workspace's companion policies in one namespace.
///
/// They differ between workspaces and between managers, since a namespace that moves needs two sets for a time.
#[derive(Clone, Debug)]
pub(crate) struct CompanionNames {
    prefix: String,
}

impl CompanionNames {
    /// The API server's limit for a NetworkPolicy's name.
    const LONGEST: usize = 253;

    pub(crate) fn new(sync_target: &str, workspace: &WorkspaceId, namespace: &str) -> Self {
        Self { prefix: format!("wsdns-{}-", short_hash(&format!("{sync_target}/{workspace}/{namespace}"))) }
    }

    /// The name of the companion of a tenant's policy.
    pub(crate) fn of(&self, policy: &str) -> String {
        let name = format!("{}{policy}", self.prefix);
        if name.len() <= Self::LONGEST {
            return name;
        }
        let hash = short_hash(policy);
        let stem = &name[..name.floor_char_boundary(Self::LONGEST - hash.len() - 1)];
        format!("{}-{hash}", stem.trim_end_matches(['.', '-']))
    }

    pub(crate) fn includes(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }
}

pub(super) fn short_hash(text: &str) -> String {
    Sha256::digest(text).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}
