//! What the manager reads from pods, and keeps of those in the sync-target namespace.

use std::net::IpAddr;

use k8s_openapi::{
    api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodSpec},
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;

use super::{
    kcp, labels,
    pool::Pool,
    problem::{Problem, Reason, Remedy},
    server::ServerArguments,
};

/// A field selector for the pods that may still look up a name.
pub(crate) const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// After this long without another, the kubelet too forgets a crash.
const CRASH_MEMORY: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Crash {
    pub(crate) at: Timestamp,
    pub(crate) problem: Problem,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodRow {
    pub(crate) name: String,
    pub(crate) address: Option<IpAddr>,
    pub(crate) terminating: bool,
    /// This is kept after the pod has turned ready again.
    pub(crate) last_crash: Option<Crash>,
    /// The `app` label, which for a nameserver is its objects' name.
    pub(crate) app: Option<String>,
    pub(crate) pool: Option<Pool>,
    pub(crate) arguments: ServerArguments,
    /// The revision of the fleet's settings that it was made from.
    pub(crate) revision: Option<String>,
    /// Whether its container is kcp's.
    pub(crate) is_kcps: bool,
    pub(crate) ready: bool,
    /// Why it is not ready, once there is a reason.
    pub(crate) problem: Option<Problem>,
    /// For a manager: the features that `retire` told it to stop.
    pub(crate) retired: String,
}

impl PodRow {
    /// Whether it is not ready yet, and nothing is known to stand in its way.
    pub(crate) fn is_starting(&self) -> bool {
        let is_hindered = self.problem.as_ref().is_some_and(|problem| problem.reason != Reason::Starting);
        !self.ready && !self.terminating && !is_hindered
    }

    pub(crate) fn has_crashed_lately(&self, now: Timestamp) -> bool {
        self.last_crash.as_ref().is_some_and(|crash| now.duration_since(crash.at) < CRASH_MEMORY)
    }
}

impl From<Pod> for PodRow {
    fn from(pod: Pod) -> Self {
        Self {
            name: pod.name_any(),
            address: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            last_crash: last_crash(&pod),
            app: pod.labels().get("app").cloned(),
            pool: pool_of(&pod),
            arguments: ServerArguments::of_pod(pod.spec.as_ref()),
            revision: pod.annotations().get(labels::REVISION).cloned(),
            is_kcps: pod.spec.as_ref().is_some_and(kcp::is_kcps),
            ready: is_ready(&pod),
            problem: problem(&pod),
            retired: pod.annotations().get(labels::RETIRED).cloned().unwrap_or_default(),
        }
    }
}

/// The nameservers that a pod names itself.
pub(crate) fn nameservers(pod: &PodSpec) -> &[String] {
    pod.dns_config.as_ref().and_then(|config| config.nameservers.as_deref()).unwrap_or_default()
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|found| found.type_ == "Ready" && found.status == "True")
}

/// The kubelet alternates between reasons for one fault. These texts do not, so the status does not churn.
pub(crate) fn problem(pod: &Pod) -> Option<Problem> {
    let status = pod
        .status
        .as_ref()
        .filter(|status| pod.metadata.deletion_timestamp.is_none() && status.phase.as_deref() != Some("Failed"))?;
    let problem = |reason, fault: &str, remedy: Option<Remedy>| {
        Some(Problem::new(reason, format!("pod {} {fault}", pod.name_any()), remedy))
    };
    let Some(container) = status.container_statuses.iter().flatten().next() else {
        let unscheduled = status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
        let cause = unscheduled.message.as_deref().unwrap_or_default();
        return problem(Reason::Unschedulable, &format!("fits no node: {cause}"), None);
    };
    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
    match (waiting.and_then(|waiting| waiting.reason.as_deref()), last_exit(container)) {
        _ if container.ready => None,
        (Some(reason), _) if reason.contains("Image") => {
            let fault = format!("cannot pull image {}", container.image);
            problem(Reason::ImagePullFailed, &fault, Some(Remedy::CorrectImage))
        }
        (Some(reason), _) if reason.starts_with("CreateContainer") => {
            let cause = waiting?.message.as_deref().unwrap_or(reason);
            problem(Reason::CannotStart, &format!("cannot start: {cause}"), None)
        }
        (_, Some(exit)) => Some(crashing(pod, exit)),
        (None, None) => problem(Reason::Starting, "runs but is not ready", Some(Remedy::RunDoctor)),
        _ => None,
    }
}

fn pool_of(pod: &Pod) -> Option<Pool> {
    Pool::named(pod.labels().get("app")?)
}

fn last_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    [&container.state, &container.last_state].into_iter().find_map(|state| state.as_ref()?.terminated.as_ref())
}

fn crashing(pod: &Pod, exit: &ContainerStateTerminated) -> Problem {
    let log = || exit.message.iter().flat_map(|log| log.lines());
    // Tenants get this text in Events, and the last line that a pool's pod logged may be about another workspace.
    let last_logged = if pool_of(pod).is_some() { None } else { log().last() };
    let last_line = log().find(|line| line.starts_with("error")).or(last_logged).or(exit.reason.as_deref());
    let name = pod.name_any();
    let code = exit.exit_code;
    let fault = format!("pod {name} exits with code {code}: {}", last_line.unwrap_or_default());
    Problem::new(Reason::Crashing, fault, None)
}

/// An eviction is no crash, and neither is a node's restart, after which the runtime knows no reason.
fn last_crash(pod: &Pod) -> Option<Crash> {
    let status = pod.status.as_ref()?;
    if pod.metadata.deletion_timestamp.is_some() || status.phase.as_deref() != Some("Running") {
        return None;
    }
    let container = status.container_statuses.as_ref()?.first()?;
    match last_exit(container) {
        Some(exit) if exit.reason.as_deref() == Some("Unknown") => None,
        Some(exit) => Some(Crash { at: exit.finished_at.as_ref()?.0, problem: crashing(pod, exit) }),
        None if container.restart_count == 0 => None,
        // The kubelet forgets an exit when it removes the container.
        None => {
            let running = container.state.as_ref()?.running.as_ref()?;
            let problem =
                Problem::new(Reason::Crashing, format!("pod {} exits and is started again", pod.name_any()), None);
            Some(Crash { at: running.started_at.as_ref()?.0, problem })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_last_line_of_a_pools_pod_is_quoted_only_if_it_is_its_fatal_error() {
        for (app, log, expected) in [
            ("nameserver-a", "a query", "a query"),
            ("pool-0", "another workspace's query", "OOMKilled"),
            ("pool-0", "error: a bad flag\nusage", "error: a bad flag"),
        ] {
            let pod = from_value(json!({"metadata": {"name": "p", "labels": {"app": app}}})).unwrap();
            let exit = from_value(json!({"exitCode": 1, "reason": "OOMKilled", "message": log})).unwrap();
            assert_eq!(crashing(&pod, &exit).message(), format!("pod p exits with code 1: {expected}"));
        }
    }
}
