//! An object of a kind that the manager writes, with what is read from it often.

use std::sync::{Arc, LazyLock};

use dns_gate::{WorkspaceDNS, WorkspaceId};
use dns_record::Record;
use kube::api::DynamicObject;

use super::{Kind, Live};
use crate::model::{
    labels,
    pool::{Ledger, Pool, Seat},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owned {
    pub(crate) live: Arc<Live>,
    /// Whether it has our mark, or had it before someone stripped it.
    pub(crate) ours: bool,
    pub(crate) progress: Progress,
    /// For a WorkspaceDNS: its parsed form, which every admission and every scrape reads.
    pub(crate) resource: Option<Arc<WorkspaceDNS>>,
    /// For a WorkspaceDNS: why its spec cannot be read, if so.
    pub(crate) unreadable: Option<String>,
    /// For a ConfigMap or Service of a workspace: the seat that it claims.
    pub(crate) claim: Option<Seat>,
    /// For a ConfigMap.
    pub(crate) record: Option<Arc<Record>>,
    /// For a pool's ConfigMap.
    pub(crate) ledger: Option<Arc<Ledger>>,
    /// Whether it came from our own write, and the watch has yet to catch up.
    pub(crate) ahead: bool,
}

impl Owned {
    /// `known` is what had this name before.
    pub(crate) fn new(kind: Kind, mut object: DynamicObject, known: Option<&Self>, ahead: bool) -> Self {
        // Every policy of the cluster is kept, and `kubectl apply` would have us keep each one twice.
        if kind == Kind::NetworkPolicy
            && let Some(annotations) = &mut object.metadata.annotations
        {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        let progress = Progress::of(&object);
        let (resource, unreadable) = match kind {
            Kind::WorkspaceDNS => {
                let (mut resource, unreadable) = WorkspaceDNS::read(&object);
                resource.status.iter_mut().for_each(|status| status.conditions.shrink_to_fit());
                (Some(resource), unreadable)
            }
            _ => (None, None),
        };
        let live = Arc::new(Live::from(object));
        let ours = live.is_marked() || known.is_some_and(|known| known.ours && known.live.meta.uid == live.meta.uid);
        let may_claim = ours && matches!(kind, Kind::ConfigMap | Kind::Service);
        let claim = if may_claim { live.claim() } else { None };
        let is_ledger = ours && Pool::named(live.name()).is_some();
        let read_record = || Arc::new(Record::read(&live.whole_meta(), live.field("/data").unwrap_or_default()));
        let record = (kind == Kind::ConfigMap).then(read_record);
        let ledger = match &record {
            Some(record) if is_ledger => Some(Arc::new(Ledger::read(&record.entries))),
            _ => None,
        };
        let resource = resource.map(Arc::new);
        Self { live, ours, progress, resource, unreadable, claim, record, ledger, ahead }
    }

    /// For a preview's ConfigMap: its base's ID.
    pub(crate) fn base(&self) -> Option<&WorkspaceId> {
        if self.ours { self.record.as_ref()?.base.as_ref() } else { None }
    }

    /// The ID on it, if it is ours.
    pub(crate) fn workspace(&self) -> Option<WorkspaceId> {
        if self.ours { self.live.label(labels::WORKSPACE).map(WorkspaceId::stored) } else { None }
    }
}

/// What a ConfigMap records. One that is missing records nothing.
pub(crate) fn record_of(configmap: Option<&Owned>) -> &Record {
    static NOTHING: LazyLock<Record> = LazyLock::new(Record::default);
    configmap.and_then(|configmap| configmap.record.as_deref()).unwrap_or(&NOTHING)
}

/// How far a Deployment has rolled out. For any other kind, every field is false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Its controller has yet to see its latest spec.
    unobserved: bool,
    has_old_pods: bool,
    pub(crate) available: bool,
}

impl Progress {
    fn of(deployment: &DynamicObject) -> Self {
        let status = |field: &str| deployment.data["status"][field].as_i64().unwrap_or(0);
        let available = status("availableReplicas") > 0;
        Self {
            unobserved: available && status("observedGeneration") < deployment.metadata.generation.unwrap_or(0),
            has_old_pods: status("replicas") > status("updatedReplicas"),
            available,
        }
    }

    pub(crate) fn is_rolled_out(self) -> bool {
        !self.unobserved && !self.has_old_pods
    }
}
