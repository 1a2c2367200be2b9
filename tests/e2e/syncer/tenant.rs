//! A workspace API server, and the host namespace that it is synced into.

use std::sync::{Mutex, MutexGuard, PoisonError};

use workspace_dns_tests::*;

pub(crate) const RIGHTS: &str = "spec-syncer/workspace-rbac.yaml";
pub(crate) const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
pub(crate) const NO_FINALIZERS: &str = r#"--type=merge -p {"metadata":{"finalizers":null}}"#;

static THIRD_WORKSPACE: Mutex<()> = Mutex::new(());

pub(crate) struct Tenant {
    pub(crate) name: &'static str,
    pub(crate) kubeconfig: String,
    pub(crate) workspace: Kubectl,
    pub(crate) host_namespace: String,
    pub(crate) host: Kubectl,
    namespaces: Mutex<Vec<String>>,
}

/// A tenant that has the third workspace to itself.
pub(crate) struct Alone {
    tenant: Tenant,
    _turn: MutexGuard<'static, ()>,
}

impl std::ops::Deref for Alone {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl Tenant {
    pub(crate) fn alone(release: &Release, rights: &str) -> Alone {
        let turn = THIRD_WORKSPACE.lock().unwrap_or_else(PoisonError::into_inner);
        Alone { tenant: Self::new(release, 3, "a", rights), _turn: turn }
    }

    /// The syncer gets no more than the documented rights in the workspace.
    pub(crate) fn new(release: &Release, number: u8, name: &'static str, rights: &str) -> Self {
        let kubeconfig = workspace_kubeconfig(number);
        let workspace = through(&kubeconfig);
        workspace.ok(&format!("apply -f {rights}"));
        // An earlier test's Node would say that the workspace is synced elsewhere.
        workspace.run(&format!("patch node spec-syncer {NO_FINALIZERS}"));
        workspace.ok("delete node spec-syncer --ignore-not-found");
        let config = workspace.within("kube-system").kubeconfig_of("spec-syncer");

        let host_namespace = release.host_name(&number.to_string());
        let labels = json!({"workspacedns.dev/workspace": name, ENFORCE: "baseline"});
        host().apply(json!(release.namespace(&number.to_string(), json!({"labels": labels}))));
        let secret = json!({"stringData": {"kubeconfig": config.to_string()}});
        host().apply(object("Secret", &release.home, &host_namespace, secret));
        Self {
            name,
            kubeconfig,
            workspace,
            host: within(&host_namespace),
            host_namespace,
            namespaces: Default::default(),
        }
    }

    pub(crate) fn chart_value(&self) -> Value {
        json!({"workspace": self.name, "hostNamespace": self.host_namespace, "kubeconfigSecret": self.host_namespace})
    }

    /// Starts a syncer for the host namespace, from the workspace that the kubeconfig leads to.
    pub(crate) fn start_syncer(&self, release: &Release, kubeconfig: &str) -> Process {
        let places = ["-n", &release.home, "--host-namespace", &self.host_namespace];
        Process::syncer(&[places, ["--workspace", self.name, "--workspace-kubeconfig", kubeconfig]].concat())
    }

    /// Creates a workspace namespace, and returns its name.
    pub(crate) fn create_namespace(&self, stem: &str, labels: Value) -> String {
        let name = unique(stem);
        self.namespaces.lock().unwrap().push(name.clone());
        self.workspace.apply(json!([
            object("Namespace", "", &name, json!({"metadata": {"labels": labels}})),
            object("ServiceAccount", &name, "default", json!({})),
        ]));
        name
    }

    /// The copies of one kind from a workspace namespace.
    pub(crate) fn copies(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.host.items(&format!("{kind} -l workspacedns.dev/namespace={namespace}"))
    }

    /// An object's copy, or null.
    pub(crate) fn copy(&self, kind: &str, namespace: &str, name: &str) -> Value {
        self.copies(kind, namespace).into_iter().find(|copy| source(copy, "name") == name).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn await_copy(&self, kind: &str, namespace: &str, name: &str) -> Value {
        until(|| self.copy(kind, namespace, name), |copy| !copy.is_null())
    }

    /// Waits until the workspace sees a pod run, and returns its copy.
    #[track_caller]
    pub(crate) fn await_running(&self, namespace: &str, name: &str) -> Client {
        becomes("Running", || self.pod(namespace, name)["status"]["phase"].take());
        self.client(&self.copy("pods", namespace, name))
    }

    /// The syncer's pods.
    pub(crate) fn syncers(&self, release: &Release) -> Vec<Value> {
        release.kubectl().items(&format!("pods -l workspacedns.dev/host-namespace={}", self.host_namespace))
    }

    pub(crate) fn client(&self, copy: &Value) -> Client {
        Client { namespace: self.host_namespace.clone(), name: name_of(copy) }
    }

    pub(crate) fn pod(&self, namespace: &str, name: &str) -> Value {
        self.workspace.within(namespace).get(&format!("pod {name}"))
    }

    #[track_caller]
    pub(crate) fn await_event(&self, namespace: &str, reason: &str, words: &str) {
        until(|| self.workspace.within(namespace).events(reason), |events| events.contains(words));
    }
}

/// The workspace outlives the test, and soon no syncer will be there to release its pods and claims.
impl Drop for Tenant {
    fn drop(&mut self) {
        let namespaces = self.namespaces.lock().unwrap();
        self.workspace.run("delete clusterrolebinding spec-syncer");
        self.workspace.run(&format!("delete namespaces --wait=false {}", namespaces.join(" ")));
        let mut held = self.workspace.items("pods,pvc -A");
        held.retain(|object| namespaces.contains(&namespace_of(object)));
        let held = json!({"apiVersion": "v1", "kind": "List", "items": held});
        self.workspace.feed(&format!("patch -f - {NO_FINALIZERS}"), &held.to_string());
    }
}

/// The `name`, `namespace` or `uid` of a copy's source.
pub(crate) fn source(copy: &Value, field: &str) -> String {
    text(&copy["metadata"]["annotations"][format!("workspacedns.dev/source-{field}")])
}

/// The value of one of its source's labels on a Pod's copy.
pub(crate) fn label(copy: &Value, key: &str) -> String {
    let mut labels = copy["metadata"]["labels"].as_object().into_iter().flatten();
    let moved = labels.find(|(moved, _)| moved.starts_with(&format!("label.workspacedns.dev/{key}-")));
    moved.map(|(_, value)| text(value)).unwrap_or_default()
}
