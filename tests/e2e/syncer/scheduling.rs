//! Affinity on the host's real scheduler, and namespace labels on running pods.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use workspace_dns_tests::*;

use super::{installation::Installation, tenant::label};

#[test]
fn affinity_sees_the_whole_workspace_and_its_labels() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let left = tenant.create_namespace("left", json!({}));
    let right = tenant.create_namespace("right", json!({}));
    let with_term = |name: &str, side: &str, mut term: Value| {
        term["labelSelector"] = json!({"matchExpressions": [{"key": "role", "operator": "Exists"}]});
        // Both nodes are in one domain of this key, so that a pod cannot dodge a term on the other.
        term["topologyKey"] = json!("kubernetes.io/os");
        let mut pod = pod(&left, name, "");
        pod["spec"]["affinity"] = json!({side: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        tenant.workspace.apply(pod);
    };
    let await_unschedulable = |name: &str, why: &str| {
        let scheduled = || condition(&tenant.pod(&left, name), "PodScheduled");
        until(scheduled, |scheduled| text(&scheduled["message"]).contains(why));
        assert_eq!(tenant.pod(&left, name)["status"]["phase"], "Pending");
    };
    tenant.workspace.apply(pod(&right, "neighbour", ""));
    let neighbour = tenant.await_running(&right, "neighbour");
    with_term("beside-unlabelled", "podAntiAffinity", json!({"namespaceSelector": {}}));
    tenant.await_running(&left, "beside-unlabelled");

    tenant.workspace.within(&right).ok("label pod neighbour role=any");
    becomes("any", || label(&tenant.copy("pods", &right, "neighbour"), "role"));
    with_term("beside-role", "podAntiAffinity", json!({"namespaceSelector": {}}));
    with_term("own-namespace", "podAntiAffinity", json!({}));
    with_term(
        "union",
        "podAffinity",
        json!({"namespaces": [left], "namespaceSelector": {"matchLabels": {"role": "gold"}}}),
    );
    await_unschedulable("beside-role", "anti-affinity");
    await_unschedulable("union", "pod affinity");
    tenant.await_running(&left, "own-namespace");

    // Where a pod lands proves no preference or spread, so these are checked on the copy that the scheduler is given.
    let role = json!({"matchLabels": {"role": "any"}});
    let term = json!({"labelSelector": role, "namespaces": [right], "topologyKey": "kubernetes.io/hostname"});
    let mut soft = pod(&left, "soft", "");
    soft["spec"]["affinity"] = json!({"podAntiAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}],
    }});
    soft["spec"]["topologySpreadConstraints"] = json!([{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": role,
    }]);
    tenant.workspace.apply(soft);
    let soft = until(|| tenant.copy("pods", &left, "soft")["spec"].take(), |spec| !spec.is_null());
    let labels = serde_json::from_value(tenant.copy("pods", &right, "neighbour")["metadata"]["labels"].take()).unwrap();
    let picks_neighbour = |selector: &Value| {
        Selector::try_from(serde_json::from_value::<LabelSelector>(selector.clone()).unwrap()).unwrap().matches(&labels)
    };
    let preferred = &soft["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    assert!(picks_neighbour(&preferred["podAffinityTerm"]["labelSelector"]));
    assert!(!picks_neighbour(&soft["topologySpreadConstraints"][0]["labelSelector"]));

    // The namespace's label has the same key as the pod's own.
    let copy = || tenant.host.get(&format!("pod {}", neighbour.name));
    let is_gold = |pod: &Value| pod["metadata"]["labels"].as_object().unwrap().values().any(|value| value == "gold");
    let before = copy();
    tenant.workspace.ok(&format!("label namespace {right} role=gold"));
    assert_eq!(label(&until(copy, is_gold), "role"), "any");
    tenant.await_running(&left, "union");
    tenant.workspace.ok(&format!("label namespace {right} role-"));
    let after = until(copy, |pod| !is_gold(pod));
    assert_eq!(after["status"]["containerStatuses"], before["status"]["containerStatuses"]);
}
