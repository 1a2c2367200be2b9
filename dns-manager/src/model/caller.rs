//! What the manager keeps of the cluster's pods, to tell a nameserver whose an address is.

use std::net::IpAddr;

use daemon::watch::{self, ObjectKey};
use k8s_openapi::api::core::v1::Pod;

use super::{parse::parse_all, pod, rows::Precedence};

#[derive(Debug, PartialEq)]
pub(crate) struct CallerRow {
    pub(crate) key: ObjectKey,
    pub(crate) life: Precedence,
    pub(crate) node: Box<str>,
    pub(crate) source: Source,
    /// The first nameserver that its spec names.
    pub(crate) asks: Option<IpAddr>,
}

/// Where a pod's queries come from.
#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    /// The pod is starting, and may have an address that its kubelet has yet to report.
    Unreported,
    Addresses(Box<[IpAddr]>),
    /// The pod is on the host network.
    Node,
}

impl CallerRow {
    /// `None` for a pod that has no bearing on any verdict.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let asks = pod::nameservers(spec).first().and_then(|first| first.parse().ok());
        let source = match spec.host_network {
            Some(true) => asks.map(|_| Source::Node)?,
            _ => own_source(pod)?,
        };
        Some(Self {
            key: watch::key(pod),
            life: (&pod.metadata).into(),
            node: spec.node_name.as_deref()?.into(),
            source,
            asks,
        })
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.key.0
    }

    pub(crate) fn addresses(&self) -> &[IpAddr] {
        match &self.source {
            Source::Addresses(addresses) => addresses,
            Source::Unreported | Source::Node => &[],
        }
    }
}

/// `None` for a pod that has given its address back for good.
fn own_source(pod: &Pod) -> Option<Source> {
    let Some(status) = &pod.status else { return Some(Source::Unreported) };
    let addresses: Vec<IpAddr> = parse_all(status.pod_ips.iter().flatten().map(|address| &address.ip));
    // A pod whose sandbox has gone, as in a reboot, still shows the address that it has given back.
    let mut conditions = status.conditions.iter().flatten();
    let lacks_sandbox = conditions.any(|found| found.type_ == "PodReadyToStartContainers" && found.status == "False");
    if addresses.is_empty() {
        Some(Source::Unreported)
    } else if lacks_sandbox {
        pod.metadata.deletion_timestamp.is_none().then_some(Source::Unreported)
    } else {
        Some(Source::Addresses(addresses.into()))
    }
}
