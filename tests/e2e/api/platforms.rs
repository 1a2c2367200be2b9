//! Other platforms' controllers and marks, from objects shaped as they write them.

use workspace_dns_tests::*;

use super::{await_objects, install};

#[test]
fn another_writers_selector_is_kept_and_a_member_that_it_leaves_out_is_reported() {
    let (release, _manager) = install("aks", json!({}));
    let shop = release.join("a", "shop");
    release.await_condition("a", "PodsServed", "Served");
    let configuration = format!("mutatingwebhookconfiguration workspace-dns-{}", release.home);
    let added = json!({"key": "control-plane", "operator": "DoesNotExist"});
    let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": added}]);
    let generation =
        host().ok(&format!("patch {configuration} --type=json -p {patch} -o jsonpath={{.metadata.generation}}"));
    host().ok(&format!("label namespace {shop} control-plane=true"));
    assert!(release.await_condition("a", "PodsServed", "WebhookBypassed").contains(&shop));
    assert_eq!(host().get(&configuration)["metadata"]["generation"].to_string(), generation);
}

#[test]
fn a_writer_that_keeps_changing_an_object_is_reported_and_not_fought() {
    let (release, _manager) = install("fight", json!({}));
    await_objects(&release, "a", &release.join("a", "shop"));
    let edit_and_look = || {
        release.kubectl().patch("serviceaccount nameserver-a", json!({"automountServiceAccountToken": true}));
        condition(&release.kubectl().get("wsdns a"), "Reconciled")
    };
    let contested = until(edit_and_look, |reconciled| reconciled["reason"] == "Contested");
    assert!(text(&contested["message"]).contains("ServiceAccount"), "{contested}");
    assert_eq!(release.kubectl().get("serviceaccount nameserver-a")["automountServiceAccountToken"], true);
    await_objects(&release, "a", &release.join("a", "data"));
}

#[test]
fn liqos_own_gateway_pods_are_left_alone() {
    let (release, _manager) = install("gateway", json!({"source": "liqo"}));
    until(
        || host().run(&format!("get mutatingwebhookconfiguration workspace-dns-{}", release.home)),
        |ran| ran.code == 0,
    );
    let labels = json!({"liqo.io/remote-cluster-id": "peer", "liqo.io/tenant-namespace": "true"});
    host().apply(json!(release.namespace("tenant", json!({"labels": labels}))));
    assert!(release.dry_run(&pod(&release.host_name("tenant"), "gateway", "")).ok().contains("ClusterFirst"));
}
