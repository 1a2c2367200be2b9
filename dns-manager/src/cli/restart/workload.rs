//! A controller of pods, and the way in which it can replace them without exceeding a disruption budget.

use std::fmt;

use daemon::network_policy::{Labels, selects};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
        core::v1::ReplicationController,
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta},
};
use serde_json::Value;

/// The controllers that are sure to create a pod again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(clippy::enum_variant_names, reason = "a variant's name is the kind's")]
pub(super) enum Controller {
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    ReplicationController,
}

impl Controller {
    const ALL: [Self; 5] =
        [Self::Deployment, Self::StatefulSet, Self::DaemonSet, Self::ReplicaSet, Self::ReplicationController];

    fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::DaemonSet => ApiResource::erase::<DaemonSet>(&()),
            Self::ReplicaSet => ApiResource::erase::<ReplicaSet>(&()),
            Self::ReplicationController => ApiResource::erase::<ReplicationController>(&()),
        }
    }

    /// `None` for any other kind, and for one of the same name in another API group.
    pub(super) fn of(owner: &OwnerReference) -> Option<Self> {
        Self::ALL.into_iter().find(|controller| {
            let resource = controller.resource();
            resource.kind == owner.kind && resource.api_version == owner.api_version
        })
    }
}

/// The owner that controls an object.
pub(super) fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WorkloadId {
    pub(super) namespace: String,
    pub(super) controller: Controller,
    pub(super) name: String,
}

impl WorkloadId {
    pub(super) fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), &self.namespace, &self.controller.resource())
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.controller, self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// Change an annotation of the pod template, as `kubectl rollout restart` does.
    Rollout,
    /// Evict the pods one at a time, as a drain does. The API server refuses an eviction that a budget rules out.
    Evictions,
}

/// A workload as it was last read.
pub(super) struct Workload {
    pub(super) id: WorkloadId,
    object: DynamicObject,
    /// The labels of the pods that were seen, which may have more than the template gives them.
    pod_labels: Vec<Labels>,
}

impl Workload {
    pub(super) fn new(id: WorkloadId, object: DynamicObject) -> Self {
        Self { id, object, pod_labels: Vec::new() }
    }

    pub(super) fn has_pod_with(&mut self, labels: Labels) {
        self.pod_labels.push(labels);
    }

    pub(super) fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    fn field(&self, pointer: &str) -> &Value {
        self.object.data.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn count(&self, pointer: &str) -> usize {
        self.field(pointer).as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// How many pods it should have.
    pub(super) fn desired(&self) -> usize {
        match self.id.controller {
            Controller::DaemonSet => self.count("/status/desiredNumberScheduled"),
            _ => self.count("/spec/replicas"),
        }
    }

    /// How many pods come from its latest template, and how many it has in all.
    fn updated_and_all(&self) -> (usize, usize) {
        let (updated, all) = match self.id.controller {
            Controller::DaemonSet => ("/status/updatedNumberScheduled", "/status/currentNumberScheduled"),
            _ => ("/status/updatedReplicas", "/status/replicas"),
        };
        (self.count(updated), self.count(all))
    }

    fn has_only_updated_pods(&self) -> bool {
        let is_observed = self.field("/status/observedGeneration").as_i64() >= self.object.metadata.generation;
        let (updated, all) = self.updated_and_all();
        is_observed && updated >= self.desired().max(all)
    }

    /// Whether all of its pods come from its latest template, and are available.
    pub(super) fn is_rolled_out(&self) -> bool {
        let available = match self.id.controller {
            Controller::DaemonSet => "/status/numberAvailable",
            _ => "/status/availableReplicas",
        };
        self.has_only_updated_pods() && self.count(available) >= self.desired()
    }

    /// Whether a new pod would also bring a change that its owner holds back, or whose rollout has halted.
    ///
    /// A Deployment's old ReplicaSet makes old pods, and so does a StatefulSet below its partition.
    pub(super) fn holds_an_update_back(&self) -> bool {
        let (updated, all) = self.updated_and_all();
        let outdated = all.saturating_sub(updated);
        matches!(self.id.controller, Controller::StatefulSet | Controller::DaemonSet)
            && outdated > self.count("/spec/updateStrategy/rollingUpdate/partition")
    }

    pub(super) fn selector(&self) -> LabelSelector {
        let selector = self.field("/spec/selector").clone();
        match self.id.controller {
            Controller::ReplicationController => {
                LabelSelector { match_labels: serde_json::from_value(selector).ok(), match_expressions: None }
            }
            _ => serde_json::from_value(selector).unwrap_or_default(),
        }
    }

    /// How many of its pods the namespace's budgets let go now. `None` if no budget covers them.
    pub(super) fn disruptions_allowed(&self, budgets: &[PodDisruptionBudget]) -> Option<usize> {
        let of_new_pods: Labels =
            serde_json::from_value(self.field("/spec/template/metadata/labels").clone()).unwrap_or_default();
        let covers = |budget: &&PodDisruptionBudget| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            budget.namespace().as_ref() == Some(&self.id.namespace)
                && selector.is_some_and(|pods| {
                    self.pod_labels.iter().chain([&of_new_pods]).any(|labels| selects(pods, labels))
                })
        };
        let allowed = |budget: &PodDisruptionBudget| {
            budget.status.as_ref().and_then(|status| usize::try_from(status.disruptions_allowed).ok()).unwrap_or(0)
        };
        budgets.iter().filter(covers).map(allowed).min()
    }

    /// A rollout can start a new pod before it stops an old one, but it consults no budget.
    pub(super) fn method(&self, budgets: &[PodDisruptionBudget]) -> Method {
        // An operator would take the annotation out again, and an unhealthy workload's rollout may never end.
        if controller_of(&self.object.metadata).is_some() || !self.is_rolled_out() {
            return Method::Evictions;
        }
        match (self.down_at_once(), self.disruptions_allowed(budgets)) {
            (None, _) => Method::Evictions,
            (Some(down), Some(allowed)) if down > allowed => Method::Evictions,
            (Some(_), _) => Method::Rollout,
        }
    }

    /// How many pods a rollout takes down at once. `None` if a new template would not replace them all.
    fn down_at_once(&self) -> Option<usize> {
        let is_partial = self.field("/spec/paused") == true
            || self.field("/spec/updateStrategy/type") == "OnDelete"
            || self.count("/spec/updateStrategy/rollingUpdate/partition") > 0;
        match self.id.controller {
            _ if is_partial => None,
            Controller::ReplicaSet | Controller::ReplicationController => None,
            Controller::Deployment if self.field("/spec/strategy/type") == "Recreate" => Some(self.desired()),
            Controller::Deployment => {
                let unavailable = self.hundredths("/spec/strategy/rollingUpdate/maxUnavailable")? / 100;
                let can_surge = self.hundredths("/spec/strategy/rollingUpdate/maxSurge")? > 0;
                Some(if can_surge { unavailable } else { unavailable.max(1) })
            }
            Controller::StatefulSet | Controller::DaemonSet => {
                let unavailable = self.hundredths("/spec/updateStrategy/rollingUpdate/maxUnavailable");
                Some(unavailable.map_or(1, |hundredths| hundredths.div_ceil(100)))
            }
        }
    }

    /// A number of pods or a percentage of them, in hundredths of a pod, since each controller rounds in its own way.
    fn hundredths(&self, pointer: &str) -> Option<usize> {
        match self.field(pointer) {
            Value::String(percent) => {
                Some(percent.strip_suffix('%')?.parse::<usize>().ok()?.saturating_mul(self.desired()))
            }
            Value::Number(_) => Some(self.count(pointer).saturating_mul(100)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Controller::*, Method::*, *};
    use crate::fixture::merged;

    /// Healthy, and with the API server's defaults.
    fn workload(controller: Controller, replicas: u32, changes: &Value) -> Workload {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}});
        let object = json!({
            "metadata": {"generation": 1},
            "spec": {"replicas": replicas, "strategy": strategy, "template": {"metadata": {"labels": {"app": "web"}}}},
            "status": {
                "observedGeneration": 1,
                "replicas": replicas,
                "updatedReplicas": replicas,
                "availableReplicas": replicas,
            },
        });
        Workload::new(WorkloadId { namespace: "shop".into(), controller, name: "web".into() }, merged(object, changes))
    }

    fn budget(app: &str, allowed: u32) -> PodDisruptionBudget {
        let budget = json!({"metadata": {"namespace": "shop"}, "spec": {"selector": {"matchLabels": {"app": app}}}});
        merged(budget, &json!({"status": {"disruptionsAllowed": allowed}}))
    }

    #[test]
    fn a_rollout_is_chosen_only_where_it_ends_and_stays_within_the_budget() {
        let none = json!({});
        let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
        let no_surge = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}});
        let partition = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}});
        let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
        let owned = json!({"metadata": {"ownerReferences": [{"kind": "Operator", "controller": true}]}});
        for (case, controller, replicas, changes, allowed, expected) in [
            ("no budget", Deployment, 8, &none, None, Rollout),
            ("one pod that surges", Deployment, 1, &none, Some(0), Rollout),
            ("one pod that cannot surge", Deployment, 1, &no_surge, Some(0), Evictions),
            ("a quarter fits the budget", Deployment, 8, &none, Some(2), Rollout),
            ("a quarter exceeds it", Deployment, 8, &none, Some(1), Evictions),
            ("all at once, by its owner's choice", Deployment, 3, &recreate, None, Rollout),
            ("all at once, against the budget", Deployment, 3, &recreate, Some(1), Evictions),
            ("paused", Deployment, 3, &json!({"spec": {"paused": true}}), None, Evictions),
            ("unhealthy", Deployment, 3, &json!({"status": {"availableReplicas": 2}}), None, Evictions),
            ("amid a rollout", Deployment, 3, &json!({"status": {"replicas": 4}}), None, Evictions),
            ("an operator's", Deployment, 3, &owned, None, Evictions),
            ("one after another", StatefulSet, 3, &none, Some(1), Rollout),
            ("with no pod to spare", StatefulSet, 3, &none, Some(0), Evictions),
            ("partitioned", StatefulSet, 3, &partition, None, Evictions),
            ("updated by hand", StatefulSet, 3, &on_delete, None, Evictions),
            ("without rollouts", ReplicaSet, 3, &none, None, Evictions),
        ] {
            let mut budgets = vec![budget("other", 0)];
            budgets.extend(allowed.map(|allowed| budget("web", allowed)));
            assert_eq!(workload(controller, replicas, changes).method(&budgets), expected, "{case}");
        }
    }

    #[test]
    fn a_budget_counts_if_it_picks_a_label_that_only_a_running_pod_has() {
        let mut db = workload(StatefulSet, 3, &json!({}));
        assert_eq!(db.method(&[budget("primary", 0)]), Rollout);
        db.has_pod_with([("app".into(), "primary".into())].into());
        assert_eq!(db.method(&[budget("primary", 0)]), Evictions);
    }

    #[test]
    fn an_update_is_held_back_only_where_a_new_pod_would_get_it() {
        let partition = json!({"rollingUpdate": {"partition": 2}});
        for (case, controller, strategy, updated, expected) in [
            ("updated by hand", StatefulSet, json!({"type": "OnDelete"}), 3, false),
            ("yet to be updated by hand", StatefulSet, json!({"type": "OnDelete"}), 2, true),
            ("halted at a pod that crashes", StatefulSet, json!({"type": "RollingUpdate"}), 1, true),
            ("at its partition", StatefulSet, partition.clone(), 1, false),
            ("short of its partition", StatefulSet, partition, 0, true),
            ("halted, with its old ReplicaSet", Deployment, json!({}), 1, false),
        ] {
            let changes = json!({"spec": {"updateStrategy": strategy}, "status": {"updatedReplicas": updated}});
            assert_eq!(workload(controller, 3, &changes).holds_an_update_back(), expected, "{case}");
        }
    }
}
