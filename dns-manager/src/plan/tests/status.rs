//! The conditions, and the Events that their changes give.

use super::*;
use crate::model::report::{Fault, Report};

fn kinds(plan: &Plan) -> String {
    let kind = |announcement: &Announcement| format!("{announcement:?}").split('(').next().unwrap().to_owned();
    Vec::from_iter(plan.announcements.iter().map(kind)).join(" ")
}

#[test]
fn a_change_of_a_condition_is_announced_if_it_alarms_or_ends_an_alarm_or_concerns_readiness() {
    let mut trial = Trial::new("");
    assert_eq!(kinds(&trial.reconcile()), "", "a new workspace starts");
    let mut trial = Trial::dedicated("");
    trial.outdate();
    assert_eq!(kinds(&trial.reconcile()), "", "a rollout begins");
    trial.serve();
    assert_eq!(kinds(&trial.reconcile()), "", "it ends");
    trial.cluster.namespace("h2", "a", "shop", json!({}));
    assert_eq!(kinds(&trial.reconcile()), "Worsened");
    trial.cluster.namespace("h2", "b", "shop", json!({}));
    assert_eq!(kinds(&trial.reconcile()), "Recovered");
    let no_slices = watch::Change::Only(Default::default());
    trial.cluster.0.apply(Event::NameserverSlice(no_slices));
    assert_eq!(kinds(&trial.reconcile()), "Worsened", "it is only starting, but it was ready");
}

#[test]
fn a_namespace_that_is_being_deleted_is_told_nothing() {
    let mut trial = Trial::ready("");
    let annotations = json!({labels::NAMESPACE_SETTINGS: "typo: 1"});
    let metadata = json!({"annotations": annotations, "deletionTimestamp": "2026-02-01T00:00:00Z"});
    trial.cluster.namespace("h1", "a", "shop", metadata);
    let announced = kinds(&trial.reconcile());
    assert!(announced.contains("Worsened") && !announced.contains("InNamespace"), "{announced}");
}

#[test]
fn a_pod_that_cannot_be_asked_leaves_the_mapping_unknown_until_it_has_answered() {
    let mut trial = Trial::dedicated("");
    for (fault, status) in [(Fault::OldMapping, "False"), (Fault::Unreachable, "Unknown")] {
        trial.report("own", Report { fault: Some((fault, trial.now)), lasting: true, ..Report::default() });
        assert_eq!(trial.condition("MappingCurrent").status, status);
    }
    trial.reports = Default::default();
    trial.edit(Kind::WorkspaceDNS, json!({"metadata": {"generation": 2}}));
    trial.reconcile();
    let kept = trial.condition("MappingCurrent");
    assert_eq!((kept.status.as_str(), kept.observed_generation), ("Unknown", Some(2)));
}

#[test]
fn a_new_workspace_whose_pod_has_yet_to_be_asked_has_its_zone_and_every_condition() {
    let mut trial = Trial::new("");
    trial.run_pod("own", "nameserver-a", false);
    trial.reconcile();
    assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["zone"], "cluster.local");
    assert_eq!(trial.condition("MappingCurrent").status, "True");
}

#[test]
fn an_unreadable_resource_keeps_what_it_said_of_isolation() {
    let mut trial = Trial::ready("--isolation=opt-out --pod-cidr=10.244.0.0/16");
    trial.set(json!({"unmapped": "Later"}));
    assert_eq!(trial.condition("Isolated").status, "True");
}

#[test]
fn the_status_keeps_an_address_while_there_is_a_member_or_an_object() {
    for (has_member, has_object, keeps) in [(true, false, true), (false, true, true), (false, false, false)] {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"nameservers": ["10.96.0.5"]}}));
        if has_member {
            cluster.namespace("h1", "a", "shop", json!({}));
        }
        if has_object {
            cluster.object(Kind::Role, "a", json!({}));
        }
        assert_eq!(pod_settings(&cluster.snapshot("a")).nameservers.len(), usize::from(keeps));
    }
}

#[test]
fn a_resource_under_another_name_than_its_workspaces_id_is_misnamed() {
    for (workspace, reason) in [("a", "NoNamespaces"), ("Team_A", "Misnamed")] {
        let mut trial = Trial::ready("");
        trial.leave();
        trial.set(json!({"workspace": workspace}));
        assert_eq!(trial.condition("Ready").reason, reason);
    }
}

#[test]
fn a_workspace_is_not_ready_on_another_address_and_says_which_pods_it_waits_for() {
    let mut trial = Trial::ready("");
    trial.refused = Some(Kind::Service);
    trial.edit(Kind::Service, json!({"spec": {"clusterIP": "10.96.0.6", "clusterIPs": ["10.96.0.6"]}}));
    trial.reconcile();
    assert!(!trial.is_gate_open());

    let mut trial = Trial::new("--mode=pooled");
    trial.seat();
    assert!(trial.condition("Ready").message.contains("pool-0 to confirm"));
    trial.set_mode("Dedicated");
    assert!(trial.condition("Ready").message.contains("a ready pod of Deployment nameserver-a"));
}

#[test]
fn a_deployment_that_makes_no_progress_is_stalled_for_the_cause_that_it_gives() {
    let with_condition = |mut trial: Trial, reason: &str| {
        trial.reconcile();
        let conditions =
            [json!({"type": "T", "status": "False", "reason": reason, "message": "pod is forbidden: why"})];
        trial.edit(Kind::Deployment, json!({"status": {"replicas": 2, "conditions": conditions}}));
        trial.pod(json!({"state": {"running": {}}}));
        trial.reconcile();
        let condition = trial.condition("UpToDate");
        format!("{}: {}", condition.reason, condition.message)
    };
    assert!(with_condition(Trial::ready(""), "Other").starts_with("RollingOut"));
    let overdue = with_condition(Trial::ready(""), "ProgressDeadlineExceeded");
    assert!(overdue.starts_with("Stalled: the old pods still serve: pod is"), "{overdue}");
    let refused = with_condition(Trial::new(""), "FailedCreate");
    assert!(refused.starts_with("Stalled: Deployment nameserver-a cannot create pods: why"), "{refused}");
}

#[test]
fn a_pods_fault_comes_before_one_that_is_starting_and_a_crash_that_holds_others_back_is_named() {
    let mut trial = Trial::new("");
    let metadata = json!({"namespace": "home", "name": "a-first", "labels": {"app": "nameserver-a"}});
    let status = json!({"phase": "Running", "containerStatuses": [{"state": {"running": {}}}]});
    let starting = merged(json!({"metadata": metadata, "status": status}), &json!({}));
    trial.cluster.0.apply(Event::Pod(watch::Change::Put(starting)));
    trial.pod(json!({"state": {"terminated": {"exitCode": 1, "finishedAt": trial.now}}}));
    trial.memory.rollout.is_crashing = true;
    trial.memory.rollout.has_waiting = true;
    trial.reconcile();
    assert_eq!(trial.condition("Ready").reason, "Crashing");
    assert!(trial.condition("UpToDate").message.contains("holds the rollout back"));
}

#[test]
fn only_a_pooled_workspace_waits_with_its_pool() {
    for (mut trial, faults) in [(Trial::pooled(), "UpToDate=Waiting"), (Trial::dedicated(""), "")] {
        trial.memory.pool.is_waiting = true;
        trial.reconcile();
        assert_eq!(trial.faults(), faults);
    }
}

#[test]
fn an_open_gate_stays_so_while_a_new_pod_has_yet_to_be_asked() {
    let mut trial = Trial::dedicated("");
    trial.run_pod("new", "nameserver-a", false);
    trial.reconcile();
    assert!(trial.is_gate_open());
}
