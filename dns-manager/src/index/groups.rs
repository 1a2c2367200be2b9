//! The groups by which each table's rows can be found.

use dns_gate::WorkspaceId;

use super::table::{Group, Row};
use crate::model::{
    host_dns::SystemPodRow,
    membership::Membership,
    object::Owned,
    pod::PodRow,
    pod_dns::DnsChoice,
    rows::{GatedRow, NamespaceRow, NodeAgentRow, NodeRow, ServiceRangeRow, ServiceRow, SliceRow},
    vcluster::CopyRow,
};

impl Row for NamespaceRow {
    fn groups(&self) -> Vec<Group> {
        match &self.membership {
            Membership::Member(workspace, _) => {
                vec![Group::Workspace(workspace.id.clone()), Group::ServedBy(workspace.object_name.clone())]
            }
            _ => Vec::new(),
        }
    }
}

impl Row for ServiceRow {
    fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.addresses.iter().copied().map(Group::Address));
        groups.extend(self.api_server_of.as_deref().map(WorkspaceId::stored).map(Group::ApiServerOf));
        groups
    }
}

impl Row for SliceRow {
    fn groups(&self) -> Vec<Group> {
        vec![Group::Service(self.service.clone())]
    }
}

impl Row for PodRow {
    fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.app.clone().map(Group::App));
        if self.last_crash.is_some() {
            groups.push(Group::Crashed);
        }
        groups
    }
}

impl Row for Owned {
    fn groups(&self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.workspace().map(Group::Workspace));
        groups.extend(self.claim.iter().flat_map(|seat| [Group::ClaimsIn(seat.pool), Group::Port(seat.port)]));
        groups.extend(self.base().cloned().map(Group::BasedOn));
        if let Some(ledger) = &self.ledger {
            groups.push(Group::Ledgers);
            groups.extend(ledger.seats.keys().chain(ledger.resting.keys()).copied().map(Group::Port));
        }
        groups
    }
}

impl Row for NodeRow {
    fn groups(&self) -> Vec<Group> {
        self.addresses.iter().copied().map(Group::Address).collect()
    }
}

impl Row for SystemPodRow {}
impl Row for NodeAgentRow {}
impl Row for ServiceRangeRow {}
impl Row for GatedRow {}
impl Row for DnsChoice {}
impl Row for CopyRow {}
