//! Whose isolation policies a workspace writes, and when.

use super::*;
use crate::{fixture, model::names::ISOLATION_POLICY};

const ISOLATED: &str = "--isolation=opt-out --pod-cidr=10.244.0.0/16";

fn policy_in<'a>(trial: &'a Trial, namespace: &str) -> Option<&'a crate::model::object::Owned> {
    trial.cluster.0.owned(Kind::NetworkPolicy, namespace, ISOLATION_POLICY)
}

#[test]
fn a_strangers_policy_and_another_managers_are_left_alone() {
    for marks in [json!({"annotations": null}), json!({"labels": {labels::MANAGER: "elsewhere"}})] {
        let mut trial = Trial::new(ISOLATED);
        let mut policy = fixture::object(ISOLATION_POLICY, "b", &json!({"metadata": marks}));
        policy.metadata.namespace = Some("h1".into());
        trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(policy)));
        trial.reconcile();
        assert!(trial.faults().contains("Reconciled=NameTaken"), "{marks}: {}", trial.faults());
        assert_eq!(policy_in(&trial, "h1").unwrap().live.label(labels::WORKSPACE), Some("b"));
    }
}

#[test]
fn a_namespace_that_is_being_deleted_gets_no_new_policy_and_is_not_missed() {
    let mut trial = Trial::ready(ISOLATED);
    trial.cluster.namespace("h2", "a", "data", json!({"deletionTimestamp": "2026-02-01T00:00:00Z"}));
    trial.reconcile();
    assert!(policy_in(&trial, "h2").is_none() && trial.faults().is_empty(), "{}", trial.faults());
}

#[test]
fn a_pod_network_that_is_everything_leaves_no_outside() {
    let trial = Trial::ready("--isolation=opt-out --pod-cidr=0.0.0.0/0");
    let spec: Value = policy_in(&trial, "h1").unwrap().live.field("/spec").unwrap();
    assert!(!spec.to_string().contains("/0"), "{spec}");
}

#[test]
fn a_move_waits_until_the_members_may_reach_the_pool() {
    let mut trial = Trial::dedicated(ISOLATED);
    let stale: Value = policy_in(&trial, "h1").unwrap().live.parse().unwrap();
    trial.set_mode("Pooled");
    trial.seat();
    trial.hear_pool();
    trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(merged(stale, &json!({})))));
    trial.refused = Some(Kind::NetworkPolicy);
    trial.wait(60).reconcile();
    assert_eq!(trial.leads_to(), "nameserver-a");
}

#[test]
fn members_are_named_one_by_one_while_the_labels_of_any_are_broken() {
    let mut trial = Trial::ready(ISOLATED);
    trial.cluster.namespace("h1", "a", "not_a_name", json!({}));
    trial.reconcile();
    let members: Value =
        policy_in(&trial, "h1").unwrap().live.field("/spec/ingress/0/from/0/namespaceSelector").unwrap();
    assert_eq!(
        members["matchExpressions"],
        json!([{"key": labels::NAMESPACE_NAME, "operator": "In", "values": ["h1"]}])
    );
}
