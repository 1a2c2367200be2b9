//! Seats in pools, and moves between the modes.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;

use super::*;
use crate::model::{
    pool::{Ledger, Pool},
    report::{Fault, Report},
    rollout::RolloutState,
};

pub(super) const POOL: Pool = Pool(0);

impl Trial {
    /// Workspace `a` serves from a pod of its own, named `own`.
    pub(super) fn dedicated(flags: &str) -> Self {
        let mut trial = Self::ready(flags);
        trial.run_pod("own", "nameserver-a", false);
        trial.endpoints(&["own"]);
        trial.hear("own", None);
        trial
    }

    /// It has a seat in a pool whose pods `p1` and `p2` are ready, and have not been asked.
    pub(super) fn seat(&mut self) {
        self.reconcile();
        self.reconcile_pool(POOL);
        ["p1", "p2"].into_iter().for_each(|pod| self.run_pod(pod, "pool-0", false));
        self.reconcile();
    }

    pub(super) fn pooled() -> Self {
        let mut trial = Self::new("--mode=pooled");
        trial.seat();
        trial.hear_pool();
        trial.endpoints(&["p1", "p2"]);
        trial.wait(2).reconcile();
        trial
    }

    pub(super) fn reconcile_pool(&mut self, pool: Pool) {
        self.memory.attempts = Attempts::default();
        self.changes = String::new();
        loop {
            let snapshot = self.cluster.0.pool_snapshot(pool);
            let rollout =
                RolloutState { revision: rollout::pool_revision(&snapshot.flags.nameserver), ..Default::default() };
            let plan = pool::plan(&snapshot, &rollout, &self.memory.attempts, self.now);
            if plan.changes.is_empty() {
                return;
            }
            plan.changes.iter().for_each(|change| self.make(change));
        }
    }

    pub(super) fn run_pod(&mut self, name: &str, app: &str, is_terminating: bool) {
        let deleted = is_terminating.then_some(self.now);
        let metadata = json!({"namespace": "home", "name": name, "labels": {"app": app}, "deletionTimestamp": deleted});
        let pod = json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.cluster.0.apply(Event::Pod(watch::Change::Put(merged(pod, &json!({})))));
    }

    fn set_status_of_p2(&mut self, status: &Value) {
        let metadata = json!({"namespace": "home", "name": "p2", "labels": {"app": "pool-0"}});
        let pod = json!({"metadata": metadata, "status": status});
        self.cluster.0.apply(Event::Pod(watch::Change::Put(merged(pod, &json!({})))));
    }

    fn date_pool_from_now(&mut self) {
        let deployment = self.cluster.0.owned(Kind::Deployment, "home", "pool-0").unwrap().live.parse().unwrap();
        let deployment = merged(deployment, &json!({"metadata": {"creationTimestamp": self.now}}));
        self.cluster.0.apply(Event::Owned(Kind::Deployment, watch::Change::Put(deployment)));
    }

    pub(super) fn end_pods(&mut self, left: &[&str]) {
        let left = left.iter().map(|name| ("home".to_owned(), name.to_string()));
        self.cluster.0.apply(Event::Pod(watch::Change::Only(left.collect())));
    }

    pub(super) fn endpoints(&mut self, pods: &[&str]) {
        let metadata = json!({"namespace": "home", "name": "s", "labels": {labels::SERVICE_NAME: "nameserver-a"}});
        let endpoint = |pod| json!({"addresses": ["10.244.0.1"], "targetRef": {"kind": "Pod", "name": pod}});
        let slice = json!({"metadata": metadata, "endpoints": Vec::from_iter(pods.iter().map(endpoint))});
        self.cluster.0.apply(Event::NameserverSlice(watch::Change::Put(merged(slice, &json!({})))));
        self.reconcile();
    }

    pub(super) fn report(&mut self, pod: &str, report: Report) {
        std::sync::Arc::make_mut(&mut self.reports).insert(pod.into(), report);
        self.reconcile();
    }

    pub(super) fn hear(&mut self, pod: &str, port: Option<u16>) {
        self.report(
            pod,
            Report {
                namespaces: std::sync::Arc::new([("shop".into(), "h1".into())].into()),
                port,
                ..Report::default()
            },
        );
    }

    pub(super) fn hear_pool(&mut self) {
        let port = self.port();
        ["p1", "p2"].into_iter().for_each(|pod| self.hear(pod, port));
    }

    pub(super) fn port(&mut self) -> Option<u16> {
        self.cluster.snapshot("a").nameserver.seat().map(|seat| seat.port)
    }

    pub(super) fn set_mode(&mut self, mode: &str) -> Plan {
        self.edit(Kind::WorkspaceDNS, json!({"spec": {"mode": mode}}));
        self.reconcile()
    }

    pub(super) fn leads_to(&self) -> Value {
        self.object(Kind::Service)["spec"]["selector"]["app"].take()
    }

    pub(super) fn has_turn(&mut self) -> bool {
        rollout::is_turn_recorded(&self.cluster.snapshot("a").nameserver.objects)
    }

    /// A new leader knows only what the cluster's objects say, and what it then hears from the pods.
    pub(super) fn change_leader(&mut self) -> &mut Self {
        self.memory.rollout.place = Place::None;
        let reports = std::mem::take(&mut self.reports);
        let before = self.leads_to();
        self.reconcile();
        assert_eq!(self.leads_to(), before);
        self.reports = reports;
        self
    }

    pub(super) fn ledger(&self, pool: Pool) -> Ledger {
        let configmap = self.cluster.0.owned(Kind::ConfigMap, "home", &pool.to_string());
        configmap.and_then(|found| found.ledger.as_deref().cloned()).unwrap_or_default()
    }

    pub(super) fn kinds_of(&self, name: &str) -> String {
        let kinds = Kind::NAMESERVER.into_iter().filter(|kind| self.cluster.0.owned(*kind, "home", name).is_some());
        Vec::from_iter(kinds.map(Kind::name)).join(" ")
    }
}

#[test]
fn the_gate_opens_only_when_every_ready_pod_of_the_pool_has_said_that_it_serves_the_workspace_on_its_port() {
    let mut trial = Trial::new("--mode=pooled");
    trial.seat();
    let port = trial.port();
    trial.hear("p1", port);
    let unreachable = Report { fault: Some((Fault::Unreachable, trial.now)), ..Report::default() };
    for report in [unreachable, Report { port: port.map(|port| port + 1), ..Report::default() }] {
        trial.report("p2", report);
        assert!(trial.leads_to().is_null() && !trial.is_gate_open());
    }
    trial.hear("p2", port);
    assert_eq!(trial.object(Kind::Service)["spec"]["ports"][0]["targetPort"], json!(port));
    trial.endpoints(&["p1", "p2"]);
    trial.wait(2).reconcile();
    assert!(trial.is_gate_open() && trial.faults().is_empty(), "{}", trial.faults());
    assert_eq!(trial.kinds_of("nameserver-a"), "Service ConfigMap NetworkPolicy");
    assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["pool"], "pool-0");
}

#[test]
fn a_service_waits_for_a_new_pools_second_pod_only_while_it_is_starting_and_the_pool_is_young() {
    let unschedulable = json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    for (status, age, is_connected) in
        [(json!({}), 9, false), (json!({}), 10, true), (unschedulable, 0, true), (ready, 0, true)]
    {
        let mut trial = Trial::new("--mode=pooled");
        trial.seat();
        trial.date_pool_from_now();
        trial.set_status_of_p2(&status);
        trial.wait(age).hear_pool();
        assert_eq!(trial.leads_to() == "pool-0", is_connected, "{status} after {age} s");
        if !is_connected {
            assert_eq!(trial.reconcile().next, Next::After(Duration::from_secs(1), Priority::Begun));
        }
    }
}

#[test]
fn a_move_into_a_pool_survives_a_new_leader_at_every_step() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    assert!(trial.change_leader().has_turn() && trial.faults() == "UpToDate=Moving");
    trial.seat();
    trial.change_leader().hear_pool();
    trial.change_leader().wait(2).reconcile();
    assert_eq!(trial.leads_to(), "nameserver-a", "the policies have had no time");
    trial.change_leader().wait(1).reconcile();
    assert_eq!(trial.leads_to(), "pool-0");

    trial.change_leader().wait(600).endpoints(&["own", "p1"]);
    assert!(trial.has_turn() && trial.kinds_of("nameserver-a").contains("Deployment"), "a slice still names its pod");
    trial.endpoints(&["p1"]);
    trial.change_leader().wait(14).reconcile();
    assert!(!trial.has_turn() && trial.changes.is_empty());
    trial.change_leader().wait(1).reconcile();
    assert!(trial.changes.contains("-Deployment") && !trial.changes.contains("-Role"), "{}", trial.changes);
    trial.run_pod("own", "nameserver-a", true);
    trial.reconcile();
    assert_eq!(trial.object(Kind::ConfigMap)["metadata"]["annotations"][dns_record::keys::REPLACED_PODS], "own");
    trial.end_pods(&["p1", "p2"]);
    trial.change_leader();
    assert_eq!(
        (trial.kinds_of("nameserver-a").as_str(), trial.faults().as_str()),
        ("Service ConfigMap NetworkPolicy", "")
    );
}

#[test]
fn a_move_out_of_a_pool_gives_the_seat_back_last_and_the_empty_pool_goes() {
    let mut trial = Trial::pooled();
    let port = trial.port().unwrap();
    trial.set_mode("Dedicated");
    trial.change_leader().run_pod("own", "nameserver-a", false);
    trial.hear("own", None);
    trial.change_leader().wait(3).reconcile();
    assert_eq!(trial.leads_to(), "nameserver-a");
    trial.change_leader().endpoints(&["own"]);
    trial.change_leader().wait(14).reconcile_pool(POOL);
    assert!(trial.ledger(POOL).grants(port, "nameserver-a"));
    trial.wait(1).reconcile();
    trial.reconcile_pool(POOL);
    assert_eq!(trial.ledger(POOL), Ledger { resting: [(port, trial.now)].into(), ..Ledger::default() });
    trial.end_pods(&["own"]);
    for (seconds, kinds) in [(599, "ConfigMap"), (1, "")] {
        trial.wait(seconds).reconcile_pool(POOL);
        assert_eq!(trial.kinds_of("pool-0"), kinds);
    }
}

#[test]
fn a_move_waits_for_its_turn_and_for_its_policies_and_can_be_reversed() {
    let mut trial = Trial::dedicated("");
    trial.memory.rollout.has_free_turn = false;
    trial.set_mode("Pooled");
    assert_eq!((trial.faults().as_str(), trial.changes.as_str()), ("UpToDate=Waiting", ""));
    trial.memory.rollout.has_free_turn = true;
    trial.refused = Some(Kind::NetworkPolicy);
    trial.seat();
    trial.hear_pool();
    trial.wait(60).reconcile();
    assert_eq!(trial.leads_to(), "nameserver-a");
    assert_eq!(trial.faults(), "Reconciled=WriteRefused UpToDate=Stalled");
    trial.refused = None;
    trial.set_mode("Dedicated");
    trial.wait(15).reconcile();
    assert!(trial.port().is_none() && !trial.has_turn() && trial.faults().is_empty(), "{}", trial.faults());
}

#[test]
fn a_refused_policy_keeps_a_new_workspaces_gate_shut_and_a_move_waits_its_lag_from_the_write() {
    let mut new = Trial::new("--mode=pooled");
    new.refused = Some(Kind::NetworkPolicy);
    new.seat();
    new.hear_pool();
    assert!(new.leads_to().is_null() && new.faults().contains("Ready=WriteRefused"), "{}", new.faults());

    let mut trial = Trial::dedicated("");
    trial.refused = Some(Kind::NetworkPolicy);
    trial.set_mode("Pooled");
    trial.seat();
    trial.hear_pool();
    trial.wait(60).refused = None;
    for (seconds, leads_to) in [(0, "nameserver-a"), (2, "nameserver-a"), (1, "pool-0")] {
        trial.wait(seconds).reconcile();
        assert_eq!(trial.leads_to(), leads_to);
    }
}

#[test]
fn nobody_moves_into_a_pool_that_has_just_started_or_lately_crashed() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    trial.seat();
    trial.date_pool_from_now();
    trial.hear_pool();
    trial.wait(29).reconcile();
    let exit = json!({"terminated": {"exitCode": 1, "finishedAt": trial.now}});
    trial.set_status_of_p2(&json!({"phase": "Running", "containerStatuses": [{"lastState": exit}]}));
    trial.wait(60).reconcile();
    assert_eq!((trial.leads_to(), trial.faults().as_str()), (json!("nameserver-a"), "UpToDate=Stalled"));
}

#[test]
fn a_deployment_is_repaired_until_the_switch_and_upgrades_with_a_turn_if_the_move_is_reversed() {
    let mut trial = Trial::dedicated("");
    trial.set_mode("Pooled");
    trial.cluster.0.deleted(
        Kind::Deployment,
        &trial.cluster.0.owned(Kind::Deployment, "home", "nameserver-a").unwrap().live.meta.clone(),
    );
    trial.reconcile();
    assert!(trial.changes.contains("+Deployment"), "{}", trial.changes);
    trial.outdate();
    trial.set_mode("Dedicated");
    assert_eq!(trial.object(Kind::Deployment)["metadata"]["labels"][labels::UPGRADING], "true");
}

#[test]
fn the_loss_of_any_one_record_of_a_seat_leaves_the_service_where_it_leads() {
    for (kind, name) in
        [(Kind::ConfigMap, "pool-0"), (Kind::ConfigMap, "nameserver-a"), (Kind::Service, "nameserver-a")]
    {
        let mut trial = Trial::pooled();
        let port = trial.port();
        let ledger = trial.ledger(POOL);
        let lost = trial.cluster.0.owned(kind, "home", name).unwrap().live.meta.clone();
        trial.cluster.0.deleted(kind, &lost);
        trial.reconcile();
        trial.reconcile_pool(POOL);
        trial.reconcile();
        assert_eq!(
            (trial.port(), trial.ledger(POOL), trial.leads_to()),
            (port, ledger, json!("pool-0")),
            "{kind:?} {name}"
        );
    }
}

#[test]
fn a_service_whose_port_has_become_anothers_is_turned_away_from_it_at_once() {
    let mut trial = Trial::pooled();
    let port = trial.port().unwrap();
    let ledger = crate::fixture::object("pool-0", "", &json!({"data": {port.to_string(): "nameserver-b"}}));
    trial.cluster.0.apply(Event::Owned(Kind::ConfigMap, watch::Change::Put(ledger)));
    trial.reconcile();
    assert!(trial.leads_to() == "nameserver-a" && trial.port() != Some(port));
}

#[test]
fn a_pools_old_pod_stays_until_no_slice_names_it() {
    let mut trial = Trial::pooled();
    trial.run_pod("p1", "pool-0", true);
    for (endpoints, replaced) in [(&["p1", "p2"][..], None), (&[], None), (&["p2"], Some("p1"))] {
        trial.endpoints(endpoints);
        trial.reconcile_pool(POOL);
        let ledger = trial.cluster.0.owned(Kind::ConfigMap, "home", "pool-0").unwrap();
        assert_eq!(ledger.live.annotation(dns_record::keys::REPLACED_PODS), replaced, "{endpoints:?}");
    }
}

#[test]
fn a_stopping_pods_lame_duck_begins_only_when_no_slice_shows_it_as_serving() {
    for (mut trial, name, pod) in [(Trial::pooled(), "pool-0", "p1"), (Trial::dedicated(""), "nameserver-a", "own")] {
        trial.run_pod(pod, name, true);
        for (serving, unrouted) in [(true, None), (false, Some(pod))] {
            let metadata = json!({"namespace": "home", "name": "s", "labels": {labels::SERVICE_NAME: "nameserver-a"}});
            let conditions = json!({"ready": false, "terminating": true, "serving": serving});
            let endpoint = json!({"conditions": conditions, "targetRef": {"kind": "Pod", "name": pod}});
            let slice = merged(json!({"metadata": metadata, "endpoints": [endpoint]}), &json!({}));
            trial.cluster.0.apply(Event::NameserverSlice(watch::Change::Put(slice)));
            trial.reconcile();
            trial.reconcile_pool(POOL);
            let configmap = trial.cluster.0.owned(Kind::ConfigMap, "home", name).unwrap();
            assert_eq!(configmap.live.annotation(dns_record::keys::UNROUTED_PODS), unrouted, "{name}");
        }
    }
}

#[test]
fn an_empty_pools_policy_stays_until_its_last_pod_has_gone() {
    let mut trial = Trial::pooled();
    [Kind::Service, Kind::ConfigMap].into_iter().for_each(|kind| trial.delete(kind));
    trial.reconcile_pool(POOL);
    assert!(!trial.kinds_of("pool-0").contains("Deployment") && trial.kinds_of("pool-0").contains("NetworkPolicy"));
    trial.end_pods(&[]);
    trial.reconcile_pool(POOL);
    assert_eq!(trial.kinds_of("pool-0"), "ConfigMap");
}

#[test]
fn a_full_pool_looks_again_at_a_claim_and_takes_back_a_port_that_is_no_longer_claimed() {
    let mut trial = Trial::new("--pool-size=1");
    let claim = |trial: &mut Trial, id: &str, port: &str| {
        let marks = json!({"labels": {labels::POOL: "pool-0"}, "annotations": {labels::POOL_PORT: port}});
        trial.cluster.object(Kind::ConfigMap, id, json!({"metadata": marks}));
        trial.reconcile_pool(POOL);
        let snapshot = trial.cluster.0.pool_snapshot(POOL);
        pool::plan(&snapshot, &RolloutState::default(), &Attempts::default(), trial.now).next
    };
    assert_eq!(claim(&mut trial, "x", "10001"), Next::Idle);
    assert_eq!(claim(&mut trial, "y", "10002"), Next::After(Duration::from_secs(1), Priority::Bulk));
    assert_eq!(Vec::from_iter(trial.ledger(POOL).seats.into_keys()), [10001]);
    claim(&mut trial, "x", "10003");
    assert_eq!(Vec::from_iter(trial.ledger(POOL).resting.into_keys()), [10001]);
}

#[test]
fn a_pool_keeps_a_turn_only_if_its_deployment_could_be_changed_and_tells_new_pods_that_it_serves() {
    let mut trial = Trial::pooled();
    trial.reconcile_pool(POOL);
    let snapshot = trial.cluster.0.pool_snapshot(POOL);
    assert!(snapshot.objects.get(Kind::ConfigMap).unwrap().record.as_ref().unwrap().handover.is_served);
    let rollout = RolloutState { place: Place::Turn, ..RolloutState::default() };
    let mut attempts = Attempts::default();
    assert_eq!(pool::plan(&snapshot, &rollout, &attempts, trial.now).place, Place::Turn);
    attempts.record(
        Kind::Deployment,
        ("home".into(), "pool-0".into()),
        Some(Problem::new(Reason::WriteRefused, "no", None)),
    );
    assert_eq!(pool::plan(&snapshot, &rollout, &attempts, trial.now).place, Place::None);
}

proptest::proptest! {
    #![proptest_config(proptest::prelude::ProptestConfig {
        cases: 8,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    /// Workspaces claim any of six ports or none, as leaders with old views of the cluster might have them do.
    #[test]
    fn no_port_is_given_twice_or_before_its_rest_and_no_pool_overflows(
        steps in vec((vec((0..5u8, 0..3u16, 0..7u16), 1..4), 0..3u16, 0..300u64), 60),
    ) {
        let mut trial = Trial::new("--pool-size=2");
        let mut last_held = BTreeMap::<u16, (String, Timestamp)>::new();
        for (claims, reconciled, seconds) in steps {
            for (workspace, pool, port) in claims {
                let marks = json!({
                    "labels": {labels::POOL: Pool(pool).to_string()},
                    "annotations": {labels::POOL_PORT: (9999 + port).to_string()},
                });
                trial.cluster.object(Kind::ConfigMap, &workspace.to_string(), json!({"metadata": marks}));
            }
            trial.wait(seconds).reconcile_pool(Pool(reconciled));
            let mut ports = BTreeSet::new();
            for ledger in [0, 1, 2].map(|pool| trial.ledger(Pool(pool))) {
                assert!(ledger.seats.len() <= 2);
                for (port, name) in ledger.seats {
                    assert!(ports.insert(port), "{port} is in two pools");
                    let last = last_held.insert(port, (name.clone(), trial.now));
                    assert!(last.is_none_or(|(last, at)| last == name || at + Duration::from_secs(600) <= trial.now));
                }
            }
        }
        assert!(!last_held.is_empty());
    }
}
