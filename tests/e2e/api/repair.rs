//! Objects that are edited or deleted, and input that is bad.

use workspace_dns_tests::*;

use super::{await_objects, install};

const KINDS: [&str; 7] =
    ["serviceaccount", "role", "rolebinding", "configmap", "networkpolicy", "deployment", "service"];

/// What we own of an object.
fn content(release: &Release, kind: &str) -> Value {
    let mut object = release.kubectl().get(&format!("{kind} nameserver-a"));
    object["metadata"] = object["metadata"]["labels"].take();
    object["status"] = Value::Null;
    object
}

#[test]
fn edits_and_deletions_are_put_right_and_the_address_never_changes() {
    let (release, _manager) = install("repair", json!({}));
    let shop = release.join("a", "shop");
    let address = await_objects(&release, "a", &shop);
    let kubectl = release.kubectl();
    let before = KINDS.map(|kind| content(&release, kind));
    let restored =
        || KINDS.iter().zip(&before).for_each(|(kind, before)| becomes(before.clone(), || content(&release, kind)));
    kubectl.ok("set env deployment/nameserver-a ADDED=1");
    for (kind, patch) in [
        ("serviceaccount", json!({"automountServiceAccountToken": false})),
        ("role", json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]})),
        ("rolebinding", json!({"subjects": [{"kind": "Group", "name": "system:authenticated"}]})),
        (
            "configmap",
            json!({
                "data": {"peek": "kube-system"},
                "immutable": true,
                "metadata": {"labels": null, "annotations": null},
            }),
        ),
        ("networkpolicy", json!({"spec": {"ingress": [{}]}})),
        ("deployment", json!({"spec": {"replicas": 0, "paused": true}})),
        ("service", json!({"spec": {"type": "NodePort", "selector": {"added": "1"}}})),
    ] {
        kubectl.patch(&format!("{kind} nameserver-a"), patch);
    }
    restored();
    kubectl.ok(&format!("delete {} nameserver-a", KINDS.join(",")));
    restored();

    // Deleting the WorkspaceDNS resets its settings, and nothing else.
    release.configure("a", json!({"shares": {"system": "kube-system"}}));
    becomes("kube-system", || text(&release.mapping("a")["system"]));
    kubectl.ok("delete wsdns a");
    restored();
    assert_eq!(await_objects(&release, "a", &shop), address);
}

#[test]
fn an_address_that_a_stranger_took_while_the_manager_was_down_is_reported_and_taken_back() {
    let (release, manager) = install("thief", json!({}));
    let shop = release.join("a", "shop");
    let address = await_objects(&release, "a", &shop);
    drop(manager);
    release.kubectl().ok("delete service nameserver-a");
    let mut thief = service(&shop, "thief");
    thief["spec"]["clusterIP"] = json!(address);
    until(|| host().try_apply(thief.clone()), |ran| ran.code == 0);
    let _manager = release.start_manager("manager");
    assert!(release.await_condition("a", "Ready", "AddressTaken").contains(&address));
    within(&shop).ok("delete service thief");
    assert_eq!(await_objects(&release, "a", &shop), address);
}

#[test]
fn bad_input_shows_as_a_condition_and_delays_no_other_workspace() {
    let (release, _manager) = install("bad", json!({}));
    let labelled = |suffix, workspace: &str| release.member_at(suffix, workspace, "shop");
    let long = "x".repeat(63);
    host().apply(object("ConfigMap", &release.home, "nameserver-taken", json!({"data": {"precious": "data"}})));
    host().apply(json!([labelled("taken", "taken"), labelled("first", "Team_A"), labelled("long", &long)].concat()));

    assert!(release.await_condition("taken", "Ready", "NameTaken").contains("ConfigMap"));
    assert_eq!(release.mapping("taken"), json!({"precious": "data"}));
    let id_of = |workspace: &str| {
        let is_its = |resource: &Value| resource["spec"]["workspace"] == workspace;
        name_of(&until(|| release.kubectl().items("wsdns").into_iter().find(is_its), Option::is_some).unwrap())
    };
    await_objects(&release, &id_of(&long), &release.host_name("long"));
    await_objects(&release, &id_of("Team_A"), &release.host_name("first"));
    let id = id_of("Team_A");
    release.configure("team-a", json!({"workspace": "Team_A"}));
    assert!(release.await_condition("team-a", "Ready", "Misnamed").contains(&id));

    host().apply(json!(labelled("a-rival", "Team_A")));
    assert!(
        release
            .await_condition(&id, "MappingComplete", "NameConflict")
            .starts_with(&format!("namespace {}", release.host_name("a-rival")))
    );
    assert_eq!(release.mapping(&id)["shop"], release.host_name("first"));

    let quota = |hard| host().apply(object("ResourceQuota", &release.home, "quota", json!({"spec": {"hard": hard}})));
    quota(json!({"services": "1", "pods": "1"}));
    until(|| release.kubectl().get("quota quota"), |quota| quota["status"]["used"]["pods"].is_string());
    let late = release.join("late", "shop");
    assert!(release.await_condition("late", "Ready", "QuotaExceeded").contains("Service"));
    quota(json!({"services": "99", "pods": "1"}));
    assert!(release.await_condition("late", "Ready", "PodsRefused").contains("exceeded quota"));
    release.kubectl().ok("delete quota/quota configmap/nameserver-taken");
    release.kubectl().ok("delete replicaset -l app=nameserver-late");
    release.await_condition("late", "Ready", "Starting");
    await_objects(&release, "late", &late);
    await_objects(&release, "taken", &release.host_name("taken"));
}

#[test]
fn a_share_that_loses_to_the_workspaces_own_name_is_named() {
    let (release, _manager) = install("shadowed", json!({}));
    release.configure("a", json!({"shares": {"shop": "common"}}));
    release.join("a", "shop");
    let message = release.await_condition("a", "MappingComplete", "ShareShadowed");
    assert!(message.contains("common") && message.contains("shop"), "{message}");
}
