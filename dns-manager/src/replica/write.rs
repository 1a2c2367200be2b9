//! Writes to the API server, and what their failures mean.

use std::time::Instant;

use daemon::process::one_line;
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions, PropagationPolicy};
use tracing::info;

use super::{
    Replica,
    address::{self, Obstacle},
};
use crate::model::{
    names,
    object::{Kind, Live, Write},
    parse::parse_all,
    problem::{Problem, Reason, Remedy},
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the object changed meanwhile")]
    Conflict,
    #[error("{0}")]
    Refused(Problem),
    #[error("{0}")]
    Unavailable(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Conflict,
            error => Self::Unavailable(one_line(&error)),
        }
    }
}

/// Says which object the API server refused, and what to do about it.
fn refusal(error: kube::Error, kind: Kind, namespace: &str, name: &str) -> Failure {
    // A full address range, or another webhook that is down, is a 500 that concerns this object alone.
    let lasts = |message: &str| ["allocate", "failed calling webhook"].iter().any(|cause| message.contains(cause));
    let status = match error {
        kube::Error::Api(status)
            if (status.code < 500 && ![409, 429].contains(&status.code)) || lasts(&status.message) =>
        {
            status
        }
        error => return error.into(),
    };
    let object = format!("{} {namespace}/{name}", kind.name());
    let cause = status.message.trim();
    Failure::Refused(if cause.contains("exceeded quota") {
        Problem::new(Reason::QuotaExceeded, format!("{object} does not fit: {cause}"), Remedy::RaiseQuota)
    } else {
        Problem::new(Reason::WriteRefused, format!("the API server refuses {object}: {cause}"), Remedy::CheckRights)
    })
}

/// Treats an object that is gone as done.
pub(crate) fn unless_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        result => result.map(drop),
    }
}

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(names::MANAGER.into()), ..PostParams::default() }
}

impl Replica {
    pub(crate) async fn write(&self, kind: Kind, write: &Write) -> Result<(), Failure> {
        let (namespace, name) = daemon::watch::key(write.object());
        let object = (kind, (namespace.clone(), name.clone()));
        let content = write.content_hash();
        if self.contests.lock().must_wait(&object, content, Instant::now()) {
            let fault =
                format!("another writer keeps changing {} {namespace}/{name}, so repairs are slowed", kind.name());
            return Err(Failure::Refused(Problem::new(Reason::Contested, fault, Remedy::ExemptObject)));
        }
        if let Write::Recreate(live, _) = write {
            self.delete(kind, live).await?;
        }
        let api = kind.api(&self.leader_client, &namespace);
        let written = match write {
            Write::Create(object) | Write::Recreate(_, object) => api.create(&post_params(), object).await,
            Write::Replace(object) => match api.replace(&name, &post_params(), object).await {
                Err(kube::Error::Api(status)) if status.code == 404 => return Err(Failure::Conflict),
                replaced => replaced,
            },
        };
        let written = written.map_err(|error| match self.address_problem(&error, write.object()) {
            Some(problem) => Failure::Refused(problem),
            None => refusal(error, kind, &namespace, &name),
        })?;
        if kind == Kind::Service {
            self.address_holds.lock().forget(&object.1);
        }
        // A write that the API server's defaults make void is no sign of another writer.
        if written.metadata.resource_version != write.object().metadata.resource_version {
            self.contests.lock().record(object, content, Instant::now());
        }
        self.wrote(kind, written);
        Ok(())
    }

    /// The problem, if the error is that a Service cannot have the addresses that it asks for.
    fn address_problem(&self, error: &kube::Error, service: &DynamicObject) -> Option<Problem> {
        let kube::Error::Api(status) = error else { return None };
        let cause = status.message.trim();
        let asked = service.data.pointer("/spec/clusterIPs")?.as_array()?;
        let addresses = parse_all(asked.iter().filter_map(|address| address.as_str()));
        let key = daemon::watch::key(service);
        let obstacle = if cause.contains("already allocated") {
            let holder = self.index.lock().taken_by_another(&addresses, &key);
            let held = || Obstacle::Held(self.address_holds.lock().record(key.clone(), Instant::now()));
            holder.map_or_else(held, Obstacle::Holder)
        } else if ["not in the valid range", "does not match the current range"].iter().any(|text| cause.contains(text))
        {
            Obstacle::OutOfRange
        } else {
            return None;
        };
        Some(address::problem(&format!("Service {}/{} cannot have its address back: {cause}", key.0, key.1), obstacle))
    }

    /// Takes in the API server's reply to a write.
    pub(crate) fn wrote(&self, kind: Kind, object: DynamicObject) {
        tracing::debug!(
            kind = kind.name(),
            namespace = object.metadata.namespace,
            name = object.metadata.name,
            "wrote"
        );
        self.metrics.writes.inc();
        self.index.lock().wrote(kind, object);
    }

    /// Deletes the object only if it is still as we saw it.
    pub(crate) async fn delete(&self, kind: Kind, live: &Live) -> Result<(), Failure> {
        let namespace = live.namespace();
        let name = live.name();
        let params = DeleteParams {
            preconditions: Some(Preconditions {
                uid: live.meta.uid.clone(),
                resource_version: live.meta.resource_version.clone(),
            }),
            propagation_policy: Some(PropagationPolicy::Background),
            ..DeleteParams::default()
        };
        unless_gone(kind.api(&self.leader_client, namespace).delete(name, &params).await)
            .map_err(|error| refusal(error, kind, namespace, name))?;
        self.metrics.writes.inc();
        // Watches of different kinds keep no order, and a half-seen clean-up would look like damage to repair.
        self.index.lock().deleted(kind, &live.meta);
        info!(kind = kind.name(), namespace, name, "deleted");
        Ok(())
    }
}
