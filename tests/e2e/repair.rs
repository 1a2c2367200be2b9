//! Objects that are edited or deleted, and input that is bad.

use workspace_dns_tests::*;

const KINDS: [&str; 7] =
    ["serviceaccount", "role", "rolebinding", "configmap", "networkpolicy", "deployment", "service"];

/// What we own of an object.
fn content(release: &Release, kind: &str) -> Value {
    let mut object = release.kubectl().get(&format!("{kind} nameserver-a"));
    (object["metadata"], object["status"]) = (object["metadata"]["labels"].take(), Value::Null);
    object
}

/// A release with workspace `a`, its host namespace, and its nameserver's address.
fn serving(name: &str) -> (Release, String, String) {
    let release = Release::install(name, json!({"nameserver": {"lameDuckSeconds": 0}}));
    let shop = release.join("a", "shop");
    let address = release.await_gate("a", &shop);
    (release, shop, address)
}

#[test]
fn a_manager_that_restarts_writes_nothing() {
    let (release, ..) = serving("rest");
    let kubectl = release.kubectl();
    kubectl.ok("rollout restart deployment/dns-manager");
    release.await_managers();
    let pods = until(
        || kubectl.ok("get pods -l app.kubernetes.io/name=dns-manager -o name"),
        |pods| pods.lines().count() == 2,
    );
    let leader = until(|| release.leader(), |leader| pods.contains(leader));
    let page = until(
        || release.metrics(&leader),
        |page| {
            metric(page, "workspacedns_manager_leader") == 1.0
                && metric(page, "workspacedns_manager_reconcile_duration_seconds_count") >= 3.0
        },
    );
    assert_eq!(metric(&page, "workspacedns_manager_writes_total"), 0.0);
}

#[test]
fn edits_and_deletions_are_put_right_and_the_address_never_changes() {
    let (release, shop, address) = serving("repair");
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
    assert_eq!(release.await_gate("a", &shop), address);
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn an_address_that_a_stranger_took_while_the_manager_was_down_is_reported_and_taken_back() {
    let (release, shop, address) = serving("thief");
    release.stop_managers();
    release.kubectl().ok("delete service nameserver-a");
    let mut thief = service(&shop, "thief");
    thief["spec"]["clusterIP"] = json!(address);
    until(|| host().try_apply(thief.clone()), |ran| ran.code == 0);
    release.upgrade(json!({"manager": {"replicas": 1}}));
    assert!(release.await_condition("a", "Ready", "AddressTaken").contains(&address));
    within(&shop).ok("delete service thief");
    assert_eq!(release.await_gate("a", &shop), address);
}

#[test]
fn bad_input_shows_as_a_condition_and_delays_no_other_workspace() {
    let release = Release::install("bad", json!({"manager": {"replicas": 1}}));
    let labelled = |suffix, workspace: &str| release.member_at(suffix, workspace, "shop");
    let long = "x".repeat(63);
    host().apply(object("ConfigMap", &release.home, "nameserver-taken", json!({"data": {"precious": "data"}})));
    host().apply(json!([labelled("taken", "taken"), labelled("first", "Team_A"), labelled("long", &long)].concat()));

    assert!(release.await_condition("taken", "Ready", "NameTaken").contains("ConfigMap"));
    assert_eq!(release.mapping("taken"), json!({"precious": "data"}));
    release.await_gate(&long, &release.host_name("long"));
    release.await_gate("Team_A", &release.host_name("first"));
    let resources = release.kubectl().items("wsdns");
    let id = name_of(resources.iter().find(|resource| resource["spec"]["workspace"] == "Team_A").unwrap());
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
    release.await_gate("late", &late);
    release.await_gate("taken", &release.host_name("taken"));
}
