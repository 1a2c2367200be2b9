//! Tells the DNS settings that a pod was given from its own, for a pod that is created again or applied again.

use dns_gate::PodDns;
use k8s_openapi::api::core::v1::{PodDNSConfig, PodSpec};

use crate::model::pod_dns::{search_namespace, usual_path, whole_config};

/// The spec as its author wrote it, if admission has patched it. `is_given` knows our nameservers' addresses.
pub(super) fn without_given(pod: &PodSpec, is_given: impl Fn(&str) -> bool) -> Option<PodSpec> {
    let mut config = whole_config(pod)?.clone();
    search_namespace(&config)?;
    let nameservers = config.nameservers.as_mut().filter(|all| all.first().is_some_and(|first| is_given(first)))?;
    nameservers.retain(|address| !is_given(address));
    let given = given_searches(pod).len();
    config.searches = config.searches.map(|searches| searches.into_iter().skip(given).collect());
    let policy = if pod.host_network == Some(true) { "ClusterFirstWithHostNet" } else { "ClusterFirst" };
    Some(PodSpec { dns_policy: Some(policy.into()), dns_config: Some(config), ..pod.clone() })
}

/// The start of a patched pod's search path: its workspace's three domains, and those that we put before them.
fn given_searches(pod: &PodSpec) -> &[String] {
    let searches = pod.dns_config.as_ref().and_then(|config| config.searches.as_deref()).unwrap_or_default();
    let others = usual_path(searches).len().saturating_sub(3);
    &searches[..searches.len() - others]
}

/// Whether an update only sets the pod's DNS settings back to what its author wrote, as `kubectl apply` does.
/// `dns` is what its namespace's pods are given now.
pub(super) fn only_undoes_ours(old: &PodSpec, new: &PodSpec, dns: &PodDns, is_given: impl Fn(&str) -> bool) -> bool {
    let Some(written) = without_given(old, &is_given) else { return false };
    // A patch may have replaced some of the fields and left our values in the others.
    let own = |config: Option<&PodDNSConfig>| {
        let config = config.cloned().unwrap_or_default();
        let mut nameservers = config.nameservers.unwrap_or_default();
        let mut searches = config.searches.unwrap_or_default();
        let mut options = config.options.unwrap_or_default();
        nameservers.retain(|address| !is_given(address) && !dns.is_host_nameserver(address));
        // Admission keeps as many as fit beside ours.
        nameservers.truncate(2);
        searches.retain(|search| !given_searches(old).contains(search) && !dns.node_searches.contains(search));
        options.retain(|option| (option.name.as_deref(), option.value.as_deref()) != (Some("ndots"), Some("5")));
        (nameservers, searches, options)
    };
    (PodDns::applies_to(new) || new.dns_policy == old.dns_policy)
        && own(new.dns_config.as_ref()) == own(written.dns_config.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_given(address: &str) -> bool {
        ["10.96.0.5", "fd00::5"].contains(&address)
    }

    /// As the release that gave both addresses left it.
    fn patched() -> PodSpec {
        spec(json!({"dnsPolicy": "None", "dnsConfig": {
            "nameservers": ["10.96.0.5", "fd00::5", "192.0.2.1"],
            "searches": ["shop.svc.z", "svc.z", "z", "corp"],
            "options": [{"name": "ndots", "value": "5"}],
        }}))
    }

    fn spec(spec: Value) -> PodSpec {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_saved_pod_gets_another_workspaces_settings_and_keeps_its_own() {
        let mut pod = without_given(&patched(), is_given).unwrap();
        PodDns::new(vec!["10.96.0.6".into()], "y", "data").apply(&mut pod);
        let config = pod.dns_config.unwrap();
        assert_eq!(config.nameservers.unwrap(), ["10.96.0.6", "192.0.2.1"]);
        assert_eq!(config.searches.unwrap(), ["data.svc.y", "svc.y", "y", "corp"]);
        assert_eq!(without_given(&patched(), |_| false), None);
    }

    #[test]
    fn an_update_is_taken_for_a_repeat_only_if_it_changes_nothing_of_the_pods_own() {
        let own = json!({"nameservers": ["192.0.2.1"], "searches": ["corp"]});
        let mut dns = PodDns::new(Vec::new(), "z", "shop");
        dns.host_nameservers = vec!["10.96.0.10".into()];
        let with_the_hosts = json!({"nameservers": ["10.96.0.10", "192.0.2.1"], "searches": ["corp"]});
        let another_search = json!({"nameservers": ["192.0.2.1"], "searches": ["other"]});
        for (case, new, is_repeat) in [
            ("with the host's DNS", json!({"dnsPolicy": "ClusterFirst", "dnsConfig": with_the_hosts}), true),
            ("policy alone", json!({"dnsPolicy": "ClusterFirst", "dnsConfig": patched().dns_config}), true),
            ("as written", json!({"dnsPolicy": "ClusterFirst", "dnsConfig": own}), true),
            ("lists alone", json!({"dnsPolicy": "None", "dnsConfig": own}), true),
            ("another policy", json!({"dnsPolicy": "Default", "dnsConfig": own}), false),
            ("another search", json!({"dnsPolicy": "ClusterFirst", "dnsConfig": another_search}), false),
            ("its own dropped", json!({"dnsPolicy": "ClusterFirst"}), false),
        ] {
            assert_eq!(only_undoes_ours(&patched(), &spec(new), &dns, is_given), is_repeat, "{case}");
        }
    }

    #[test]
    fn a_host_domain_counts_as_given_and_does_not_follow_a_saved_pod() {
        let written = spec(json!({"subdomain": "db", "dnsConfig": {"searches": ["corp"]}}));
        let dns = PodDns::new(vec!["10.96.0.5".into()], "z", "shop");
        let mut stored = written.clone();
        dns.with_host_domain("h1", "z").apply(&mut stored);
        assert!(only_undoes_ours(&stored, &written, &dns, is_given));
        let mut restored = without_given(&stored, is_given).unwrap();
        dns.with_host_domain("h2", "z").apply(&mut restored);
        assert_eq!(restored.dns_config.unwrap().searches.unwrap(), ["h2.svc.z", "shop.svc.z", "svc.z", "z", "corp"]);
    }

    #[test]
    fn a_saved_pod_on_the_hosts_network_gets_the_policy_for_that() {
        for (host_network, policy) in [(Some(true), "ClusterFirstWithHostNet"), (None, "ClusterFirst")] {
            let pod = without_given(&PodSpec { host_network, ..patched() }, is_given).unwrap();
            assert_eq!(pod.dns_policy.unwrap(), policy);
        }
    }
}
