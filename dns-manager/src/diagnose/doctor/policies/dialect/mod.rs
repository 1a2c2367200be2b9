//! Reads each kind of policy into the one form. A policy that cannot be understood is an error, and not a guess.

mod admin;
mod calico;
mod calico_selector;
mod cilium;
mod fields;
mod ordinary;

use serde_json::Value;

use self::fields::Origin;
pub(super) use self::ordinary::parse as parse_ordinary;
use super::policy::{Dialect, Policy};

/// A kind of object that holds network policies.
pub(super) struct PolicyKind {
    /// The API versions that may serve it, the preferred one first.
    pub(super) api_versions: &'static [&'static str],
    pub(super) kind: &'static str,
    /// What findings call it.
    pub(super) title: &'static str,
    /// Takes the object, and Calico's Tier objects.
    parse: fn(&Origin, &Value, &[Value]) -> anyhow::Result<Vec<Policy>>,
}

/// The CRDs hold every tier's policies, while Calico's own API server leaves out the tiers that we may not read.
pub(super) const CALICO: &[&str] = &["crd.projectcalico.org/v1", "projectcalico.org/v3"];
const CILIUM: &[&str] = &["cilium.io/v2"];
const ADMIN: &[&str] = &["policy.networking.k8s.io/v1alpha1"];
const CLUSTER: &[&str] = &["policy.networking.k8s.io/v1beta1", "policy.networking.k8s.io/v1alpha2"];

/// The kinds to which the manager adds no companion.
pub(super) const OTHER_KINDS: [PolicyKind; 8] = [
    PolicyKind::new(CILIUM, "CiliumNetworkPolicy", cilium::parse),
    PolicyKind::new(CILIUM, "CiliumClusterwideNetworkPolicy", cilium::parse),
    PolicyKind { title: "Calico NetworkPolicy", ..PolicyKind::new(CALICO, "NetworkPolicy", calico::parse) },
    PolicyKind::new(CALICO, "GlobalNetworkPolicy", calico::parse),
    PolicyKind::new(ADMIN, "AdminNetworkPolicy", admin::parse),
    PolicyKind::new(ADMIN, "BaselineAdminNetworkPolicy", admin::parse),
    PolicyKind::new(CLUSTER, "ClusterNetworkPolicy", admin::parse),
    PolicyKind::new(&["networking.gke.io/v1alpha1"], "FQDNNetworkPolicy", parse_gke),
];

impl PolicyKind {
    const fn new(
        api_versions: &'static [&'static str],
        kind: &'static str,
        parse: fn(&Origin, &Value, &[Value]) -> anyhow::Result<Vec<Policy>>,
    ) -> Self {
        Self { api_versions, kind, title: kind, parse }
    }

    /// An error starts with the object's name.
    pub(super) fn read(&self, api_version: &str, object: &Value, tiers: &[Value]) -> anyhow::Result<Vec<Policy>> {
        let namespace = object["metadata"]["namespace"].as_str().map(str::to_owned);
        let folder = namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = format!("{} {folder}{}", self.title, object["metadata"]["name"].as_str().unwrap_or_default());
        let origin = Origin { name, kind: self.kind, api_version: api_version.into(), namespace };
        (self.parse)(&origin, object, tiers).map_err(|error| error.context(origin.name))
    }
}

fn parse_gke(origin: &Origin, object: &Value, _: &[Value]) -> anyhow::Result<Vec<Policy>> {
    let subject = fields::pod_selector(&object["spec"]["podSelector"])?;
    Ok(vec![Policy { allows_by_name: true, ..origin.policy(Dialect::Gke, subject) }])
}
