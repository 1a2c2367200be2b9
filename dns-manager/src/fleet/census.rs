//! Asks the API server about a workspace's pods. The manager watches none without admission, and a watch may lag.

use std::collections::BTreeSet;

use dns_mapping::Zone;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use super::Fleet;
use crate::{
    model::{census::Census, pod, pod_dns::usual_path, rows::is_gated},
    plan::WorkspacePods,
};

impl Fleet {
    pub(super) async fn census(&self, pods: &WorkspacePods) -> kube::Result<Census> {
        let mut census = Census::default();
        for namespace in pods.members.iter().chain(&pods.former) {
            let is_member = pods.members.contains(namespace);
            for client in self.clients(namespace, &pods.addresses).await? {
                if !client.is_gated {
                    census.has_started |= is_member;
                    census.has_stopping |= client.is_terminating || !is_member;
                }
                if let Some(zone) = client.zone {
                    census.pod_by_zone.entry(zone).or_insert_with(|| format!("{namespace}/{}", client.name));
                }
            }
        }
        Ok(census)
    }

    /// Those of the namespaces that have a pod which names one of a nameserver's addresses.
    pub(super) async fn with_clients(
        &self,
        namespaces: &[String],
        addresses: &[String],
    ) -> kube::Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        for namespace in namespaces {
            if !self.clients(namespace, addresses).await?.is_empty() {
                found.insert(namespace.clone());
            }
        }
        Ok(found)
    }

    /// The pods of a namespace that name one of a nameserver's addresses, and have not finished.
    async fn clients(&self, namespace: &str, addresses: &[String]) -> kube::Result<Vec<ClientPod>> {
        let if_client = |pod: Pod| {
            let spec = pod.spec?;
            let asks = pod::nameservers(&spec).iter().any(|address| addresses.contains(address));
            if !asks {
                return None;
            }
            let is_gated = is_gated(&spec);
            let searches = spec.dns_config.and_then(|config| config.searches).unwrap_or_default();
            Some(ClientPod {
                name: pod.metadata.name.unwrap_or_default(),
                is_gated,
                is_terminating: pod.metadata.deletion_timestamp.is_some(),
                zone: usual_path(&searches).get(2).and_then(|zone| zone.parse().ok()),
            })
        };
        let api = Api::<Pod>::namespaced(self.replica.client.clone(), namespace);
        daemon::list::filter_map(&api, ListParams::default().fields(pod::UNFINISHED), if_client).await
    }
}

struct ClientPod {
    name: String,
    is_gated: bool,
    is_terminating: bool,
    /// The last of the workspace's three domains in its search path.
    zone: Option<Zone>,
}
