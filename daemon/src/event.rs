//! Kubernetes Events. kube's `Recorder` merges Events whose texts differ, which would hide the newer cause.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};

/// The API server's limit on an Event's text.
const LONGEST_NOTE: usize = 1024;

/// Something to tell whoever looks at an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    /// Whether it is a Warning, and not Normal.
    pub warning: bool,
    /// One CamelCase word.
    pub reason: String,
    /// For people.
    pub note: String,
    /// Tells apart the times that the same thing happened. With `None` it is recorded once, across restarts too.
    pub occasion: Option<Timestamp>,
}

impl Event {
    /// A Normal Event that is recorded once.
    pub fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self { warning: false, ..Self::warning(reason, note) }
    }

    /// A Warning that is recorded once.
    pub fn warning(reason: &str, note: impl Into<String>) -> Self {
        Self { warning: true, reason: reason.into(), note: note.into(), occasion: None }
    }

    /// Records the Event, unless it is there already.
    pub async fn publish(&self, client: &Client, reporter: &str, regarding: ObjectReference) -> kube::Result<()> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((self, &regarding.uid));
        let name = format!("{reporter}.{hash:016x}");
        let api = Api::<v1::Event>::namespaced(client.clone(), regarding.namespace.as_deref().unwrap_or("default"));
        if self.occasion.is_none() && api.get_metadata_opt(&name).await?.is_some() {
            return Ok(());
        }
        let event = v1::Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(if self.warning { "Warning" } else { "Normal" }.into()),
            action: Some("Reconcile".into()),
            reason: Some(self.reason.clone()),
            note: Some(self.note[..self.note.floor_char_boundary(LONGEST_NOTE)].into()),
            regarding: Some(regarding),
            reporting_controller: Some(format!("workspacedns.dev/{reporter}")),
            reporting_instance: Some(reporter.into()),
            ..v1::Event::default()
        };
        api.create(&PostParams::default(), &event).await.map(drop)
    }
}
