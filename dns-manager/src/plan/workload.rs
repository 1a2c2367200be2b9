//! The objects that run a back end's pods, be they one workspace's or a pool's.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::ServiceAccount,
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::json;

use super::{
    change::Changes,
    pod_template,
    rollout::{self, Version},
};
use crate::model::{
    backend::Backend,
    flags::{Flags, NameserverFlags},
    labels,
    object::{Desired, Kind},
    owner::Owner,
};

/// `kubectl rollout restart` sets this, and removing it would undo the restart.
const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";
/// kcp's pod has no lame-duck period: it closes its port while kube-proxy still sends it queries, and a resolver that
/// is refused twice gives up. So it leaves the Service once ours is ready, and is stopped only this much later.
const KCP_OVERLAP_SECONDS: i32 = 10;
const PROGRESS_DEADLINE_SECONDS: i32 = 120;

pub(super) fn keep(backend: &Backend, version: &Version, replicas: i32, flags: &Flags, changes: &mut Changes<'_>) {
    for object in access(backend) {
        changes.keep(&object);
    }
    changes.keep(&deployment(backend, version, replicas, flags));
    // With one replica, a budget would only block node drains.
    if replicas > 1 {
        changes.keep(&disruption_budget(backend));
    } else {
        changes.remove(Kind::PodDisruptionBudget);
    }
}

/// The pods keep their rights until they have stopped, since they read from the ConfigMap that they may.
pub(super) fn remove(backend: &Backend, changes: &mut Changes<'_>) {
    for kind in Kind::FOR_PODS.into_iter().rev() {
        if backend.pods.is_empty() || matches!(kind, Kind::Deployment | Kind::PodDisruptionBudget) {
            changes.remove(kind);
        }
    }
}

/// The ServiceAccount, and its right to read its own ConfigMap and no other. A pool's are picked by a label, which a
/// Role cannot name.
fn access(backend: &Backend) -> [Desired; 3] {
    let name = &backend.name;
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["configmaps".into()]),
        resource_names: matches!(backend.owner, Owner::Workspace(_)).then(|| vec![name.clone()]),
        verbs: ["get", "list", "watch"].map(String::from).into(),
        non_resource_urls: None,
    };
    let account = Subject {
        kind: "ServiceAccount".into(),
        name: name.clone(),
        namespace: Some(backend.namespace.clone()),
        api_group: None,
    };
    let role_ref = RoleRef { api_group: "rbac.authorization.k8s.io".into(), kind: "Role".into(), name: name.clone() };
    [
        backend.desired(&ServiceAccount::default()),
        backend.desired(&Role { rules: Some(vec![rule]), ..Role::default() }),
        backend.desired(&RoleBinding { role_ref, subjects: Some(vec![account]), ..RoleBinding::default() }),
    ]
}

pub(super) fn deployment(backend: &Backend, version: &Version, replicas: i32, flags: &Flags) -> Desired {
    let mut deployment = match version {
        Version::Current => deployment_of(backend, &flags.nameserver, 0),
        // The old pod stays until the new one has been ready this long, so a new one that soon crashes does no harm.
        Version::Upgrading => deployment_of(backend, &flags.nameserver, flags.rollout_soak_seconds.into())
            .label(labels::UPGRADING, "true"),
        Version::Previous(fleet) => deployment_of(backend, fleet, 0),
        Version::Frozen => frozen_deployment(backend),
    };
    deployment.body["spec"]["replicas"] = replicas.into();
    deployment
}

fn deployment_of(backend: &Backend, fleet: &NameserverFlags, soak_seconds: i32) -> Desired {
    let name = &backend.name;
    let revision = rollout::revision_for(&backend.owner, fleet);
    let mut template = match &backend.owner {
        Owner::Pool(pool) => pod_template::of_pool(*pool, fleet),
        Owner::Workspace(id) => pod_template::of_workspace(name, id.as_str(), fleet),
    };
    let live = backend.deployment.as_ref().map(|deployment| &deployment.live);
    let mut annotations: BTreeMap<String, String> =
        live.and_then(|live| live.field("/spec/template/metadata/annotations")).unwrap_or_default();
    annotations.retain(|key, _| key == RESTARTED);
    // A crash is blamed on the revision that its pod names.
    annotations.insert(labels::REVISION.into(), revision.clone());
    template.metadata.get_or_insert_default().annotations = Some(annotations);

    let has_kcp_pod = backend.pods.iter().any(|pod| pod.is_kcps);
    let min_ready = if has_kcp_pod { KCP_OVERLAP_SECONDS.max(soak_seconds) } else { soak_seconds };
    let surge =
        RollingUpdateDeployment { max_surge: Some(IntOrString::Int(1)), max_unavailable: Some(IntOrString::Int(0)) };
    let spec = DeploymentSpec {
        replicas: None,
        selector: pod_template::selector(name),
        strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(surge) }),
        min_ready_seconds: Some(min_ready).filter(|seconds| *seconds > 0),
        progress_deadline_seconds: Some(PROGRESS_DEADLINE_SECONDS + soak_seconds),
        revision_history_limit: Some(1),
        template,
        paused: None,
    };
    backend
        .desired(&Deployment { spec: Some(spec), ..Deployment::default() })
        .annotate(labels::SETTINGS, json!(fleet).to_string())
        .annotate(labels::REVISION, revision)
}

/// The Deployment as it is.
fn frozen_deployment(backend: &Backend) -> Desired {
    let live = backend.deployment.as_ref().map(|deployment| &deployment.live);
    let mut desired = backend.desired(&Deployment::default());
    // This stays JSON, since our types would drop a field that is newer than they are, and so restart the pods.
    desired.body["spec"] = live.and_then(|live| live.field("/spec")).unwrap_or_default();
    let recorded = |key| live?.annotation(key);
    desired
        .annotate_some(labels::SETTINGS, recorded(labels::SETTINGS))
        .annotate_some(labels::REVISION, recorded(labels::REVISION))
}

fn disruption_budget(backend: &Backend) -> Desired {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(1)),
        min_available: None,
        selector: Some(pod_template::selector(&backend.name)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
    };
    backend.desired(&PodDisruptionBudget { spec: Some(spec), ..PodDisruptionBudget::default() })
}
