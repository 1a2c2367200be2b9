//! The reasons that the condition `Ready` may be false.

use dns_gate::{Mode, WorkspaceDNSSpec, WorkspaceId, condition::READY};
use k8s_openapi::jiff::Timestamp;

use super::obstacles;
use crate::model::{
    backend::Endpoints,
    membership::Workspace,
    object::Kind,
    problem::{Problem, Reason, Remedy},
    snapshot::{Declared, Nameserver},
};

/// For a workspace that serves but is not yet ready: when it began to serve. kube-proxy gets some time from then.
pub(crate) fn serving_since(
    declared: &Declared,
    endpoints: &Endpoints,
    remembered: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    let was_ready = declared.condition(READY).is_some_and(|ready| ready.status == "True");
    (endpoints.serving && !was_ready).then(|| remembered.unwrap_or(now))
}

pub(super) fn unreadable(declared: &Declared) -> Option<Problem> {
    let cause = declared.unreadable.as_ref()?;
    let fault = format!(
        "this manager cannot read the WorkspaceDNS, so its nameserver stays as it is and new pods wait: {cause}"
    );
    Some(Problem::new(Reason::InvalidSetting, fault, Remedy::CorrectOrUpgrade))
}

/// For a workspace without namespaces. `label` is the one that would make a namespace a member.
pub(super) fn why_empty(workspace: &Workspace, spec: &WorkspaceDNSSpec, label: &str) -> Problem {
    let name = &workspace.name;
    let proper = WorkspaceId::of(name);
    if spec.workspace.is_some() && proper != workspace.id {
        let fault = format!("the ID of workspace {name:.300?} is {proper}");
        Problem::new(Reason::Misnamed, fault, Remedy::RenameResource)
    } else {
        let fault = format!("no namespace belongs to the workspace by its label {label}");
        Problem::new(Reason::NoNamespaces, fault, Remedy::CheckMarks)
    }
}

/// Why a query to the pinned address might not be answered. `is_proxied` says that kube-proxy has had its time.
pub(super) fn why_not_serving(nameserver: &Nameserver, refusals: &[Problem], is_proxied: bool) -> Option<Problem> {
    let Nameserver { addresses, endpoints, objects, wanted_mode, dedicated, .. } = nameserver;
    let has_its_address = !addresses.live.is_empty() && addresses.live == addresses.pinned;
    if has_its_address && endpoints.serving && objects.get(Kind::ConfigMap).is_some() {
        let fault = "waiting for kube-proxy to route to the nameserver";
        return (!is_proxied).then(|| Problem::new(Reason::Starting, fault, None));
    }
    if let Some(refusal) = refusals.first() {
        return Some(refusal.clone());
    }
    if let Some(problem) = nameserver.backend(*wanted_mode).and_then(obstacles::pod_problem) {
        return Some(problem);
    }
    let fault = match nameserver.seat() {
        Some(seat) if *wanted_mode == Mode::Pooled => {
            format!("waiting for the pods of Deployment {} to confirm the mapping", seat.pool)
        }
        _ => format!("waiting for a ready pod of Deployment {}", dedicated.name),
    };
    Some(Problem::new(Reason::Starting, fault, None))
}
