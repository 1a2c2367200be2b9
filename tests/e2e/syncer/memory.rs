//! The syncer's memory does not depend on what objects hold, when it copies them or when it finds them copied.

use workspace_dns_tests::*;

use super::{
    process::Process,
    tenant::{Alone, RIGHTS, Tenant},
};

const MOST_MEBIBYTES: f64 = 128.0;

struct Workspace {
    tenant: Alone,
    namespace: String,
    release: Release,
}

impl Workspace {
    fn new() -> Self {
        let release = Release::prepare("memory");
        let tenant = Tenant::alone(&release, RIGHTS);
        Self { namespace: tenant.create_namespace("large", json!({})), tenant, release }
    }

    fn start(&self) -> Process {
        Process::start(&self.release, &self.tenant, &self.tenant.kubeconfig)
    }

    fn create(&self, kind: &str, name: &str, fields: Value) {
        let path = format!("/api/v1/namespaces/{}/{}s", self.namespace, kind.to_lowercase());
        let object = object(kind, &self.namespace, name, fields);
        self.tenant.workspace.feed(&format!("create --raw {path} -f -"), &object.to_string()).ok();
    }

    /// The host prints a table without sending the objects.
    fn count_copies(&self, kinds: &str) -> usize {
        let line = format!("get {kinds} -l workspacedns.dev/namespace={} --no-headers", self.namespace);
        self.tenant.host.ok(&line).lines().filter(|line| !line.is_empty()).count()
    }

    /// Returns a syncer that has been through every object, having started after them all.
    fn caught_up(&self, marker: &str) -> Process {
        let syncer = self.start();
        becomes(1.0, || syncer.metric("leader"));
        // The queue keeps its order, so only a few passes can still be running when this one has ended.
        self.create("Service", marker, json!({"spec": {"clusterIP": "None"}}));
        let passes = || syncer.metric(r#"syncs_total{kind="ConfigMap",result="ok"}"#);
        while self.tenant.copy("services", &self.namespace, marker).is_null() {
            let before = passes();
            until(|| passes() > before || !self.tenant.copy("services", &self.namespace, marker).is_null(), |on| *on);
        }
        syncer
    }

    /// Syncs what has been created, restarts the syncer, and checks the peak of both runs.
    fn measure(&self, what: &str, kinds: &str, copies: usize) {
        let first = self.caught_up("first");
        becomes(copies, || self.count_copies(kinds));
        let copying = first.peak();
        drop(first);
        let second = self.caught_up("second");
        let config_maps = self.count_copies("configmaps") as f64;
        until(|| second.metric(r#"syncs_total{kind="ConfigMap",result="ok"}"#), |passes| *passes >= config_maps);
        let restarted = second.peak();
        // Written past the harness, which would show it only on a failure.
        let figures = format!("{what}: peak RSS {copying:.0} MiB while copying, {restarted:.0} MiB after a restart\n");
        std::io::Write::write_all(&mut std::io::stderr(), figures.as_bytes()).unwrap();
        assert!(copying < MOST_MEBIBYTES && restarted < MOST_MEBIBYTES);
        for kind in ["ConfigMap", "Secret", "Pod"] {
            let rewritten = second.metric(&format!(r#"host_writes_total{{kind="{kind}",verb="update"}}"#));
            let deleted = second.metric(&format!(r#"host_writes_total{{kind="{kind}",verb="delete"}}"#));
            assert_eq!(rewritten + deleted, 0.0, "{kind}");
        }
    }
}

fn many_keys(count: usize, value: &str) -> Value {
    Value::from_iter((0..count).map(|n| (format!("k{n}"), value)))
}

/// A Pod that the host has no room for, and so never starts.
fn pod_with_variables(count: usize) -> Value {
    let mut spec = pod_spec("");
    spec["containers"][0]["env"] = Value::from_iter((0..count).map(|n| json!({"name": format!("V{n}"), "value": "1"})));
    spec["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "keys"}}]);
    spec["containers"][0]["resources"] = json!({"requests": {"cpu": "999"}});
    json!({"spec": spec})
}

#[test]
fn large_objects_of_each_kind_are_synced_in_little_memory() {
    let workspace = Workspace::new();
    workspace.release.upgrade(json!({"manager": {"replicas": 1}, "admission": {"enabled": false}}));
    for n in 0..3 {
        workspace.create("ConfigMap", &format!("keys-{n}"), json!({"data": many_keys(60_000, "1")}));
    }
    // JSON takes six bytes for each of these.
    let escaped = "\u{1}".repeat(400_000);
    let annotated = json!({"annotations": many_keys(30_000, "")});
    workspace.create("ConfigMap", "escaped", json!({"data": {"text": escaped}}));
    workspace.create(
        "ConfigMap",
        "binary",
        json!({"metadata": annotated, "binaryData": {"b": "AAAA".repeat(300_000)}}),
    );
    workspace.create("Secret", "keys", json!({"data": many_keys(60_000, "MQ==")}));
    workspace.create("Pod", "large", pod_with_variables(12_000));
    workspace.create("Pod", "too-large", pod_with_variables(20_000));
    // The copies are those, less the last Pod, and kube-root-ca.crt.
    workspace.measure("Large objects of each kind", "configmaps,secrets,pods", 8);

    let Workspace { tenant, namespace, .. } = &workspace;
    tenant.await_event(namespace, "NotSynced", "too many fields");
    let copy = |name: &str| {
        let rows = tenant.host.ok("get configmaps --no-headers");
        let copy = rows.split_whitespace().find(|word| word.starts_with(&format!("{name}-{namespace}"))).unwrap();
        tenant.host.get(&format!("configmap {copy}"))["data"].take()
    };
    assert!(copy("escaped")["text"] == escaped && copy("keys-0") == many_keys(60_000, "1"));
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_workspace_with_500_mb_of_config_maps_is_synced_in_little_memory() {
    let workspace = Workspace::new();
    for n in 0..33 {
        workspace.create("ConfigMap", &format!("keys-{n}"), json!({"data": many_keys(60_000, "1")}));
    }
    for n in 0..500 {
        workspace.create("ConfigMap", &format!("bytes-{n}"), json!({"data": {"text": "x".repeat(1_000_000)}}));
    }
    workspace.measure("500 ConfigMaps of 1 MB, and 33 of 60,000 keys", "configmaps", 534);
}
