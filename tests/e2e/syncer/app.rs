//! An application with a Deployment, a StatefulSet and a Job, in two namespaces of a workspace.

use workspace_dns_tests::*;

use super::tenant::{Tenant, source};

/// Its namespaces. `data` also names its volume on the host.
pub(super) struct App {
    pub(super) shop: String,
    pub(super) data: String,
}

pub(super) fn deploy(tenant: &Tenant) -> App {
    let shop = tenant.create_namespace("shop", json!({}));
    let data = tenant.create_namespace("data", json!({}));
    let mut storage = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": data});
    let mut volume = storage.clone();
    volume["capacity"] = json!({"storage": "2Mi"});
    volume["hostPath"] = json!({"path": format!("/run/node/{data}"), "type": "DirectoryOrCreate"});
    host().apply(object("PersistentVolume", "", &data, json!({"spec": volume})));
    storage["resources"] = json!({"requests": {"storage": "1Mi"}});

    let serve = "echo $WHO $POD >/tmp/index.html; exec httpd -f -p 8080 -h /tmp";
    let mut web = pod_spec(serve);
    let mut db = pod_spec(serve);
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
    App { shop, data }
}

/// Deploys it, and waits until it has rolled out.
pub(super) fn running(tenant: &Tenant) -> App {
    let App { shop, data } = deploy(tenant);
    tenant.workspace.within(&shop).ok("rollout status deployment/web --timeout=150s");
    tenant.workspace.within(&data).ok("rollout status statefulset/db --timeout=150s");
    tenant.workspace.within(&shop).ok("wait --for=condition=Complete job/job --timeout=150s");
    // It stays for as long as it is bound.
    host().ok(&format!("delete pv {data} --wait=false"));
    App { shop, data }
}

/// The copy of the Deployment's pod.
pub(super) fn web_pod(tenant: &Tenant, shop: &str) -> Value {
    tenant.copies("pods", shop).into_iter().find(|copy| source(copy, "name").starts_with("web-")).unwrap()
}
