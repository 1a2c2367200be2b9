//! The phases of a move, one by one.

use super::*;
use crate::{
    model::report::{Fault, Report},
    plan::moving::{Blocker, DedicatedPods, Draining, Phase, PlaceBy, Placement},
};

impl Trial {
    fn phase(&mut self) -> Phase {
        inputs::moving(&self.snapshot()).observe(self.now)
    }

    fn placement(&mut self, phase: Phase) -> Placement {
        inputs::moving(&self.snapshot()).placement(phase)
    }

    fn snapshot(&self) -> Snapshot {
        self.cluster.0.snapshot(&WorkspaceId::of("a"), self.memory.clone(), self.reports.clone())
    }

    fn record_mark(&self, key: &str) -> Value {
        self.object(Kind::ConfigMap)["metadata"]["annotations"][key].take()
    }
}

fn soon(seconds: u64) -> Next {
    Next::After(Duration::from_secs(seconds), Priority::Urgent)
}

#[test]
fn each_wait_of_a_move_is_planned_for_and_begins_only_when_the_pods_hold_the_mapping() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    trial.seat();
    assert_eq!(trial.phase(), Phase::Starting(Blocker::Mapping));
    let selected = trial.object(Kind::NetworkPolicy)["spec"]["podSelector"]["matchExpressions"][0]["values"].take();
    assert_eq!(selected, json!(["nameserver-a", "pool-0"]));
    trial.hear_pool();
    assert_eq!(trial.reconcile().next, soon(3));
    trial.wait(3).reconcile();
    trial.endpoints(&["p1"]);
    assert_eq!(trial.reconcile().next, soon(15));
    assert_eq!(Phase::Starting(Blocker::Crashes).next(), Some(soon(CRASH_RECHECK.as_secs())));
}

#[test]
fn a_workspace_that_does_not_serve_takes_no_turn_and_waits_only_for_its_port_and_the_mapping() {
    let mut trial = Trial::dedicated("");
    trial.endpoints(&[]);
    trial.refused = Some(Kind::NetworkPolicy);
    assert_eq!(trial.set_mode("Pooled").place, Place::None);
    trial.seat();
    assert_eq!(trial.phase(), Phase::Starting(Blocker::Policies));
    trial.refused = None;
    trial.reconcile();
    assert_eq!(trial.phase(), Phase::Starting(Blocker::Mapping));
    trial.hear_pool();
    assert_eq!(trial.leads_to(), "pool-0");
    assert_eq!(trial.placement(Phase::Switched(Draining::EndpointSlices)).place, PlaceBy::Move(Place::None));
}

#[test]
fn a_pooled_workspace_that_does_not_serve_moves_out_although_its_policy_is_refused() {
    let mut trial = Trial::pooled();
    trial.endpoints(&[]);
    trial.refused = Some(Kind::NetworkPolicy);
    trial.set_mode("Dedicated");
    trial.run_pod("own", "nameserver-a", false);
    trial.hear("own", None);
    assert_eq!(trial.leads_to(), "nameserver-a");
}

#[test]
fn a_queued_workspace_starts_no_pod_and_one_with_a_turn_is_not_queued_again() {
    let mut trial = Trial::pooled();
    trial.memory.rollout.has_free_turn = false;
    trial.set_mode("Dedicated");
    assert_eq!(trial.phase(), Phase::Queued);
    assert_eq!(trial.placement(Phase::Queued).dedicated_pods, DedicatedPods::Remove);
    trial.memory.rollout.place = Place::Turn;
    assert_ne!(trial.phase(), Phase::Queued, "the turn is given, and not yet recorded");
    trial.reconcile();
    trial.memory.rollout.place = Place::None;
    assert_ne!(trial.phase(), Phase::Queued, "it is recorded, and the leader is new");
}

#[test]
fn a_new_pod_is_told_whether_another_serves() {
    let mut trial = Trial::dedicated("");
    assert_eq!(trial.record_mark(dns_record::keys::SERVING), "true");
    trial.endpoints(&[]);
    assert!(trial.record_mark(dns_record::keys::SERVING).is_null());
    trial.run_pod("own", "nameserver-a", true);
    trial.reconcile();
    assert_eq!(trial.record_mark(dns_record::keys::SERVING), "true");
}

#[test]
fn the_pods_that_are_left_are_not_upgraded_and_those_that_are_made_anew_are_current() {
    let revision = |trial: &Trial| trial.object(Kind::Deployment)["metadata"]["annotations"][labels::REVISION].take();
    let mut trial = Trial::dedicated("");
    trial.outdate();
    trial.set_mode("Pooled");
    assert_eq!(revision(&trial), "old");
    trial.delete(Kind::Deployment);
    trial.reconcile();
    assert_eq!(revision(&trial), trial.memory.rollout.revision);
}

#[test]
fn a_move_is_stalled_by_a_new_pod_that_lacks_the_mapping_and_not_by_an_old_one() {
    for (pod, reason) in [("p1", "Stalled"), ("own", "Moving")] {
        let mut trial = Trial::dedicated("");
        trial.set_mode("Pooled");
        trial.seat();
        trial.hear_pool();
        trial.report(pod, Report { fault: Some((Fault::OldMapping, trial.now)), lasting: true, ..Report::default() });
        assert_eq!(trial.condition("UpToDate").reason, reason);
    }
}

#[test]
fn a_move_starts_its_waits_again_after_the_resource_could_not_be_read() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    trial.seat();
    trial.hear_pool();
    assert!(trial.record_mark(dns_record::keys::MOVE).is_string());
    trial.set(json!({"unmapped": "Later"}));
    assert!(trial.record_mark(dns_record::keys::MOVE).is_null());
}

#[test]
fn a_workspace_moves_out_of_a_pool_whose_ledger_has_been_lost() {
    let mut trial = Trial::pooled();
    let ledger = trial.cluster.0.owned(Kind::ConfigMap, "home", "pool-0").unwrap().live.meta.clone();
    trial.cluster.0.deleted(Kind::ConfigMap, &ledger);
    trial.set_mode("Dedicated");
    trial.run_pod("own", "nameserver-a", false);
    trial.hear("own", None);
    trial.wait(3).reconcile();
    assert_eq!(trial.leads_to(), "nameserver-a");
}

#[test]
fn a_move_keeps_the_turn_that_it_has_while_its_companions_are_written() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    trial.seat();
    assert!(trial.has_turn());
    assert!(matches!(trial.placement(Phase::Starting(Blocker::Companions)).place, PlaceBy::Move(Place::Turn)));
}
