//! The same application in two workspaces: through the gate, to a finished rollout.

use workspace_dns_tests::*;

use super::{
    app::{self, App},
    installation::Installation,
    tenant::Tenant,
};
use crate::peers;

#[test]
fn only_pods_wait_for_the_nameserver() {
    let (installation, _use) = Installation::exclusive();
    let held_down = installation.hold_nameservers_down();
    let apps = [&installation.a, &installation.b].map(|tenant| (tenant, app::deploy(tenant)));
    for (tenant, App { shop, data }) in &apps {
        tenant.await_copy("services", data, "db");
        tenant.await_copy("secrets", data, "login");
        tenant.await_copy("pvc", data, "store-db-0");
        tenant.await_event(shop, "WaitingForDNS", "the nameserver is not ready");
        tenant.await_event(data, "WaitingForDNS", "the nameserver is not ready");
        assert!(tenant.copies("pods", shop).is_empty() && tenant.copies("pods", data).is_empty());
    }
    drop(held_down);
    apps.iter().for_each(|(tenant, app)| drop(tenant.await_copy("pods", &app.data, "db-0")));
}

#[test]
fn an_app_rolls_out_and_its_pods_find_each_other() {
    roll_out_and_find_each_other(&Installation::shared().0.a);
}

#[test]
fn an_app_rolls_out_in_a_workspace_whose_name_is_no_dns_label() {
    roll_out_and_find_each_other(&Installation::shared().0.b);
}

#[test]
fn a_statefulsets_pod_finds_itself_among_its_peers_by_its_workspaces_name() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let data = tenant.create_namespace("peers", json!({}));
    tenant.workspace.apply(json!(peers::stateful_set(&data)));
    let db = tenant.await_running(&data, "db-0");
    let service = format!("db.{data}.svc.cluster.local");
    let full_name = peers::finds_itself(&db, &["db", "_http._tcp.db", &format!("db.{data}"), &service]);
    assert_eq!(full_name, format!("db-0.{service}"));
    assert_eq!(db.exec("hostname").ok(), "db-0");
    becomes(format!("{full_name}."), || db.exec(&format!("dig +short -x {}", db.address())).ok());
    // The workspace sees only its own init container.
    becomes(Some(1), || tenant.pod(&data, "db-0")["status"]["initContainerStatuses"].as_array().map(Vec::len));
}

fn roll_out_and_find_each_other(tenant: &Tenant) {
    let App { shop, data } = app::running(tenant);
    let claim = tenant.workspace.within(&data).get("pvc store-db-0");
    assert_eq!([&claim["status"]["phase"], &claim["status"]["capacity"]["storage"]], ["Bound", "2Mi"]);

    let web = tenant.client(&app::web_pod(tenant, &shop));
    let db = tenant.await_running(&data, "db-0");
    let fetch = |from: &Client, url: &str| from.exec(&format!("timeout 2 wget -qO- {url}")).out.trim().to_owned();
    becomes(format!("{} db-0", tenant.name), || fetch(&web, &format!("db-0.db.{data}:8080")));
    becomes(tenant.name, || fetch(&db, &format!("web.{shop}")));
    assert_eq!(fetch(&db, "alias"), tenant.name);
    assert_eq!(db.exec("hostname").ok(), "db-0");
    assert_eq!(db.resolve("db"), tenant.pod(&data, "db-0")["status"]["podIP"]);

    let endpoints = |namespace: &str| {
        let slices = format!("endpointslices -l workspacedns.dev/name=db,workspacedns.dev/namespace={namespace}");
        tenant.host.ok(&format!("get {slices} -o jsonpath={{.items[*].endpoints[*].targetRef.name}}"))
    };
    assert_eq!(endpoints(&data), db.name);
    assert!(!endpoints(&shop).contains(&db.name));
    tenant.await_event(&shop, "NoSelector", "Endpoints and EndpointSlices are not synced");
}
