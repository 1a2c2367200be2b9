//! Which workspace the host namespace serves. Syncing from any other would delete every copy.
//!
//! A workspace is known by the UID of its `kube-system`. The host namespace records that in a ConfigMap.

use std::collections::HashSet;

use daemon::list;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use tracing::info;

use crate::{kind::Kind, names, skim::Metadata, translate::Target};

/// No copy has this name, so no pod of the workspace can mount it.
const RECORD: &str = "spec-syncer";
const KEY: &str = "workspace-uid";

/// The UID of a workspace's `kube-system`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkspaceUid(String);

impl WorkspaceUid {
    pub(crate) async fn read(workspace: &Client) -> kube::Result<Self> {
        let system = Api::<Namespace>::all(workspace.clone()).get_metadata("kube-system").await?;
        Ok(Self(system.uid().unwrap_or_default()))
    }
}

/// Why the host namespace is not this workspace's, and how an operator makes it so.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Stranger {
    #[error(
        "host namespace {namespace} serves another workspace, whose kube-system has the UID {recorded}. Check the \
        kubeconfig. To accept this workspace, which replaces every copy but those of claims, run on the host: \
        kubectl -n {namespace} patch configmap {RECORD} -p 'data: {{{KEY}: {found}}}'"
    )]
    Recorded { namespace: String, recorded: String, found: String },
    #[error(
        "host namespace {namespace} serves another workspace: it has copies, and none is of an object of this one. \
        Check the kubeconfig. To accept this workspace, which replaces every copy but those of claims, run on the \
        host: kubectl -n {namespace} create configmap {RECORD} --from-literal={KEY}={found}"
    )]
    Unrecorded { namespace: String, found: String },
}

pub(crate) struct Identity<'a> {
    pub(crate) target: &'a Target,
    pub(crate) host: &'a Client,
    /// These two see only names.
    pub(crate) workspace_names: &'a Client,
    pub(crate) host_names: &'a Client,
}

impl Identity<'_> {
    /// Compares the workspace with the record. A missing record is written, unless the copies speak against it.
    pub(crate) async fn check(&self) -> kube::Result<Result<WorkspaceUid, Stranger>> {
        let namespace = self.target.host_namespace.clone();
        let records = Api::<ConfigMap>::namespaced(self.host.clone(), &namespace);
        let WorkspaceUid(found) = WorkspaceUid::read(self.workspace_names).await?;
        let record = match records.get_opt(RECORD).await? {
            Some(record) => record,
            None if self.has_only_a_strangers_copies().await? => {
                return Ok(Err(Stranger::Unrecorded { namespace, found }));
            }
            None => write_record(&records, &found).await?,
        };
        let recorded = record.data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
        if recorded != found {
            return Ok(Err(Stranger::Recorded { namespace, recorded, found }));
        }
        Ok(Ok(WorkspaceUid(found)))
    }

    /// No two API servers give out the same UID. So one copy whose source is in the workspace proves it the right one.
    async fn has_only_a_strangers_copies(&self) -> kube::Result<bool> {
        let ours = ListParams::default().labels(&format!("{}={}", names::SYNCED_FROM, self.target.workspace));
        let mut has_copies = false;
        for kind in Kind::ALL {
            let copies = Api::namespaced_with(self.host_names.clone(), &self.target.host_namespace, &kind.resource());
            let source_uid = |mut copy: Metadata| copy.annotations_mut().remove(names::SOURCE_UID);
            let copied = HashSet::<_>::from_iter(list::filter_map(&copies, ours.clone(), source_uid).await?);
            if copied.is_empty() {
                continue;
            }
            has_copies = true;
            let sources = Api::all_with(self.workspace_names.clone(), &kind.resource());
            let if_copied = |source: Metadata| source.uid().filter(|uid| copied.contains(uid));
            if !list::filter_map(&sources, ListParams::default(), if_copied).await?.is_empty() {
                return Ok(false);
            }
        }
        Ok(has_copies)
    }
}

/// Returns the record, which another replica may have been first to write.
async fn write_record(records: &Api<ConfigMap>, uid: &str) -> kube::Result<ConfigMap> {
    let record = ConfigMap {
        metadata: ObjectMeta { name: Some(RECORD.into()), ..ObjectMeta::default() },
        data: Some([(KEY.to_owned(), uid.to_owned())].into()),
        ..ConfigMap::default()
    };
    match records.create(&PostParams::default(), &record).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => records.get(RECORD).await,
        created => created.inspect(|_| info!(uid, "recorded the workspace that the host namespace serves")),
    }
}
