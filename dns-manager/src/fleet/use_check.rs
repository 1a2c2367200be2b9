//! Asks the API server whether anything still needs a workspace that seems to have no namespaces.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, api::ListParams};

use super::Fleet;
use crate::{
    model::{membership::Membership, pod},
    plan::UseCheck,
};

impl Fleet {
    pub(super) async fn is_in_use(&self, check: &UseCheck) -> kube::Result<bool> {
        Ok(self.has_members(check).await? || self.has_clients(check).await?)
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

    async fn has_clients(&self, check: &UseCheck) -> kube::Result<bool> {
        let if_client = |pod: Pod| {
            pod::nameservers(&pod.spec?).iter().any(|address| check.addresses.contains(address)).then_some(())
        };
        for namespace in &check.former {
            let api = Api::<Pod>::namespaced(self.replica.client.clone(), namespace);
            let clients = daemon::list::filter_map(&api, ListParams::default().fields(pod::UNFINISHED), if_client);
            if !clients.await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
