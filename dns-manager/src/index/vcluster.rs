//! What the index knows of the vcluster in a namespace, under the source `vcluster`.

use daemon::{network_policy::Server, watch::Change};
use dns_gate::WorkspaceId;
use dns_mapping::Entry;
use k8s_openapi::api::core::v1::Pod;

use super::{Index, Task, admission::nameservers_of};
use crate::model::{
    names::API_SERVER,
    vcluster::{self, CopyRow, TenantPods, Vcluster},
};

impl Index {
    /// A pod can be the first of its namespace, whose name it then needs at once, or the last that holds a move up.
    pub(super) fn copy_changed(&mut self, change: &Change<Pod>) -> Vec<Task> {
        if !self.flags.rules.serves_vclusters() {
            return Vec::new();
        }
        let changed = self.copies.observe(change, CopyRow::of);
        changed.iter().filter_map(|((host, _), _)| self.workspace_of_namespace(host)).map(Task::Workspace).collect()
    }

    /// `None` under any other source.
    pub(crate) fn vcluster_in(&self, host: &str, id: &WorkspaceId) -> Option<Vcluster> {
        if !self.flags.rules.serves_vclusters() {
            return None;
        }
        let dns_services = self.services.in_namespace(host).filter(|(_, service)| service.is_vclusters_dns);
        let dns_addresses = Vec::from_iter(dns_services.flat_map(|(_, service)| &service.addresses).copied());
        let nameservers = self.resource(id).map(|resource| nameservers_of(&resource)).unwrap_or_default();
        let copies = self.copies.in_namespace(host).map(|(_, copy)| copy);
        let pods = TenantPods::of(copies, &dns_addresses, &nameservers, &self.served_zones(id));
        Some(Vcluster { api_server: self.api_server_in(host).cloned(), dns_addresses, pods })
    }

    pub(super) fn coredns_in(&self, host: &str) -> Option<Server> {
        if !self.flags.rules.serves_vclusters() {
            return None;
        }
        let name = self.api_server_in(host)?.host().service()?;
        Some(vcluster::coredns_server(name, host, &self.namespace(host)?.labels))
    }

    /// A Service in one of the tenant's namespaces that the published mapping still lacks.
    pub(crate) fn unpublished_service(&self, host: &str, id: &WorkspaceId, namespace: &str) -> Option<String> {
        let published = &self.record(id).entries;
        let mut names = self.claims_in(host).map(Entry::workspace).filter(|name| name.namespace() == namespace);
        names.find(|name| !published.contains_key(name.as_str())).map(ToString::to_string)
    }

    fn api_server_in<'a>(&'a self, host: &'a str) -> Option<&'a Entry> {
        self.claims_in(host).find(|entry| entry.workspace().as_str() == API_SERVER)
    }

    fn claims_in<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.services.in_namespace(host).filter_map(|(_, service)| service.claim.as_ref()?.as_ref().ok())
    }
}
