//! Changes on either side, also while the syncer is away.

use workspace_dns_tests::*;

use super::{
    app::{self, App},
    installation::Installation,
    tenant::{RIGHTS, Tenant, source},
};

fn evict(tenant: &Tenant, copy: &Value) {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(copy)}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", tenant.host_namespace, name_of(copy));
    host().feed(&format!("create --raw {path} -f -"), &eviction.to_string()).ok();
}

/// Starts a Job that bears a disruption and no other failure, and returns its Pod's copy.
fn start_tolerant_job(tenant: &Tenant, namespace: &str, name: &str) -> Value {
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let template = json!({"spec": pod(namespace, name, "sleep 9999")["spec"]});
    let spec = json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}, "template": template});
    tenant.workspace.apply(object("Job", namespace, name, json!({"spec": spec})));
    let find = || tenant.copies("pods", namespace).into_iter().find(|copy| source(copy, "name").starts_with(name));
    let copy = until(find, Option::is_some).unwrap();
    tenant.await_running(namespace, &source(&copy, "name"));
    copy
}

#[test]
fn updates_reach_the_host_and_its_own_edits_are_undone() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let shop = app::running(tenant).shop;
    let workspace = tenant.workspace.within(&shop);
    let address = tenant.copy("services", &shop, "web")["spec"]["clusterIP"].take();
    workspace.patch("configmap settings", json!({"data": {"NEW": "1"}}));
    workspace.patch("service web", json!({"spec": {"ports": [{"port": 81}]}}));
    workspace.ok("delete service manual");
    becomes("1", || tenant.copy("configmaps", &shop, "settings")["data"]["NEW"].take());
    let web = until(|| tenant.copy("services", &shop, "web"), |web| web["spec"]["ports"][0]["port"] == 81);
    assert_eq!(web["spec"]["clusterIP"], address);
    becomes(Value::Null, || tenant.copy("services", &shop, "manual"));

    let settings = name_of(&tenant.copy("configmaps", &shop, "settings"));
    let drift = json!({"metadata": {"labels": {"workspacedns.dev/synced-from": null}}, "data": {"NEW": "drift"}});
    tenant.host.patch(&format!("configmap {settings}"), drift);
    becomes("1", || tenant.copy("configmaps", &shop, "settings")["data"]["NEW"].take());
}

#[test]
fn a_pod_follows_a_new_image_and_is_replaced_when_the_host_evicts_it() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let shop = app::running(tenant).shop;
    let workspace = tenant.workspace.within(&shop);
    let evicted = app::web_pod(tenant, &shop);
    workspace.ok(&format!("set image pod/{} main=localhost/client:2", source(&evicted, "name")));
    let image = || tenant.host.get(&format!("pod {}", name_of(&evicted)))["spec"]["containers"][0]["image"].take();
    becomes("localhost/client:2", image);
    evict(tenant, &evicted);
    becomes(Value::Null, || tenant.pod(&shop, &source(&evicted, "name")));
    tenant.await_event(&shop, "HostEvicted", "evicted");
    workspace.ok("rollout status deployment/web --timeout=150s");
}

#[test]
fn a_pod_outlasts_its_copy() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let data = app::running(tenant).data;
    let copy = tenant.copy("pods", &data, "db-0");
    let on_host = format!("pod {}", name_of(&copy));
    let uid = source(&copy, "uid");
    tenant.host.patch(&on_host, json!({"metadata": {"finalizers": ["example.com/slow-node"]}}));
    tenant.workspace.within(&data).ok("delete pod db-0 --force --wait=false");
    let has_stopped = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object();
    assert_eq!(until(|| tenant.pod(&data, "db-0"), has_stopped)["metadata"]["uid"], uid);

    tenant.host.patch(&on_host, json!({"metadata": {"finalizers": null}}));
    until(|| tenant.pod(&data, "db-0"), |pod| pod["metadata"]["uid"] != uid && pod["status"]["phase"] == "Running");
}

#[test]
fn an_outage_deletes_nothing_and_is_caught_up() {
    let (installation, _use) = Installation::exclusive();
    let release = &installation.release;
    let tenant = &installation.a;
    let App { shop, data } = app::running(tenant);
    let deployment = format!("deployment/spec-syncer-{}", tenant.host_namespace);
    let kubectl = release.kubectl();
    let syncers = || tenant.syncers(release);
    let settings = |name: &str| object("ConfigMap", &shop, name, json!({"data": {"from": "workspace"}}));
    tenant.workspace.apply(settings("taken"));
    let taken = name_of(&tenant.await_copy("configmaps", &shop, "taken"));
    let jobs = tenant.create_namespace("jobs", json!({}));
    let [evicted, deleted] = ["evicted", "deleted"].map(|name| start_tolerant_job(tenant, &jobs, name));
    kubectl.ok(&format!("scale {deployment} --replicas=0"));
    until(syncers, Vec::is_empty);

    // Two objects of the host's own: one with a copy's name, and one with its label.
    tenant.host.ok(&format!("delete configmap {taken}"));
    let labelled = json!({"metadata": {"labels": {"workspacedns.dev/synced-from": tenant.name}}});
    tenant.host.apply(json!([
        object("ConfigMap", &tenant.host_namespace, &taken, json!({"data": {"from": "host"}})),
        object("ConfigMap", &tenant.host_namespace, "labelled", labelled),
    ]));
    evict(tenant, &evicted);
    tenant.host.ok(&format!("delete pod {}", name_of(&deleted)));
    until(|| tenant.copies("pods", &jobs), Vec::is_empty);
    let lost = app::web_pod(tenant, &shop);
    tenant.host.ok(&format!("delete pod {} --force", name_of(&lost)));
    tenant.workspace.within(&shop).ok("delete service db");
    tenant.workspace.within(&data).patch("secret login", json!({"data": {"new": "MQ=="}}));
    tenant.workspace.apply(settings("late"));

    // What an earlier test has left stopping goes by itself.
    let copies = || {
        let mut copies = tenant.host.items("pods,services,configmaps,secrets,pvc");
        copies.retain(|copy| copy["metadata"]["deletionTimestamp"].is_null());
        Vec::from_iter(copies.iter().map(name_of))
    };
    let before = copies();
    tenant.workspace.ok("delete clusterrolebinding spec-syncer");
    kubectl.ok(&format!("scale {deployment} --replicas=1"));
    until(|| kubectl.run(&format!("logs {deployment}")).out, |log| log.contains("list pods in the workspace"));
    assert_eq!(copies(), before);
    assert_eq!(condition(&syncers()[0], "Ready")["status"], "False");

    tenant.workspace.ok(&format!("apply -f {RIGHTS}"));
    tenant.await_copy("configmaps", &shop, "late");
    becomes("MQ==", || tenant.copy("secrets", &data, "login")["data"]["new"].take());
    becomes(Value::Null, || tenant.copy("services", &shop, "db"));
    becomes(Value::Null, || tenant.pod(&shop, &source(&lost, "name")));
    becomes(2, || tenant.copies("pods", &jobs).len());
    assert_eq!(tenant.workspace.within(&jobs).ok("get jobs -o jsonpath={..status.failed}{..status.conditions}"), "");
    tenant.await_event(&shop, "HostRefused", "already exists");
    assert_eq!(tenant.host.get(&format!("configmap {taken}"))["data"]["from"], "host");
    tenant.host.ok("get configmap labelled");

    let page = release.metrics(&name_of(&syncers()[0]));
    assert_eq!(metric(&page, "spec_syncer_gate_open"), 1.0);
    assert_eq!(metric(&page, r#"spec_syncer_host_writes_total{kind="Service",verb="delete"}"#), 1.0);
    assert_eq!(metric(&page, r#"spec_syncer_host_writes_total{kind="Service",verb="update"}"#), 0.0, "{page}");
    assert!(metric(&page, r#"spec_syncer_syncs_total{kind="ConfigMap",result="refused"}"#) >= 1.0);
    kubectl.ok(&format!("scale {deployment} --replicas=2"));
}

#[test]
fn a_deleted_namespace_takes_its_copies_along() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let data = app::running(tenant).data;
    tenant.workspace.ok(&format!("delete namespace {data} --wait=false"));
    until(|| tenant.copies("pods,services,configmaps,secrets,pvc", &data), Vec::is_empty);
}
