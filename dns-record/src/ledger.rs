//! Which workspace has which of a pool's ports. It is the `data` of the pool's own ConfigMap.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

const RESTING: &str = "resting-";

/// A pool's ports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// The ports that are given out, each with the name of a workspace's objects.
    pub seats: BTreeMap<u16, String>,
    /// The ports that have been given back, each with when.
    pub resting: BTreeMap<u16, Timestamp>,
}

impl Ledger {
    /// Passes over any entry that it cannot read.
    pub fn read(data: &BTreeMap<String, String>) -> Self {
        let seat = |(port, name): (&String, &String)| Some((port.parse().ok()?, name.clone()));
        let resting =
            |(key, since): (&String, &String)| Some((key.strip_prefix(RESTING)?.parse().ok()?, since.parse().ok()?));
        Self { seats: data.iter().filter_map(seat).collect(), resting: data.iter().filter_map(resting).collect() }
    }

    /// The ConfigMap's `data`.
    pub fn data(&self) -> BTreeMap<String, String> {
        let resting = self.resting.iter().map(|(port, since)| (format!("{RESTING}{port}"), since.to_string()));
        self.seats.iter().map(|(port, name)| (port.to_string(), name.clone())).chain(resting).collect()
    }

    /// Whether the port is given to the workspace whose objects have this name.
    pub fn grants(&self, port: u16, name: &str) -> bool {
        self.seats.get(&port).is_some_and(|seated| seated == name)
    }
}
