//! What keeps a claim's data: the manual's two procedures.

use workspace_dns_tests::*;

use super::tenant::{RIGHTS, Tenant};

/// A claim, and a volume on the host that only it can be bound to.
pub(crate) fn claim_with_volume(namespace: &str, name: &str) -> Value {
    let class = format!("{namespace}-{name}");
    let mut spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class});
    let mut volume = spec.clone();
    volume["capacity"] = json!({"storage": "2Mi"});
    volume["hostPath"] = json!({"path": format!("/run/node/{class}"), "type": "DirectoryOrCreate"});
    let on_one_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]});
    volume["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [on_one_node]}]}});
    host().apply(object("PersistentVolume", "", &class, json!({"spec": volume})));
    spec["resources"] = json!({"requests": {"storage": "2Mi"}});
    object("PersistentVolumeClaim", namespace, name, json!({"spec": spec}))
}

pub(crate) fn await_bound(tenant: &Tenant, namespace: &str, name: &str) {
    becomes("Bound", || tenant.workspace.within(namespace).get(&format!("pvc {name}"))["status"]["phase"].take());
    // It stays for as long as it is bound.
    host().ok(&format!("delete pv {namespace}-{name} --wait=false"));
}

#[test]
fn the_manual_restores_a_workspace_with_its_data_and_removes_the_syncer_without_leaving_a_claim_stuck() {
    let release = Release::prepare("restore");
    let tenant = Tenant::alone(&release, RIGHTS);
    let mut entry = tenant.chart_value();
    entry["nodeAddress"] = json!("pod");
    release.upgrade(json!({"syncers": [entry], "manager": {"replicas": 1}, "admission": {"enabled": false}}));
    let follow = |block: &str| {
        let block = block
            .replace("upgrade workspace-dns", "upgrade dns")
            .replace("-n workspace-dns", &format!("-n {}", release.home))
            .replace("team-a-admin.conf", &tenant.kubeconfig)
            .replace("team-a", &tenant.host_namespace);
        run(["bash", "-euo", "pipefail"], &block).ok()
    };
    let blocks = tested_blocks("spec-syncer.md");
    let [stop, let_go, force, accept, uninstall, clean_up] = &blocks[..] else { panic!("the manual has changed") };

    let own = tenant.create_namespace("data", json!({}));
    let workspace = tenant.workspace.within(&own);
    let mut user = pod(&own, "user", "echo started >>/store/log; cat /store/log; exec sleep 9999");
    user["spec"]["volumes"] = json!([{"name": "store", "persistentVolumeClaim": {"claimName": "store"}}]);
    user["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "store", "mountPath": "/store"}]);
    user["spec"]["securityContext"] = json!({"runAsUser": 0});
    let backup = json!([claim_with_volume(&own, "store"), user]);
    workspace.apply(backup.clone());
    await_bound(&tenant, &own, "store");
    becomes("started\n", || workspace.run("logs user").out);

    follow(stop);
    follow(let_go);
    workspace.ok("delete pod/user pvc/store --wait=false");
    follow(force);
    until(|| workspace.items("pods,pvc"), Vec::is_empty);
    workspace.apply(backup);
    // No API server lets its kube-system be deleted, so the record is what differs here.
    tenant.host.patch("configmap spec-syncer", json!({"data": {"workspace-uid": "before-the-restore"}}));
    follow(accept);
    becomes("started\nstarted\n", || workspace.run("logs user").out);

    follow(uninstall);
    workspace.ok("delete pvc store --wait=false");
    follow(clean_up);
    assert!(!tenant.workspace.ok("get pods,pvc,nodes -A -o jsonpath={..finalizers}").contains("workspacedns.dev"));
    // The workspace's garbage collector would do this after a minute.
    workspace.ok("delete pod user --force");
    until(|| workspace.items("pods,pvc"), Vec::is_empty);
    assert!(tenant.copy("pvc", &own, "store")["status"]["phase"] == "Bound");
}
