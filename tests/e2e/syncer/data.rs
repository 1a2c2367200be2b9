//! What keeps a claim's data: the record of the workspace, the finalizer, and the manual's two procedures.

use workspace_dns_tests::*;

use super::{
    process::Process,
    tenant::{NO_FINALIZERS, RIGHTS, Tenant, source},
};

/// A claim, and a volume on the host that only it can be bound to.
fn claim_with_volume(namespace: &str, name: &str) -> Value {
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

fn await_bound(tenant: &Tenant, namespace: &str, name: &str) {
    becomes("Bound", || tenant.workspace.within(namespace).get(&format!("pvc {name}"))["status"]["phase"].take());
    // It stays for as long as it is bound.
    host().ok(&format!("delete pv {namespace}-{name} --wait=false"));
}

/// Waits until the syncer refuses its workspace, and returns the command that it advises.
fn await_refusal(syncer: &Process) -> String {
    becomes(1.0, || syncer.metric("wrong_workspace"));
    assert!(!syncer.is_ready());
    syncer.log().rsplit_once("run on the host: ").unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn another_workspace_changes_nothing_until_it_is_accepted_whether_or_not_there_is_a_record() {
    let release = Release::prepare("stranger");
    let tenant = Tenant::alone(&release, RIGHTS);
    let own = tenant.create_namespace("data", json!({}));
    let start = |kubeconfig: &str| Process::start(&release, &tenant, kubeconfig);
    let syncer = start(&tenant.kubeconfig);
    tenant.workspace.apply(claim_with_volume(&own, "store"));
    await_bound(&tenant, &own, "store");
    drop(syncer);
    let versions = || tenant.host.ok("get configmaps,pvc -o jsonpath={..metadata.name}{..metadata.resourceVersion}");
    let is_refused_with = |advice: &str| {
        let before = versions();
        assert!(await_refusal(&start(&workspace_kubeconfig(2))).contains(advice));
        assert_eq!(versions(), before);
    };
    is_refused_with("patch configmap spec-syncer");

    // That is how a syncer that knew of neither left them.
    tenant.host.ok("delete configmap spec-syncer");
    tenant.workspace.within(&own).ok(&format!("patch pvc store {NO_FINALIZERS}"));
    is_refused_with("create configmap spec-syncer");
    let copy = tenant.copy("pvc", &own, "store");
    let syncer = start(&tenant.kubeconfig);
    let finalizers = || tenant.workspace.within(&own).ok("get pvc store -o jsonpath={.metadata.finalizers}");
    until(finalizers, |finalizers| finalizers.contains("workspacedns.dev/host-copy"));
    let record = || tenant.host.get("configmap spec-syncer")["data"]["workspace-uid"].take();
    assert_eq!(record(), tenant.workspace.get("namespace kube-system")["metadata"]["uid"]);
    assert_eq!(tenant.copy("pvc", &own, "store"), copy);

    tenant.host.patch("configmap spec-syncer", json!({"data": {"workspace-uid": "another"}}));
    let advice = await_refusal(&syncer);
    becomes(0.0, || syncer.metric("leader"));
    run(["sh", "-c", &advice], "").ok();
    becomes(1.0, || syncer.metric("leader"));
    assert!(syncer.is_ready());
}

#[test]
fn a_claims_copy_goes_only_with_a_deletion_and_never_comes_back_empty() {
    let release = Release::prepare("claims");
    let tenant = Tenant::alone(&release, RIGHTS);
    let own = tenant.create_namespace("data", json!({}));
    let workspace = tenant.workspace.within(&own);
    let syncer = Process::start(&release, &tenant, &tenant.kubeconfig);
    let names = ["vanished", "deleted", "lost"];
    let claims = names.map(|name| claim_with_volume(&own, name));
    workspace.apply(json!(claims));
    names.into_iter().for_each(|name| await_bound(&tenant, &own, name));
    let kept = tenant.copy("pvc", &own, "vanished");
    drop(syncer);

    workspace.ok("delete pvc vanished deleted --wait=false");
    workspace.run(&format!("patch pvc vanished {NO_FINALIZERS}")).ok();
    tenant.host.ok(&format!("delete pvc {}", name_of(&tenant.copy("pvc", &own, "lost"))));
    tenant.workspace.ok("delete node spec-syncer --wait=false");
    let held_node = tenant.workspace.ok("get node spec-syncer -o jsonpath={.metadata.uid}");
    let syncer = Process::start(&release, &tenant, &tenant.kubeconfig);
    becomes(Value::Null, || workspace.get("pvc deleted"));
    becomes("Lost", || workspace.get("pvc lost")["status"]["phase"].take());
    tenant.await_event(&own, "ClaimLost", "no empty volume");
    tenant.await_event(&own, "ClaimVanished", &name_of(&kept));
    until(|| tenant.host.events("ClaimVanished"), |events| events.contains(&format!("{own}/vanished")));
    assert_eq!(syncer.metric("orphaned_claims"), 1.0);
    becomes(vec![kept.clone()], || tenant.copies("pvc", &own));
    let node = tenant.workspace.get("node spec-syncer")["metadata"].take();
    assert!(node["uid"].is_string() && node["uid"] != held_node && node["deletionTimestamp"].is_null(), "{node}");

    // As a backup from before the volume grew might bring it back.
    let mut restored = claims[0].clone();
    restored["spec"]["resources"]["requests"]["storage"] = json!("1Mi");
    restored["spec"]["dataSource"] =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"});
    workspace.apply(restored);
    let claim = until(|| workspace.get("pvc vanished"), |claim| claim["status"]["phase"] == "Bound");
    let copy = tenant.copy("pvc", &own, "vanished");
    assert_eq!([&copy["metadata"]["uid"], &copy["spec"]], [&kept["metadata"]["uid"], &kept["spec"]]);
    assert_eq!(claim["metadata"]["uid"], source(&copy, "uid"));
    assert_eq!(syncer.metric("orphaned_claims"), 0.0);
    assert_eq!(syncer.metric(r#"syncs_total{kind="PersistentVolumeClaim",result="refused"}"#), 0.0);
    workspace.ok("delete pvc --all --timeout=150s");
    until(|| tenant.copies("pvc", &own), Vec::is_empty);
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
    let [stop, let_go, accept, uninstall, clean_up] = &blocks[..] else { panic!("the manual has changed") };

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
    workspace.ok("delete pod/user --force");
    workspace.ok("delete pvc/store --timeout=150s");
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
