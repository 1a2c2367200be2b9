//! Settings that reach a nameserver through its ConfigMap.

use dns_mapping::Settings;

use super::*;
use crate::model::report::{ConfigMapVersion, Report, Reports};

impl Trial {
    /// With one ready pod, which has confirmed the ConfigMap.
    pub(super) fn confirmed() -> Self {
        let mut trial = Self::ready("");
        let metadata = json!({"namespace": "home", "name": "p", "labels": {"app": "nameserver-a"}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let pod = json!({"metadata": metadata, "spec": {"containers": [{"name": "dns-server"}]}, "status": status});
        trial.cluster.0.apply(Event::Pod(watch::Change::Put(merged(pod, &json!({})))));
        trial.confirm();
        trial
    }

    pub(super) fn confirm(&mut self) {
        let configmap = self.cluster.0.owned(Kind::ConfigMap, "home", "nameserver-a").unwrap().clone();
        let mapping = dns_mapping::Mapping::parse(&configmap.record.as_ref().unwrap().entries);
        let status = daemon::nameserver::Status {
            mapping_digest: Some(mapping.0.digest()),
            settings: Some(self.published()),
            ..Default::default()
        };
        let report = Report::default().next(Some(&status), &[ConfigMapVersion::of(&configmap)], self.now);
        self.reports = Reports::from([("p".into(), report)]).into();
        self.reconcile();
    }

    pub(super) fn published(&self) -> String {
        self.object(Kind::ConfigMap)["metadata"]["annotations"][Settings::ANNOTATION].as_str().unwrap().to_owned()
    }

    pub(super) fn set(&mut self, spec: Value) -> Plan {
        self.edit(Kind::WorkspaceDNS, json!({"spec": spec}));
        self.reconcile()
    }

    pub(super) fn policy_names(&self, address: &str) -> bool {
        self.object(Kind::NetworkPolicy)["spec"].to_string().contains(address)
    }
}

#[test]
fn a_new_zone_needs_no_new_pod_and_is_given_to_clients_once_the_pods_serve_it() {
    let mut trial = Trial::confirmed();
    let zone = |trial: &Trial| trial.object(Kind::WorkspaceDNS)["status"]["zone"].take();
    trial.set(json!({"zone": "own", "unmapped": "Forward"}));
    assert_eq!((trial.changes.as_str(), trial.faults().as_str()), ("+ConfigMap|", "UpToDate=RollingOut"));
    assert_eq!(zone(&trial), "cluster.local");
    trial.confirm();
    assert_eq!((zone(&trial), trial.faults()), (json!("own"), String::new()));
}

#[test]
fn a_former_zone_is_served_until_no_pod_searches_it() {
    let mut trial = Trial::confirmed();
    trial.census.pod_by_zone = [("cluster.local".parse().unwrap(), "h1/old".into())].into();
    trial.set(json!({"zone": "own"}));
    trial.confirm();
    for seconds in [0, 3600] {
        trial.wait(seconds).reconcile();
        assert!(trial.published().contains(r#""formerZones":["cluster.local"]"#), "{}", trial.published());
    }
    trial.census.pod_by_zone.clear();
    trial.reconcile();
    assert!(!trial.published().contains("formerZones"));
}

#[test]
fn the_policy_allows_a_stub_server_from_before_it_is_published_until_no_pod_uses_it() {
    let mut trial = Trial::confirmed();
    let plan = trial.set(json!({"stubZones": {"corp": ["192.0.2.1"]}}));
    assert_eq!(
        (trial.changes.as_str(), plan.next),
        ("+ConfigMap+NetworkPolicy|", Next::After(Duration::from_millis(1500), Priority::Urgent))
    );
    trial.wait(1).reconcile();
    assert!(trial.policy_names("192.0.2.1") && !trial.published().contains("corp"));
    trial.wait(1).reconcile();
    assert!(trial.published().contains("192.0.2.1:53"));
    trial.confirm();

    trial.set(json!({"stubZones": null}));
    assert!(trial.policy_names("192.0.2.1") && !trial.published().contains("corp"));
    trial.confirm();
    assert!(!trial.policy_names("192.0.2.1"));
}

#[test]
fn a_setting_needs_no_new_pod_whatever_the_image() {
    let mut trial = Trial::ready("--image=other");
    trial.set(json!({"zone": "own"}));
    assert_eq!(trial.changes, "+ConfigMap|");
}

#[test]
fn a_closed_policy_stays_so_while_a_new_leader_has_not_heard_which_stub_zones_a_pod_serves() {
    let mut trial = Trial::confirmed();
    let is_open = |trial: &Trial| trial.object(Kind::NetworkPolicy)["spec"]["ingress"][0]["from"].is_null();
    trial.set(json!({"stubZones": {"corp": ["192.0.2.1"]}}));
    trial.wait(2).reconcile();
    trial.reports = Default::default();
    trial.set(json!({"stubZones": null}));
    assert!(!is_open(&trial));
    trial.confirm();
    assert!(is_open(&trial));
}

#[test]
fn while_pods_are_being_replaced_a_new_zone_is_given_only_once_every_ready_pod_has_confirmed_it() {
    let mut trial = Trial::confirmed();
    let zone = |trial: &Trial| trial.object(Kind::WorkspaceDNS)["status"]["zone"].take();
    trial.edit(Kind::Deployment, json!({"status": {"replicas": 2}}));
    trial.end_pods(&[]);
    trial.set(json!({"zone": "new"}));
    assert_eq!(zone(&trial), "cluster.local", "no pod is ready");
    ["p", "unasked"].into_iter().for_each(|pod| trial.run_pod(pod, "nameserver-a", false));
    trial.confirm();
    assert_eq!(zone(&trial), "cluster.local");
    trial.end_pods(&["p"]);
    trial.reconcile();
    assert_eq!(zone(&trial), "new");
}

#[test]
fn a_deployment_at_rest_gives_a_new_zone_unless_a_ready_pod_has_yet_to_be_asked() {
    for (pods, zone) in [(&[][..], "new"), (&["unasked"], "cluster.local")] {
        let mut trial = Trial::ready("");
        pods.iter().for_each(|pod| trial.run_pod(pod, "nameserver-a", false));
        trial.set(json!({"zone": "new"}));
        assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["zone"], zone);
    }
}

#[test]
fn a_stub_server_is_published_at_once_while_no_pod_could_ask_it() {
    let mut trial = Trial::ready("");
    trial.set(json!({"stubZones": {"corp": ["192.0.2.1"]}}));
    assert!(trial.published().contains("192.0.2.1"));
}

#[test]
fn a_pod_that_is_not_ready_is_not_asked() {
    let mut trial = Trial::ready("");
    trial.pod(json!({"state": {"running": {}}}));
    assert!(!trial.reconcile().ask_pods);
}

#[test]
fn a_nameserver_that_does_not_serve_is_not_called_outdated_for_its_settings() {
    let mut trial = Trial::confirmed();
    trial.cluster.0.apply(Event::NameserverSlice(watch::Change::Only([].into())));
    trial.set(json!({"unmapped": "Forward"}));
    assert!(!trial.faults().contains("UpToDate"), "{}", trial.faults());
}
