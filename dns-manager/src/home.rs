//! Where the manager itself runs.

use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};

#[derive(Clone, Debug, Default)]
pub(crate) struct Home {
    /// The sync-target namespace.
    pub(crate) namespace: String,
    pub(crate) uid: String,
    /// The nameservers that the kubelet gave this pod.
    pub(crate) nameservers: Vec<IpAddr>,
}

impl Home {
    pub(crate) async fn find(client: &Client, namespace: String) -> anyhow::Result<Self> {
        let found = Api::<Namespace>::all(client.clone()).get_metadata(&namespace).await;
        let found = found.with_context(|| format!("cannot read the sync-target namespace {namespace}"))?;
        // Outside a pod, resolv.conf says nothing about the cluster.
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let system = hickory_resolver::system_conf::read_system_conf().ok().filter(|_| in_pod);
        let nameservers = system.iter().flat_map(|(config, _)| config.name_servers()).map(|server| server.ip).collect();
        Ok(Self { namespace, uid: found.uid().unwrap_or_default(), nameservers })
    }
}
