//! The series that name a workspace. A healthy workspace has one, and the others exist only while they are above 0.

use daemon::metrics::register;
use dns_gate::condition::READY;
use kube::ResourceExt;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{index::Index, model::problem::Reason};

/// The first label is the workspace's ID. No value is a tenant's own text.
type ByWorkspace = Family<Vec<(&'static str, String)>, Gauge>;

pub(super) struct WorkspaceMetrics {
    info: ByWorkspace,
    problems: ByWorkspace,
    gated_pods: ByWorkspace,
}

impl WorkspaceMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let mut add = |name, help| register(registry, name, help, ByWorkspace::default());
        Self {
            info: add("workspace_info", "Each workspace, with its pool and its base"),
            problems: add("workspace_problem", "Each condition of a workspace that is not true"),
            gated_pods: add("workspace_gated_pods", "A workspace's pods that wait behind the scheduling gate"),
        }
    }

    pub(super) fn refresh(&self, index: &Index) {
        [&self.info, &self.problems, &self.gated_pods].into_iter().for_each(Family::clear);
        for resource in index.resources() {
            let workspace = ("workspace", resource.name_any());
            let status = resource.status.as_ref();
            let (pool, base) = status.map(|status| (status.pool.clone(), status.base.clone())).unwrap_or_default();
            self.info
                .get_or_create(&vec![
                    workspace.clone(),
                    ("pool", pool.unwrap_or_default()),
                    ("base", base.unwrap_or_default()),
                ])
                .set(1);

            let problem = |condition: &str, reason: Reason| {
                let labels = vec![workspace.clone(), ("condition", condition.into()), ("reason", reason.to_string())];
                self.problems.get_or_create(&labels).set(1);
            };
            if status.is_none() {
                problem(READY, Reason::NotReconciled);
            }
            for condition in status.iter().flat_map(|status| &status.conditions).filter(|found| found.status != "True")
            {
                problem(&condition.type_, Reason::of(condition).unwrap_or(Reason::NotReconciled));
            }
        }
        for workspace in index.workspaces_of_gated_pods() {
            self.gated_pods
                .get_or_create(&vec![("workspace", workspace.map(|id| id.to_string()).unwrap_or_default())])
                .inc();
        }
    }
}
