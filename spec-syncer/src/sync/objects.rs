//! Reads and writes one object and its copy.
//!
//! Both are read afresh, and every write names the version or UID that was read. So a stale or failed watch can delay
//! a step, but never cause a wrong one.

use std::borrow::Cow;

use daemon::{event::Event, process::one_line};
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{Syncer, error::Error};
use crate::{
    kind::SourceKey,
    lifecycle,
    names::{self, FINALIZER},
    renaming::Renaming,
    skim::{Allowance, Detail, Remote},
    status, update,
};

pub(super) struct Objects<'a> {
    pub(super) syncer: &'a Syncer,
    pub(super) key: &'a SourceKey,
    pub(super) allowance: &'a Allowance,
    pub(super) detail: Detail,
    pub(super) sources: Remote<'a>,
    copies: Remote<'a>,
    host_name: String,
}

impl<'a> Objects<'a> {
    pub(super) fn new(syncer: &'a Syncer, key: &'a SourceKey, allowance: &'a Allowance, detail: Detail) -> Self {
        Self {
            syncer,
            key,
            allowance,
            detail,
            host_name: names::host_name(&key.namespace, &key.name),
            sources: Remote::new(&syncer.workspace, key.kind, &key.namespace, allowance).in_detail(detail),
            copies: Remote::new(&syncer.host, key.kind, &syncer.target.host_namespace, allowance).in_detail(detail),
        }
    }

    /// The source and its copy. An object of the host's own that has the copy's name does not count as the copy.
    pub(super) async fn read(&self) -> Result<(Option<DynamicObject>, Option<DynamicObject>), Error> {
        let (source, copy) = futures::join!(self.sources.find(&self.key.name), self.copies.find(&self.host_name));
        let source = source.map_err(|error| Error::Request("read the workspace's object", error))?;
        let copy = copy.map_err(|error| Error::Request("read the copy", error))?;
        let source_of =
            |copy: &DynamicObject| names::source_of(self.key.kind, &copy.metadata, &self.syncer.target.workspace);
        Ok((source, copy.filter(|copy| source_of(copy).as_ref() == Some(self.key))))
    }

    pub(super) async fn create(&self, source: &DynamicObject, wanted: &DynamicObject) -> Result<(), Error> {
        let copy = self.copies.create(wanted).await.map_err(Error::of_write)?;
        self.wrote("create");
        self.report(source, &copy).await
    }

    pub(super) async fn update(&self, copy: &DynamicObject, wanted: &DynamicObject) -> Result<(), Error> {
        match update::updated(self.key.kind, copy, wanted) {
            Some(next) => self.replace(&next).await,
            None => Ok(()),
        }
    }

    pub(super) async fn replace(&self, copy: &DynamicObject) -> Result<(), Error> {
        self.copies.replace(copy).await.map_err(Error::of_write)?;
        self.wrote("update");
        Ok(())
    }

    pub(super) async fn remove(&self, copy: &DynamicObject, grace_period_seconds: Option<u32>) -> Result<(), Error> {
        let preconditions = Some(Preconditions { uid: copy.uid(), resource_version: copy.resource_version() });
        let params = DeleteParams { preconditions, grace_period_seconds, ..DeleteParams::default() };
        self.copies.delete(&self.host_name, &params).await.map_err(|error| Error::Request("delete the copy", error))?;
        self.wrote("delete");
        Ok(())
    }

    pub(super) async fn delete_source(
        &self,
        source: &DynamicObject,
        grace_period_seconds: Option<u32>,
    ) -> Result<(), Error> {
        let preconditions = Some(Preconditions { uid: source.uid(), resource_version: None });
        let params = DeleteParams { preconditions, grace_period_seconds, ..DeleteParams::default() };
        let deleted = self.sources.delete(&self.key.name, &params).await;
        deleted.map_err(|error| Error::Request("delete the workspace's Pod", error))
    }

    pub(super) async fn report(&self, source: &DynamicObject, copy: &DynamicObject) -> Result<(), Error> {
        let Some(mut status) = copy.data.get("status").cloned() else { return Ok(()) };
        Renaming::new(source, copy).messages(&mut status);
        let renamed = DynamicObject { types: None, metadata: copy.metadata.clone(), data: json!({"status": status}) };
        if let Some(status) = status::reported(self.key.kind, source, &renamed) {
            self.write_status(source, &status).await?;
        }
        Ok(())
    }

    /// Returns the source's new resourceVersion. An outline's status is left alone, since most of it was not read.
    pub(super) async fn write_status(&self, source: &DynamicObject, status: &Value) -> Result<Option<String>, Error> {
        if self.detail == Detail::Outline {
            return Ok(source.resource_version());
        }
        self.sources.replace_status(source, status).await.map_err(|error| Error::Request("write the status", error))
    }

    pub(super) async fn patch_source(&self, source: &DynamicObject, mut patch: Value) -> Result<DynamicObject, Error> {
        patch["metadata"]["resourceVersion"] = json!(source.resource_version());
        let written = self.sources.merge(&self.key.name, patch).await;
        written.map_err(|error| Error::Request("patch the workspace's object", error))
    }

    /// Adds our finalizer, so that the source cannot go before a syncer has seen it being deleted.
    pub(super) async fn hold(&self, source: &mut Cow<'_, DynamicObject>) -> Result<(), Error> {
        if !lifecycle::is_held(source) {
            let finalizers = Vec::from_iter(source.finalizers().iter().map(String::as_str).chain([FINALIZER]));
            *source = Cow::Owned(self.patch_source(source, json!({"metadata": {"finalizers": finalizers}})).await?);
        }
        Ok(())
    }

    /// Takes our finalizer off.
    pub(super) async fn let_go(&self, source: &DynamicObject) -> Result<(), Error> {
        if lifecycle::is_held(source) {
            let others = Vec::from_iter(source.finalizers().iter().filter(|name| *name != FINALIZER));
            self.patch_source(source, json!({"metadata": {"finalizers": others}})).await?;
        }
        Ok(())
    }

    /// For a change that the workspace's own policies may forbid. The object is then synced as it is, with an Event.
    pub(super) async fn unless_forbidden<T>(
        &self,
        changed: Result<T, Error>,
        source: &DynamicObject,
        (reason, consequence): (&'static str, &str),
    ) -> Result<Option<T>, Error> {
        match changed {
            Err(Error::Request(_, kube::Error::Api(status))) if [400, 403, 422].contains(&status.code) => {
                self.record(source, Event::warning(reason, format!("{consequence}: {}", status.message))).await;
                Ok(None)
            }
            changed => changed.map(Some),
        }
    }

    pub(super) async fn record(&self, source: &DynamicObject, event: Event) {
        self.publish(&self.syncer.workspace_names, source, &event).await;
    }

    pub(super) async fn record_on_host(&self, copy: &DynamicObject, event: Event) {
        self.publish(&self.syncer.host_names, copy, &event).await;
    }

    /// An Event that cannot be written, as in a terminating namespace, must not stop the sync.
    async fn publish(&self, client: &Client, object: &DynamicObject, event: &Event) {
        let regarding = object.object_ref(&self.key.kind.resource());
        if let Err(error) = event.publish(client, names::REPORTER, regarding).await {
            let object = self.key.to_string();
            warn!(object, reason = event.reason, note = event.note, error = one_line(&error), "cannot record an Event");
        }
    }

    fn wrote(&self, verb: &'static str) {
        self.syncer.metrics.wrote(self.key.kind, verb);
        info!(object = self.key.to_string(), copy = self.host_name, verb, "wrote to the host");
    }
}
