//! A WorkspaceDNS that a later release's CRD let in.

use workspace_dns_tests::*;

#[test]
fn a_resource_that_cannot_be_read_says_so_and_its_nameserver_keeps_its_settings() {
    let release = Release::install("unreadable", json!({"manager": {"replicas": 1}}));
    release.configure("a", json!({"shares": {"system": "kube-system"}}));
    let shop = release.join("a", "shop");
    let data = release.join("a", "data");
    release.await_gate("a", &data);
    let prober = Prober::watch(Prober::pod(&shop, "kube-dns.system"));

    let _current_crd = Finally(install_crd);
    let choices = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/unmapped/enum/-";
    let widen = json!([{"op": "add", "path": choices, "value": "Later"}]);
    host().ok(&format!("patch crd workspacednses.workspacedns.dev --type=json -p {widen}"));
    let later = json!({"spec": {"unmapped": "Later"}});
    becomes(0, || release.kubectl().run(&format!("patch wsdns a --type=merge -p {later}")).code);

    assert!(release.await_condition("a", "Reconciled", "InvalidSetting").contains("spec.unmapped"));
    release.manager("doctor").refused("spec.unmapped");
    release.manager("wait a --timeout 0s").refused("spec.unmapped");
    host().ok(&format!("label namespace {data} workspacedns.dev/workspace-"));
    becomes(Value::Null, || release.mapping("a")["data"].take());
    prober.assert_no_failure();

    release.kubectl().patch("wsdns a", json!({"spec": {"unmapped": null}}));
    release.await_gate("a", &shop);
}
