//! The NetworkPolicies in a tenant's namespace.

use std::{collections::BTreeMap, sync::Arc};

use daemon::network_policy::Server;

use crate::model::{
    names::CompanionNames,
    object::{Live, Owned},
};

/// What one workspace's companions in one namespace are planned from.
pub(crate) struct NamespacePolicies {
    pub(crate) namespace: String,
    pub(crate) tenure: Tenure,
    /// A namespace that is being deleted takes no new objects.
    pub(crate) is_terminating: bool,
    pub(crate) names: CompanionNames,
    /// In a vcluster's namespace: its own CoreDNS, which is the DNS that its tenant's policies lead to.
    pub(crate) own_dns: Option<Server>,
    /// The policies that are neither the workspace's companions nor a manager's isolation policy.
    pub(crate) tenants: Vec<Arc<Live>>,
    pub(crate) isolation: Option<Arc<Live>>,
    /// The policies that have one of `names`, whoever wrote them.
    pub(crate) companions: BTreeMap<String, Owned>,
}

/// What a namespace is to a workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tenure {
    Member,
    /// It has left, and its pods may still ask the nameserver.
    Former,
}
