//! Records Events.

use daemon::event::Event;
use k8s_openapi::api::core::v1::ObjectReference;

use super::Replica;
use crate::model::{names, problem::Problem};

impl Replica {
    pub(crate) async fn record(&self, event: &Event, regarding: ObjectReference) -> kube::Result<()> {
        event.publish(&self.leader_client, names::MANAGER, regarding).await
    }

    /// Records a problem on an object, unless the same Event is there already.
    pub(crate) async fn warn(&self, problem: &Problem, regarding: ObjectReference) -> kube::Result<()> {
        self.record(&Event::warning(&problem.reason.to_string(), problem.message()), regarding).await
    }

    /// Like any Event on a Namespace, this lands in `default`.
    pub(crate) async fn warn_namespace(&self, name: &str, problem: &Problem) -> kube::Result<()> {
        self.warn(problem, self.namespace_reference(name)).await
    }

    /// This one lands in the namespace itself, where its owner can read it, and goes with it.
    pub(crate) async fn warn_in_namespace(&self, name: &str, problem: &Problem) -> kube::Result<()> {
        self.record_in_namespace(name, &Event::warning(&problem.reason.to_string(), problem.message())).await
    }

    pub(crate) async fn record_in_namespace(&self, name: &str, event: &Event) -> kube::Result<()> {
        self.record(event, ObjectReference { namespace: Some(name.into()), ..self.namespace_reference(name) }).await
    }

    fn namespace_reference(&self, name: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Namespace".into()),
            name: Some(name.into()),
            uid: self.index.lock().namespace(name).and_then(|row| row.uid.clone()),
            ..ObjectReference::default()
        }
    }
}
