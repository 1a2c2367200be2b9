//! Whom a tenant's pod asks for names, and whether that is its workspace's nameserver.

use std::net::IpAddr;

use dns_gate::PodDns;
use dns_mapping::SearchPath;
use dns_record::MappingData;
use k8s_openapi::api::core::v1::{Pod, PodDNSConfig, PodSpec};
use kube::ResourceExt;

use super::{host::is_link_local, labels, names};

/// Liqo gives this toleration to each pod that it may move to another cluster, where our address means nothing.
pub(crate) const LIQO_OFFLOADED: &str = "virtual-node.liqo.io/not-allowed";

/// Whether Liqo may run the pod elsewhere.
pub(crate) fn is_offloaded(pod: &PodSpec) -> bool {
    pod.tolerations.iter().flatten().any(|toleration| toleration.key.as_deref() == Some(LIQO_OFFLOADED))
}

/// The pod's `dnsConfig`, if that is all of its DNS settings and not an addition to the kubelet's.
pub(crate) fn whole_config(pod: &PodSpec) -> Option<&PodDNSConfig> {
    if pod.dns_policy.as_deref() == Some("None") { pod.dns_config.as_ref() } else { None }
}

/// The namespace that a search path starts with, if it starts as a cluster's does.
pub(crate) fn search_namespace(config: &PodDNSConfig) -> Option<&str> {
    leading_namespace(usual_path(config.searches.as_deref()?))
}

/// The cluster domain of a search path that starts as a cluster's does.
pub(crate) fn search_zone(config: &PodDNSConfig) -> Option<&str> {
    search_namespace(config)?;
    usual_path(config.searches.as_deref()?).get(1)?.strip_prefix("svc.")
}

/// A search path from its workspace's three domains on. [`PodDns::with_host_domain`] and [`PodDns::short_domain`] may
/// each put one more before them.
pub(crate) fn usual_path(searches: &[String]) -> &[String] {
    if let Some(position) = searches.iter().take(2).position(|domain| is_short_domain(domain)) {
        return &searches[position + 1..];
    }
    let Some((first, rest)) = searches.split_first() else { return searches };
    let is_namespace_domain = first.split('.').nth(1) == Some("svc");
    let is_host_domain =
        is_namespace_domain && leading_namespace(searches).is_none() && leading_namespace(rest).is_some();
    if is_host_domain { rest } else { searches }
}

/// Whether a search domain is one that [`PodDns::short_domain`] gives.
pub(crate) fn is_short_domain(domain: &str) -> bool {
    domain.split('.').nth(1).is_some_and(|label| label.starts_with(SearchPath::STEM))
}

/// The path that the nameserver walks under `search: Short`. `None` if one of the nodes' domains is no DNS name.
///
/// A pod's path is frozen, and the nodes' domains may change. So the label depends on those, and a pod with an old
/// label gets NXDOMAIN, and walks its own path.
pub(crate) fn short_search_path(node_searches: &[String]) -> Option<SearchPath> {
    let label = match node_searches {
        [] => SearchPath::STEM.to_owned(),
        domains => format!("{}-{}", SearchPath::STEM, names::short_hash(&domains.join(" "))),
    };
    SearchPath::new(label, node_searches).ok()
}

fn leading_namespace(searches: &[String]) -> Option<&str> {
    let [namespace, services, ..] = searches else { return None };
    let namespace = namespace.strip_suffix(services.as_str())?.strip_suffix('.')?;
    services.starts_with("svc.").then_some(namespace)
}

/// Whether searching `host_namespace` before the workspace's `name` for it leads no short name to another Service.
///
/// It would if the workspace used the host namespace's name for another namespace, or had given the name of one of
/// the `services` there to another Service.
pub(crate) fn both_spellings_agree<'a>(
    entries: &MappingData,
    name: &str,
    host_namespace: &str,
    mut services: impl Iterator<Item = &'a str>,
) -> bool {
    let leads_elsewhere = |name: &str, host: &str| entries.get(name).is_some_and(|target| target != host);
    if name != host_namespace && leads_elsewhere(host_namespace, host_namespace) {
        return false;
    }
    !services.any(|service| leads_elsewhere(&format!("{service}.{name}"), &format!("{service}.{host_namespace}")))
}

/// What a pod's settings say, in few bytes, since the manager keeps this for every pod.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DnsChoice {
    /// The kubelet gives it the host's DNS.
    Kubelets,
    Server {
        first: IpAddr,
        others: Box<[IpAddr]>,
        has_cluster_search: bool,
        /// The name of its namespace in the search path that admission gave it, unless that is the host's name, which
        /// works whatever the workspace calls the namespace. A syncer's pods have names that only the syncer knows.
        given_name: Option<Box<str>>,
    },
}

/// How a member's pod stands with its nameserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asks {
    /// It was never patched.
    TheHost,
    /// Its settings name the host's DNS, as another webhook's would.
    TheHostByAddress,
    AStaleAddress,
    ItsNameserver,
}

impl DnsChoice {
    /// `None` for a pod that is none of our business, or on its way out.
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let is_ours = pod.metadata.deletion_timestamp.is_none() && !pod.annotations().contains_key(labels::MIRROR_POD);
        let spec = pod.spec.as_ref().filter(|spec| is_ours && !is_offloaded(spec))?;
        if PodDns::applies_to(spec) {
            return Some(Self::Kubelets);
        }
        let config = whole_config(spec)?;
        let (first, others) = config.nameservers.as_ref()?.split_first()?;
        let others = others.iter().filter_map(|address| address.parse().ok()).collect();
        let searched = search_namespace(config);
        let is_given =
            pod.annotations().contains_key(labels::NAMESERVER) && searched != pod.metadata.namespace.as_deref();
        let given_name = if is_given { searched.map(Box::from) } else { None };
        Some(Self::Server { first: first.parse().ok()?, others, has_cluster_search: searched.is_some(), given_name })
    }

    /// Whether the pod's namespace, which the workspace now calls `name`, has been renamed under it.
    pub(crate) fn searches_a_former_name(&self, name: &str) -> bool {
        matches!(self, Self::Server { given_name: Some(given), .. } if **given != *name)
    }

    /// `None` for a pod that has chosen servers of its own.
    pub(crate) fn asks(&self, nameservers: &[IpAddr], is_host_dns: impl Fn(IpAddr) -> bool) -> Option<Asks> {
        let &Self::Server { first, ref others, has_cluster_search, .. } = self else { return Some(Asks::TheHost) };
        if nameservers.contains(&first) {
            let also_asks_the_host = others.iter().any(|other| is_host_dns(*other));
            Some(if also_asks_the_host { Asks::TheHostByAddress } else { Asks::ItsNameserver })
        } else if is_link_local(first) || is_host_dns(first) {
            Some(Asks::TheHostByAddress)
        } else {
            // A cache in the pod itself may well use the cluster's search path.
            (has_cluster_search && !first.is_loopback()).then_some(Asks::AStaleAddress)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn asks(pod: serde_json::Value) -> Option<Asks> {
        let is_host_dns = |address: IpAddr| address == IpAddr::from([10, 96, 0, 10]);
        DnsChoice::of(&serde_json::from_value(pod).unwrap())?.asks(&[[10, 96, 0, 5].into()], is_host_dns)
    }

    #[test]
    fn only_a_pod_that_means_to_use_cluster_dns_has_a_fault() {
        let cluster = ["shop.svc.z", "svc.z", "z"];
        let own = ["corp", "example", "com"];
        for (case, policy, nameserver, searches, expected) in [
            ("admitted", "None", "10.96.0.5", cluster, Some(Asks::ItsNameserver)),
            ("the host's as its second", "None", "10.96.0.5 10.96.0.10", cluster, Some(Asks::TheHostByAddress)),
            ("started early", "ClusterFirst", "10.96.0.5", cluster, Some(Asks::TheHost)),
            ("address given up", "None", "10.96.0.9", cluster, Some(Asks::AStaleAddress)),
            ("its own servers", "None", "192.0.2.1", own, None),
            ("the node's DNS", "Default", "192.0.2.1", cluster, None),
            ("another webhook's", "None", "10.96.0.10", own, Some(Asks::TheHostByAddress)),
            ("a node-local cache", "None", "169.254.20.10", cluster, Some(Asks::TheHostByAddress)),
            ("a cache of its own", "None", "127.0.0.1", cluster, None),
        ] {
            let nameservers = Vec::from_iter(nameserver.split(' '));
            let spec = json!({"dnsPolicy": policy, "dnsConfig": {"nameservers": nameservers, "searches": searches}});
            assert_eq!(asks(json!({"spec": spec})), expected, "{case}");
        }
    }

    #[test]
    fn a_search_path_gives_its_namespace_with_and_without_a_host_domain() {
        for (case, searches, expected) in [
            ("plain", "shop.svc.z svc.z z", Some("shop")),
            ("with a host domain", "h1.svc.host shop.svc.z svc.z z", Some("shop")),
            ("with a short domain", "shop.short-search.z shop.svc.z svc.z z", Some("shop")),
            ("with both", "h1.svc.host shop.short-search.z shop.svc.z svc.z z", Some("shop")),
            ("a namespace named svc", "h1.svc.z svc.svc.z svc.z z", Some("svc")),
            ("a zone that starts with svc", "shop.svc.svc.z svc.svc.z svc.z", Some("shop")),
            ("the pod's own first", "corp shop.svc.z svc.z z", None),
        ] {
            let searches = Some(searches.split(' ').map(str::to_owned).collect());
            assert_eq!(search_namespace(&PodDNSConfig { searches, ..PodDNSConfig::default() }), expected, "{case}");
        }
    }

    #[test]
    fn a_host_namespace_is_searched_only_where_that_changes_no_names_meaning() {
        for (case, entries, expected) in [
            ("a plain member", &[("shop", "h1")][..], true),
            ("a preview", &[("shop", "base"), ("db.shop", "db.h1")], true),
            ("a Service from elsewhere", &[("shop", "h1"), ("api.shop", "api-x.h3")], true),
            ("the host's name is another namespace's", &[("shop", "h1"), ("h1", "h2")], false),
            ("its Service's name is another's", &[("shop", "h1"), ("db.shop", "db-x.h3")], false),
        ] {
            let entries = MappingData::from_iter(entries.iter().map(|(name, host)| ((*name).into(), (*host).into())));
            assert_eq!(both_spellings_agree(&entries, "shop", "h1", ["db"].into_iter()), expected, "{case}");
        }
    }

    #[test]
    fn mirror_pods_and_pods_that_liqo_offloads_are_not_ours() {
        assert_eq!(asks(json!({"metadata": {"annotations": {labels::MIRROR_POD: "x"}}, "spec": {}})), None);
        assert_eq!(asks(json!({"spec": {"tolerations": [{"key": LIQO_OFFLOADED}]}})), None);
    }
}
