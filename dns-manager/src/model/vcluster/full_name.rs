//! The name of a vcluster's pod under its headless Service.
//!
//! vcluster blanks a pod's `subdomain`, so the host's DNS has no such name. The tenant's value survives only in the
//! script of an init container, which writes the full name into the pod's `/etc/hosts`.

use dns_mapping::{Zone, is_label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::Original;

/// The name of that init container.
pub(crate) const HOSTS_CONTAINER: &str = "vcluster-rewrite-hosts";

/// The controllers whose pods have a name that no template can know in advance.
const NAMING_AT_RANDOM: [&str; 3] = ["ReplicaSet", "DaemonSet", "Job"];

#[derive(Debug, PartialEq)]
pub(crate) struct FullName {
    hostname: String,
    subdomain: String,
    zone: Zone,
}

impl FullName {
    /// The annotation in which vcluster lists the owners of the tenant's pod.
    pub(crate) const OWNERS: &str = "vcluster.loft.sh/owner-references";

    /// From the script as vcluster writes it. `None` if the pod would have no such name on a cluster of its own.
    pub(crate) fn of(pod: &Original, script: &str, owners: Option<&str>) -> Option<Self> {
        let (_, replacement) = script.split_once(r"$/\1 ")?;
        let (full_name, _) = replacement.split_once(' ')?;
        let [hostname, subdomain, namespace, "svc", zone] = Vec::from_iter(full_name.splitn(5, '.'))[..] else {
            return None;
        };
        // vcluster makes a hostname up for a pod that has none, and without a hostname a pod has no name in the DNS.
        let owners: Vec<OwnerReference> = serde_json::from_str(owners.unwrap_or_default()).unwrap_or_default();
        let is_made_up =
            hostname == pod.name && owners.iter().any(|owner| NAMING_AT_RANDOM.contains(&owner.kind.as_str()));
        if is_made_up || namespace != pod.namespace || ![hostname, subdomain, namespace].into_iter().all(is_label) {
            return None;
        }
        Some(Self { hostname: hostname.into(), subdomain: subdomain.into(), zone: zone.parse().ok()? })
    }

    /// The `subdomain` that puts the copy under the copy of its Service.
    pub(crate) fn host_subdomain(&self, pod: &Original) -> String {
        pod.host_name_of(&self.subdomain)
    }

    /// The script that keeps `hostname -f` the tenant's, once the kubelet writes the host's full name into the file.
    pub(crate) fn script(&self, pod: &Original) -> String {
        let Self { hostname, subdomain, zone } = self;
        let on_the_host = format!(r"{hostname}\.{}\.[^[:space:]]+", self.host_subdomain(pod));
        let in_the_tenant = format!("{hostname}.{subdomain}.{}.svc.{zone}", pod.namespace);
        format!("sed -E -e 's/[[:space:]]{on_the_host}/ {in_the_tenant}/' /etc/hosts > /hosts/hosts")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::hosts_script;

    fn pod(name: &str) -> Original {
        Original { vcluster: "t1".into(), namespace: "data".into(), name: name.into() }
    }

    #[test]
    fn only_a_pod_with_a_hostname_of_its_own_has_a_full_name() {
        let owned_by = |kind| format!(r#"[{{"apiVersion": "v1", "kind": "{kind}", "name": "o", "uid": "u"}}]"#);
        for (case, name, full_name, owners, is_named) in [
            ("a StatefulSet's", "db-0", "db-0.db.data.svc.z", owned_by("StatefulSet"), true),
            ("an indexed Job's", "db-0-abcde", "db-0.db.data.svc.z", owned_by("Job"), true),
            ("a bare one", "db-0", "db-0.db.data.svc.z", String::new(), true),
            ("a Deployment's", "db-abcde", "db-abcde.db.data.svc.z", owned_by("ReplicaSet"), false),
            ("in another namespace", "db-0", "db-0.db.shop.svc.z", String::new(), false),
            ("with a quote", "db-0", "db-0.d'b.data.svc.z", String::new(), false),
        ] {
            assert_eq!(FullName::of(&pod(name), &hosts_script(full_name), Some(&owners)).is_some(), is_named, "{case}");
        }
    }

    #[test]
    fn the_new_script_is_not_taken_for_vclusters() {
        let name = FullName::of(&pod("db-0"), &hosts_script("db-0.db.data.svc.z"), None).unwrap();
        assert_eq!(name.host_subdomain(&pod("db-0")), "db-x-data-x-t1");
        assert_eq!(FullName::of(&pod("db-0"), &name.script(&pod("db-0")), None), None);
    }
}
