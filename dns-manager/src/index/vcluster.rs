//! What the index knows of the vcluster in a namespace, under the source `vcluster`.

use daemon::{network_policy::Server, watch::Change};
use dns_gate::{VclusterDns, WorkspaceId};
use dns_mapping::Entry;
use k8s_openapi::api::core::v1::Pod;

use super::{Index, Task, admission::nameservers_of};
use crate::model::{
    names::API_SERVER,
    vcluster::{self, CopyRow, DnsService, TenantPods, Vcluster},
};

impl Index {
    /// A pod can be the first of its namespace, which then needs an entry, or the last that holds a move up.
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
        let dns_service = self.services.in_namespace(host).map(|(_, row)| row).find(|row| row.vclusters_dns.is_some());
        let dns_addresses = dns_service.map(|service| service.addresses.clone()).unwrap_or_default();
        let expects_coredns = dns_service.is_some_and(|service| service.vclusters_dns == Some(DnsService::OfCoreDns));
        let nameservers = self.resource(id).map(|resource| nameservers_of(&resource)).unwrap_or_default();
        let copies = self.copies.in_namespace(host).map(|(_, copy)| copy);
        let pods = TenantPods::of(copies, &dns_addresses, &nameservers, &self.served_zones(id));
        Some(Vcluster { api_server: self.api_server_in(host).cloned(), dns_addresses, expects_coredns, pods })
    }

    /// Which DNS the workspace's settings choose for its vcluster's pods.
    pub(crate) fn vcluster_dns(&self, id: &WorkspaceId) -> VclusterDns {
        self.recorded_spec(id).and_then(|spec| spec.vcluster_dns).unwrap_or(VclusterDns::Replace)
    }

    /// Whether the pods of this member namespace are not meant to ask its workspace's nameserver.
    pub(super) fn keeps_coredns(&self, host: &str) -> bool {
        self.flags.rules.serves_vclusters()
            && self.workspace_of_namespace(host).is_some_and(|id| self.vcluster_dns(&id) == VclusterDns::Keep)
    }

    pub(super) fn coredns_in(&self, host: &str) -> Option<Server> {
        if !self.flags.rules.serves_vclusters() {
            return None;
        }
        let name = self.api_server_in(host)?.host().service()?;
        Some(vcluster::coredns_server(name, host, &self.namespace(host)?.labels.to_map()))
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
