//! Makes a plan's writes, and remembers those of companions, so that a tool which undoes them is noticed.

use daemon::watch;
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;

use super::Fleet;
use crate::{
    model::{
        labels,
        object::{Kind, Live, Write},
        undone::{Interference, Undone},
    },
    replica::write::Failure,
};

impl Fleet {
    pub(super) async fn write(&self, kind: Kind, write: &Write) -> Result<(), Failure> {
        let Some(workspace) = workspace_of_companion(&write.object().metadata) else {
            return self.replica.write(kind, write).await;
        };
        let companion = watch::key(write.object());
        let found = match self.replica.index.lock().owned(kind, &companion.0, &companion.1) {
            Some(existing) => Interference::Changed(existing.live.other_writer.clone()),
            None => Interference::Deleted,
        };
        self.replica.write(kind, write).await?;
        let mut rewrites = self.rewrites.lock();
        rewrites.entry(workspace).or_default().wrote(companion, write.content_hash(), found, Timestamp::now());
        Ok(())
    }

    pub(super) async fn delete(&self, kind: Kind, live: &Live) -> Result<(), Failure> {
        self.replica.delete(kind, live).await?;
        if let Some(workspace) = workspace_of_companion(&live.whole_meta())
            && let Some(rewrites) = self.rewrites.lock().get_mut(&workspace)
        {
            rewrites.forget(&live.key());
        }
        Ok(())
    }

    pub(super) fn undone(&self, workspace: &WorkspaceId) -> Vec<Undone> {
        self.rewrites.lock().get_mut(workspace).map_or_else(Vec::new, |rewrites| {
            rewrites.keep_recent(Timestamp::now());
            rewrites.undone()
        })
    }

    /// A workspace that has gone is never planned again, so its writes must be forgotten from outside.
    pub(crate) fn forget_old_rewrites(&self) {
        self.rewrites.lock().retain(|_, rewrites| rewrites.keep_recent(Timestamp::now()));
    }
}

fn workspace_of_companion(object: &ObjectMeta) -> Option<WorkspaceId> {
    let marks = object.labels.as_ref()?;
    marks.get(labels::COMPANION_OF)?;
    marks.get(labels::WORKSPACE).map(|id| WorkspaceId::stored(id))
}
