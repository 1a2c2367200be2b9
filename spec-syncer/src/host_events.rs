//! Repeats the host's Events about a Pod's or a claim's copy on its source.

use std::pin::pin;

use daemon::{
    process::one_line,
    queue::{Next, Queue},
    watch::{self, Change},
};
use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
    runtime::watcher,
};
use tracing::warn;

use crate::{
    kind::Kind,
    names,
    renaming::Renaming,
    skim::{self, Allowance, Remote, shape},
    sync::Syncer,
};

/// They have a queue of their own, so that no pod waits behind them.
const CONCURRENCY: usize = 2;

/// It returns only if the watch ends, which it should not.
pub(crate) async fn follow(syncer: &Syncer) {
    let namespace = &syncer.target.host_namespace;
    let events = Api::<Event>::namespaced(syncer.host.clone(), namespace);
    let queue = Queue::default();
    let watch = async {
        let outlines = Api::<Event>::namespaced(skim::client(&syncer.host, &shape::EVENT), namespace);
        let mut changes = pin!(watch::follow("the host's Events", outlines, watcher::Config::default()));
        while let Some(change) = changes.next().await {
            if let Change::Put(event) = change {
                queue.extend(kind_of(&event).map(|_| event.name_any()));
            }
        }
    };
    let work = queue.run(CONCURRENCY, async |name| match repeat(syncer, &events, name).await {
        Ok(()) => Next::Idle,
        // The copy or its source has gone.
        Err(kube::Error::Api(status)) if status.is_not_found() => Next::Idle,
        // The pass over the object has told the tenant so.
        Err(error) if skim::is_too_large(&error) => Next::Idle,
        Err(kube::Error::Api(status)) if [403, 422].contains(&status.code) => {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            if !causes.any(|cause| cause.reason == "NamespaceTerminating") {
                warn!(event = name, error = status.message, "the workspace refuses an Event");
            }
            Next::Idle
        }
        Err(error) => {
            warn!(event = name, error = one_line(&error), "cannot repeat an Event; retrying");
            Next::Retry
        }
    });
    tokio::select! {
        () = watch => {}
        never = work => match never {},
    }
}

/// The kind that an Event is about, if it is one to repeat.
fn kind_of(event: &Event) -> Option<Kind> {
    let is_ours = event.reporting_component.as_deref().is_some_and(|reporter| reporter.ends_with(names::REPORTER));
    // `Scheduled` says only which of the host's nodes was picked.
    if is_ours || event.reason.as_deref() == Some("Scheduled") {
        return None;
    }
    [Kind::Pod, Kind::Claim].into_iter().find(|kind| event.involved_object.kind.as_deref() == Some(kind.name()))
}

async fn repeat(syncer: &Syncer, events: &Api<Event>, name: &str) -> kube::Result<()> {
    let event = events.get(name).await?;
    let (Some(kind), Some(copy)) = (kind_of(&event), &event.involved_object.name) else { return Ok(()) };
    let target = &syncer.target;
    let allowance = Allowance::default();
    let copy = Remote::new(&syncer.host, kind, &target.host_namespace, &allowance).get(copy).await?;
    let Some(key) = names::source_of(kind, &copy.metadata, &target.workspace) else { return Ok(()) };
    let source = Remote::new(&syncer.workspace, kind, &key.namespace, &allowance).get(&key.name).await?;
    // A namesake's Events are not this one's.
    if event.involved_object.uid != copy.uid() || !names::is_copy_of(&copy, &source) {
        return Ok(());
    }
    let wanted = translated(kind, event, &source, &copy);
    let api = Api::<Event>::namespaced(syncer.workspace.clone(), &key.namespace);
    match api.get_opt(&wanted.name_any()).await? {
        None => api.create(&PostParams::default(), &wanted).await.map(drop),
        Some(old) if (old.count, &old.message) == (wanted.count, &wanted.message) => Ok(()),
        Some(old) => api.patch(&old.name_any(), &PatchParams::default(), &Patch::Merge(wanted)).await.map(drop),
    }
}

fn translated(kind: Kind, event: Event, source: &DynamicObject, copy: &DynamicObject) -> Event {
    let name = format!("spec-syncer.{}", names::hash(&event.uid().unwrap_or_default()));
    let series = event.series.unwrap_or_default();
    let first = event.event_time.map(|time| Time(time.0));
    let component = event.source.and_then(|source| source.component).or(event.reporting_component);
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            field_path: event.involved_object.field_path,
            ..source.object_ref(&kind.resource())
        },
        message: event.message.map(|message| Renaming::new(source, copy).text(&message)),
        count: series.count.or(event.count).or(Some(1)),
        last_timestamp: series.last_observed_time.map(|time| Time(time.0)).or(event.last_timestamp).or(first.clone()),
        first_timestamp: event.first_timestamp.or(first),
        source: Some(EventSource { component, host: None }),
        reason: event.reason,
        type_: event.type_,
        ..Event::default()
    }
}
