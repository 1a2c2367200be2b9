//! The same application in two workspaces: through the gate, to a finished rollout.

use workspace_dns_tests::*;

use super::tenant::{Tenant, namespace};

pub(super) fn only_pods_wait_for_the_nameserver(release: &Release, tenants: [&Tenant; 2]) {
    tenants.into_iter().for_each(deploy);
    let (shop, data) = (namespace("shop"), namespace("data"));
    for tenant in tenants {
        tenant.await_copy("services", &data, "db");
        tenant.await_copy("secrets", &data, "login");
        tenant.await_copy("pvc", &data, "store-db-0");
        tenant.await_event(&shop, "WaitingForDNS", "the nameserver is not ready");
        tenant.await_event(&data, "WaitingForDNS", "the nameserver is not ready");
        assert!(tenant.host.items("pods").is_empty());
    }
    host().ok(&format!("label node node {}=up", release.home));
    tenants.into_iter().for_each(|tenant| drop(tenant.await_copy("pods", &data, "db-0")));
    host().ok(&format!("label node node {}-", release.home));
}

fn deploy(tenant: &Tenant) {
    let (shop, data) = (tenant.create_namespace("shop", json!({})), tenant.create_namespace("data", json!({})));
    let mut storage = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": tenant.host_namespace});
    let mut volume = storage.clone();
    volume["capacity"] = json!({"storage": "2Mi"});
    volume["hostPath"] = json!({"path": format!("/run/node/{}", tenant.host_namespace), "type": "DirectoryOrCreate"});
    host().apply(object("PersistentVolume", "", &tenant.host_namespace, json!({"spec": volume})));
    storage["resources"] = json!({"requests": {"storage": "1Mi"}});

    let serve = "echo $WHO $POD >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
    let (mut web, mut db) = (pod_spec(serve), pod_spec(serve));
    web["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    db["containers"][0]["env"] = json!([
        {"name": "WHO", "valueFrom": {"secretKeyRef": {"name": "login", "key": "who"}}},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]);
    db["containers"][0]["volumeMounts"] = json!([{"name": "store", "mountPath": "/store"}]);
    let mut db = workload("StatefulSet", &data, "db", db);
    db["spec"]["serviceName"] = json!("db");
    db["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "store"}, "spec": storage}]);
    let mut headless = service(&data, "db");
    headless["spec"]["clusterIP"] = json!("None");
    // It has the labels that Service `db` selects, in another namespace.
    let mut job = pod(&shop, "job", "true");
    job["metadata"] = json!({"labels": {"app": "db"}});
    let alias = json!({"type": "ExternalName", "externalName": format!("web.{shop}.svc.cluster.local")});
    tenant.workspace.apply(json!([
        object("Service", &data, "alias", json!({"spec": alias})),
        object("ConfigMap", &shop, "settings", json!({"data": {"WHO": tenant.name}})),
        object("Secret", &data, "login", json!({"stringData": {"who": tenant.name}})),
        object("Service", &shop, "manual", json!({"spec": {"ports": [{"port": 80}]}})),
        service(&shop, "web"),
        service(&shop, "db"),
        headless,
        workload("Deployment", &shop, "web", web),
        db,
        object("Job", &shop, "job", json!({"spec": {"template": {"metadata": job["metadata"], "spec": job["spec"]}}})),
    ]));
}

pub(super) fn roll_out_and_find_each_other(tenant: &Tenant) {
    let (shop, data) = (namespace("shop"), namespace("data"));
    tenant.workspace.within(&shop).ok("rollout status deployment/web --timeout=150s");
    tenant.workspace.within(&data).ok("rollout status statefulset/db --timeout=150s");
    tenant.workspace.within(&shop).ok("wait --for=condition=Complete job/job --timeout=150s");
    let claim = tenant.workspace.within(&data).get("pvc store-db-0");
    assert_eq!([&claim["status"]["phase"], &claim["status"]["capacity"]["storage"]], ["Bound", "2Mi"]);
    // It stays for as long as it is bound.
    host().ok(&format!("delete pv {} --wait=false", tenant.host_namespace));

    let pods = tenant.copies("pods", &shop);
    let web = tenant.client(pods.iter().find(|pod| pod["metadata"]["labels"]["app"] == "web").unwrap());
    let db = tenant.await_running(&data, "db-0");
    let fetch = |from: &Client, url: &str| from.exec(&format!("timeout 2 wget -qO- {url}")).out.trim().to_owned();
    becomes(format!("{} db-0", tenant.name), || fetch(&web, &format!("db-0.db.{data}:8080")));
    becomes(tenant.name, || fetch(&db, &format!("web.{shop}")));
    assert_eq!(fetch(&db, "alias"), tenant.name);
    assert_eq!(db.exec("hostname").ok(), "db-0");
    assert_eq!(db.resolve("db"), tenant.pod(&data, "db-0")["status"]["podIP"]);
    assert_eq!(db.resolve("kubernetes.default"), "10.96.0.1");

    let endpoints = |namespace: &str| {
        let slices = format!("endpointslices -l workspacedns.dev/name=db,workspacedns.dev/namespace={namespace}");
        tenant.host.ok(&format!("get {slices} -o jsonpath={{.items[*].endpoints[*].targetRef.name}}"))
    };
    assert_eq!(endpoints(&data), db.name);
    assert!(!endpoints(&shop).contains(&db.name));
    tenant.await_event(&shop, "NoSelector", "Endpoints and EndpointSlices are not synced");
}
