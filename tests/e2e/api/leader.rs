//! One leader at a time, which writes only what has changed.

use workspace_dns_tests::*;

use super::{await_objects, install};

#[test]
fn a_leader_that_cannot_renew_stops_before_another_starts() {
    let (release, first) = install("lease", json!({}));
    await_objects(&release, "a", &release.join("a", "shop"));
    let old = release.leader();
    let _second = release.start_manager("second");
    let rule = json!({
        "apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "resources": ["leases"],
        "operations": ["UPDATE"],
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"test": release.home}}},
        "validations": [{"expression": format!("object.spec.?holderIdentity.orValue('') != '{old}'")}],
    });
    let binding = json!({"policyName": release.home, "validationActions": ["Deny"]});
    let refusal = [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| object(kind, "", &release.home, json!({"spec": spec})));
    host().apply(json!(refusal));
    let _remove = Finally(|| {
        drop(host().run(&format!("delete validatingadmissionpolicy,validatingadmissionpolicybinding {}", release.home)))
    });

    until(|| release.leader(), |leader| *leader != old);
    assert!(first.is_ready() && first.metric("leader") == 0.0);
    let writes = first.metric("writes_total");
    await_objects(&release, "b", &release.join("b", "shop"));
    assert_eq!(first.metric("writes_total"), writes);
    assert_eq!(first.metric("queued_tasks"), 0.0, "a standby keeps no tasks");
}

#[test]
fn of_two_managers_with_one_name_only_one_leads() {
    let (release, first) = install("twins", json!({}));
    let second = release.start_manager("manager");
    let renewed = || text(&release.kubectl().get("lease dns-manager")["spec"]["renewTime"]);
    for _ in 0..3 {
        let before = renewed();
        until(renewed, |now| *now != before);
    }
    assert_eq!(first.metric("leader") + second.metric("leader"), 1.0);
}

#[test]
fn a_manager_writes_nothing_when_it_restarts_or_goes_over_every_workspace_again() {
    let (release, first) = install("rest", json!({"manager": {"extraArgs": ["--resync-interval=1s"]}}));
    await_objects(&release, "a", &release.join("a", "shop"));
    let await_more_passes = |manager: &Process| {
        let passes = || manager.metric("reconcile_duration_seconds_count");
        let before = passes();
        until(passes, |now| *now > before + 10.0);
    };
    // The last thing to change is what the Deployment's controller says of the pod that no node takes.
    until(|| release.pods_of("dns-server"), |pods| pods.len() == 1);
    await_more_passes(&first);
    drop(first);
    let second = release.start_manager("manager");
    await_more_passes(&second);
    assert_eq!(second.metric("writes_total"), 0.0);
}
