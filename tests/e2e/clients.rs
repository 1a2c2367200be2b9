//! Who may query a nameserver, under a network plugin that learns of pods late.

use workspace_dns_tests::*;

also_pooled!(
    a_new_pods_first_lookup_works_with_and_without_isolation,
    a_pod_in_no_workspace_is_answered_unless_the_workspace_says_no_or_has_a_stub_zone
);

#[test]
fn a_new_pods_first_lookup_works_with_and_without_isolation() {
    let release = Release::install("first", json!({"isolation": {"mode": "opt-in"}}));
    release.configure("isolated", json!({"isolation": true}));
    for workspace in ["plain", "isolated"] {
        let shop = release.join(workspace, "shop");
        release.await_gate(workspace, &shop);
        assert_eq!(faults::failed_first_lookups(&shop, 6), 0, "{workspace}");
    }
}

#[test]
fn a_pod_in_no_workspace_is_answered_unless_the_workspace_says_no_or_has_a_stub_zone() {
    let release = Release::install("clients", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    let address = release.await_gate("a", &shop);
    host().apply(json!(release.namespace("outside", json!({}))));
    let pods = [Client::start(&shop, "member"), Client::start(&release.host_name("outside"), "outsider")];
    let stubs = json!({"example.com": ["10.200.0.1"]});
    for (spec, outsider_is_answered) in [
        (json!({"clients": "Workspace"}), false),
        (json!({}), true),
        (json!({"stubZones": stubs}), false),
        (json!({"stubZones": stubs, "clients": "Anyone"}), true),
    ] {
        release.configure("a", spec);
        becomes([true, outsider_is_answered], || pods.each_ref().map(|pod| pod.is_answered_by(&address)));
    }
}
