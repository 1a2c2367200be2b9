//! An installation of the shipped chart. Each serves only its own namespaces, so tests run side by side.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::{
    Kubectl, Process, Ran, becomes, condition, file_with, host, object, program_path, run, setting, text, until, within,
};

/// The label that picks a release's namespaces.
const SELECTOR: &str = "test";

thread_local! {
    static DEFAULT_MODE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Runs a test whose releases have the mode Pooled as their default.
pub fn in_pools<T>(test: impl FnOnce() -> T) -> T {
    DEFAULT_MODE.set(Some("Pooled"));
    let result = test();
    DEFAULT_MODE.set(None);
    result
}

/// Runs these tests of the calling module a second time, through [`in_pools`]. They must share no fixture.
#[macro_export]
macro_rules! also_pooled {
    ($($test:ident),* $(,)?) => {
        mod pooled {
            $(#[test]
            #[ignore = "long: `make e2e-long` runs it"]
            fn $test() {
                $crate::in_pools(super::$test);
            })*
        }
    };
}

/// One Helm release. Dropping it deletes its namespaces.
pub struct Release {
    /// The sync-target namespace.
    pub home: String,
    /// The chart's path.
    pub chart: String,
    /// The image's tag.
    pub tag: String,
}

/// The image under test. `suffix` is "" or "-next"; any other names an image that does not exist.
pub fn image(suffix: &str) -> String {
    format!("localhost/workspace-dns:{}{suffix}", setting("IMAGE_TAG"))
}

/// Installs the CRD, which tests side by side would race to do.
pub fn install_crd() {
    host().ok("apply --server-side --force-conflicts -f manifests/chart/crds");
    until(|| host().run("get wsdns"), |ran| ran.code == 0);
}

/// Waits until the manager's Deployment has rolled out, and the API server can find its webhook, if it has one.
#[track_caller]
pub fn await_managers(home: &str) {
    let kubectl = within(home);
    kubectl.ok("rollout status deployment/dns-manager --timeout=150s");
    if kubectl.get("service dns-manager").is_null() {
        return;
    }
    let replicas = kubectl.get("deployment dns-manager")["spec"]["replicas"].take();
    let is_ready = |endpoint: &&Value| endpoint["conditions"]["ready"] == true;
    becomes(replicas, || {
        let slices = kubectl.items("endpointslices -l kubernetes.io/service-name=dns-manager");
        json!(slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten().filter(is_ready).count())
    });
}

impl Release {
    /// Makes the sync-target namespace, which enforces the `restricted` level, and installs nothing yet.
    pub fn prepare(name: &str) -> Self {
        static CRD: std::sync::Once = std::sync::Once::new();
        CRD.call_once(install_crd);
        let home = crate::unique(name);
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", SELECTOR: home});
        host().apply(object("Namespace", "", &home, json!({"metadata": {"labels": labels}})));
        Self { home, chart: "manifests/chart".into(), tag: setting("IMAGE_TAG") }
    }

    /// Installs the chart with `values`, and waits for the manager.
    #[track_caller]
    pub fn install(name: &str, values: Value) -> Self {
        let release = Self::prepare(name);
        release.upgrade(values);
        release
    }

    /// Installs or upgrades, over the earlier values, and waits until only new managers run.
    #[track_caller]
    pub fn upgrade(&self, values: Value) {
        self.set_values(values);
        self.await_managers();
    }

    /// Installs or upgrades, over the earlier values, and waits for nothing.
    #[track_caller]
    pub fn set_values(&self, mut values: Value) {
        if let Some(mode) = DEFAULT_MODE.get() {
            values["defaults"]["mode"] = json!(mode);
            values["pool"]["resources"]["requests"]["cpu"] = json!("5m");
        }
        // Small requests, because every test's pods share one small machine.
        if values["manager"]["resources"].is_null() {
            values["manager"]["resources"]["requests"]["cpu"] = json!("5m");
        }
        let fixed = format!("image.tag={},namespaceSelector={SELECTOR}={}", self.tag, self.home);
        // An older chart's CRD would take fields away from the other tests.
        let crds = format!("--skip-crds={}", self.tag == "last-release");
        self.helm(
            &format!("upgrade --install dns {} {crds} --reuse-values --set-string {fixed} -f -", self.chart),
            &values.to_string(),
        )
        .ok();
    }

    /// Runs the chart's manager as a process, with the chart's arguments and rights, and waits until it is ready.
    #[track_caller]
    pub fn start_manager(&self, pod_name: &str) -> Process {
        let manager = self.spawn_manager(pod_name);
        becomes(true, || manager.is_ready());
        manager
    }

    /// The same without the wait.
    #[track_caller]
    pub fn spawn_manager(&self, pod_name: &str) -> Process {
        let container =
            self.kubectl().get("deployment dns-manager")["spec"]["template"]["spec"]["containers"][0].take();
        let mut args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        args.retain(|arg| !arg.starts_with("--webhook-listen"));
        args.push(format!("--namespace={}", self.home));
        args.push(format!("--pod-name={pod_name}"));
        args.push(format!("--image={}", text(&container["image"])));
        Process::manager(&args, file_with(&self.kubectl().kubeconfig_of("dns-manager")))
    }

    /// See [`await_managers`].
    #[track_caller]
    pub fn await_managers(&self) {
        await_managers(&self.home);
    }

    /// Scales the managers to none, and waits until their pods are gone.
    #[track_caller]
    pub fn stop_managers(&self) {
        self.upgrade(json!({"manager": {"replicas": 0}}));
        becomes(0, || self.pods_of("dns-manager").len());
    }

    /// The release's pods that run `program`.
    #[track_caller]
    pub fn pods_of(&self, program: &str) -> Vec<Value> {
        self.kubectl().items(&format!("pods -l app.kubernetes.io/name={program}"))
    }

    /// What `helm template` gives for this release with these `--set` values.
    #[track_caller]
    pub fn render(&self, values: &str) -> String {
        let fixed = format!("image.tag={},namespaceSelector={SELECTOR}={}", self.tag, self.home);
        let small = "manager.replicas=1,manager.resources.requests.cpu=5m,rolloutSoakSeconds=0";
        self.helm(&format!("template dns {} --set-string {fixed} --set {small},{values}", self.chart), "").ok()
    }

    /// A pod as admission would leave it, which is not stored.
    pub fn dry_run(&self, pod: &Value) -> Ran {
        host().feed("create --dry-run=server --validate=false -o json -f -", &pod.to_string())
    }

    /// Runs helm in the release's namespace.
    pub fn helm(&self, line: &str, input: &str) -> Ran {
        run(format!("helm -n {} {line}", self.home).split_whitespace(), input)
    }

    /// kubectl in the release's namespace.
    pub fn kubectl(&self) -> Kubectl {
        within(&self.home)
    }

    /// Runs `dns-manager` as an operator would.
    pub fn manager(&self, line: &str) -> Ran {
        crate::sh(&format!("{} -n {} {line}", program_path("dns-manager"), self.home))
    }

    /// The name of a host namespace of this release.
    pub fn host_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.home)
    }

    /// A namespace that the release's selector picks, and its default ServiceAccount, without which no pod is admitted.
    pub fn namespace(&self, suffix: &str, mut metadata: Value) -> [Value; 2] {
        metadata["labels"][SELECTOR] = json!(self.home);
        let name = self.host_name(suffix);
        [
            object("Namespace", "", &name, json!({"metadata": metadata})),
            object("ServiceAccount", &name, "default", json!({})),
        ]
    }

    /// The same for the namespace `name` of a workspace. Its suffix is `<workspace>-<name>`.
    pub fn member(&self, workspace: &str, name: &str) -> [Value; 2] {
        self.member_at(&format!("{workspace}-{name}"), workspace, name)
    }

    /// The same under a suffix of the caller's choice.
    pub fn member_at(&self, suffix: &str, workspace: &str, name: &str) -> [Value; 2] {
        let labels = json!({"workspacedns.dev/workspace": workspace, "workspacedns.dev/namespace": name});
        self.namespace(suffix, json!({"labels": labels}))
    }

    /// Creates a member namespace, and returns its host name.
    #[track_caller]
    pub fn join(&self, workspace: &str, name: &str) -> String {
        host().apply(json!(self.member(workspace, name)));
        self.host_name(&format!("{workspace}-{name}"))
    }

    /// Sets a namespace's annotation with settings.
    #[track_caller]
    pub fn annotate(&self, host_namespace: &str, settings: &str) {
        let annotations = json!({"workspacedns.dev/settings": settings});
        host().patch(&format!("namespace {host_namespace}"), json!({"metadata": {"annotations": annotations}}));
    }

    /// Waits for the gate, and returns the nameserver's address.
    #[track_caller]
    pub fn await_gate(&self, workspace: &str, host_namespace: &str) -> String {
        self.manager(&format!("wait {workspace} --for-namespace {host_namespace} --timeout 150s")).ok()
    }

    /// Writes a workspace's settings.
    #[track_caller]
    pub fn configure(&self, id: &str, spec: Value) {
        host().apply(object("WorkspaceDNS", &self.home, id, json!({"spec": spec})));
    }

    /// Waits until a condition has `reason`, and returns its message.
    #[track_caller]
    pub fn await_condition(&self, id: &str, kind: &str, reason: &str) -> String {
        let observe = || condition(&self.kubectl().get(&format!("wsdns {id}")), kind);
        text(&until(observe, |condition| condition["reason"] == reason)["message"])
    }

    /// A workspace's published mapping.
    pub fn mapping(&self, id: &str) -> Value {
        self.kubectl().get(&format!("configmap nameserver-{id}"))["data"].take()
    }

    /// Waits until one of a workspace's Deployments runs only `image`.
    #[track_caller]
    pub fn await_image(&self, id: &str, image: &str) {
        let pods = || self.kubectl().items(&format!("pods -l workspacedns.dev/workspace={id}"));
        let images = || {
            pods()
                .iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
                .map(|pod| text(&pod["spec"]["containers"][0]["image"]))
                .collect::<Vec<_>>()
        };
        becomes(vec![image.to_owned()], images);
    }

    /// The leading manager's pod.
    pub fn leader(&self) -> String {
        until(|| text(&self.kubectl().get("lease dns-manager")["spec"]["holderIdentity"]), |holder| !holder.is_empty())
    }

    /// Drops it, and waits until its namespaces have gone, so that they load no later measurement.
    pub fn remove(self) {
        let selector = format!("{SELECTOR}={}", self.home);
        drop(self);
        host().run(&format!("wait --for=delete namespaces -l {selector} --timeout=10m"));
    }

    /// Gives a workspace's Service an address of each IP family, as commit 8d76d5a did, and returns both.
    #[track_caller]
    pub fn make_dual_stack(&self, workspace: &str) -> [String; 2] {
        let policy = json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}});
        self.kubectl().patch(&format!("service nameserver-{workspace}"), policy);
        let published = || self.kubectl().get(&format!("wsdns {workspace}"))["status"]["nameservers"].take();
        let addresses = until(published, |addresses| addresses[1].is_string());
        [0, 1].map(|family| text(&addresses[family]))
    }

    /// Each workspace's place in the rollout, sorted.
    #[track_caller]
    pub fn rollout_reasons(&self) -> Vec<String> {
        let resources = self.kubectl().items("wsdns");
        let mut reasons = Vec::from_iter(resources.iter().map(|found| text(&condition(found, "UpToDate")["reason"])));
        reasons.sort();
        reasons
    }

    /// What a pod in the release's namespace serves at `/metrics`.
    #[track_caller]
    pub fn metrics(&self, pod: &str) -> String {
        metrics_of(&self.kubectl().get(&format!("pod {pod}")))
    }
}

/// What a pod serves at `/metrics`, asked from its own node, which no policy keeps out. Empty if it does not reply.
pub fn metrics_of(pod: &Value) -> String {
    let node = text(&pod["spec"]["nodeName"]);
    let address = text(&pod["status"]["podIP"]);
    crate::sh(&format!(
        "tests/cluster/cluster --node {node} run timeout 10 busybox wget -qO- http://{address}:8080/metrics"
    ))
    .out
}

/// Deletes a sync-target namespace without waiting. Its nameservers, seeing their ConfigMaps go, wait for no successor.
pub fn delete_home(home: &str) {
    host().run(&format!("delete namespace {home} --wait=false"));
    host().run(&format!("delete --raw /api/v1/namespaces/{home}/configmaps"));
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.kubectl().run("get wsdns,pods -o wide").out);
            eprintln!("{}", self.kubectl().run("logs -l app.kubernetes.io/part-of=workspace-dns --tail=15").out);
        }
        delete_home(&self.home);
        host().run(&format!("delete namespaces -l {SELECTOR}={} --wait=false", self.home));
    }
}

/// One series' value in a metrics page, or 0.
pub fn metric(page: &str, series: &str) -> f64 {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
}
