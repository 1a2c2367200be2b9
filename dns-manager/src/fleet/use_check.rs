//! Asks the API server whether anything still needs a workspace that seems to have no namespaces.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, api::ListParams};

use super::Fleet;
use crate::{model::membership::Membership, plan::UseCheck};

impl Fleet {
    pub(super) async fn is_in_use(&self, check: &UseCheck) -> kube::Result<bool> {
        Ok(self.has_members(check).await? || !self.with_clients(&check.former, &check.addresses).await?.is_empty())
    }

    async fn has_members(&self, check: &UseCheck) -> kube::Result<bool> {
        let replica = &self.replica;
        let params = ListParams::default().labels_from(&check.candidates);
        let namespaces = Api::<Namespace>::all(replica.client.clone()).list_metadata(&params).await?;
        Ok(namespaces.iter().any(|namespace| {
            let membership = replica.flags.rules.membership(&namespace.metadata, &replica.sync_target.namespace);
            matches!(membership, Membership::Member(workspace, _) if workspace.id == check.workspace)
        }))
    }
}
