//! What the manager keeps of the pods in its own namespace.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::table::Row;
use crate::{
    kcp, labels,
    plan::{Problem, server_args::ServerArgs},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodRow {
    /// The `app` label, which for a nameserver is its objects' name.
    pub(crate) app: Option<String>,
    pub(crate) args: ServerArgs,
    /// Whether its container is kcp's.
    pub(crate) is_kcps: bool,
    pub(crate) ready: bool,
    /// Why it is not ready, once there is a reason.
    pub(crate) problem: Option<Problem>,
    /// For a manager: the features that `retire` told it to stop.
    pub(crate) retired: String,
}

impl From<Pod> for PodRow {
    fn from(pod: Pod) -> Self {
        let container = pod.spec.as_ref().and_then(|spec| spec.containers.first());
        Self {
            app: pod.labels().get("app").cloned(),
            args: ServerArgs::of_pod(pod.spec.as_ref()),
            is_kcps: container.is_some_and(|container| container.name == kcp::CONTAINER),
            ready: is_ready(&pod),
            problem: problem(&pod),
            retired: pod.annotations().get(labels::RETIRED).cloned().unwrap_or_default(),
        }
    }
}

impl Row for PodRow {
    fn groups(&self) -> Vec<String> {
        Vec::from_iter(self.app.clone())
    }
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
    let problem = |reason, text: String| Some(Problem::new(reason, format!("pod {} {text}", pod.name_any())));
    let Some(container) = status.container_statuses.iter().flatten().next() else {
        let unscheduled = status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.reason.as_deref() == Some("Unschedulable"))?;
        return problem(
            "Unschedulable",
            format!("fits no node: {}", unscheduled.message.as_deref().unwrap_or_default()),
        );
    };
    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
    let crash =
        [&container.state, &container.last_state].into_iter().find_map(|state| state.as_ref()?.terminated.as_ref());
    match (waiting.and_then(|waiting| waiting.reason.as_deref()), crash) {
        _ if container.ready => None,
        (Some(reason), _) if reason.contains("Image") => {
            let image = &container.image;
            problem("ImagePullFailed", format!("cannot pull image {image}; correct the image or the pull secrets"))
        }
        (Some(reason), _) if reason.starts_with("CreateContainer") => {
            problem("CannotStart", format!("cannot start: {}", waiting?.message.as_deref().unwrap_or(reason)))
        }
        (_, Some(crash)) => {
            let log = || crash.message.iter().flat_map(|log| log.lines());
            let last_words = log().find(|line| line.starts_with("error")).or(log().last()).or(crash.reason.as_deref());
            problem("Crashing", format!("exits with code {}: {}", crash.exit_code, last_words.unwrap_or_default()))
        }
        (None, None) => {
            let needs = "it needs its ConfigMap and a reply from the host's DNS, and `dns-manager doctor` says which";
            problem(Problem::STARTING, format!("runs but is not ready; {needs}"))
        }
        _ => None,
    }
}
