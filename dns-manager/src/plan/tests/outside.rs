//! Where a workspace's list of outside names comes from, and what else it changes.

use super::*;
use crate::model::report::Report;

const PROFILE: &str =
    r#"--profiles=[{"name":"ci","selector":"tier=ci","settings":{"outside":{"allow":["a.example"]}}}]"#;

impl Trial {
    /// The published list.
    fn list(&mut self) -> Option<String> {
        self.reconcile();
        let outside = self.cluster.snapshot("a").nameserver.record().parsed_settings().unwrap().outside.clone()?;
        Some(Vec::from_iter(outside.allow.iter().map(ToString::to_string)).join(" "))
    }

    fn annotate_with(&mut self, text: &str) -> &mut Self {
        self.cluster.namespace("h1", "a", "shop", json!({"annotations": {labels::NAMESPACE_SETTINGS: text}}));
        self
    }
}

#[test]
fn a_list_that_cannot_be_read_keeps_the_last_good_one_or_else_allows_nothing() {
    let broken = "outside:\n  allow: [*.a.example]";
    assert_eq!(Trial::ready("").annotate_with(broken).list().unwrap(), "");
    assert_eq!(Trial::ready("").annotate_with("outsde: {allow: [a.example]}").list().unwrap(), "");
    assert_eq!(Trial::ready("").annotate_with("hosts: {shallow: mock}").list(), None);
    let mut misspelt = Trial::ready("");
    let audit = "outside: {mode: Audit}";
    let annotations = json!({"workspace-dns.dev/setting": "outside: {}", "workspacedns.dev/settings-old": audit});
    misspelt.cluster.namespace("h1", "a", "shop", json!({"annotations": annotations}));
    assert_eq!(misspelt.list().unwrap(), "");
    assert!(misspelt.condition("AnnotationAccepted").message.contains("every outside name is denied"));
    assert_eq!(Trial::ready("").annotate_with("{outside: {mode: Audit, alow: []}}").list(), None);
    assert_eq!(Trial::ready("--namespace-settings=hosts").annotate_with(broken).list(), None);
    let mut trial = Trial::ready("");
    trial.annotate_with("outside: {mode: Audit}").reconcile();
    trial.annotate_with(&format!("# was mode: Audit\n{broken}")).reconcile();
    assert!(trial.cluster.snapshot("a").settings.enforces_a_list());
    assert_eq!(trial.annotate_with("Outside: {allow: [A.example.]}").list().unwrap(), "a.example");
    assert_eq!(trial.annotate_with(broken).list().unwrap(), "a.example");
    assert_eq!(trial.annotate_with("").list().unwrap(), "a.example");
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"outside": {"allow": ["b.example", "not a name"]}}}));
    assert_eq!(trial.list().unwrap(), "b.example");
    assert_eq!(trial.condition("Reconciled").reason, "InvalidSetting");
}

#[test]
fn a_profile_follows_its_label_and_stays_for_the_pods_of_a_workspace_that_has_emptied() {
    let mut trial = Trial::ready(PROFILE);
    assert_eq!(trial.list(), None);
    trial.cluster.namespace("h1", "a", "shop", json!({"labels": {"tier": "ci"}}));
    assert_eq!(trial.list().unwrap(), "a.example");
    trial.leave();
    assert_eq!(trial.list().unwrap(), "a.example");
}

#[test]
fn the_condition_says_how_a_pod_could_get_around_the_list_and_isolation_closes_that_way() {
    let mut trial = Trial::dedicated("--isolation=opt-in --pod-cidr=10.244.0.0/16");
    let mut reason_with = |spec: Value| {
        trial.edit(Kind::WorkspaceDNS, json!({"spec": spec}));
        let plan = trial.reconcile();
        assert!(!plan.announcements.iter().any(|one| matches!(one, Announcement::Worsened(_))), "{spec}");
        assert_eq!(trial.condition("OutsideEnforced").status, "False", "no pod has confirmed {spec}");
        let settings = trial.cluster.snapshot("a").nameserver.record().parsed_settings().cloned();
        trial.report(
            "own",
            Report {
                namespaces: std::sync::Arc::new([("shop".into(), "h1".into())].into()),
                settings: settings.map(Into::into),
                ..Report::default()
            },
        );
        trial.condition("OutsideEnforced").reason
    };
    assert_eq!(reason_with(json!({"outside": {"mode": "Audit"}})), "Auditing");
    assert_eq!(reason_with(json!({"outside": {"mode": "Enforce"}})), "NotIsolated");
    assert_eq!(reason_with(json!({"isolation": true, "outside": {"allow": ["a"]}})), "Enforced");

    let policy = &trial.cluster.0.owned(Kind::NetworkPolicy, "h1", "workspace-isolation").unwrap().live;
    let rules: Vec<Value> = policy.field("/spec/egress").unwrap();
    let to_outside = rules.iter().find(|rule| rule["to"][0]["ipBlock"]["cidr"] == "0.0.0.0/0").unwrap();
    let ranges =
        to_outside["ports"].as_array().unwrap().iter().map(|range| format!("{}-{}", range["port"], range["endPort"]));
    assert_eq!(Vec::from_iter(ranges.step_by(2)), ["1-52", "54-852", "854-65535"]);
    assert_eq!(trial.cluster.snapshot("a").nameserver.record().parsed_settings().unwrap().networks.len(), 1);
}

#[test]
fn an_unknown_pod_network_is_no_way_around_the_list_since_isolation_then_closes_the_whole_outside() {
    let mut trial = Trial::dedicated("--isolation=opt-out");
    trial.set(json!({"outside": {"allow": ["a"]}}));
    let settings = trial.cluster.snapshot("a").nameserver.record().parsed_settings().cloned();
    trial.report(
        "own",
        Report {
            namespaces: std::sync::Arc::new([("shop".into(), "h1".into())].into()),
            settings: settings.map(Into::into),
            ..Report::default()
        },
    );
    assert_eq!(trial.condition("Isolated").reason, "PodNetworkUnknown");
    assert_eq!(trial.condition("OutsideEnforced").reason, "Enforced");
}
