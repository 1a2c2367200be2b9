//! A StatefulSet's pod looks for its own full name among the SRV targets of its Service, as peer finders do.

use workspace_dns_tests::*;

/// A headless Service `db`, and its StatefulSet, whose init container notes its own full name.
pub(crate) fn stateful_set(namespace: &str) -> [Value; 2] {
    let mut headless = service(namespace, "db");
    headless["spec"]["clusterIP"] = json!("None");
    let mounts = json!([{"name": "notes", "mountPath": "/notes"}]);
    let mut spec = pod_spec("");
    spec["initContainers"] = pod_spec("hostname -f >/notes/name")["containers"].take();
    spec["initContainers"][0]["name"] = json!("note");
    spec["initContainers"][0]["volumeMounts"] = mounts.clone();
    spec["containers"][0]["volumeMounts"] = mounts;
    spec["volumes"] = json!([{"name": "notes", "emptyDir": {}}]);
    let mut db = workload("StatefulSet", namespace, "db", spec);
    db["spec"]["serviceName"] = json!("db");
    [headless, db]
}

/// Waits until the pod is the one target under each of these names, and returns its full name.
#[track_caller]
pub(crate) fn finds_itself(pod: &Client, names: &[&str]) -> String {
    let full_name = pod.exec("hostname -f").ok();
    assert_eq!(pod.exec("cat /notes/name").ok(), full_name);
    for name in names {
        let targets = format!("dig +short +search SRV {name} | awk '{{print $4}}' | sort -u");
        becomes(format!("{full_name}."), || pod.exec(&targets).out.trim().to_owned());
    }
    assert_eq!(pod.resolve(&full_name), pod.address());
    full_name
}

#[test]
fn a_statefulsets_pod_finds_itself_among_its_peers_and_keeps_its_other_names() {
    let release = Release::install("peers", json!({"manager": {"replicas": 1}}));
    release.configure("zoned", json!({"zone": "tenant.internal"}));
    let [plain, zoned, preview] = ["a", "zoned", "pr"].map(|workspace| release.join(workspace, "shop"));
    release.annotate(&preview, "base: a");
    host().apply(json!([service(&plain, "web"), service(&zoned, "web")]));
    for (workspace, namespace, webs_namespace) in
        [("a", &plain, &plain), ("zoned", &zoned, &zoned), ("pr", &preview, &plain)]
    {
        release.await_gate(workspace, namespace);
        host().apply(json!(stateful_set(namespace)));
        let db = Client::running(namespace, "db-0");
        finds_itself(&db, &["db", "_http._tcp.db", "$(hostname -d)"]);
        for name in ["web", "web.shop"] {
            becomes(address_of(webs_namespace, "web"), || db.resolve(name));
        }
        let resource = || release.kubectl().get(&format!("wsdns {workspace}"));
        becomes("True", || text(&condition(&resource(), "PodsServed")["status"]));
    }
    assert_eq!(Client::running(&plain, "db-0").resolve(&format!("web.{zoned}")), "");
}
