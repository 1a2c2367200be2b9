//! The end of the manager.

use workspace_dns_tests::*;

use super::{await_objects, install};
use crate::cleanup::object_count;

#[test]
fn deleting_the_sync_target_namespace_removes_everything_without_the_manager() {
    let (release, manager) = install("remove", json!({"deletionGrace": "0s", "isolation": {"mode": "opt-out"}}));
    let shop = release.join("a", "shop");
    await_objects(&release, "a", &shop);
    let outside = || {
        host()
            .items(&format!(
                "mutatingwebhookconfigurations,networkpolicies -A -l workspacedns.dev/manager={}",
                release.home
            ))
            .len()
    };
    assert_eq!(outside(), 2);

    // A manager that cannot list namespaces does not conclude that there are none.
    host()
        .feed(
            &format!("patch clusterrole workspace-dns-{} --type=json --patch-file=/dev/stdin", release.home),
            r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]"#,
        )
        .ok();
    drop(manager);
    let manager = release.spawn_manager("manager");
    until(|| manager.log(), |log| log.contains("cannot list resource \\\"namespaces") && log.contains("leads=true"));
    assert_eq!((object_count(&release, "a"), text(&release.mapping("a")["shop"]), outside()), (7, shop, 2));

    drop(manager);
    host().ok(&format!("delete namespace {} --timeout=150s", release.home));
    becomes(0, outside);
}
