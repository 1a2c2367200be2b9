//! One leader at a time.

use std::time::Duration;

use workspace_dns_tests::{
    faults::{LeaderFault, ROLLOUT_LIMIT, RolloutRecord},
    *,
};

#[test]
fn a_leader_that_cannot_renew_stops_before_another_starts() {
    let release = Release::install("lease", json!({}));
    release.await_gate("a", &release.join("a", "shop"));
    let old = release.leader();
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
    let page = release.metrics(&old);
    assert!(page.contains("workspacedns_manager_leader 0"), "{page}");
    release.await_gate("b", &release.join("b", "shop"));
    let writes = "workspacedns_manager_writes_total";
    let later = release.metrics(&old);
    assert_eq!(metric(&later, writes), metric(&page, writes));
    assert!(later.contains("workspacedns_manager_queued_tasks 0"), "a standby keeps no tasks: {later}");
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_leader_that_freezes_in_a_rollout_breaks_no_limit_and_undoes_nothing() {
    let record = faults::strike_leader("frozen", LeaderFault::Frozen(Duration::ZERO));
    assert_eq!(record, RolloutRecord { most_at_once: ROLLOUT_LIMIT, undone: 0 });
}

#[test]
fn every_workspace_is_reconciled_again_although_nothing_changes_and_nothing_is_written() {
    let release =
        Release::install("resync", json!({"manager": {"replicas": 1, "extraArgs": ["--resync-interval=1s"]}}));
    release.await_gate("a", &release.join("a", "shop"));
    release.kubectl().ok("rollout status deployment/nameserver-a");
    release.await_condition("a", "UpToDate", "Current");
    let counts = || {
        let page = release.metrics(&release.leader());
        ["reconcile_duration_seconds_count", "writes_total"]
            .map(|name| metric(&page, &format!("workspacedns_manager_{name}")))
    };
    let [passes, writes] = counts();
    assert_eq!(until(counts, |[now, _]| *now > passes + 10.0)[1], writes);
}
