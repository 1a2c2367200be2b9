//! An AdmissionReview, cut down to what a decision needs.
//!
//! A whole Pod takes hundreds of times the memory of the JSON that a caller can send for it, and a review may be held
//! for as long as its pod waits.

use anyhow::ensure;
use k8s_openapi::{
    ByteString,
    api::core::v1::{PodDNSConfig, PodSchedulingGate, PodSpec},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::model::{
    hook::{self, Origin, Workload},
    pod_dns::LIQO_OFFLOADED,
    vcluster::{FullName, HOSTS_CONTAINER, Original},
};

/// The API server allows 2 KiB of search domains, so only nonsense comes near this.
const LARGEST_SETTINGS: usize = 8 << 10;
/// The longest UID or namespace name that a review may have.
const LONGEST_NAME: usize = 253;

#[derive(Deserialize)]
struct Envelope {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    namespace: String,
    object: Pod,
    old_object: Option<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Option<Labels>,
    annotations: Option<Annotations>,
    #[serde(rename = "ownerReferences")]
    owners: Option<Vec<OwnerMark>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OwnerMark {
    api_version: Option<String>,
    kind: Option<String>,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(rename = "vcluster.loft.sh/managed-by")]
    vcluster: Option<String>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "workspacedns.dev/nameserver")]
    nameserver: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "openshift.io/scc")]
    scc: Option<IgnoredAny>,
    #[serde(rename = "security.openshift.io/validated-scc-subject-type")]
    scc_subject: Option<String>,
    #[serde(rename = "workspacedns.dev/synced-from")]
    synced_from: Option<IgnoredAny>,
    #[serde(rename = "helm.sh/hook")]
    helm_hook: Option<String>,
    #[serde(rename = "argocd.argoproj.io/hook")]
    argo_hook: Option<String>,
    #[serde(rename = "argocd.argoproj.io/sync-wave")]
    argo_wave: Option<String>,
    #[serde(rename = "vcluster.loft.sh/object-name")]
    original_name: Option<String>,
    #[serde(rename = "vcluster.loft.sh/object-namespace")]
    original_namespace: Option<String>,
    #[serde(rename = "vcluster.loft.sh/owner-references")]
    original_owners: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    dns_policy: Option<String>,
    dns_config: Option<PodDNSConfig>,
    host_network: Option<bool>,
    subdomain: Option<String>,
    node_name: Option<String>,
    scheduling_gates: Option<Vec<PodSchedulingGate>>,
    #[serde(skip_serializing)]
    tolerations: Option<Vec<Toleration>>,
    #[serde(skip_serializing)]
    init_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Container {
    name: Option<String>,
    args: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Toleration {
    key: Option<String>,
}

impl Spec {
    fn keep(self) -> anyhow::Result<PodSpec> {
        ensure!(
            serde_json::to_vec(&self)?.len() <= LARGEST_SETTINGS,
            "the pod's dnsConfig and schedulingGates take more than 8 KiB"
        );
        let Self { dns_policy, dns_config, host_network, subdomain, node_name, scheduling_gates, .. } = self;
        Ok(PodSpec {
            dns_policy,
            dns_config,
            host_network,
            subdomain,
            node_name,
            scheduling_gates,
            ..PodSpec::default()
        })
    }
}

/// A pod that has the marks of a vcluster's copy.
pub(super) struct VclusterCopy {
    pub(super) original: Original,
    /// Its name under its Service, with the position of the init container whose script has that.
    pub(super) full_name: Option<(usize, FullName)>,
}

impl VclusterCopy {
    fn of(pod: &Pod) -> Option<Self> {
        let annotations = pod.metadata.annotations.as_ref()?;
        let short = |mark: &Option<String>| mark.as_ref().filter(|text| text.len() <= LONGEST_NAME).cloned();
        let original = Original {
            vcluster: short(&pod.metadata.labels.as_ref()?.vcluster)?,
            namespace: short(&annotations.original_namespace)?,
            name: short(&annotations.original_name)?,
        };
        let mut containers = pod.spec.init_containers.iter().flatten().enumerate();
        let hosts_container = containers.find(|(_, container)| container.name.as_deref() == Some(HOSTS_CONTAINER));
        let full_name = hosts_container.and_then(|(position, container)| {
            let script = container.args.as_ref()?.get(1)?;
            Some((position, FullName::of(&original, script, annotations.original_owners.as_deref())?))
        });
        Some(Self { original, full_name })
    }
}

pub(super) struct Review {
    uid: String,
    pub(super) namespace: String,
    pub(super) has_annotations: bool,
    /// Whether it is a mirror pod, or one that Liqo may run in another cluster.
    pub(super) is_exempt: bool,
    /// Whether OpenShift admitted it by its creator's rights. It would judge the lifting of a gate by ours.
    pub(super) needs_creators_rights: bool,
    pub(super) origin: Origin,
    /// It counts only under the source `vcluster`.
    pub(super) copy: Option<VclusterCopy>,
    /// Whether no controller made it.
    pub(super) is_bare: bool,
    /// The nameserver that admission gave the pod earlier, as its annotation says.
    pub(super) given: Option<String>,
    /// Only the fields that bear on DNS and on the gate.
    pub(super) spec: PodSpec,
    /// For an update, the same of the stored pod.
    pub(super) old_spec: Option<PodSpec>,
}

impl Review {
    pub(super) fn parse(body: &[u8]) -> anyhow::Result<Self> {
        let Request { uid, namespace, object: pod, old_object } = serde_json::from_slice::<Envelope>(body)?.request;
        ensure!(uid.len().max(namespace.len()) <= LONGEST_NAME, "the review's UID or namespace is too long");
        let annotations = old_object.as_ref().unwrap_or(&pod).metadata.annotations.as_ref();
        let mut tolerations = pod.spec.tolerations.iter().flatten();
        let owners = pod.metadata.owners.as_deref().unwrap_or_default();
        let needs_creators_rights = annotations.is_some_and(|all| match all.scc_subject.as_deref() {
            Some(subject) => subject == "user",
            None => all.scc.is_some() && owners.is_empty(),
        });
        let is_hook = annotations.is_some_and(|all| {
            hook::runs_without_services(all.helm_hook.as_deref(), all.argo_hook.as_deref(), all.argo_wave.as_deref())
        });
        let is_copy = annotations.is_some_and(|all| all.synced_from.is_some());
        let workload = owners.iter().find_map(|owner| {
            Workload::new(owner.api_version.as_deref()?, owner.kind.as_deref()?, owner.name.as_deref()?)
        });
        Ok(Self {
            needs_creators_rights,
            copy: VclusterCopy::of(&pod),
            is_bare: owners.is_empty(),
            origin: Origin { may_be_hook: is_hook || is_copy, workload },
            uid,
            namespace,
            has_annotations: pod.metadata.annotations.is_some(),
            is_exempt: annotations.is_some_and(|all| all.mirror.is_some())
                || tolerations.any(|toleration| toleration.key.as_deref() == Some(LIQO_OFFLOADED)),
            given: annotations.and_then(|all| all.nameserver.clone()).filter(|address| address.len() <= LONGEST_NAME),
            spec: pod.spec.keep()?,
            old_spec: old_object.map(|old| old.spec.keep()).transpose()?,
        })
    }

    /// The reply that admits the pod with a JSON Patch, which may be empty.
    pub(super) fn allow(&self, patch: &[Value], warnings: &[String]) -> Value {
        let mut response = json!({"allowed": true, "warnings": warnings});
        if !patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(json!(patch).to_string().into()));
        }
        self.reply(response)
    }

    pub(super) fn deny(&self, message: &str) -> Value {
        self.reply(json!({"allowed": false, "status": {"message": message}}))
    }

    fn reply(&self, mut response: Value) -> Value {
        response["uid"] = json!(self.uid);
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    #[cfg(test)]
    pub(super) fn of(pod: &Value) -> anyhow::Result<Self> {
        Self::parse(json!({"request": {"uid": "u", "namespace": "h1", "object": pod}}).to_string().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_pod_is_not_kept_and_large_dns_settings_are_refused() {
        let many = vec![json!({}); 10_000];
        let review = Review::of(&json!({"metadata": {}, "spec": {"containers": many, "hostNetwork": true}})).unwrap();
        assert_eq!(review.spec, PodSpec { host_network: Some(true), ..PodSpec::default() });
        let refused = Review::of(&json!({"metadata": {}, "spec": {"dnsConfig": {"options": many}}}));
        assert!(refused.err().unwrap().to_string().contains("more than 8 KiB"));
    }
}
