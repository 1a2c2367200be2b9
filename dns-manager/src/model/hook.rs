//! Hooks: pods that Helm or Argo CD run while their chart's Services do not exist.

use std::collections::BTreeMap;

use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};

use super::labels;

const HELM_HOOKS: [&str; 4] = ["pre-install", "pre-upgrade", "pre-rollback", "post-delete"];
const ARGO_HOOKS: [&str; 2] = ["presync", "postdelete"];
/// The kinds that carry a hook's annotations for their pods. A ReplicaSet has those of its Deployment.
const WORKLOADS: [(&str, &str); 4] =
    [("batch", "Job"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("apps", "DaemonSet")];
const LONGEST_NAME: usize = 253;

/// What a pod says of how it came about.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    /// Whether the pod itself is marked as a hook, or is a syncer's copy, whose marks and owners are out of sight.
    pub(crate) may_be_hook: bool,
    pub(crate) workload: Option<Workload>,
}

impl Origin {
    pub(crate) fn of(pod: &ObjectMeta) -> Self {
        let mut owners = pod.owner_references.iter().flatten();
        let is_copy = pod.annotations.as_ref().is_some_and(|all| all.contains_key(labels::SYNCED_FROM));
        Self {
            may_be_hook: is_copy || is_hook(pod),
            workload: owners.find_map(|owner| Workload::new(&owner.api_version, &owner.kind, &owner.name)),
        }
    }
}

/// The owner of a pod, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Workload {
    group: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) name: String,
}

impl Workload {
    /// `None` for a kind that we do not read, and for a name that no such object can have.
    pub(crate) fn new(api_version: &str, kind: &str, name: &str) -> Option<Self> {
        let (group, _) = api_version.split_once('/')?;
        let (group, kind) = WORKLOADS.into_iter().find(|known| *known == (group, kind))?;
        // A tenant wrote the name, and it becomes a part of a URL.
        let is_part = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let is_name = name.len() <= LONGEST_NAME && name.split('.').all(is_part);
        is_name.then(|| Self { group, kind, name: name.to_owned() })
    }

    pub(crate) fn resource(&self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, "v1", self.kind))
    }
}

/// Whether an object's annotations mark it as a hook.
pub(crate) fn is_hook(object: &ObjectMeta) -> bool {
    let none = BTreeMap::new();
    let annotation = |key| object.annotations.as_ref().unwrap_or(&none).get(key).map(String::as_str);
    runs_without_services(
        annotation("helm.sh/hook"),
        annotation("argocd.argoproj.io/hook"),
        annotation("argocd.argoproj.io/sync-wave"),
    )
}

/// The same from the annotations' values. Argo CD applies a negative wave before the Services, which are in wave 0.
pub(crate) fn runs_without_services(helm_hook: Option<&str>, argo_hook: Option<&str>, argo_wave: Option<&str>) -> bool {
    let lists = |value: Option<&str>, known: &[&str]| {
        let mut items = value.unwrap_or_default().split(',');
        items.any(|item| known.iter().any(|known| item.trim().eq_ignore_ascii_case(known)))
    };
    let wave: i64 = argo_wave.and_then(|wave| wave.trim().parse().ok()).unwrap_or(0);
    lists(helm_hook, &HELM_HOOKS) || lists(argo_hook, &ARGO_HOOKS) || wave < 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_before_or_after_the_services_is_a_hook() {
        for (helm, argo, wave, expected) in [
            (Some("pre-install"), None, None, true),
            (Some("post-install, Pre-Upgrade"), None, None, true),
            (Some("post-delete"), None, None, true),
            (Some("post-install,test,pre-delete"), None, None, false),
            (None, Some("PreSync"), None, true),
            (None, Some("PostSync"), Some("1"), false),
            (None, None, Some("-1"), true),
            (None, None, None, false),
        ] {
            assert_eq!(runs_without_services(helm, argo, wave), expected, "{helm:?} {argo:?} {wave:?}");
        }
    }

    #[test]
    fn an_owners_name_stays_a_name() {
        assert_eq!(Workload::new("batch/v1", "Job", "migrate-1.2").unwrap().resource().plural, "jobs");
        for (api_version, name) in [("batch/v1", "../secrets/x"), ("batch/v1", ".."), ("other.example/v1", "x")] {
            assert_eq!(Workload::new(api_version, "Job", name), None, "{api_version} {name}");
        }
    }
}
