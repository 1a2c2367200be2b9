//! The companions of tenants' NetworkPolicies, under the chart's rights and the API server's garbage collector.

use workspace_dns_tests::*;

use super::{await_objects, install};

const COMPANIONS: &str = "networkpolicies -l workspacedns.dev/companion-of";

/// A policy that allows only port 53, which reaches the host's DNS at the address that these tests give it.
fn allow_dns(namespace: &str) -> Value {
    let egress = json!([{"ports": [{"protocol": "UDP", "port": 53}]}]);
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
    object("NetworkPolicy", namespace, "allow-dns", json!({"spec": spec}))
}

fn values() -> Value {
    json!({"network": {"hostDNSAddresses": ["192.0.2.53"]}})
}

#[track_caller]
fn await_companion(namespace: &str) -> Value {
    until(|| within(namespace).items(COMPANIONS), |found| found.len() == 1).remove(0)
}

#[test]
fn a_companion_outlives_the_manager_and_goes_with_its_policy_or_its_namespaces_membership() {
    let (release, manager) = install("companion", values());
    let [shop, data] = ["shop", "data"].map(|name| release.join("a", name));
    host().apply(json!([allow_dns(&shop), allow_dns(&data)]));
    let companion = await_companion(&shop);
    await_companion(&data);
    await_objects(&release, "a", &shop);

    host().ok(&format!("label namespace {data} test-"));
    becomes(0, || within(&data).items(COMPANIONS).len());
    host().ok(&format!("delete namespace {data} --wait=false"));

    drop(manager);
    assert_eq!(await_companion(&shop)["metadata"]["uid"], companion["metadata"]["uid"]);
    within(&shop).ok("delete networkpolicy allow-dns");
    becomes(0, || within(&shop).items(COMPANIONS).len());
}

#[test]
fn a_tool_that_keeps_reverting_a_companion_is_named_in_a_condition_and_to_the_tenant() {
    let (release, _manager) = install("reverted", values());
    let shop = release.join("a", "shop");
    await_objects(&release, "a", &shop);
    host().apply(allow_dns(&shop));
    let companion = await_companion(&shop);
    let name = name_of(&companion);
    for _ in 0..2 {
        let other = json!({"spec": {"egress": [{"ports": [{"port": 80}]}]}});
        within(&shop).ok(&format!("patch networkpolicy {name} --field-manager=reverter --type=merge -p {other}"));
        becomes(companion["spec"].clone(), || await_companion(&shop)["spec"].take());
    }
    let fault = format!("reverter keeps changing NetworkPolicy {shop}/{name}");
    assert!(release.await_condition("a", "Reconciled", "Contested").contains(&fault));
    until(|| within(&shop).events("Contested"), |events| events.contains(&fault));
}

#[test]
fn a_refused_companion_keeps_its_namespaces_gate_shut_and_no_other() {
    let (release, _manager) = install("refused", values());
    let shop = release.host_name("a-shop");
    host().apply(json!(release.namespace("a-shop", json!({}))));
    host().apply(allow_dns(&shop));
    let one_policy = json!({"spec": {"hard": {"count/networkpolicies.networking.k8s.io": "1"}}});
    host().apply(object("ResourceQuota", &shop, "quota", one_policy));
    until(|| within(&shop).get("quota quota"), |quota| quota["status"]["used"].is_object());
    let [_, data] = ["shop", "data"].map(|name| release.join("a", name));

    assert!(release.await_condition("a", "Reconciled", "QuotaExceeded").contains(&shop));
    becomes(json!({data: "data"}), || release.kubectl().get("wsdns a")["status"]["namespaces"].take());
    within(&shop).ok("delete quota quota");
    await_objects(&release, "a", &shop);
}

#[test]
fn turning_companions_off_takes_their_rights_away() {
    let (release, _manager) = install("no-companions", json!({"network": {"companionPolicies": false}}));
    await_objects(&release, "a", &release.join("a", "shop"));
    let account = format!("system:serviceaccount:{}:dns-manager", release.home);
    for verb in ["list", "create", "update", "delete"] {
        assert_eq!(
            host().run(&format!("auth can-i {verb} networkpolicies -n default --as {account}")).out.trim(),
            "no"
        );
    }
}
