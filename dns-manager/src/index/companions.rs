//! Finds the NetworkPolicies from which a workspace's companions are planned.

use std::collections::BTreeMap;

use dns_gate::WorkspaceId;

use super::{Index, table::Group};
use crate::model::{
    labels,
    names::CompanionNames,
    object::{Kind, Owned},
    snapshot::{NamespacePolicies, Namespaces, Standing},
};

impl Index {
    /// The workspace for which this manager wrote a companion. A copy in another namespace is a tenant's own policy.
    pub(super) fn accompanying(&self, policy: &Owned) -> Option<WorkspaceId> {
        let workspace = policy.workspace()?;
        self.companion_names(&workspace, policy.live.namespace()).includes(policy.live.name()).then_some(workspace)
    }

    pub(super) fn companion_names(&self, workspace: &WorkspaceId, namespace: &str) -> CompanionNames {
        CompanionNames::new(&self.sync_target.namespace, workspace, namespace)
    }

    /// Those of the members that have any, and of the other namespaces in which the workspace has companions.
    pub(super) fn tenant_policies(&self, id: &WorkspaceId, namespaces: &Namespaces) -> Vec<NamespacePolicies> {
        let Some(table) = self.owned_table(Kind::NetworkPolicy) else { return Vec::new() };
        if !self.flags.network.companion_policies {
            return Vec::new();
        }
        let mut standings = BTreeMap::new();
        for ((namespace, _), policy) in table.group(Group::Workspace(id.clone())) {
            if self.accompanying(policy).is_some() {
                let is_former = namespaces.former.contains(namespace);
                standings.insert(namespace.as_str(), if is_former { Standing::Former } else { Standing::Stranger });
            }
        }
        standings.extend(namespaces.members.iter().map(|member| (member.host(), Standing::Member)));

        let mut all = Vec::new();
        for (namespace, standing) in standings {
            if table.in_namespace(namespace).next().is_none() {
                continue;
            }
            let mut found = NamespacePolicies {
                namespace: namespace.to_owned(),
                standing,
                is_terminating: self.namespace(namespace).is_none_or(|row| row.precedence.terminating),
                names: self.companion_names(id, namespace),
                tenants: Vec::new(),
                companions: BTreeMap::new(),
            };
            for (name, policy) in table.in_namespace(namespace) {
                let is_a_managers =
                    policy.live.label(labels::COMPANION_OF).is_some() || self.isolating(name, policy).is_some();
                if found.names.includes(name) {
                    found.companions.insert(name.clone(), policy.clone());
                } else if !is_a_managers {
                    found.tenants.push(policy.live.clone());
                }
            }
            all.push(found);
        }
        all
    }
}
