//! The groups by which each table's rows can be found.

use std::net::IpAddr;

use super::table::Row;
use crate::model::{
    membership::Membership,
    object::Owned,
    pod::PodRow,
    pod_dns::DnsChoice,
    pool::Pool,
    rows::{GatedRow, NamespaceRow, NodeAgentRow, NodeRow, ServiceRangeRow, ServiceRow, SliceRow},
};

/// The group of the pods that have ever crashed. No label's value has a slash.
pub(super) const CRASHED: &str = "/crashed";

/// The group of the namespaces whose workspace's objects have this name. No ID has a slash.
pub(super) fn served_by(object_name: &str) -> String {
    format!("/{object_name}")
}

/// The group of the objects that claim a seat in a pool.
pub(super) fn claims_in(pool: Pool) -> String {
    format!("/{pool}")
}

/// The group of the claims and the ledgers that have a port.
pub(super) fn having_port(port: u16) -> String {
    format!("/{port}")
}

/// The group of the ConfigMaps of a workspace's previews.
pub(super) fn based_on(id: &str) -> String {
    format!("/base/{id}")
}

/// The group of the Services that say that they lead to a workspace's API server.
pub(super) fn api_server_of(id: &str) -> String {
    format!("/{id}")
}

/// The group of the pools' ConfigMaps.
pub(super) const LEDGERS: &str = "/ledgers";

impl Row for NamespaceRow {
    fn groups(&self) -> Vec<String> {
        match &self.membership {
            Membership::Member(workspace, _) => vec![workspace.id.to_string(), served_by(&workspace.object_name)],
            _ => Vec::new(),
        }
    }
}

impl Row for ServiceRow {
    fn groups(&self) -> Vec<String> {
        self.addresses.iter().map(IpAddr::to_string).chain(self.api_server_of.as_deref().map(api_server_of)).collect()
    }
}

impl Row for SliceRow {
    fn groups(&self) -> Vec<String> {
        vec![self.service.clone()]
    }
}

impl Row for PodRow {
    fn groups(&self) -> Vec<String> {
        self.app.iter().cloned().chain(self.last_crash.as_ref().map(|_| CRASHED.to_owned())).collect()
    }
}

impl Row for Owned {
    fn groups(&self) -> Vec<String> {
        let mut groups = Vec::from_iter(self.workspace().map(str::to_owned));
        groups.extend(self.claim.iter().flat_map(|seat| [claims_in(seat.pool), having_port(seat.port)]));
        groups.extend(self.base().map(based_on));
        if let Some(ledger) = &self.ledger {
            groups.push(LEDGERS.into());
            groups.extend(ledger.seats.keys().chain(ledger.resting.keys()).copied().map(having_port));
        }
        groups
    }
}

impl Row for NodeRow {}
impl Row for NodeAgentRow {}
impl Row for ServiceRangeRow {}
impl Row for GatedRow {}
impl Row for DnsChoice {}
