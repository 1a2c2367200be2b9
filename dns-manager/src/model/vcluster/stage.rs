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
    /// Whether that Service says that a CoreDNS belongs behind it. Its pod may be missing for a while, as in a drain.
    pub(crate) expects_coredns: bool,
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
        let pods = &self.pods;
        let would_lose_names = !pods.without_subdomain.is_empty() || pods.unserved_zone.is_some();
        // A pod's settings last for its life, so a CoreDNS that is only restarting must not change a stage.
        let is_in_use = self.has_coredns() || self.expects_coredns;
        match wanted {
            VclusterDns::Keep if pods.coredns == CoreDns::Ready => Stage::Keeping,
            VclusterDns::Keep if is_in_use && pods.on_nameserver.is_empty() => Stage::Keeping,
            _ if is_in_use && would_lose_names => Stage::Preparing,
            VclusterDns::Keep => Stage::AwaitingCoreDns,
            VclusterDns::Replace => Stage::Replacing,
        }
    }

    /// Whether its CoreDNS has a pod, ready or not.
    pub(crate) fn has_coredns(&self) -> bool {
        self.pods.coredns != CoreDns::Absent
    }
}
