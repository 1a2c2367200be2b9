//! spec-syncer: what keeps a claim's data, what it may do on the host, and how much memory it takes.

use workspace_dns_tests::*;

use crate::syncer::{
    data::{await_bound, claim_with_volume},
    memory::Workspace,
    tenant::{ENFORCE, NO_FINALIZERS, RIGHTS, Tenant, source},
};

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
    let start = |kubeconfig: &str| tenant.start_syncer(&release, kubeconfig);
    let syncer = start(&tenant.kubeconfig);
    tenant.workspace.apply(claim_with_volume(&own, "store"));
    await_bound(&tenant, &own, "store");
    drop(syncer);
    let versions = || tenant.host.ok("get configmaps,pvc -o jsonpath={..metadata.name}{..metadata.resourceVersion}");
    let is_refused_with = |advice: &str| {
        let before = versions();
        assert!(await_refusal(&start(&setting("KUBECONFIG"))).contains(advice));
        assert_eq!(versions(), before);
    };
    is_refused_with("patch configmap spec-syncer");

    // A mistyped name, and a second syncer that was given the first one's kubeconfig.
    let elsewhere = release.host_name("elsewhere");
    host().apply(json!(release.namespace("elsewhere", json!({"labels": {ENFORCE: "baseline"}}))));
    for (name, label, host_namespace, cause) in [
        ("typo", "a", &tenant.host_namespace, "is labelled for the workspace a"),
        ("renamed", "renamed", &tenant.host_namespace, "the name that it had"),
        ("b", "b", &elsewhere, "has been synced elsewhere"),
    ] {
        host().ok(&format!("label --overwrite namespace {host_namespace} workspacedns.dev/workspace={label}"));
        let places = ["-n", &release.home, "--host-namespace", host_namespace];
        let syncer =
            Process::syncer(&[places, ["--workspace", name, "--workspace-kubeconfig", &tenant.kubeconfig]].concat());
        until(|| syncer.log(), |log| log.contains(cause));
        assert!(!syncer.is_ready());
    }
    host().ok(&format!("label --overwrite namespace {} workspacedns.dev/workspace=a", tenant.host_namespace));
    assert_eq!(tenant.workspace.within(&own).get("pvc store")["status"]["phase"], "Bound");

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
    let syncer = tenant.start_syncer(&release, &tenant.kubeconfig);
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
    let syncer = tenant.start_syncer(&release, &tenant.kubeconfig);
    becomes(Value::Null, || workspace.get("pvc deleted"));
    becomes("Lost", || workspace.get("pvc lost")["status"]["phase"].take());
    tenant.await_event(&own, "ClaimLost", "no empty volume");
    tenant.await_event(&own, "ClaimVanished", &name_of(&kept));
    until(|| tenant.host.events("ClaimVanished"), |events| events.contains(&format!("{own}/vanished")));
    assert_eq!(syncer.metric("orphaned_claims"), 1.0);
    becomes(vec![kept.clone()], || tenant.copies("pvc", &own));
    let node = tenant.workspace.get("node spec-syncer")["metadata"].take();
    assert!(node["uid"].is_string() && node["uid"] != held_node && node["deletionTimestamp"].is_null(), "{node}");

    let mut user = pod(&own, "user", "");
    user["spec"]["volumes"] = json!([{"name": "store", "persistentVolumeClaim": {"claimName": "vanished"}}]);
    workspace.apply(user);
    tenant.await_event(&own, "WaitingForClaim", "vanished does not exist");
    assert!(tenant.pod(&own, "user")["spec"]["nodeName"].is_null());
    workspace.ok("delete pod user");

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
fn the_syncer_may_write_only_in_its_host_namespace() {
    let release = Release::prepare("rights");
    let tenant = Tenant::alone(&release, RIGHTS);
    release.set_values(json!({"syncers": [tenant.chart_value()], "admission": {"enabled": false}}));
    let home = &release.home;
    let own = &tenant.host_namespace;
    let syncer = host().with(&format!("--as=system:serviceaccount:{home}:syncer-{own}"));
    for (question, answer) in [
        (format!("create pods -n {own}"), "yes"),
        (format!("create endpoints -n {own}"), "no"),
        (format!("create endpointslices -n {own}"), "no"),
        (format!("update namespaces/{own} -n {own}"), "no"),
        (format!("get secrets -n {home}"), "no"),
        (format!("get workspacednses/b -n {home}"), "no"),
        ("list pods -n default".into(), "no"),
        ("create pods --subresource=exec -n default".into(), "no"),
        (format!("create serviceaccounts --subresource=token -n {own}"), "no"),
    ] {
        assert_eq!(syncer.run(&format!("auth can-i {question}")).out.trim(), answer, "{question}");
    }
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_workspace_with_500_mb_of_config_maps_is_synced_in_little_memory() {
    let workspace = Workspace::new();
    let others = workspace.count_config_maps();
    for n in 0..500 {
        workspace.create("ConfigMap", &format!("bytes-{n}"), json!({"data": {"text": "x".repeat(1_000_000)}}));
    }
    workspace.measure("500 ConfigMaps of 1 MB", &[("ConfigMap", others + 500)]);
}
