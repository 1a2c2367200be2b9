//! What a tenant cannot have of the host, and what the syncer itself cannot do there.

use workspace_dns_tests::*;

use super::{installation::Installation, tenant::ENFORCE};

#[test]
fn a_tenant_picks_nothing_of_the_hosts() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let own = tenant.create_namespace("greedy", json!({}));
    let forged = json!({
        "workspacedns.dev/namespace": "other",
        "workspacedns.dev/name": "other",
        "workspacedns.dev/manager": "other",
        "sidecar.istio.io/inject": "true",
    });
    let mut greedy = pod(&own, "greedy", "");
    greedy["metadata"]["labels"] = forged.clone();
    greedy["metadata"]["annotations"] =
        json!({"workspacedns.dev/source-name": "other", "example.com/address": "other"});
    for (field, value) in [
        ("serviceAccountName", json!("admin")),
        ("automountServiceAccountToken", json!(true)),
        ("priorityClassName", json!("system-node-critical")),
        ("nodeSelector", json!({"disk": "fast"})),
        ("tolerations", json!([{"operator": "Exists"}])),
    ] {
        greedy["spec"][field] = value;
    }
    greedy["spec"]["volumes"] = json!([{"name": "token", "secret": {"secretName": "token"}}]);
    let mut mounting = pod(&own, "mounting", "");
    let mut capable = pod(&own, "capable", "");
    mounting["spec"]["volumes"] = json!([{"name": "node", "hostPath": {"path": "/run/node/none"}}]);
    capable["spec"]["containers"][0]["securityContext"] = json!({"capabilities": {"add": ["NET_ADMIN"]}});
    let exposed = json!({
        "type": "NodePort",
        "clusterIP": "10.96.0.77",
        "externalIPs": ["192.0.2.7"],
        "selector": {"a": "b"},
        "ports": [{"port": 80, "nodePort": 30077}],
    });
    let token = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    let claim = json!({
        "volumeName": "theirs",
        "storageClassName": "none",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Mi"}},
    });
    tenant.workspace.apply(json!([
        object("ServiceAccount", &own, "admin", json!({})),
        object("Service", &own, "exposed", json!({"metadata": {"labels": forged}, "spec": exposed})),
        object("Secret", &own, "token", token),
        object("PersistentVolumeClaim", &own, "claim", json!({"spec": claim})),
        mounting,
        capable,
        greedy,
    ]));

    let client = tenant.await_running(&own, "greedy");
    let copy = tenant.copy("pods", &own, "greedy");
    let spec = &copy["spec"];
    assert_eq!(spec["serviceAccountName"], "default");
    assert!(spec["priority"] == 0 && spec["tolerations"].as_array().unwrap().iter().all(|one| one["key"].is_string()));
    assert!(copy["metadata"]["labels"]["workspacedns.dev/manager"].is_null());
    assert!(copy["metadata"]["labels"]["sidecar.istio.io/inject"].is_null());
    assert!(!copy["metadata"]["annotations"].to_string().contains("other"));
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    assert_eq!(
        client.exec(&format!("ls {account}; cat {account}/namespace")).ok(),
        format!("ca.crt\nnamespace\ntoken\n{own}")
    );
    assert_eq!(client.exec("env | grep _SERVICE_HOST | cut -d= -f1").ok(), "KUBERNETES_SERVICE_HOST");

    let service = tenant.await_copy("services", &own, "exposed");
    assert_eq!(
        [&service["metadata"]["labels"]["workspacedns.dev/name"], &service["spec"]["type"]],
        ["exposed", "ClusterIP"]
    );
    for claimed in ["\"10.96.0.77\"", "192.0.2.7", "30077"] {
        assert!(!service["spec"].to_string().contains(claimed), "{service}");
    }
    assert_eq!(tenant.copy("secrets", &own, "token")["type"], "Opaque");
    assert!(tenant.await_copy("pvc", &own, "claim")["spec"]["volumeName"].is_null());
    tenant.await_event(&own, "FieldsIgnored", "nodeSelector, tolerations, priorityClassName");
    tenant.await_event(&own, "NotSynced", "volume node");
    tenant.await_event(&own, "HostRefused", "violates PodSecurity");
    assert_eq!(tenant.copies("pods", &own).len(), 1);

    let mut pinned = pod(&own, "pinned", "");
    pinned["spec"]["nodeName"] = json!("elsewhere");
    tenant.workspace.apply(pinned);
    assert_ne!(tenant.await_copy("pods", &own, "pinned")["spec"]["nodeName"], "elsewhere");
    // No kubelet is there to finish the deletion of a pod that names a node.
    tenant.workspace.within(&own).ok("delete pod pinned --timeout=150s");
    tenant.workspace.within(&own).ok("delete service/exposed pod/capable");
}

#[test]
fn a_secret_is_on_the_host_only_while_a_pod_uses_it_and_before_that_pod_starts() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let own = tenant.create_namespace("secrets", json!({}));
    let secret = |name| object("Secret", &own, name, json!({"stringData": {"WORD": name}}));
    let mut user = pod(&own, "user", "");
    user["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "used", "optional": true}}]);
    tenant.workspace.apply(json!([secret("unused"), secret("used"), user]));
    assert_eq!(tenant.await_running(&own, "user").exec("echo $WORD").ok(), "used");
    assert_eq!(tenant.copies("secrets", &own).len(), 1);
    tenant.workspace.within(&own).ok("delete pod user");
    until(|| tenant.copies("secrets", &own), Vec::is_empty);
}

#[test]
fn no_pod_is_copied_into_a_host_namespace_without_pod_security() {
    let (installation, _use) = Installation::exclusive();
    let release = &installation.release;
    let tenant = &installation.b;
    let home = &release.home;
    let own = &tenant.host_namespace;
    release.await_gate(tenant.name, own);
    let greedy = tenant.create_namespace("greedy", json!({}));
    host().ok(&format!("label namespace {own} --overwrite {ENFORCE}=privileged"));
    tenant.workspace.apply(pod(&greedy, "late", ""));
    tenant.await_event(&greedy, "HostRefused", "does not enforce Pod Security");
    assert!(tenant.copy("pods", &greedy, "late").is_null());
    let start = |flags: &str| {
        let program = format!("timeout 60 {} --http-listen 127.0.0.1:0", program_path("spec-syncer"));
        sh(&format!("{program} --workspace w --workspace-kubeconfig {} -n {home} {flags}", tenant.kubeconfig))
    };
    start(&format!("--host-namespace {own}")).refused("does not enforce Pod Security");
    start(&format!("--host-namespace {home}")).refused("must not be the sync-target namespace");
    host().ok(&format!("label namespace {own} --overwrite {ENFORCE}=baseline"));
    tenant.await_copy("pods", &greedy, "late");
}
