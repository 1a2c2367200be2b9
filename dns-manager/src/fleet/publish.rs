//! Publishes a workspace's status, which is its gate, and the Events that go with it.

use daemon::{
    event::Event,
    process::one_line,
    queue::{Next, Priority},
};
use dns_gate::{WorkspaceDNS, WorkspaceDNSStatus};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{Resource, ResourceExt, api::DynamicObject};
use serde_json::json;
use tracing::{info, warn};

use super::Fleet;
use crate::{
    model::{membership::Membership, object::Kind, snapshot::Snapshot},
    plan::{Announcement, Plan},
    replica::write::{Failure, post_params},
};

impl Fleet {
    pub(super) async fn publish(&self, snapshot: &Snapshot, plan: Plan) -> Result<Next, Failure> {
        let replica = &self.replica;
        let id = &snapshot.workspace.id;
        if plan.ask_pods {
            self.questions.push(id.clone(), replica.index.lock().priority(id));
        }
        if let (Some(resource), Some(status)) = (&snapshot.declared.resource, &plan.status) {
            match self.write_status(resource, status).await {
                // The watch is about to say that the WorkspaceDNS is gone.
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok(plan.next),
                written => written?,
            }
        }
        for announcement in &plan.announcements {
            if let Err(error) = self.announce(snapshot, announcement).await {
                warn!(workspace = id.as_str(), error = one_line(&error), "cannot record an Event");
            }
        }
        self.notices.push(id.clone(), Priority::Bulk);
        if !plan.refusals.is_empty() {
            replica.metrics.reconcile_errors.inc();
        }
        Ok(plan.next)
    }

    async fn write_status(&self, resource: &WorkspaceDNS, status: &WorkspaceDNSStatus) -> kube::Result<()> {
        let body = DynamicObject {
            metadata: resource.metadata.clone(),
            data: json!({"spec": resource.spec, "status": status}),
            ..DynamicObject::new("", &Kind::WorkspaceDNS.resource())
        };
        let api = Kind::WorkspaceDNS.api(&self.replica.leader_client, &self.replica.sync_target.namespace);
        self.replica.wrote(Kind::WorkspaceDNS, api.replace_status(&resource.name_any(), &post_params(), &body).await?);
        Ok(())
    }

    async fn announce(&self, snapshot: &Snapshot, announcement: &Announcement) -> kube::Result<()> {
        let workspace = snapshot.workspace.id.as_str();
        let (warning, condition) = match announcement {
            Announcement::Worsened(condition) => (true, condition),
            Announcement::Recovered(condition) => (false, condition),
            Announcement::TurnedReady(condition, waited) => {
                self.replica.metrics.time_to_ready.observe(waited.as_secs_f64());
                (false, condition)
            }
            Announcement::OnNamespace(namespace, problem) => {
                warn!(workspace, error = %problem, "failed; will try again");
                return self.replica.warn_namespace(namespace, problem).await;
            }
            Announcement::InNamespace(namespace, problem) => {
                return self.replica.warn_in_namespace(namespace, problem).await;
            }
        };
        let Condition { type_: kind, status, reason, message, .. } = condition;
        info!(workspace, condition = kind, status, reason, detail = message, "changed");
        let note = if message.is_empty() { format!("{kind} is {status}") } else { message.clone() };
        let event = Event { warning, reason: reason.clone(), note, occasion: Some(Timestamp::now()) };
        let regarding = snapshot.declared.resource.as_ref().map(|resource| resource.object_ref(&()));
        self.replica.record(&event, regarding.unwrap_or_default()).await
    }

    /// Says on a namespace why it cannot join a workspace, if it still cannot.
    pub(super) async fn report_namespace(&self, namespace: &str) -> Result<Next, Failure> {
        let membership = self.replica.index.lock().namespace(namespace).map(|row| row.membership.clone());
        if let Some(Membership::Broken(_, problem)) = membership {
            warn!(namespace, reason = problem.message(), "a namespace is left out");
            self.replica.warn_namespace(namespace, &problem).await?;
        }
        Ok(Next::Idle)
    }
}
