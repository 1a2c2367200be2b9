//! Why a back end's pods are missing or not ready, as their own status and their Deployment's tell.

use k8s_openapi::api::apps::v1::DeploymentCondition;

use crate::model::{
    backend::Backend,
    problem::{Problem, Reason, Remedy},
};

pub(super) fn latest_crash(backend: &Backend) -> Option<&Problem> {
    let crashes = backend.pods.iter().filter_map(|pod| pod.last_crash.as_ref());
    crashes.max_by_key(|crash| crash.at).map(|crash| &crash.problem)
}

/// Why new pods do not turn ready, if it is more than that they are starting.
pub(super) fn obstacle(backend: &Backend) -> Option<Problem> {
    if let Some(problem) = pod_problem(backend)
        && problem.reason != Reason::Starting
    {
        return Some(problem);
    }
    let overdue = deployment_condition(backend, "ProgressDeadlineExceeded")?;
    Some(Problem::new(Reason::Stalled, overdue, None))
}

/// Why pods are missing or not ready. A fault comes before a pod that is only starting.
pub(super) fn pod_problem(backend: &Backend) -> Option<Problem> {
    if let Some(message) = deployment_condition(backend, "FailedCreate") {
        // The message starts with a pod's name, which is new at each attempt.
        let cause = message.split_once("forbidden: ").map_or(message.as_str(), |(_, cause)| cause);
        let fault = format!("Deployment {} cannot create pods: {cause}", backend.name);
        return Some(Problem::new(Reason::PodsRefused, fault, Remedy::AllowPods));
    }
    let problems = backend.pods.iter().filter_map(|pod| pod.problem.clone());
    problems.min_by_key(|problem| problem.reason == Reason::Starting)
}

/// The message of the Deployment's condition that has this reason.
fn deployment_condition(backend: &Backend, reason: &str) -> Option<String> {
    let conditions: Vec<DeploymentCondition> = backend.deployment.as_ref()?.live.field("/status/conditions")?;
    conditions.into_iter().find(|condition| condition.reason.as_deref() == Some(reason))?.message
}
