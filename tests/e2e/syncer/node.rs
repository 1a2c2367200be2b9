//! Pods that have a node: how they end, their claims, and a syncer that comes and goes.

use workspace_dns_tests::*;

use super::{app, installation::Installation, tenant::source};

#[test]
fn a_jobs_slow_pod_has_stopped_before_its_replacement_starts() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let own = tenant.create_namespace("job", json!({}));
    // Longer than the 20 s between two rounds of the workspace's garbage collector.
    let mut spec = pod(&own, "", "trap 'sleep 25; exit 1' TERM; sleep 9999 & wait")["spec"].take();
    spec["terminationGracePeriodSeconds"] = json!(60);
    let job = json!({"spec": {"podReplacementPolicy": "Failed", "template": {"spec": spec}}});
    tenant.workspace.apply(object("Job", &own, "slow", job));
    let first = source(&until(|| tenant.copies("pods", &own), |copies| !copies.is_empty())[0], "name");
    tenant.await_running(&own, &first);
    assert_eq!(tenant.pod(&own, &first)["spec"]["nodeName"], "spec-syncer");

    tenant.workspace.within(&own).ok(&format!("delete pod {first} --wait=false"));
    let copies =
        until(|| tenant.copies("pods", &own), |copies| copies.iter().any(|copy| source(copy, "name") != first));
    let old = copies.iter().find(|copy| source(copy, "name") == first);
    assert!(old.is_none_or(|old| old["status"]["phase"] == "Failed"), "{old:?}");
    tenant.workspace.within(&own).ok("delete job slow --wait=false");
}

#[test]
fn a_copy_stops_within_the_grace_period_of_the_deletion() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let own = tenant.create_namespace("grace", json!({}));
    for (name, seconds) in [("short", 9999), ("forced", 9999), ("hurried", 10)] {
        let mut stubborn = pod(&own, name, "trap '' TERM; sleep 9999");
        stubborn["spec"]["terminationGracePeriodSeconds"] = json!(seconds);
        tenant.workspace.apply(stubborn);
    }
    let delete = |name, flag| tenant.workspace.within(&own).ok(&format!("delete pod {name} --wait=false {flag}"));
    for (name, flag) in [("short", "--grace-period=2"), ("forced", "--force"), ("hurried", "--grace-period=20")] {
        tenant.await_running(&own, name);
        delete(name, flag);
    }
    // A kubelet may ignore a second, shorter period, so this can be seen only on the copy.
    let given = || tenant.copy("pods", &own, "hurried")["metadata"]["deletionGracePeriodSeconds"].take();
    becomes(20, given);
    delete("hurried", "--grace-period=15");
    becomes(15, given);
    until(|| tenant.workspace.within(&own).items("pods"), Vec::is_empty);
    assert!(tenant.copies("pods", &own).is_empty());
}

#[test]
fn a_claim_grows_with_its_copy_and_outlasts_the_pod_that_uses_it() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let data = app::running(tenant).data;
    let workspace = tenant.workspace.within(&data);
    let copy = name_of(&tenant.copy("pvc", &data, "store-db-0"));
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": data},
        "provisioner": "example.com/none", "allowVolumeExpansion": true});
    host().apply(class);
    let _class = Finally(|| drop(host().run(&format!("delete storageclass {data}"))));
    let grow = r#"patch pvc store-db-0 --type=merge -p {"spec":{"resources":{"requests":{"storage":"3Mi"}}}}"#;
    until(|| workspace.run(grow), |ran| ran.code == 0);
    becomes("3Mi", || tenant.host.get(&format!("pvc {copy}"))["spec"]["resources"]["requests"]["storage"].take());
    // As a resizer would.
    tenant.host.patch(&format!("pvc {copy}/status"), json!({"status": {"capacity": {"storage": "3Mi"}}}));
    becomes("3Mi", || workspace.get("pvc store-db-0")["status"]["capacity"]["storage"].take());

    // The workspace's controller deals with claims in turn, so an unused one that goes shows that it has seen both.
    let mut unused = object("PersistentVolumeClaim", &data, "unused", json!({}));
    unused["spec"] = workspace.get("pvc store-db-0")["spec"].take();
    workspace.apply(unused);
    workspace.ok("delete pvc store-db-0 --wait=false");
    workspace.ok("delete pvc unused");
    assert!(workspace.get("pvc store-db-0")["metadata"]["deletionTimestamp"].is_string());
    workspace.ok("delete statefulset db");
    until(|| [workspace.items("pvc"), tenant.copies("pvc", &data)].concat(), Vec::is_empty);
}

#[test]
fn syncing_and_logs_go_on_when_the_leader_goes_and_no_taint_of_the_node_evicts_a_pod() {
    let (installation, _use) = Installation::exclusive();
    let release = &installation.release;
    let tenant = &installation.b;
    let own = tenant.create_namespace("failover", json!({}));
    let mut touchy = pod(&own, "touchy", "echo alive; sleep 9999");
    let key = "node.kubernetes.io/unreachable";
    touchy["spec"]["tolerations"] =
        json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]);
    tenant.workspace.apply(touchy);
    tenant.await_running(&own, "touchy");
    assert_eq!(condition(&tenant.workspace.get("node spec-syncer"), "Ready")["status"], "True");
    tenant.workspace.ok(&format!("taint node spec-syncer {key}:NoExecute"));

    let leader = tenant.host.ok("get lease spec-syncer -o jsonpath={.spec.holderIdentity}");
    let leads = |pod: &Value| metric(&metrics_of(pod), "spec_syncer_leader") == 1.0;
    assert_eq!(Vec::from_iter(tenant.syncers(release).into_iter().filter(leads).map(|pod| name_of(&pod))), [&*leader]);
    release.kubectl().ok(&format!("delete pod {leader} --grace-period=1"));
    tenant.workspace.apply(pod(&own, "later", ""));
    tenant.await_running(&own, "later");
    becomes("alive\n", || tenant.workspace.within(&own).run("logs touchy").out);
    assert!(tenant.pod(&own, "touchy")["metadata"]["deletionTimestamp"].is_null());
}
