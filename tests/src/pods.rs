//! Pods that look names up.

use serde_json::{Value, json};

use crate::{Ran, becomes, name_of, namespace_of, object, run, text, within};

/// busybox, dig, the prober, kubectl, and glibc's getent.
const CLIENT_IMAGE: &str = "localhost/client:1";

/// A pod's spec that runs a shell script, or with none just waits.
pub fn pod_spec(script: &str) -> Value {
    let mut container = json!({"name": "main", "image": CLIENT_IMAGE});
    if !script.is_empty() {
        container["command"] = json!(["sh", "-c", script]);
    }
    json!({"containers": [container], "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false})
}

/// A pod that runs a script once.
pub fn pod(namespace: &str, name: &str, script: &str) -> Value {
    let mut spec = pod_spec(script);
    spec["restartPolicy"] = json!("Never");
    object("Pod", namespace, name, json!({"spec": spec}))
}

/// A Deployment, StatefulSet or DaemonSet of pods labelled `app: <name>`.
pub fn workload(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    object(kind, namespace, name, json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
}

/// The response code in what `dig` has printed, or "".
pub fn status_in(printed: &str) -> String {
    printed.split("status: ").nth(1).and_then(|rest| rest.split(',').next()).unwrap_or_default().to_owned()
}

/// A running pod on the host.
pub struct Client {
    /// Its host namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Client {
    /// Starts an idle pod.
    #[track_caller]
    pub fn start(namespace: &str, name: &str) -> Self {
        Self::create(pod(namespace, name, ""))
    }

    /// Creates a pod and waits until it runs.
    #[track_caller]
    pub fn create(pod: Value) -> Self {
        crate::host().apply(pod.clone());
        Self::running(&namespace_of(&pod), &name_of(&pod))
    }

    /// Waits until a pod runs.
    #[track_caller]
    pub fn running(namespace: &str, name: &str) -> Self {
        becomes("Running", || text(&within(namespace).get(&format!("pod {name}"))["status"]["phase"]));
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Runs a script in it.
    pub fn exec(&self, script: &str) -> Ran {
        run(["kubectl", "-n", &self.namespace, "exec", &self.name, "--", "sh", "-c", script], "")
    }

    /// Its address.
    pub fn address(&self) -> String {
        text(&within(&self.namespace).get(&format!("pod {}", self.name))["status"]["podIP"])
    }

    /// Whether it can open a TCP connection.
    pub fn reaches(&self, address: &str, port: u16) -> bool {
        self.exec(&format!("nc -w 2 {address} {port} -e true")).code == 0
    }

    /// Whether a nameserver answers it over UDP.
    pub fn is_answered_by(&self, address: &str) -> bool {
        self.exec(&format!("dig +tries=1 +time=2 @{address} kubernetes.default.svc.cluster.local")).code == 0
    }

    /// The code of the reply to one try of `dig` with these arguments, or "" if none comes.
    pub fn status_of(&self, arguments: &str) -> String {
        status_in(&self.exec(&format!("dig +tries=1 +time=5 {arguments}")).out)
    }

    /// The first IPv4 address that glibc finds, or "".
    pub fn resolve(&self, name: &str) -> String {
        self.exec(&format!("getent ahostsv4 {name}")).out.split_whitespace().next().unwrap_or_default().to_owned()
    }
}

/// A pod that serves HTTP on port 8080, on one node, and is labelled `app: <name>`.
pub fn web_server(namespace: &str, name: &str, node: &str) -> Value {
    let mut pod = pod(namespace, name, "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp");
    pod["metadata"]["labels"] = json!({"app": name});
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    pod
}
