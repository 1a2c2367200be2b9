//! How far a vcluster has come in its move from its own CoreDNS to the workspace's nameserver, or back.
//!
//! The stage follows from the pods that exist, so every manager finds the same one and nothing is recorded.

use std::net::IpAddr;

use dns_gate::VclusterDns;
use dns_mapping::Entry;

use super::pods::{CoreDns, TenantPods};

/// The vcluster in a member namespace.
#[derive(Clone, Debug)]
pub(crate) struct Vcluster {
    /// The entry for `kubernetes.default`. `None` until a vcluster is installed in the namespace.
    pub(crate) api_server: Option<Entry>,
    /// Those of the tenant's `kube-dns`, the first of which vcluster gives to its pods.
    pub(crate) dns_addresses: Vec<IpAddr>,
    pub(crate) pods: TenantPods,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// The nameserver would lack a name that CoreDNS has, so new pods still get CoreDNS.
    Preparing,
    /// New pods get the nameserver.
    Replacing,
    /// The pods are to move back, and new ones still get the nameserver, because no CoreDNS pod is ready.
    AwaitingCoreDns,
    /// New pods get CoreDNS, as the settings ask.
    Keeping,
}

impl Stage {
    pub(crate) fn leaves_pods_to_coredns(self) -> bool {
        matches!(self, Self::Preparing | Self::Keeping)
    }
}

impl Vcluster {
    pub(crate) fn stage(&self, wanted: VclusterDns) -> Stage {
        let would_lose_names = self.pods.without_subdomain.names().is_some() || self.pods.unserved_zone.is_some();
        match wanted {
            VclusterDns::Keep if self.pods.coredns == CoreDns::Ready => Stage::Keeping,
            // A CoreDNS that is only restarting must not send pods to a nameserver that lacks their peers' names.
            _ if would_lose_names && self.has_coredns() => Stage::Preparing,
            VclusterDns::Keep => Stage::AwaitingCoreDns,
            VclusterDns::Replace => Stage::Replacing,
        }
    }

    /// Whether its CoreDNS has a pod, ready or not.
    pub(crate) fn has_coredns(&self) -> bool {
        self.pods.coredns != CoreDns::Absent
    }
}
