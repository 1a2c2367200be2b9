//! The operator's commands, which name the cause of a fault. They need only a kubeconfig, and change nothing.

mod conditions;
pub(crate) mod doctor;
pub(crate) mod explain;
mod finding;
mod host;
pub(crate) mod lookups;
mod manager;
mod nameserver;
mod output;
mod selection;
mod share;

use std::collections::BTreeMap;

use dns_gate::WorkspaceDNS;
use dns_record::Record;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Pod},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
    core::NamespaceResourceScope,
};

use crate::model::{flags::Flags, labels, layers::Accepted, object::Kind, rows::SliceRow};

/// The flags of the manager that is at work. `None` if none is installed.
pub(crate) async fn installed_flags(client: &Client, sync_target: &str) -> anyhow::Result<Option<Flags>> {
    let cluster = Cluster { client: client.clone(), sync_target: sync_target.to_owned() };
    let Some(manager) = manager::Manager::find(&cluster).await? else { return Ok(None) };
    let unreadable = "cannot read the manager's flags; use the dns-manager version that the cluster runs";
    manager.flags().map(Some).map_err(|_| anyhow::anyhow!(unreadable))
}

/// The cluster under examination.
struct Cluster {
    client: Client,
    /// The sync-target namespace.
    sync_target: String,
}

impl Cluster {
    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The WorkspaceDNS objects of the sync-target namespace.
    async fn workspaces(&self) -> kube::Result<Vec<WorkspaceDNS>> {
        self.workspaces_in(&self.sync_target).await
    }

    /// Those of one namespace or, if that is empty, of all. Without the CRD there are none.
    async fn workspaces_in(&self, namespace: &str) -> kube::Result<Vec<WorkspaceDNS>> {
        let api = Kind::WorkspaceDNS.api(&self.client, namespace);
        match daemon::list::filter_map(&api, ListParams::default(), |object| Some(WorkspaceDNS::read(&object).0)).await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// By workspace ID.
    async fn accepted_annotations(&self) -> kube::Result<BTreeMap<String, Accepted>> {
        let labelled = ListParams::default().labels(labels::WORKSPACE);
        let configmaps = self.within::<ConfigMap>(&self.sync_target).list_metadata(&labelled).await?;
        let of = |meta: ObjectMeta| {
            Some((
                meta.labels.as_ref()?.get(labels::WORKSPACE)?.clone(),
                Record::read(&meta, Default::default()).accepted?,
            ))
        };
        Ok(configmaps.into_iter().filter_map(|configmap| of(configmap.metadata)).collect())
    }

    async fn namespaces(&self) -> kube::Result<Vec<ObjectMeta>> {
        let namespaces = self.all::<Namespace>().list_metadata(&ListParams::default()).await?;
        Ok(namespaces.into_iter().map(|namespace| namespace.metadata).collect())
    }

    /// The selected pods of the sync-target namespace, without those on their way out.
    async fn pods(&self, labels: &str, fields: &str) -> kube::Result<Vec<Pod>> {
        let pods =
            self.within::<Pod>(&self.sync_target).list(&ListParams::default().labels(labels).fields(fields)).await?;
        Ok(pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
    }

    async fn slices(&self, namespace: &str, service: &str) -> kube::Result<Vec<EndpointSlice>> {
        let of_service = ListParams::default().labels(&format!("{}={service}", labels::SERVICE_NAME));
        Ok(self.within(namespace).list(&of_service).await?.items)
    }

    /// Whether a Service has a ready endpoint. `None` if it has no EndpointSlice at all.
    async fn is_serving(&self, namespace: &str, service: &str) -> kube::Result<Option<bool>> {
        Ok(self
            .slices(namespace, service)
            .await?
            .into_iter()
            .filter_map(SliceRow::new)
            .map(|slice| slice.serving)
            .max())
    }
}
