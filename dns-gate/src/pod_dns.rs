//! The DNS settings that point a pod at its workspace's nameserver.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{PodDNSConfig, PodDNSConfigOption, PodSpec};

use crate::WorkspaceDNSStatus;

/// The API server's limits, which are also where the kubelet cuts its own merge.
const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_CHARACTERS: usize = 2048;
/// musl passes over a longer line of resolv.conf, and then has no search path at all.
const MUSL_LINE: usize = 254;

/// DNS settings for the pods of one namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodDns {
    /// The nameserver's addresses, the cluster's primary IP family first. A pod gets only the first.
    pub nameservers: Vec<String>,
    /// The workspace's cluster domain.
    pub zone: String,
    /// The pod's namespace, in the workspace's terms.
    pub namespace: String,
    /// The addresses of the host's DNS, which a pod must not have as a further nameserver.
    pub host_nameservers: Vec<String>,
    /// The nodes' own search domains, which the kubelet would put after the cluster's.
    pub node_searches: Vec<String>,
    /// See [`Self::with_host_domain`].
    host_domain: Option<String>,
    /// See [`Self::short_domain`].
    short_search_label: Option<String>,
}

impl PodDns {
    /// Settings from their parts. [`Gate`](crate::Gate) gives them ready-made.
    pub fn new(nameservers: Vec<String>, zone: impl Into<String>, namespace: impl Into<String>) -> Self {
        Self {
            nameservers,
            zone: zone.into(),
            namespace: namespace.into(),
            host_nameservers: Vec::new(),
            node_searches: Vec::new(),
            host_domain: None,
            short_search_label: None,
        }
    }

    /// The settings that a status gives to one of the workspace's namespaces, whether or not the gate is open.
    pub fn of_status(status: &WorkspaceDNSStatus, namespace: &str) -> Self {
        Self {
            host_nameservers: status.host_nameservers.clone(),
            node_searches: status.node_searches.clone(),
            short_search_label: status.short_search_label.clone(),
            ..Self::new(status.nameservers.clone(), &status.zone, namespace)
        }
    }

    /// The same for another namespace of the workspace, where a syncer puts several into one host namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The same for pods that know themselves by the host's name for their namespace, as admitted pods do.
    ///
    /// The kubelet gives a pod with a `subdomain` a full name in that domain, and such a pod may look for that name
    /// among the SRV targets of its Service. So it searches that domain first, and gets the targets spelt the same way.
    #[must_use]
    pub fn with_host_domain(&self, host_namespace: &str, host_zone: &str) -> Self {
        Self { host_domain: Some(format!("{host_namespace}.svc.{host_zone}")), ..self.clone() }
    }

    /// Whether the kubelet gives the pod a full name under its Service. A pod on the host's network has its node's.
    pub fn has_full_name(pod: &PodSpec) -> bool {
        pod.subdomain.as_ref().is_some_and(|subdomain| !subdomain.is_empty()) && pod.host_network != Some(true)
    }

    /// The three search domains.
    pub fn searches(&self) -> [String; 3] {
        let Self { zone, namespace, .. } = self;
        [format!("{namespace}.svc.{zone}"), format!("svc.{zone}"), zone.clone()]
    }

    /// The workspace's three search domains, followed by the nodes' own.
    pub fn search_path(&self) -> Vec<String> {
        merge(self.searches().into(), Some(self.node_searches.clone()), MAX_SEARCHES)
    }

    /// Under `search: Short`, the domain that goes before [`Self::search_path`] in a pod with this `dnsConfig`, and
    /// after its `host_domain` if it has one.
    ///
    /// The nameserver answers a name in that domain as if it had walked that path and then tried the name as it is. So
    /// a pod whose resolver would take other steps does not get the domain.
    pub fn short_domain(&self, own: &PodDNSConfig, host_domain: Option<&str>) -> Option<String> {
        let domain = format!("{}.{}.{}", self.namespace, self.short_search_label.as_ref()?, self.zone);
        let usual = self.search_path();
        let has_own_domains = own.searches.iter().flatten().any(|domain| !usual.contains(domain));
        let skips_last_step = own.options.iter().flatten().any(|option| option.name.as_deref() == Some("no-tld-query"));
        let line = format!("search {} {domain} {}", host_domain.unwrap_or_default(), usual.join(" "));
        let fits = line.len() <= MUSL_LINE && usual.len() + 2 <= MAX_SEARCHES;
        (fits && !has_own_domains && !skips_last_step).then_some(domain)
    }

    /// Whether an address is the host's DNS, in whichever spelling.
    pub fn is_host_nameserver(&self, address: &str) -> bool {
        let Ok(address) = address.parse::<IpAddr>() else { return false };
        self.host_nameservers.iter().any(|host| host.parse() == Ok(address))
    }

    /// Whether the kubelet would give this pod the cluster's DNS. Other pods are left alone.
    pub fn applies_to(pod: &PodSpec) -> bool {
        match pod.dns_policy.as_deref() {
            Some("Default" | "None") => false,
            Some("ClusterFirstWithHostNet") => true,
            _ => pod.host_network != Some(true),
        }
    }

    /// Merges the settings with the pod's own `dnsConfig`, as the kubelet would. Doing it twice changes nothing.
    pub fn apply(&self, pod: &mut PodSpec) {
        if !Self::applies_to(pod) {
            return;
        }
        let host_domain = if Self::has_full_name(pod) { self.host_domain.clone() } else { None };
        pod.dns_policy = Some("None".into());
        let config = pod.dns_config.get_or_insert_default();
        let usual = self.search_path();
        let host_domain = host_domain.filter(|domain| usual.first() != Some(domain));
        let short_domain = self.short_domain(config, host_domain.as_deref());
        let leading = host_domain.into_iter().chain(short_domain).collect();
        let search_path = merge(leading, Some(usual), MAX_SEARCHES);
        // The kubelet gives one nameserver too, and scripts that read resolv.conf count on that.
        let first = self.nameservers.iter().take(1).cloned().collect();
        // musl asks every nameserver at once and takes the first reply, and the host's DNS knows no workspace's names.
        let mut own = config.nameservers.take().unwrap_or_default();
        own.retain(|address| !self.is_host_nameserver(address));
        config.nameservers = Some(merge(first, Some(own), MAX_NAMESERVERS));
        let mut searches = merge(search_path, config.searches.take(), MAX_SEARCHES);
        while searches.join(" ").len() > MAX_SEARCH_CHARACTERS {
            searches.pop();
        }
        config.searches = Some(searches);
        let options = config.options.get_or_insert_default();
        if !options.iter().any(|option| option.name.as_deref() == Some("ndots")) {
            options.insert(0, PodDNSConfigOption { name: Some("ndots".into()), value: Some("5".into()) });
        }
    }
}

fn merge(mut ours: Vec<String>, theirs: Option<Vec<String>>, most: usize) -> Vec<String> {
    for item in theirs.into_iter().flatten() {
        if ours.len() < most && !ours.contains(&item) {
            ours.push(item);
        }
    }
    ours
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn applied(pod: Value) -> Value {
        let mut pod: PodSpec = serde_json::from_value(pod).unwrap();
        let dns = PodDns::new(vec!["10.96.0.5".into(), "fd00::5".into()], "z", "shop");
        (0..2).for_each(|_| dns.apply(&mut pod));
        json!(pod.dns_config)
    }

    #[test]
    fn the_pods_own_settings_follow_ours_within_the_limits() {
        let own = json!({
            "nameservers": ["1.1.1.1", "10.96.0.5", "2.2.2.2", "3.3.3.3"],
            "searches": ["z", "corp"],
            "options": [{"name": "ndots", "value": "2"}],
        });
        let expected = json!({
            "nameservers": ["10.96.0.5", "1.1.1.1", "2.2.2.2"],
            "searches": ["shop.svc.z", "svc.z", "z", "corp"],
            "options": own["options"],
        });
        assert_eq!(applied(json!({"dnsConfig": own})), expected);
        let long: Vec<_> = (0..32).map(|n| format!("{n:0>100}")).collect();
        assert_eq!(applied(json!({"dnsConfig": {"searches": long}}))["searches"].as_array().unwrap().len(), 23);
    }

    #[test]
    fn the_hosts_dns_is_dropped_and_the_nodes_domains_come_before_the_pods_own() {
        let dns = PodDns {
            host_nameservers: vec!["10.96.0.10".into(), "fd00::a".into()],
            node_searches: vec!["node.example".into()],
            ..PodDns::new(vec!["10.96.0.5".into()], "z", "shop")
        };
        let own = json!({"nameservers": ["10.96.0.10", "FD00:0::A", "192.0.2.1"], "searches": ["corp"]});
        let mut pod: PodSpec = serde_json::from_value(json!({"dnsConfig": own})).unwrap();
        dns.apply(&mut pod);
        let config = pod.dns_config.unwrap();
        assert_eq!(config.nameservers.unwrap(), ["10.96.0.5", "192.0.2.1"]);
        assert_eq!(config.searches.unwrap(), ["shop.svc.z", "svc.z", "z", "node.example", "corp"]);
    }

    #[test]
    fn only_a_pod_with_a_full_name_searches_its_host_domain_and_does_so_first() {
        let peer = json!({"subdomain": "db"});
        let on_the_node = json!({"subdomain": "db", "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
        for (case, pod, host_namespace, host_zone, expected) in [
            ("a renamed namespace", &peer, "h1", "z", "h1.svc.z shop.svc.z svc.z z"),
            ("another zone", &peer, "shop", "host", "shop.svc.host shop.svc.z svc.z z"),
            ("the same names", &peer, "shop", "z", "shop.svc.z svc.z z"),
            ("no subdomain", &json!({}), "h1", "z", "shop.svc.z svc.z z"),
            ("the host's network", &on_the_node, "h1", "z", "shop.svc.z svc.z z"),
        ] {
            let mut pod: PodSpec = serde_json::from_value(pod.clone()).unwrap();
            PodDns::new(Vec::new(), "z", "shop").with_host_domain(host_namespace, host_zone).apply(&mut pod);
            assert_eq!(pod.dns_config.unwrap().searches.unwrap().join(" "), expected, "{case}");
        }
    }

    #[test]
    fn only_a_pod_that_would_walk_the_usual_path_gets_the_short_domain() {
        let dns = PodDns { short_search_label: Some("short-search".into()), ..PodDns::new(Vec::new(), "z", "shop") }
            .with_host_domain("h1", "z");
        for (pod, expected) in [
            (json!({}), "shop.short-search.z shop.svc.z svc.z z"),
            (json!({"subdomain": "db"}), "h1.svc.z shop.short-search.z shop.svc.z svc.z z"),
            (json!({"dnsConfig": {"searches": ["svc.z"]}}), "shop.short-search.z shop.svc.z svc.z z"),
            (json!({"dnsConfig": {"searches": ["corp"]}}), "shop.svc.z svc.z z corp"),
            (json!({"dnsConfig": {"options": [{"name": "no-tld-query"}]}}), "shop.svc.z svc.z z"),
        ] {
            let mut spec: PodSpec = serde_json::from_value(pod.clone()).unwrap();
            dns.apply(&mut spec);
            assert_eq!(spec.dns_config.unwrap().searches.unwrap().join(" "), expected, "{pod}");
        }
        let long = PodDns { node_searches: vec!["n".repeat(210)], ..dns };
        assert_eq!(long.short_domain(&PodDNSConfig::default(), None), None);
    }

    #[test]
    fn only_pods_that_would_use_cluster_dns_change() {
        for (policy, host_network, changed) in [
            ("ClusterFirst", false, true),
            ("ClusterFirst", true, false),
            ("ClusterFirstWithHostNet", true, true),
            ("Default", false, false),
            ("None", false, false),
        ] {
            assert_eq!(
                !applied(json!({"dnsPolicy": policy, "hostNetwork": host_network})).is_null(),
                changed,
                "{policy}"
            );
        }
    }
}
