//! One pass over one workspace: its objects, its isolation policies, then its status.

use std::collections::HashSet;

use daemon::queue::Next;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Manager, write::Failure};
use crate::{
    WorkspaceId,
    index::{Task, snapshot::Snapshot},
    labels,
    object::{Desired, Kind, Live},
    plan::{Problem, isolation, mapping, nameserver, nameserver_policy, rollout::Version, status::Outcome},
};

impl Outcome {
    /// A refusal goes into the status and the pass goes on. Any other failure ends the pass.
    fn note<T>(&mut self, result: Result<T, Failure>) -> Result<(), Failure> {
        match result {
            Err(Failure::Refused(problem)) => self.refusals.push(problem),
            result => drop(result?),
        }
        Ok(())
    }
}

fn name_taken(kind: Kind, namespace: &str, name: &str) -> Problem {
    Problem::new(
        "NameTaken",
        format!("{} {namespace}/{name} exists but is not dns-manager's; delete or rename it", kind.name()),
    )
}

impl Manager {
    fn snapshot(&self, id: &WorkspaceId) -> Snapshot {
        self.index.lock().snapshot(id)
    }

    pub(super) async fn reconcile(&self, id: &WorkspaceId) -> Result<Next, Failure> {
        let snapshot = self.snapshot(id);
        let object_name = snapshot.workspace.object_name.clone();
        let result = self.pass(snapshot).await;
        let mut rollout = self.rollout.lock();
        if result.as_ref().is_err_and(|failure| !matches!(failure, Failure::Stale)) {
            rollout.withdraw(id);
        }
        let next_in_line = rollout.release(&object_name, self.index.lock().rolling());
        self.leader_tasks.extend(next_in_line.into_iter().map(Task::Workspace));
        result
    }

    async fn pass(&self, mut snapshot: Snapshot) -> Result<Next, Failure> {
        let (id, now) = (snapshot.workspace.id.clone(), Timestamp::now());
        let mut outcome = Outcome::default();
        let mut recheck = None;
        if let Some(since) = nameserver::empty_since(&snapshot, now) {
            recheck = self.wind_down(&snapshot, since, now).await?;
        } else if snapshot.resource.is_none() {
            self.create_resource(&snapshot).await?;
            snapshot = self.snapshot(&id);
        }

        let strangers = snapshot.objects.keys().filter(|kind| snapshot.object(**kind).is_none());
        outcome.refusals =
            strangers.map(|kind| name_taken(*kind, &self.home.namespace, &snapshot.workspace.object_name)).collect();
        // A nameserver that exists is kept up around a stranger's object. A new one is not started beside it.
        let may_build = outcome.refusals.is_empty() || snapshot.object(Kind::ConfigMap).is_some();
        if may_build && (recheck.is_some() || !snapshot.members.is_empty()) {
            self.converge_nameserver(&mut snapshot, &mut outcome, now).await?;
        } else {
            self.rollout.lock().withdraw(&id);
        }
        self.converge_isolation(&snapshot, &mut outcome).await?;

        let snapshot = self.snapshot(&id);
        let delay = self.proxy_delay(&snapshot);
        outcome.proxied = delay.is_none();
        self.write_status(&snapshot, &outcome, now).await?;
        Ok(match delay.into_iter().chain(recheck).min() {
            Some(delay) if outcome.refusals.is_empty() || !outcome.proxied => Next::After(delay),
            _ if outcome.refusals.is_empty() => Next::Idle,
            _ => {
                self.metrics.reconcile_errors.inc();
                Next::Retry
            }
        })
    }

    /// If this fails, as it does without the CRD, the workspace's objects keep the settings that they have.
    async fn create_resource(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let (id, name) = (snapshot.workspace.id.as_str(), snapshot.workspace.name.as_str());
        let body = json!({"spec": {"workspace": (name != id).then_some(name)}});
        let created = self.converge(&Desired::new(Kind::WorkspaceDNS, &self.home.namespace, id, body), None).await;
        if let (Err(Failure::Refused(problem)), Some(member)) = (&created, snapshot.members.first()) {
            self.warn_namespace(member.host(), problem).await?;
        }
        created.map(drop)
    }

    async fn converge_nameserver(
        &self,
        snapshot: &mut Snapshot,
        outcome: &mut Outcome,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let service = if snapshot.may_write(Kind::Service) {
            self.converge(&nameserver::service(snapshot), snapshot.live(Kind::Service)).await
        } else {
            Ok(false)
        };
        if matches!(service, Ok(true)) {
            // The ConfigMap records the address that the Service was just given.
            *snapshot = self.snapshot(&snapshot.workspace.id);
        }
        outcome.note(service)?;

        let (data, problems) = mapping::desired(snapshot);
        outcome.mapping = problems;
        let version = self.rollout.lock().version(snapshot, self.index.lock().rolling());
        outcome.waits_for_turn = !matches!(version, Version::Current);
        let budget = nameserver::disruption_budget(snapshot);
        if let (None, Some(live)) = (&budget, snapshot.live(Kind::PodDisruptionBudget)) {
            outcome.note(self.delete(Kind::PodDisruptionBudget, live).await)?;
        }
        let pods = [nameserver_policy::policy(snapshot), nameserver::deployment(snapshot, &version)];
        let objects = [nameserver::configmap(snapshot, &data, now)]
            .into_iter()
            .chain(nameserver::access(snapshot))
            .chain(pods)
            .chain(budget);
        for desired in objects.filter(|desired| snapshot.may_write(desired.kind)) {
            // A stranger's object that appeared just now makes the create fail, and the next pass reports it.
            outcome.note(self.converge(&desired, snapshot.live(desired.kind)).await)?;
        }
        Ok(())
    }

    async fn converge_isolation(&self, snapshot: &Snapshot, outcome: &mut Outcome) -> Result<(), Failure> {
        let is_another_managers =
            |policy: &Live| policy.label(labels::MANAGER).is_some_and(|manager| manager != self.home.namespace);
        let mut wanted = HashSet::new();
        if let Some(body) = isolation::body(snapshot) {
            for member in &snapshot.members {
                wanted.insert(member.host());
                match &member.isolation_policy {
                    // A namespace that is being deleted takes no new objects.
                    None if member.seniority.terminating => {}
                    Some(policy) if !policy.ours || is_another_managers(&policy.live) => {
                        outcome.refusals.push(name_taken(Kind::NetworkPolicy, member.host(), isolation::NAME));
                    }
                    policy => {
                        let desired = isolation::policy(snapshot, member.host(), &body);
                        outcome.note(self.converge(&desired, policy.as_ref().map(|policy| &*policy.live)).await)?;
                    }
                }
            }
        }
        for policy in snapshot
            .isolation_policies
            .iter()
            .filter(|policy| !wanted.contains(policy.meta.namespace.as_deref().unwrap_or_default()))
        {
            outcome.note(self.delete(Kind::NetworkPolicy, policy).await)?;
        }
        Ok(())
    }
}
