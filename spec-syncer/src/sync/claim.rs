//! What keeps a claim's data: its finalizer, and what is done when the claim or its copy has vanished.

use std::{borrow::Cow, time::Duration};

use daemon::{
    event::Event,
    queue::{Next, Priority},
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{error::Error, objects::Objects};
use crate::{kind::SourceKey, lifecycle, names, status};

/// An API server forgets an Event after an hour.
const REMINDER: Duration = Duration::from_mins(10);

/// Gives the claim our finalizer, and the default class that the host gave its copy.
pub(super) async fn complete(
    objects: &Objects<'_>,
    claim: &mut Cow<'_, DynamicObject>,
    copy: Option<&DynamicObject>,
) -> Result<(), Error> {
    // The API server lets no finalizer be added to an object that is being deleted.
    if !lifecycle::is_terminating(claim) {
        let held = objects.hold(claim).await;
        let refusal = ("FinalizerRefused", "this claim's volume will stay on the host when the claim is deleted");
        objects.unless_forbidden(held, claim, refusal).await?;
    }
    let class_of = |claim: &DynamicObject| claim.data["spec"]["storageClassName"].as_str().map(str::to_owned);
    if class_of(claim).is_none()
        && let Some(class) = copy.and_then(class_of)
    {
        let patched = objects.patch_source(claim, json!({"spec": {"storageClassName": class}})).await;
        let refusal = ("ClassRefused", "without a class, this claim cannot grow");
        if let Some(patched) = objects.unless_forbidden(patched, claim, refusal).await? {
            *claim = Cow::Owned(patched);
        }
    }
    Ok(())
}

/// Says on both sides that a copy has stayed without its claim.
pub(super) async fn keep(objects: &Objects<'_>, copy: &DynamicObject) -> Next {
    let SourceKey { kind, namespace, name } = objects.key;
    let note = format!(
        "the claim {namespace}/{name} has vanished without being seen deleted, so its copy {} stays on the host with \
        its data. A claim of the same name takes it over. To free the volume, delete that claim, or the copy",
        copy.name_any()
    );
    let event = Event::warning("ClaimVanished", note);
    if objects.syncer.watches.namespaces().contains_key(namespace) {
        let mut vanished = DynamicObject::new(name, &kind.resource()).within(namespace);
        vanished.metadata.uid = copy.annotations().get(names::SOURCE_UID).cloned();
        objects.record(&vanished, event.clone()).await;
    }
    objects.record_on_host(copy, event).await;
    Next::After(REMINDER, Priority::Bulk)
}

/// Changes only whose copy it is, which no rule of the host for a claim's spec can refuse. The next pass does the rest.
pub(super) async fn take_over(objects: &Objects<'_>, claim: &DynamicObject, copy: &DynamicObject) -> Result<(), Error> {
    let mut next = copy.clone();
    next.annotations_mut().insert(names::SOURCE_UID.into(), claim.uid().unwrap_or_default());
    objects.replace(&next).await?;
    let note = "this claim has the volume of an earlier claim of its name, with that claim's data, class and modes";
    objects.record(claim, Event::normal("TookOver", note)).await;
    Ok(())
}

/// The host keeps a deleted copy for as long as a pod uses it, which is the last chance to save the data.
pub(super) async fn warn_of_loss(objects: &Objects<'_>, claim: &DynamicObject) {
    let note =
        "the host is deleting this claim's copy. The data goes when the last Pod that uses it ends, so save it now";
    objects.record(claim, Event::warning("ClaimBeingLost", note)).await;
}

/// Marks a claim as a cluster does whose volume has gone.
pub(super) async fn lose(objects: &Objects<'_>, claim: &DynamicObject) -> Result<(), Error> {
    let note = "the host has deleted this claim's copy, and no empty volume takes its place. Ask the host's operator \
        to restore the copy, or delete this claim and create it again to start without the data";
    objects.record(claim, Event::warning("ClaimLost", note)).await;
    if let Some(status) = status::without_volume(claim) {
        objects.write_status(claim, &status).await?;
    }
    Ok(())
}
