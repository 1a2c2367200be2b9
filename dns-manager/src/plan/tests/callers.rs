//! What a nameserver is told about its callers, and which of a pool's ports are open.

use super::*;
use crate::model::{pool::Pool, report::Report};

impl Trial {
    fn callers(&mut self) -> Option<bool> {
        self.reconcile();
        self.cluster.snapshot("a").nameserver.record().callers.as_ref().map(|callers| callers.refuses_strangers)
    }

    /// Whether the pool's policy opens the workspace's port, and the rules of the workspace's own.
    fn rules_for_the_port(&mut self) -> (bool, &'static str) {
        let own = match &self.object(Kind::NetworkPolicy)["spec"]["ingress"][0] {
            Value::Null => "none",
            rule if rule["from"].is_null() => "anyone",
            _ => "workspace",
        };
        (self.cluster.snapshot("a").nameserver.is_open_in_pool(), own)
    }
}

#[test]
fn callers_are_checked_unless_anyone_may_ask_and_are_still_looked_up_for_a_log() {
    let mut trial = Trial::ready("");
    assert_eq!(trial.callers(), Some(true));
    for (spec, expected) in [
        (json!({"clients": "Workspace"}), Some(true)),
        (json!({"clients": "Anyone"}), None),
        (json!({"queryLog": "All"}), Some(false)),
    ] {
        trial.edit(Kind::WorkspaceDNS, json!({"spec": spec}));
        assert_eq!(trial.callers(), expected, "{spec}");
    }
}

#[test]
fn without_the_managers_service_a_condition_says_that_callers_go_unchecked() {
    let mut trial = Trial::ready("");
    let service = merged(json!({"metadata": {"namespace": "home", "name": "dns-manager-callers"}}), &json!({}));
    assert_eq!(trial.cluster.0.apply(Event::Service(watch::Change::Gone(service))).bulk.len(), 1);
    trial.reconcile();
    assert_eq!((trial.faults().as_str(), trial.is_gate_open()), ("Reconciled=CallersUnchecked", true));
}

#[test]
fn a_port_passes_between_the_pools_rule_and_its_workspaces_own_with_one_of_them_always_in_place() {
    let mut trial = Trial::pooled();
    assert_eq!(trial.rules_for_the_port(), (true, "none"));
    // A closed port opens only once the pods have said that they serve no stub zone.
    for pod in ["p1", "p2"] {
        trial.report(pod, Report { settings: Some(Default::default()), ..Report::default() });
    }
    for (clients, steps) in [
        ("Workspace", [(true, "workspace"), (false, "workspace"), (false, "workspace")]),
        ("Checked", [(false, "anyone"), (true, "anyone"), (true, "none")]),
    ] {
        trial.edit(Kind::WorkspaceDNS, json!({"spec": {"clients": clients}}));
        trial.reconcile();
        let first = trial.rules_for_the_port();
        trial.reconcile_pool(Pool(0));
        let second = trial.rules_for_the_port();
        trial.reconcile();
        assert_eq!([first, second, trial.rules_for_the_port()], steps, "{clients}");
    }
}

#[test]
fn a_closed_workspace_gets_no_seat_in_a_running_pool_until_its_port_has_left_the_pools_rule() {
    let mut trial = Trial::pooled();
    let annotations = json!({labels::POOL_PORT: "10001", dns_record::keys::CLOSED: "true"});
    let claim = json!({"labels": {labels::POOL: "pool-0"}, "annotations": annotations});
    trial.cluster.object(Kind::ConfigMap, "b", json!({"metadata": claim}));
    let is_granted = |trial: &Trial| trial.cluster.0.ledger(Pool(0)).unwrap().grants(10001, "nameserver-b");
    trial.refused = Some(Kind::NetworkPolicy);
    trial.reconcile_pool(Pool(0));
    assert!(!is_granted(&trial));
    trial.refused = None;
    trial.reconcile_pool(Pool(0));
    let policy = &trial.cluster.0.owned(Kind::NetworkPolicy, "home", "pool-0").unwrap().live;
    assert!(is_granted(&trial) && !policy.opens(10001) && policy.opens(10000) && policy.opens(10002));
}

#[test]
fn a_stub_server_is_not_published_while_the_pools_rule_still_opens_the_port() {
    let mut trial = Trial::pooled();
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"stubZones": {"corp": ["192.0.2.1"]}}}));
    let is_published = |trial: &mut Trial| {
        trial.reconcile();
        trial.wait(60).reconcile();
        !trial.cluster.snapshot("a").nameserver.record().parsed_settings().unwrap().stub_zones.is_empty()
    };
    assert!(!is_published(&mut trial));
    trial.reconcile_pool(Pool(0));
    assert!(is_published(&mut trial));
}

#[test]
fn when_a_namespace_left_is_recorded_and_stays_as_it_was() {
    let mut trial = Trial::ready("");
    trial.cluster.namespace("h2", "a", "data", json!({}));
    trial.leave();
    trial.reconcile();
    let left = trial.now;
    trial.wait(60).reconcile();
    assert_eq!(trial.cluster.snapshot("a").nameserver.record().departures, [("h1".into(), left)].into());
}
