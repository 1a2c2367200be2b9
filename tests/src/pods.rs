//! Pods that look names up.

use serde_json::{Value, json};

use crate::{Ran, becomes, name_of, namespace_of, object, run, text, until, within};

/// busybox, dig, and glibc's getent.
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

    /// The first IPv4 address that glibc finds, or "".
    pub fn resolve(&self, name: &str) -> String {
        self.exec(&format!("getent ahostsv4 {name}")).out.split_whitespace().next().unwrap_or_default().to_owned()
    }
}

/// A pod that looks a name up without pause, through glibc with its usual retry.
pub struct Prober(Client);

impl Prober {
    /// The pod, to change before [`Self::watch`].
    pub fn pod(namespace: &str, name: &str) -> Value {
        let names = format!("{name} ").repeat(100);
        let mut pod = pod(
            namespace,
            "prober",
            &format!("while true; do getent ahostsv4 {names} >/dev/null && echo ok || echo FAILED; done"),
        );
        // It would take a whole core from the other tests.
        pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "30m"}});
        pod
    }

    /// Creates the pod, and waits until it has made its first lookups.
    #[track_caller]
    pub fn watch(pod: Value) -> Self {
        let prober = Self(Client::create(pod));
        prober.assert_no_failure();
        prober
    }

    /// Asserts that it is still making lookups, and that none has ever failed.
    #[track_caller]
    pub fn assert_no_failure(&self) {
        let log = || within(&self.0.namespace).run(&format!("logs {}", self.0.name)).out;
        let before = log().len();
        let log = until(log, |log| log.len() > before);
        assert_eq!(log.matches("FAILED").count(), 0, "of {} batches of lookups", log.lines().count());
    }
}
