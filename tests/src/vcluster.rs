//! Objects shaped as vcluster writes them into its host namespace. No vcluster runs in these tests.

use serde_json::{Value, json};

use crate::{Release, dns_service, name_of, namespace_of, object};

/// The name of every vcluster here.
const NAME: &str = "t1";
const MANAGED_BY: &str = "vcluster.loft.sh/managed-by";
const NAMESPACE: &str = "vcluster.loft.sh/namespace";

/// One vcluster's host namespace.
pub struct Vcluster {
    /// Its name.
    pub host: String,
}

impl Vcluster {
    /// For a workspace of this release.
    pub fn of(release: &Release, workspace: &str) -> Self {
        Self { host: release.host_name(workspace) }
    }

    /// The Services of the control plane and its etcd, and the copy of the tenant's `kube-dns`.
    pub fn installation(&self) -> Vec<Value> {
        let spec = json!({"selector": {"release": NAME}, "ports": [{"name": "https", "port": 443}]});
        let marked = json!({"labels": {"vcluster.loft.sh/service": "true"}});
        vec![
            object("Service", &self.host, NAME, json!({"metadata": marked, "spec": spec})),
            object("Service", &self.host, &format!("{NAME}-etcd"), json!({"spec": spec})),
            self.copy(dns_service("kube-system", "kube-dns", &json!({"k8s-app": "vcluster-kube-dns"}), 1053)),
        ]
    }

    /// The policy of vcluster's chart that confines the tenant's pods, without its way to the outside.
    pub fn policy(&self) -> Value {
        let own = json!({"podSelector": {"matchLabels": {MANAGED_BY: NAME}}});
        let spec = json!({"podSelector": own["podSelector"], "policyTypes": ["Egress"], "egress": [{"to": [own]}]});
        object("NetworkPolicy", &self.host, &format!("vc-work-{NAME}"), json!({"spec": spec}))
    }

    /// The host's name for a tenant's object, where that is short enough to need no hash.
    pub fn host_name(namespace: &str, name: &str) -> String {
        format!("{name}-x-{namespace}-x-{NAME}")
    }

    /// The copy of a tenant's Service, or the start of a pod's.
    pub fn copy(&self, mut object: Value) -> Value {
        let namespace = namespace_of(&object);
        let name = name_of(&object);
        let metadata = &mut object["metadata"];
        metadata["namespace"] = json!(self.host);
        metadata["name"] = json!(Self::host_name(&namespace, &name));
        metadata["annotations"]["vcluster.loft.sh/object-name"] = json!(name);
        metadata["annotations"]["vcluster.loft.sh/object-namespace"] = json!(namespace);
        let mark = |labels: &mut Value| {
            labels[MANAGED_BY] = json!(NAME);
            labels[NAMESPACE] = json!(namespace);
        };
        mark(&mut metadata["labels"]);
        if let Some(selector) = object.pointer_mut("/spec/selector") {
            mark(selector);
        }
        object
    }

    /// The copy of a tenant's pod. `kube_dns` is the address of the copy of that Service.
    pub fn copy_pod(&self, mut pod: Value, kube_dns: &str) -> Value {
        let namespace = namespace_of(&pod);
        let name = name_of(&pod);
        let spec = &mut pod["spec"];
        let searches = [format!("{namespace}.svc.cluster.local"), "svc.cluster.local".into(), "cluster.local".into()];
        let options = json!([{"name": "ndots", "value": "5"}]);
        spec["dnsPolicy"] = json!("None");
        spec["dnsConfig"] = json!({"nameservers": [kube_dns], "searches": searches, "options": options});
        spec["hostname"] = json!(name);
        if let Value::String(subdomain) = spec["subdomain"].take() {
            let full_name = format!("{name}.{subdomain}.{namespace}.svc.cluster.local");
            let script =
                format!(r"sed -E -e 's/^(\d+.\d+.\d+.\d+\s+){name}$/\1 {full_name} {name}/' /etc/hosts > /hosts/hosts");
            spec["volumes"] = json!([{"name": "hosts", "emptyDir": {}}]);
            spec["initContainers"] = json!([{
                "name": "vcluster-rewrite-hosts",
                "image": spec["containers"][0]["image"],
                "command": ["sh"],
                "args": ["-c", script],
                "volumeMounts": [{"name": "hosts", "mountPath": "/hosts"}],
            }]);
            spec["containers"][0]["volumeMounts"] =
                json!([{"name": "hosts", "mountPath": "/etc/hosts", "subPath": "hosts"}]);
        }
        self.copy(pod)
    }
}
