//! Asks the API server about a workspace's pods. The manager watches none without admission, and a watch may lag.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use super::Fleet;
use crate::{
    model::{pod, preview::Census, rows::is_gated},
    plan::WorkspacePods,
};

impl Fleet {
    pub(super) async fn census(&self, pods: &WorkspacePods) -> kube::Result<Census> {
        let mut census = Census::default();
        for namespace in &pods.members {
            let clients = self.clients(namespace, &pods.addresses).await?;
            census.has_started |= !clients.is_empty();
            census.has_stopping |= clients.iter().any(|client| client.is_terminating);
        }
        for namespace in &pods.former {
            census.has_stopping |= !self.clients(namespace, &pods.addresses).await?.is_empty();
        }
        Ok(census)
    }

    /// The pods of a namespace that name one of a nameserver's addresses, and have neither finished nor wait to start.
    async fn clients(&self, namespace: &str, addresses: &[String]) -> kube::Result<Vec<ClientPod>> {
        let if_client = |pod: Pod| {
            let spec = pod.spec?;
            let asks = pod::nameservers(&spec).iter().any(|address| addresses.contains(address));
            (asks && !is_gated(&spec))
                .then_some(ClientPod { is_terminating: pod.metadata.deletion_timestamp.is_some() })
        };
        let api = Api::<Pod>::namespaced(self.replica.client.clone(), namespace);
        daemon::list::filter_map(&api, ListParams::default().fields(pod::UNFINISHED), if_client).await
    }
}

struct ClientPod {
    is_terminating: bool,
}
