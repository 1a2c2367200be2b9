//! Which workspace the host namespace serves. Syncing from any other would delete every copy.
//!
//! A workspace is known by the UID of its `kube-system`. The host namespace records that in a ConfigMap.

use std::collections::HashSet;

use daemon::list;
use dns_gate::WorkspaceId;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use tracing::info;

use crate::{
    kind::Kind,
    names::{self, NODE},
    skim::Metadata,
    translate::Target,
};

/// No copy has this name, so no pod of the workspace can mount it.
const RECORD: &str = "spec-syncer";
const UID: &str = "workspace-uid";
/// The ID that the copies are labelled with. Under any other, the syncer would find none of them.
const ID: &str = "workspace";
const ACCEPTING: &str = "Accepting this workspace replaces every copy but those of claims, and gives each of its \
    claims the data of the earlier claim of that name, so first delete any claims' copies that it must not have. To \
    accept it";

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
        kubeconfig. {ACCEPTING}, run on the host: \
        kubectl -n {namespace} patch configmap {RECORD} -p 'data: {{{UID}: {found}}}'"
    )]
    Recorded { namespace: String, recorded: String, found: String },
    #[error(
        "host namespace {namespace} serves another workspace: it has copies, and none is of an object of this one. \
        Check the kubeconfig. {ACCEPTING}, run on the host: {command}"
    )]
    Unrecorded { namespace: String, command: String },
    #[error(
        "the workspace has been synced elsewhere: it has the Node {NODE}, and host namespace {namespace} has no copy \
        of it. Check --workspace, the kubeconfig and the host namespace. To sync it here all the same, which \
        restarts its Pods and loses the volumes of its claims, stop the other syncer and run on the host: {command}"
    )]
    SyncedElsewhere { namespace: String, command: String },
    #[error(
        "the copies in host namespace {namespace} are labelled for the workspace {recorded}, and --workspace gives \
        {given}. Give it the name that it had"
    )]
    Renamed { namespace: String, recorded: String, given: String },
}

/// What comparing the workspace with the host namespace's record has shown.
pub(crate) enum Comparison {
    Same(WorkspaceUid),
    Stranger(Stranger),
}

pub(crate) struct Identity<'a> {
    pub(crate) target: &'a Target,
    pub(crate) host: &'a Client,
    /// A client for the workspace that sees only objects' names.
    pub(crate) workspace_names: &'a Client,
    /// A client for the host that sees only objects' names.
    pub(crate) host_names: &'a Client,
}

/// Whose the copies in a host namespace are.
enum Copies {
    None,
    OfThisWorkspace,
    OfAnother,
}

impl Identity<'_> {
    /// Compares the workspace with the record. A missing record is written, unless something speaks against it.
    pub(crate) async fn check(&self) -> kube::Result<Comparison> {
        let records = Api::<ConfigMap>::namespaced(self.host.clone(), &self.target.host_namespace);
        let uid = WorkspaceUid::read(self.workspace_names).await?;
        if let Some(record) = records.get_opt(RECORD).await? {
            return Ok(self.compare(record, uid));
        }
        let Some(stranger) = self.doubt_without_record(&uid).await? else {
            let record = write_record(&records, &uid, &self.target.workspace).await?;
            return Ok(self.compare(record, uid));
        };
        // Another replica may meanwhile have written the record, and then registered the Node.
        Ok(match records.get_opt(RECORD).await? {
            Some(record) => self.compare(record, uid),
            None => Comparison::Stranger(stranger),
        })
    }

    fn compare(&self, record: ConfigMap, uid: WorkspaceUid) -> Comparison {
        let namespace = self.target.host_namespace.clone();
        let mut data = record.data.unwrap_or_default();
        let recorded = data.remove(UID).unwrap_or_default();
        if recorded != uid.0 {
            return Comparison::Stranger(Stranger::Recorded { namespace, recorded, found: uid.0 });
        }
        let given = self.target.workspace.to_string();
        match data.remove(ID) {
            Some(recorded) if recorded != given => {
                Comparison::Stranger(Stranger::Renamed { namespace, recorded, given })
            }
            _ => Comparison::Same(uid),
        }
    }

    async fn doubt_without_record(&self, WorkspaceUid(uid): &WorkspaceUid) -> kube::Result<Option<Stranger>> {
        let namespace = self.target.host_namespace.clone();
        let command = format!(
            "kubectl -n {namespace} create configmap {RECORD} --from-literal={UID}={uid} --from-literal={ID}={}",
            self.target.workspace
        );
        Ok(match self.copies().await? {
            Copies::OfThisWorkspace => None,
            Copies::OfAnother => Some(Stranger::Unrecorded { namespace, command }),
            Copies::None => {
                let node = Api::<Node>::all(self.workspace_names.clone()).get_metadata_opt(NODE).await?;
                node.map(|_| Stranger::SyncedElsewhere { namespace, command })
            }
        })
    }

    /// No two API servers give out the same UID. So one copy whose source is in the workspace proves it the right one.
    async fn copies(&self) -> kube::Result<Copies> {
        let ours = ListParams::default().labels(&format!("{}={}", names::SYNCED_FROM, self.target.workspace));
        let mut found = Copies::None;
        for kind in Kind::ALL {
            let copies = Api::namespaced_with(self.host_names.clone(), &self.target.host_namespace, &kind.resource());
            let source_uid = |mut copy: Metadata| copy.annotations_mut().remove(names::SOURCE_UID);
            let copied = HashSet::<_>::from_iter(list::filter_map(&copies, ours.clone(), source_uid).await?);
            if copied.is_empty() {
                continue;
            }
            found = Copies::OfAnother;
            let sources = Api::all_with(self.workspace_names.clone(), &kind.resource());
            let if_copied = |source: Metadata| source.uid().filter(|uid| copied.contains(uid));
            if !list::filter_map(&sources, ListParams::default(), if_copied).await?.is_empty() {
                return Ok(Copies::OfThisWorkspace);
            }
        }
        Ok(found)
    }
}

/// Returns the record, which another replica may have been first to write.
async fn write_record(
    records: &Api<ConfigMap>,
    WorkspaceUid(uid): &WorkspaceUid,
    id: &WorkspaceId,
) -> kube::Result<ConfigMap> {
    let record = ConfigMap {
        metadata: ObjectMeta { name: Some(RECORD.into()), ..ObjectMeta::default() },
        data: Some([(UID.to_owned(), uid.clone()), (ID.to_owned(), id.to_string())].into()),
        ..ConfigMap::default()
    };
    match records.create(&PostParams::default(), &record).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => records.get(RECORD).await,
        created => created.inspect(|_| info!(uid, "recorded the workspace that the host namespace serves")),
    }
}
