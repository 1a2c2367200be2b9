//! Finds the NetworkPolicies from which a workspace's companions are planned.

use std::collections::BTreeMap;

use dns_gate::WorkspaceId;

use super::Index;
use crate::model::{
    names::CompanionNames,
    object::Kind,
    snapshot::{NamespacePolicies, Namespaces, Tenure},
};

impl Index {
    pub(super) fn companion_names(&self, workspace: &WorkspaceId, namespace: &str) -> CompanionNames {
        CompanionNames::new(&self.sync_target.namespace, workspace, namespace)
    }

    /// Those of the members that have any, and of the former members that still have companions.
    ///
    /// No other namespace counts, whatever marks its policies have: its tenant could else hold this workspace up.
    pub(super) fn tenant_policies(&self, id: &WorkspaceId, namespaces: &Namespaces) -> Vec<NamespacePolicies> {
        let Some(table) = self.owned_table(Kind::NetworkPolicy) else { return Vec::new() };
        if !self.flags.network.companion_policies {
            return Vec::new();
        }
        let members = namespaces.members.iter().map(|member| (member.host(), Tenure::Member));
        let has_companions = |namespace: &&String| {
            let names = self.companion_names(id, namespace);
            table.in_namespace(namespace).any(|(name, _)| names.includes(name))
        };
        let former = namespaces.former.iter().filter(has_companions).map(|name| (name.as_str(), Tenure::Former));

        let mut all = Vec::new();
        for (namespace, tenure) in members.chain(former) {
            if table.in_namespace(namespace).next().is_none() {
                continue;
            }
            let mut found = NamespacePolicies {
                namespace: namespace.to_owned(),
                tenure,
                is_terminating: self.namespace(namespace).is_none_or(|row| row.precedence.terminating),
                names: self.companion_names(id, namespace),
                own_dns: self.coredns_in(namespace),
                tenants: Vec::new(),
                isolation: None,
                companions: BTreeMap::new(),
            };
            for (name, policy) in table.in_namespace(namespace) {
                if found.names.includes(name) {
                    found.companions.insert(name.clone(), policy.clone());
                } else if self.isolating(name, policy).is_some() {
                    found.isolation = Some(policy.live.clone());
                } else {
                    found.tenants.push(policy.live.clone());
                }
            }
            all.push(found);
        }
        all
    }
}
