//! The kinds that the tests read and write, and their paths on an API server.

/// One kind of object.
pub(crate) struct Resource {
    pub(crate) kind: &'static str,
    pub(crate) api_version: &'static str,
    plural: &'static str,
    /// The short name that kubectl takes, or "".
    short: &'static str,
    is_namespaced: bool,
}

const fn namespaced(api_version: &'static str, kind: &'static str, plural: &'static str) -> Resource {
    Resource { kind, api_version, plural, short: "", is_namespaced: true }
}

const fn cluster_wide(api_version: &'static str, kind: &'static str, plural: &'static str) -> Resource {
    Resource { kind, api_version, plural, short: "", is_namespaced: false }
}

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

const RESOURCES: &[Resource] = &[
    cluster_wide("v1", "Namespace", "namespaces"),
    cluster_wide("v1", "Node", "nodes"),
    cluster_wide("v1", "PersistentVolume", "persistentvolumes"),
    namespaced("v1", "ConfigMap", "configmaps"),
    namespaced("v1", "Event", "events"),
    namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims").or("pvc"),
    namespaced("v1", "Pod", "pods"),
    namespaced("v1", "ResourceQuota", "resourcequotas").or("quota"),
    namespaced("v1", "Secret", "secrets"),
    namespaced("v1", "Service", "services"),
    namespaced("v1", "ServiceAccount", "serviceaccounts").or("sa"),
    namespaced("apps/v1", "DaemonSet", "daemonsets"),
    namespaced("apps/v1", "Deployment", "deployments"),
    namespaced("apps/v1", "StatefulSet", "statefulsets"),
    namespaced("batch/v1", "Job", "jobs"),
    namespaced("coordination.k8s.io/v1", "Lease", "leases"),
    namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
    namespaced("networking.k8s.io/v1", "Ingress", "ingresses"),
    namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies").or("netpol"),
    namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets").or("pdb"),
    cluster_wide("storage.k8s.io/v1", "StorageClass", "storageclasses"),
    namespaced(RBAC, "Role", "roles"),
    namespaced(RBAC, "RoleBinding", "rolebindings"),
    cluster_wide(RBAC, "ClusterRole", "clusterroles"),
    cluster_wide(RBAC, "ClusterRoleBinding", "clusterrolebindings"),
    cluster_wide(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    cluster_wide(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    cluster_wide(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    namespaced("workspacedns.dev/v1alpha1", "WorkspaceDNS", "workspacednses").or("wsdns"),
];

impl Resource {
    const fn or(self, short: &'static str) -> Self {
        Self { short, ..self }
    }

    /// By any name that kubectl takes for it.
    #[track_caller]
    pub(crate) fn named(name: &str) -> &'static Self {
        let has_name = |found: &&Self| {
            [found.kind, found.plural, found.short].iter().any(|known| known.eq_ignore_ascii_case(name))
        };
        RESOURCES.iter().find(has_name).unwrap_or_else(|| panic!("add {name} to the harness's resources"))
    }

    /// The path of its list, in one namespace or in all.
    pub(crate) fn path(&self, namespace: Option<&str>) -> String {
        let Self { api_version, plural, .. } = self;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match namespace {
            Some(namespace) if self.is_namespaced => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
            _ => format!("/{root}/{api_version}/{plural}"),
        }
    }
}
