//! The API server's own count of the writes that it has been sent.

use std::{collections::BTreeMap, ops::Sub};

use workspace_dns_tests::host;

/// The resources that a manager writes.
const OURS: [&str; 9] = [
    "workspacednses",
    "services",
    "configmaps",
    "serviceaccounts",
    "roles",
    "rolebindings",
    "networkpolicies",
    "deployments",
    "events",
];

/// By resource.
pub(crate) struct Writes(BTreeMap<String, f64>);

impl Writes {
    pub(crate) fn so_far() -> Self {
        let mut writes = BTreeMap::new();
        for line in host().ok("get --raw /metrics").lines().filter(|line| line.starts_with("apiserver_request_total{"))
        {
            let label = |name: &str| line.split(&format!(",{name}=\"")).nth(1).unwrap().split('"').next().unwrap();
            if !["GET", "LIST", "WATCH"].contains(&label("verb")) {
                let count: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
                *writes.entry(label("resource").to_owned()).or_default() += count;
            }
        }
        Self(writes)
    }

    pub(crate) fn of(&self, resource: &str) -> f64 {
        self.0.get(resource).copied().unwrap_or_default()
    }

    pub(crate) fn of_our_kinds(&self) -> f64 {
        OURS.iter().map(|resource| self.of(resource)).sum()
    }

    /// Those of our kinds and of the endpoints, which other controllers write for our Services, for one of several.
    pub(crate) fn for_each_of(&self, count: usize) -> String {
        let shares =
            OURS.iter().chain(&["endpointslices", "endpoints"]).map(|name| (name, self.of(name) / count as f64));
        let shown = shares.filter(|(_, share)| *share >= 0.05).map(|(name, share)| format!("{share:.1} {name}"));
        Vec::from_iter(shown).join(", ")
    }
}

impl Sub<&Self> for Writes {
    type Output = Self;

    fn sub(mut self, earlier: &Self) -> Self {
        self.0.iter_mut().for_each(|(resource, count)| *count -= earlier.of(resource));
        self
    }
}
