//! Where the manager and the nameservers run.

use std::net::IpAddr;

#[derive(Clone, Debug, Default)]
pub(crate) struct SyncTarget {
    pub(crate) namespace: String,
    /// The namespace's UID.
    pub(crate) uid: String,
    /// The manager's own, if it runs in a pod.
    pub(crate) service_account: Option<String>,
    /// The name and UID of the ClusterRole that owns the isolation policies, if one does.
    pub(crate) isolation_owner: Option<(String, String)>,
    /// The nameservers that the kubelet gives the namespace's pods.
    pub(crate) nameservers: Vec<IpAddr>,
    /// The search domains that it gives them after the cluster's three.
    pub(crate) node_searches: Vec<String>,
}
