//! Which DNS a namespace's new pods get, and whether a running pod has another.

use std::{net::IpAddr, rc::Rc};

use dns_gate::{PodDns, WorkspaceDNS, WorkspaceId};
use k8s_openapi::api::core::v1::{Pod, PodDNSConfig};
use kube::ResourceExt;

use crate::model::{
    labels,
    parse::parse_all,
    pod,
    pod_dns::{Asks, DnsChoice, is_short_domain, usual_path, whole_config},
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Wanted {
    Nameserver {
        workspace: WorkspaceId,
        /// Empty until the workspace has an address.
        addresses: Vec<IpAddr>,
        /// What the namespace's new pods get, once its gate has opened.
        dns: Option<Box<PodDns>>,
    },
    /// The namespace has left, or admission is off.
    Host {
        /// The addresses of the nameservers that its pods are to leave.
        leaving: Rc<[IpAddr]>,
    },
}

impl Wanted {
    /// For a member namespace, while admission is on.
    pub(super) fn nameserver(workspace: &WorkspaceId, resource: Option<&WorkspaceDNS>, namespace: &str) -> Self {
        let status = resource.and_then(|resource| resource.status.as_ref());
        let dns = status.and_then(|status| Some(PodDns::of_status(status, status.namespaces.get(namespace)?).into()));
        Self::Nameserver { workspace: workspace.clone(), addresses: addresses_of(resource), dns }
    }

    /// Whether the pod is to leave a nameserver that its author or its syncer named, as a new pod would again.
    pub(super) fn is_opposed_by(&self, pod: &Pod) -> bool {
        let Self::Host { leaving } = self else { return false };
        !pod.annotations().contains_key(labels::NAMESERVER) && asks_one_of(pod, leaving)
    }

    /// Whether the pod is being deleted, and until it has gone asks a nameserver that it is to leave.
    pub(super) fn is_awaiting_the_end_of(&self, pod: &Pod) -> bool {
        let Self::Host { leaving } = self else { return false };
        let first = pod.spec.as_ref().and_then(|spec| pod::nameservers(spec).first()?.parse().ok());
        pod.metadata.deletion_timestamp.is_some() && first.is_some_and(|first| leaving.contains(&first))
    }

    /// Whether the pod would get other settings if it were created now. Those that its author wrote would stay.
    pub(super) fn is_lacking_in(&self, pod: &Pod) -> bool {
        let Some(choice) = DnsChoice::of(pod) else { return false };
        let was_given_settings = pod.annotations().contains_key(labels::NAMESERVER);
        match self {
            Self::Host { leaving } => was_given_settings && asks_one_of(pod, leaving),
            Self::Nameserver { addresses, dns, .. } => match choice.asks(addresses, |_| false) {
                Some(Asks::TheHost) => true,
                Some(Asks::AStaleAddress) => was_given_settings,
                Some(Asks::ItsNameserver) => {
                    was_given_settings && dns.as_ref().is_some_and(|dns| !has_search_path(pod, dns))
                }
                Some(Asks::TheHostByAddress) | None => false,
            },
        }
    }
}

pub(super) fn addresses_of(resource: Option<&WorkspaceDNS>) -> Vec<IpAddr> {
    parse_all(resource.iter().flat_map(|resource| &resource.status).flat_map(|status| &status.nameservers))
}

/// Whether the pod's first nameserver has one of these addresses.
pub(super) fn asks_one_of(pod: &Pod, addresses: &[IpAddr]) -> bool {
    matches!(DnsChoice::of(pod), Some(DnsChoice::Server { first, .. }) if addresses.contains(&first))
}

/// Whether the pod searches its namespace's own domain, and has the short domain just if a new pod would get it.
fn has_search_path(pod: &Pod, dns: &PodDns) -> bool {
    let Some(config) = pod.spec.as_ref().and_then(whole_config) else { return false };
    let searches = config.searches.as_deref().unwrap_or_default();
    let usual = usual_path(searches);
    let (short, host): (Vec<_>, Vec<_>) =
        searches[..searches.len() - usual.len()].iter().map(String::as_str).partition(|domain| is_short_domain(domain));
    let own = PodDNSConfig { searches: Some(usual.to_vec()), ..config.clone() };
    let [of_namespace, ..] = dns.searches();
    searches.contains(&of_namespace)
        && short.first().copied() == dns.short_domain(&own, host.first().copied()).as_deref()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::resource;

    #[test]
    fn a_change_of_search_recreates_the_pods_that_it_would_change() {
        let wanted = |label: Option<&str>| {
            let mut resource = resource("True", &["10.96.0.5"]);
            resource.status.as_mut().unwrap().short_search_label = label.map(str::to_owned);
            Wanted::nameserver(&WorkspaceId::of("a"), Some(&resource), "h1")
        };
        for (searches, under_full, under_short) in [
            ("shop.svc.z svc.z z", false, true),
            ("shop.svc.z svc.z z corp", false, false),
            ("h1.svc.z shop.short-search.z shop.svc.z svc.z z", true, false),
        ] {
            let config = json!({"nameservers": ["10.96.0.5"], "searches": Vec::from_iter(searches.split(' '))});
            let metadata = json!({"annotations": {labels::NAMESERVER: "10.96.0.5"}});
            let pod = json!({"metadata": metadata, "spec": {"dnsPolicy": "None", "dnsConfig": config}});
            let pod = serde_json::from_value(pod).unwrap();
            let lacking = [None, Some("short-search")].map(|label| wanted(label).is_lacking_in(&pod));
            assert_eq!(lacking, [under_full, under_short], "{searches}");
        }
    }

    #[test]
    fn a_pod_is_recreated_only_if_that_would_change_its_settings() {
        let joining = Wanted::nameserver(&WorkspaceId::of("a"), Some(&resource("True", &["10.96.0.5"])), "h1");
        let leaving = Wanted::Host { leaving: [[10, 96, 0, 5].into()].into() };
        let pod = |is_given: bool, address: &str, zone: &str| {
            let annotations = is_given.then(|| json!({labels::NAMESERVER: address}));
            let searches = [format!("shop.svc.{zone}"), format!("svc.{zone}"), zone.to_owned()];
            let spec = json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [address], "searches": searches}});
            json!({"metadata": {"annotations": annotations}, "spec": spec})
        };
        for (case, pod, to_join, to_leave) in [
            ("started before joining", json!({"spec": {}}), true, false),
            ("admitted", pod(true, "10.96.0.5", "z"), false, true),
            ("in a former zone", pod(true, "10.96.0.5", "y"), true, true),
            ("given another nameserver", pod(true, "10.96.0.9", "z"), true, false),
            ("its author named another server", pod(false, "10.96.0.9", "z"), false, false),
            ("its author named ours", pod(false, "10.96.0.5", "y"), false, false),
            ("on the node's DNS", json!({"spec": {"dnsPolicy": "Default"}}), false, false),
            ("on the host's network", json!({"spec": {"hostNetwork": true}}), false, false),
            ("stopping", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": {}}), false, false),
        ] {
            let pod = serde_json::from_value(pod).unwrap();
            assert_eq!(leaving.is_opposed_by(&pod), case == "its author named ours", "{case}");
            assert!(!joining.is_opposed_by(&pod), "{case}");
            assert_eq!((joining.is_lacking_in(&pod), leaving.is_lacking_in(&pod)), (to_join, to_leave), "{case}");
        }
    }
}
