//! The syncer's memory does not depend on what objects hold, when it copies them or when it finds them copied.

use workspace_dns_tests::*;

use super::tenant::{Alone, RIGHTS, Tenant};

const MOST_MEBIBYTES: f64 = 128.0;

pub(crate) struct Workspace {
    tenant: Alone,
    namespace: String,
    release: Release,
}

impl Workspace {
    pub(crate) fn new() -> Self {
        let release = Release::prepare("memory");
        let tenant = Tenant::alone(&release, RIGHTS);
        Self { namespace: tenant.create_namespace("large", json!({})), tenant, release }
    }

    fn start(&self) -> Process {
        self.tenant.start_syncer(&self.release, &self.tenant.kubeconfig)
    }

    pub(crate) fn create(&self, kind: &str, name: &str, fields: Value) {
        let path = format!("/api/v1/namespaces/{}/{}s", self.namespace, kind.to_lowercase());
        let object = object(kind, &self.namespace, name, fields);
        self.tenant.workspace.feed(&format!("create --raw {path} -f -"), &object.to_string()).ok();
    }

    /// Those of earlier tests' namespaces are left out, since they may go at any time.
    pub(crate) fn count_config_maps(&self) -> usize {
        let active = self.tenant.workspace.ok("get namespaces --field-selector=status.phase=Active -o name");
        let is_active = |namespace: &&str| active.lines().any(|line| line == format!("namespace/{namespace}"));
        let rows = self.tenant.workspace.ok("get configmaps -A --no-headers");
        rows.lines().filter_map(|row| row.split_whitespace().next()).filter(is_active).count()
    }

    /// Syncs what has been created, restarts the syncer, and checks the peak of both runs.
    ///
    /// It follows the syncer's metrics, since each list of the copies would have the API server load them all.
    pub(crate) fn measure(&self, what: &str, copies: &[(&str, usize)]) {
        let first = self.start();
        let creates = |kind: &str| format!(r#"host_writes_total{{kind="{kind}",verb="create"}}"#);
        let passes = |kind: &str| format!(r#"syncs_total{{kind="{kind}",result="ok"}}"#);
        copies.iter().for_each(|(kind, count)| await_count(&first, &creates(kind), *count));
        let copying = first.peak();
        drop(first);
        let second = self.start();
        await_count(&second, "leader", 1);
        // The queue keeps its order, so every pass that the start asked for has begun before this Service's.
        let before = second.metric(&creates("Service")) as usize;
        self.create("Service", "last", json!({"spec": {"clusterIP": "None"}}));
        copies.iter().for_each(|(kind, count)| await_count(&second, &passes(kind), *count));
        await_count(&second, &creates("Service"), before + 1);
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

/// Waits for as long as the count keeps growing.
fn await_count(syncer: &Process, series: &str, count: usize) {
    let mut reached = 0.0;
    while reached < count as f64 {
        reached = until(|| syncer.metric(series), |now| *now > reached);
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
    let Workspace { tenant, namespace, .. } = &workspace;
    let config_maps = workspace.count_config_maps();
    workspace.measure("Large objects of each kind", &[("ConfigMap", config_maps), ("Secret", 1), ("Pod", 1)]);
    tenant.await_event(namespace, "NotSynced", "too many fields");
    let copy = |name: &str| {
        let rows = tenant.host.ok("get configmaps --no-headers");
        let copy = rows.split_whitespace().find(|word| word.starts_with(&format!("{name}-{namespace}"))).unwrap();
        tenant.host.get(&format!("configmap {copy}"))["data"].take()
    };
    assert!(copy("escaped")["text"] == escaped && copy("keys-0") == many_keys(60_000, "1"));
}
