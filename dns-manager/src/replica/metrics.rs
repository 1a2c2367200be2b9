//! Prometheus metrics.

use daemon::metrics::register;
use dns_gate::condition::{MAPPING_CURRENT, READY, UP_TO_DATE};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::workspace_metrics::WorkspaceMetrics;
use crate::{
    index::Index,
    model::{
        pod_dns::Asks,
        problem::{Reason, is_alarming},
        snapshot::Admission,
    },
};

type By<M> = Family<[(&'static str, &'static str); 1], M>;

pub(crate) struct Metrics {
    registry: Registry,
    leader: Gauge,
    workspaces: By<Gauge>,
    rollout: By<Gauge>,
    behind: Gauge,
    gated_pods: Gauge,
    unserved_pods: By<Gauge>,
    webhook_missing: Gauge,
    queued_tasks: Gauge,
    by_workspace: WorkspaceMetrics,
    pub(crate) time_to_ready: Histogram,
    pub(crate) reconcile_seconds: Histogram,
    pub(crate) reconcile_errors: Counter,
    pub(crate) writes: Counter,
    pub(crate) admissions: By<Counter>,
    pub(crate) admission_seconds: Histogram,
    pub(crate) admissions_waiting: Gauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("workspacedns_manager");
        let r = &mut registry;
        Self {
            leader: register(r, "leader", "Whether this replica leads", Gauge::default()),
            workspaces: register(r, "workspaces", "Workspaces, by state", By::default()),
            rollout: register(r, "rollout_workspaces", "Workspaces, by their place in the rollout", By::default()),
            gated_pods: register(r, "gated_pods", "Pods that wait behind the scheduling gate", Gauge::default()),
            behind: register(
                r,
                "workspaces_behind",
                "Workspaces with a pod that does not follow the mapping",
                Gauge::default(),
            ),
            unserved_pods: register(
                r,
                "unserved_pods",
                "Members' pods that do not ask their nameserver",
                By::default(),
            ),
            webhook_missing: register(r, "webhook_missing", "Whether admission is wanted and off", Gauge::default()),
            queued_tasks: register(
                r,
                "queued_tasks",
                "Tasks that wait for one of the leader's workers",
                Gauge::default(),
            ),
            time_to_ready: register(
                r,
                "time_to_ready_seconds",
                "Time that a workspace spent not ready",
                Histogram::new(exponential_buckets(1.0, 2.0, 10)),
            ),
            reconcile_seconds: register(
                r,
                "reconcile_duration_seconds",
                "Time that one pass took",
                Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            ),
            reconcile_errors: register(
                r,
                "reconcile_errors",
                "Passes that failed, or had a write refused",
                Counter::default(),
            ),
            writes: register(r, "writes", "Objects created, replaced or deleted", Counter::default()),
            admissions: register(r, "admissions", "Pods seen by the webhook, by result", By::default()),
            admissions_waiting: register(r, "admissions_waiting", "Pods in admission now", Gauge::default()),
            admission_seconds: register(
                r,
                "admission_duration_seconds",
                "Time that the webhook took for a pod",
                Histogram::new(exponential_buckets(0.0005, 4.0, 9)),
            ),
            by_workspace: WorkspaceMetrics::new(r),
            registry,
        }
    }

    /// Brings the gauges up to date. They come from the statuses, so every replica shows the same.
    pub(crate) fn refresh(&self, index: &Index, leads: bool, queued: usize) -> &Registry {
        let mut states = Vec::new();
        let mut places = Vec::new();
        for resource in index.resources() {
            let alarmed = resource.status.iter().flat_map(|status| &status.conditions).any(is_alarming);
            states.push(match resource.condition(READY) {
                Some(ready) if ready.status == "True" && alarmed => "degraded",
                Some(ready) if ready.status == "True" => "ready",
                Some(ready) if Reason::of(ready) == Some(Reason::NoNamespaces) => "empty",
                _ => "not_ready",
            });
            places.extend(resource.condition(UP_TO_DATE).map(Reason::of));
        }
        for state in ["ready", "degraded", "not_ready", "empty"] {
            self.workspaces
                .get_or_create(&[("state", state)])
                .set(states.iter().filter(|found| **found == state).count() as i64);
        }
        for (state, reason) in [
            ("current", None),
            ("waiting", Some(Reason::Waiting)),
            ("rolling_out", Some(Reason::RollingOut)),
            ("moving", Some(Reason::Moving)),
            ("stalled", Some(Reason::Stalled)),
        ] {
            self.rollout
                .get_or_create(&[("state", state)])
                .set(places.iter().filter(|found| **found == reason).count() as i64);
        }
        let freshness = index.resources().filter_map(|resource| resource.condition(MAPPING_CURRENT));
        self.behind.set(freshness.filter(|condition| Reason::of(condition) == Some(Reason::Behind)).count() as i64);
        let unserved = index.unserved_pods();
        for (cause, asks) in [
            ("not_admitted", Asks::TheHost),
            ("host_address", Asks::TheHostByAddress),
            ("stale_address", Asks::AStaleAddress),
        ] {
            let pods = unserved.iter().filter(|found| **found == asks).count();
            self.unserved_pods.get_or_create(&[("cause", cause)]).set(pods as i64);
        }
        self.webhook_missing.set(matches!(index.admission(), Admission::Retired | Admission::Missing).into());
        // A rate misses the first request of a kind unless its series starts at 0.
        for result in ["patched", "gated", "unchanged", "denied", "malformed"] {
            drop(self.admissions.get_or_create(&[("result", result)]));
        }
        self.by_workspace.refresh(index);
        self.queued_tasks.set(queued as i64);
        self.leader.set(leads.into());
        self.gated_pods.set(index.gated_count() as i64);
        &self.registry
    }
}
