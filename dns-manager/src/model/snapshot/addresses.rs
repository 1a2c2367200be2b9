//! A nameserver's addresses. They are frozen into running pods, so they must never change.

use std::net::IpAddr;

use dns_gate::WorkspaceDNSStatus;

use crate::model::{
    object::{Kind, NamedObjects, record_of},
    parse::parse_all,
};

/// The addresses that the Service has, and those that it should have.
pub(crate) struct Addresses {
    /// The addresses that the Service has now.
    pub(crate) live: Vec<IpAddr>,
    /// The addresses that running pods have. Empty if the Service may take any.
    pub(crate) pinned: Vec<IpAddr>,
}

impl Addresses {
    /// The Service, the ConfigMap and the status each hold the addresses, so no one edit or deletion can change them.
    pub(crate) fn of(objects: &NamedObjects, status: &WorkspaceDNSStatus) -> Self {
        let service = objects.live(Kind::Service);
        let live: Vec<IpAddr> = service.and_then(|service| service.field("/spec/clusterIPs")).unwrap_or_default();
        let recorded = record_of(objects.get(Kind::ConfigMap)).addresses.clone();
        let published: Vec<IpAddr> = parse_all(&status.nameservers);
        // If the two records agree with each other and not with the Service, it is the Service that was replaced.
        let first_recorded = recorded.iter().flatten().next();
        let service_was_replaced =
            first_recorded.is_some() && first_recorded == published.first() && first_recorded != live.first();
        let pinned = if live.is_empty() || service_was_replaced { recorded.unwrap_or(published) } else { live.clone() };
        Self { live, pinned }
    }

    /// The pinned addresses, as a pod's spec and the status spell them.
    pub(crate) fn pinned_as_text(&self) -> Vec<String> {
        self.pinned.iter().map(ToString::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::Cluster;

    #[test]
    fn no_one_edit_or_deletion_changes_the_address() {
        const OURS: Option<&str> = Some("10.96.0.1");
        const OTHER: Option<&str> = Some("10.96.0.2");
        for (case, live, recorded, status, expected) in [
            ("new", None, None, None, None),
            ("adopted", OURS, None, None, OURS),
            ("Service deleted", None, OURS, None, OURS),
            ("Service and ConfigMap deleted", None, None, OURS, OURS),
            ("Service replaced", OTHER, OURS, OURS, OURS),
            ("Service made headless", Some("None"), OURS, OURS, OURS),
            ("annotation edited", OURS, OTHER, OURS, OURS),
            ("annotation garbled", None, Some("x"), OURS, OURS),
            ("address given up", None, Some(""), OURS, None),
        ] {
            let mut cluster = Cluster::new("");
            cluster.resource("a", json!({"spec": {}, "status": {"nameservers": Vec::from_iter(status)}}));
            live.inspect(|live| cluster.object(Kind::Service, "a", json!({"spec": {"clusterIPs": [live]}})));
            recorded.inspect(|text| {
                cluster.object(
                    Kind::ConfigMap,
                    "a",
                    json!({"metadata": {"annotations": {dns_record::keys::ADDRESSES: text}}}),
                )
            });
            assert_eq!(cluster.snapshot("a").nameserver.addresses.pinned, parse_all::<IpAddr>(expected), "{case}");
        }
    }
}
