//! Keeps the webhook's Secret and configuration in place.
//!
//! Any replica creates what is missing, because the leader may still run with admission off. Only the leader
//! changes what exists, so that two versions never fight.

use std::{convert::Infallible, sync::Arc, time::Instant};

use daemon::queue::{Next, Priority};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};

use super::{Webhook, configuration::configuration};
use crate::{
    index::Task,
    model::{
        certificates::{Certificates, trusted_by},
        flags::Feature,
        names,
        object::{Desired, Kind, Live, Write},
    },
    replica::{Replica, write::Failure},
};

impl Webhook {
    pub(crate) fn request_maintenance(&self) {
        self.maintenance.push((), Priority::Urgent);
    }

    pub(crate) async fn keep_registered(&self) -> Infallible {
        self.replica.await_lists().await;
        self.request_maintenance();
        self.maintenance.run(1, async |()| self.replica.measured(Task::Webhook, self.maintain()).await).await
    }

    async fn maintain(&self) -> Result<Next, Failure> {
        let replica = &self.replica;
        if !replica.index.lock().runs(Feature::Admission) {
            return Ok(Next::Idle);
        }
        let sync_target = &replica.sync_target.namespace;
        let now = Timestamp::now();
        let period = replica.flags.admission.certificate_rotation;
        let live = |kind, namespace: &str, name: &str| {
            replica.index.lock().owned(kind, namespace, name).map(|owned| owned.live.clone())
        };
        let crypto = |error: anyhow::Error| Failure::Unavailable(format!("cannot make a certificate: {error}"));

        let stored = || live(Kind::Secret, sync_target, names::WEBHOOK_SECRET);
        let secret = stored();
        let wanted = match secret.as_deref().and_then(Certificates::read) {
            Some(certificates) if certificates.age(now) < period || !replica.leads() => Ok(certificates),
            Some(certificates) => certificates.rotate(sync_target, now),
            None => Certificates::issue(sync_target, self.certificate.current(), now),
        };
        put(replica, &wanted.map_err(crypto)?.secret(sync_target), secret).await?;
        let Some(certificates) = stored().as_deref().and_then(Certificates::read) else { return Ok(Next::Idle) };

        let registered = || live(Kind::MutatingWebhookConfiguration, "", &names::webhook_configuration(sync_target));
        if let Some(configuration) = registered() {
            self.path.observe(&configuration, Instant::now());
        }
        let wanted =
            configuration(&replica.flags, &replica.sync_target, certificates.bundle(), registered().as_deref());
        put(replica, &wanted, registered()).await?;
        if registered().is_some_and(|configuration| certificates.current.is_in(&trusted_by(&configuration))) {
            self.certificate.set(&certificates.current).map_err(crypto)?;
        }
        let until_rotation = period.saturating_sub(certificates.age(now));
        Ok(if replica.leads() { Next::After(until_rotation, Priority::Urgent) } else { Next::Idle })
    }
}

async fn put(replica: &Replica, desired: &Desired, live: Option<Arc<Live>>) -> Result<(), Failure> {
    match desired.write(live.as_ref()) {
        // Created through apply, because RBAC can then limit us to this one name. A rival replica gets a conflict.
        Some(Write::Create(object)) => {
            let (namespace, name) = daemon::watch::key(&object);
            let api = desired.kind.api(&replica.client, &namespace);
            let created = api.patch(&name, &PatchParams::apply(&replica.flags.pod_name), &Patch::Apply(object)).await?;
            replica.wrote(desired.kind, created);
        }
        Some(write) if replica.leads() => replica.write(desired.kind, &write).await?,
        _ => {}
    }
    Ok(())
}
