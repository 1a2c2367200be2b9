//! Leader election through a Lease. A leader that cannot renew it stops before it can pass to another.
//!
//! Every write is made under the Lease's resourceVersion, and every duration is measured on this process's own clock.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::warn;

/// How long the others wait for a silent holder. A failover must finish while a pod can still wait in admission.
const DURATION_SECONDS: u16 = 10;
/// How long a renewal lets its sender lead. The rest of the duration is for the requests that it has in flight.
const TRUSTED_FOR: Duration = Duration::from_secs(7);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Short enough that a renewal on a dead connection leaves time for another.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// Whether this process leads.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    /// Reads the clock, so that a process that was frozen knows at once that it has lost the lease.
    pub fn holds(&self) -> bool {
        self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Instant> {
        self.0.borrow().filter(|deadline| Instant::now() < *deadline)
    }

    /// Waits until this process leads.
    pub async fn gained(&self) {
        if self.0.clone().wait_for(|deadline| deadline.is_some_and(|deadline| Instant::now() < deadline)).await.is_err()
        {
            std::future::pending().await
        }
    }

    /// Waits until it no longer does.
    pub async fn lost(&self) {
        let mut changes = self.0.clone();
        changes.mark_unchanged();
        while let Some(deadline) = self.deadline() {
            if !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// One process's part in an election.
pub struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// When this process last tried to take the lease. Two processes may have one name, but not one microsecond too.
    acquired: Option<MicroTime>,
    deadline: watch::Sender<Option<Instant>>,
    /// The Lease as last read, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    /// A candidate for the Lease `name`. It needs the rights to create, get and patch it.
    pub fn new(client: Client, namespace: &str, name: &str, identity: &str) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            name: name.into(),
            identity: identity.into(),
            acquired: None,
            deadline: watch::Sender::new(None),
            seen: None,
        }
    }

    /// A handle that follows this candidate.
    pub fn leadership(&self) -> Leadership {
        Leadership(self.deadline.subscribe())
    }

    /// Takes the lease when it is free, and keeps renewing it.
    pub async fn campaign(&mut self) -> Infallible {
        let mut failing = false;
        loop {
            // The others count from when they see the renewal, which is no earlier than this.
            let start = Instant::now();
            let result = timeout(ATTEMPT_TIMEOUT, self.attempt()).await.unwrap_or_else(|late| Err(late.into()));
            match &result {
                Ok(leads) => _ = self.deadline.send_replace(leads.then(|| start + TRUSTED_FOR)),
                Err(_) if failing => {}
                Err(error) => warn!(error = crate::process::one_line(error.as_ref()), "cannot read or write the lease"),
            }
            failing = result.is_err();
            // A slow renewal is followed by the next at once, or that one would come too late.
            sleep_until(if matches!(result, Ok(true)) {
                start + RENEW_INTERVAL
            } else {
                Instant::now() + RETRY_INTERVAL
            })
            .await;
        }
    }

    /// Returns whether the lease is ours.
    async fn attempt(&mut self) -> anyhow::Result<bool> {
        let Some(lease) = self.api.get_opt(&self.name).await? else {
            // Its holder may not know yet that it was deleted, so it comes back as it was last seen.
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            let spec = self.seen.take().map(|(spec, _)| spec);
            self.api.create(&PostParams::default(), &Lease { metadata, spec }).await?;
            return Ok(false);
        };
        let spec = lease.spec.unwrap_or_default();
        let since = self.seen.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, since)| since);
        let now = Timestamp::from_microsecond(Timestamp::now().as_microsecond())?;
        let claim = claim(&spec, self.holds(&spec), since.elapsed(), &self.identity, now);
        self.seen = Some((spec, since));
        let Some(claim) = claim else { return Ok(false) };
        // This comes before the write, whose reply may be lost.
        self.acquired.clone_from(&claim.acquire_time);
        match self.write(&lease.metadata, json!(claim)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            written => Ok(written.map(|()| true)?),
        }
    }

    fn holds(&self, lease: &LeaseSpec) -> bool {
        let has_our_name = lease.holder_identity.as_ref() == Some(&self.identity);
        has_our_name && self.acquired.is_some() && lease.acquire_time == self.acquired
    }

    async fn write(&self, read: &ObjectMeta, spec: serde_json::Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.resource_version}, "spec": spec});
        self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    /// Stops leading, and frees the lease so that the next leader need not wait. If that fails, it runs out.
    pub async fn resign(self) {
        self.deadline.send_replace(None);
        let free = async {
            let lease = self.api.get(&self.name).await?;
            if !lease.spec.is_some_and(|spec| self.holds(&spec)) {
                return Ok(());
            }
            let empty =
                json!({"holderIdentity": null, "acquireTime": null, "renewTime": null, "leaseDurationSeconds": null});
            self.write(&lease.metadata, empty).await
        };
        let _ = timeout(ATTEMPT_TIMEOUT, free).await;
    }
}

/// What to write to take or renew a lease that has been `unchanged_for` a time. `None` while it is another's.
fn claim(
    lease: &LeaseSpec,
    is_ours: bool,
    unchanged_for: Duration,
    identity: &str,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let renewed = LeaseSpec {
        renew_time: Some(MicroTime(now)),
        lease_duration_seconds: Some(DURATION_SECONDS.into()),
        ..lease.clone()
    };
    let duration = lease.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
    match lease.holder_identity.as_deref().unwrap_or_default() {
        _ if is_ours => Some(renewed),
        holder if !holder.is_empty() && unchanged_for.as_secs() < duration.unwrap_or(DURATION_SECONDS.into()) => None,
        _ => Some(LeaseSpec {
            holder_identity: Some(identity.into()),
            acquire_time: Some(MicroTime(now)),
            lease_transitions: Some(lease.lease_transitions.unwrap_or(0).saturating_add(1)),
            ..renewed
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_is_taken_only_after_it_was_seen_unchanged_for_its_duration_whatever_its_times_say() {
        let long_ago = "2001-01-01T00:00:00.000000Z";
        for (holder, is_ours, seconds, transitions) in [
            ("me", true, 0, Some(3)),
            ("me", false, 0, None),
            ("", false, 0, Some(4)),
            ("other", false, 0, None),
            ("other", false, 14, None),
            ("other", false, 15, Some(4)),
        ] {
            let lease = json!({
                "holderIdentity": holder, "renewTime": long_ago, "leaseDurationSeconds": 15, "leaseTransitions": 3,
            });
            let lease = serde_json::from_value(lease).unwrap();
            let claim = claim(&lease, is_ours, Duration::from_secs(seconds), "me", Timestamp::now());
            assert!(claim.iter().all(|claim| claim.holder_identity.as_deref() == Some("me")));
            assert_eq!(claim.and_then(|claim| claim.lease_transitions), transitions, "{holder} after {seconds} s");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn leadership_ends_by_the_clock_alone_and_before_the_lease_does() {
        let start = Instant::now();
        let (sender, receiver) = watch::channel(Some(Instant::now() + TRUSTED_FOR));
        let leadership = Leadership(receiver);
        assert!(leadership.holds());
        leadership.lost().await;
        assert!(!leadership.holds() && start.elapsed() == TRUSTED_FOR);
        assert!(start.elapsed().as_secs() < DURATION_SECONDS.into());
        drop(sender);
    }
}
