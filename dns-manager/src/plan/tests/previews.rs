//! Workspace `a` as a preview of `staging`, with its settings in its namespace's annotation.

use super::*;
use crate::{index::Task, model::names::CLUSTER_DNS};

impl Trial {
    /// `staging` has `shop` and `data`, and `a` has the Service `web` in its `shop`.
    fn preview(flags: &str) -> Self {
        let mut trial = Self::ready(&format!("--share= {flags}"));
        trial.cluster.namespace("s1", "staging", "shop", json!({}));
        trial.cluster.namespace("s2", "staging", "data", json!({}));
        trial.publish_hosts_of("staging", json!({}));
        trial.service("h1", "web");
        trial.annotate("base: staging");
        trial
    }

    fn service(&mut self, namespace: &str, name: &str) -> Vec<Task> {
        self.cluster.service(json!({"metadata": {"namespace": namespace, "name": name}}))
    }

    fn annotate(&mut self, text: &str) -> Plan {
        self.cluster.namespace("h1", "a", "shop", json!({"annotations": {labels::NAMESPACE_SETTINGS: text}}));
        self.reconcile()
    }

    fn entries(&mut self) -> String {
        self.reconcile();
        let data = self.object(Kind::ConfigMap)["data"].take();
        let entries = data.as_object().unwrap().iter().filter(|(name, _)| *name != CLUSTER_DNS);
        Vec::from_iter(entries.map(|(name, host)| format!("{name}={}", host.as_str().unwrap()))).join(" ")
    }

    fn publish_hosts_of(&mut self, id: &str, hosts: Value) {
        let annotations = json!({dns_mapping::Settings::ANNOTATION: json!({"hosts": hosts}).to_string()});
        self.cluster.object(Kind::ConfigMap, id, json!({"metadata": {"annotations": annotations}}));
    }

    fn hosts(&mut self) -> String {
        self.reconcile();
        let hosts = self.cluster.snapshot("a").nameserver.record().parsed_settings().unwrap().hosts.clone();
        Vec::from_iter(hosts.iter().map(|(name, target)| format!("{name}={}", target.items().join(",")))).join(" ")
    }

    fn delete_service(&mut self, namespace: &str, name: &str) {
        let service = merged(json!({"metadata": {"namespace": namespace, "name": name}}), &json!({}));
        self.cluster.0.apply(Event::Service(watch::Change::Gone(service)));
    }

    fn delete_namespace(&mut self, name: &str) {
        let namespace = merged(json!({"metadata": {"name": name}}), &json!({}));
        self.cluster.0.apply(Event::Namespace(watch::Change::Gone(namespace)));
    }

    /// Why any pod, and why a hook, could not start now.
    fn obstacles(&mut self) -> [Option<Reason>; 2] {
        let snapshot = self.cluster.snapshot("a");
        let names = crate::plan::names(&snapshot, self.now);
        [names.obstacle(snapshot.nameserver.record()), names.hook_obstacle(snapshot.base.as_ref(), &snapshot.settings)]
            .map(|problem| Some(problem?.reason))
    }

    fn set_base_of(&mut self, id: &str, base: &str) {
        self.cluster.object(Kind::ConfigMap, id, json!({"metadata": {"annotations": {dns_record::keys::BASE: base}}}));
    }
}

const PREVIEW: &str = "data=s2 shop=s1 web.shop=web.h1";

#[test]
fn a_preview_gets_the_bases_namespaces_and_an_entry_for_each_service_of_its_own() {
    let mut trial = Trial::preview("");
    assert_eq!((trial.entries(), trial.faults()), (PREVIEW.into(), String::new()));
    assert!(trial.is_gate_open());
    assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["base"], "staging");

    assert_eq!(trial.service("s1", "db"), [Task::Workspace(WorkspaceId::of("staging"))]);
    assert_eq!((trial.entries(), &*trial.changes), (PREVIEW.into(), ""));
    trial.cluster.namespace("h1", "a", "shop", json!({}));
    assert_eq!(trial.entries(), "shop=h1");
}

#[test]
fn the_bases_labelled_services_come_after_the_previews_own_names_and_shares() {
    let mut trial = Trial::preview("");
    for (name, namespace) in [("web", "shop"), ("api", "shop"), ("api", "flat"), ("db", "data"), ("queue", "shop")] {
        trial.cluster.claim("s1", &format!("{name}-{namespace}"), name, namespace);
    }
    trial.annotate("{base: staging, shares: {data: common, queue.shop: q.common}}");
    assert_eq!(
        trial.entries(),
        "api.flat=api-flat.s1 api.shop=api-shop.s1 data=common queue.shop=q.common shop=s1 web.shop=web.h1"
    );
}

#[test]
fn a_namespace_that_leaves_the_base_leaves_its_previews_and_a_missing_base_is_a_condition() {
    let mut trial = Trial::preview("");
    assert!(trial.cluster.namespace("s2", "other", "data", json!({})).contains(&Task::Workspace(WorkspaceId::of("a"))));
    assert_eq!(trial.entries(), "shop=s1 web.shop=web.h1");
    trial.cluster.namespace("s1", "other", "shop", json!({}));
    let told = trial.reconcile().announcements;
    assert!(matches!(&told[..], [Announcement::Worsened(_), Announcement::InNamespace(name, _)] if name == "h1"));
    assert_eq!(
        (trial.entries(), trial.faults()),
        ("shop=h1 web.shop=web.h1".into(), "MappingComplete=BaseMissing".into())
    );
}

#[test]
fn the_pods_of_a_namespace_that_is_being_deleted_or_has_left_never_get_the_bases_services() {
    let mut trial = Trial::preview("");
    let annotations = json!({labels::NAMESPACE_SETTINGS: "base: staging"});
    let deleted = json!({"annotations": annotations, "deletionTimestamp": "2026-03-01T00:00:00Z"});
    trial.cluster.namespace("h1", "a", "shop", deleted);
    trial.cluster.0.apply(Event::Service(watch::Change::Only([].into())));
    assert_eq!(trial.entries(), PREVIEW);
    trial.cluster.namespace("h1", "other", "shop", json!({}));
    assert_eq!(trial.entries(), "");
}

#[test]
fn nor_do_they_where_services_are_mapped_by_their_labels() {
    let mut trial = Trial::preview("");
    ["h1", "s1"].into_iter().for_each(|host| trial.cluster.claim(host, "db-x", "db", "flat"));
    assert!(trial.entries().contains("db.flat=db-x.h1"));
    let annotations = json!({labels::NAMESPACE_SETTINGS: "base: staging"});
    let deleted = json!({"annotations": annotations, "deletionTimestamp": "2026-03-01T00:00:00Z"});
    trial.cluster.namespace("h1", "a", "shop", deleted);
    trial.cluster.0.apply(Event::Service(watch::Change::Only([("s1".into(), "db-x".into())].into())));
    assert!(trial.wait(600).entries().contains("db.flat=no-service.home"));
}

#[test]
fn an_own_service_wins_even_while_the_resource_cannot_be_read() {
    let mut trial = Trial::preview("");
    trial.cluster.claim("s1", "db-x", "db", "shop");
    trial.reconcile();
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"mode": "Later"}}));
    trial.service("h1", "db");
    trial.cluster.claim("h1", "api", "api", "data");
    assert_eq!(trial.entries(), "api.data=api.h1 api.shop=api.h1 data=s2 db.shop=db.h1 shop=s1 web.shop=web.h1");
}

#[test]
fn a_base_is_left_out_whole_if_the_previews_own_services_do_not_fit() {
    let mut trial = Trial::preview("");
    (0..8000).for_each(|n| drop(trial.service("h1", &format!("s{n:0>62}"))));
    assert_eq!((trial.entries(), trial.faults()), ("shop=h1".into(), "MappingComplete=MappingTooLarge".into()));
}

#[test]
fn a_bad_annotation_or_a_loop_leaves_the_last_good_settings_and_is_announced_once() {
    let mut trial = Trial::preview("");
    trial.set_base_of("b", "a");
    for bad in ["bsae: staging", "base: {}", "base: a", "base: b"] {
        let told = trial.annotate(bad).announcements;
        assert!(matches!(told.last(), Some(Announcement::InNamespace(name, _)) if name == "h1"), "{bad}");
        assert!(trial.reconcile().announcements.is_empty() && trial.is_gate_open());
        assert_eq!((trial.entries(), trial.faults()), (PREVIEW.into(), "AnnotationAccepted=InvalidAnnotation".into()));
    }
}

#[test]
fn a_field_that_the_operator_has_since_forbidden_is_not_kept_as_a_last_good_setting() {
    let mut trial = Trial::preview("--namespace-settings=hosts");
    let last = json!({"namespace": "h1", "settings": {"base": "staging"}}).to_string();
    trial.edit(Kind::ConfigMap, json!({"metadata": {"annotations": {dns_record::keys::ACCEPTED_SETTINGS: last}}}));
    assert_eq!(trial.entries(), "shop=h1");
    assert!(trial.faults().contains("AnnotationAccepted=InvalidAnnotation"));
}

#[test]
fn the_oldest_annotation_wins_and_the_resource_wins_over_it() {
    let mut trial = Trial::preview("");
    let mut younger = |text: &str| {
        let meta =
            json!({"creationTimestamp": "2026-02-01T00:00:00Z", "annotations": {labels::NAMESPACE_SETTINGS: text}});
        trial.cluster.namespace("h0", "a", "extra", meta);
        assert_eq!(trial.entries(), "data=s2 extra=h0 shop=s1 web.shop=web.h1");
        trial.faults()
    };
    assert_eq!(younger(r#"{"base": "staging"}"#), "");
    assert_eq!(younger("base: other"), "AnnotationAccepted=AnnotationsDiffer");
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"base": "a"}}));
    assert_eq!(trial.entries(), "extra=h0 shop=h1");
    assert!(trial.faults().starts_with("MappingComplete=NestedBase"));
}

#[test]
fn a_base_passes_on_neither_its_shares_nor_its_bases_services() {
    let mut trial = Trial::preview("");
    trial.cluster.namespace("r1", "root", "logs", json!({}));
    trial.cluster.resource("staging", json!({"spec": {"base": "root", "shares": {"x": "y"}}}));
    trial.set_base_of("staging", "root");
    assert_eq!((trial.entries(), trial.faults()), (PREVIEW.into(), "MappingComplete=NestedBase".into()));
}

#[test]
fn hosts_merge_with_the_fleets_and_need_no_new_pod() {
    let mut trial = Trial::preview("--hosts=a.example=192.0.2.1,a.example=::1,b.example=::2");
    trial.annotate("{base: staging, hosts: {B.example: mock.shop}}");
    assert_eq!(trial.changes, "+ConfigMap|");
    let settings = trial.object(Kind::ConfigMap)["metadata"]["annotations"][dns_mapping::Settings::ANNOTATION].take();
    let hosts = r#""hosts":{"a.example":["192.0.2.1","::1"],"b.example":["mock.shop"]}"#;
    assert!(settings.as_str().unwrap().contains(hosts), "{settings}");
}

#[test]
fn what_own_lists_never_comes_from_the_base() {
    let mut trial = Trial::preview("");
    trial.cluster.claim("s1", "db-x", "db", "shop");
    trial.cluster.claim("s2", "queue-x", "queue", "data");
    for (own, expected) in [
        ("[DB.shop]", "data=s2 db.shop=db.h1 queue.data=queue-x.s2 shop=s1 web.shop=web.h1"),
        ("[db.shop, data]", "db.shop=db.h1 shop=s1 web.shop=web.h1"),
        ("[db.shop, queue.data]", "data=s2 db.shop=db.h1 queue.data=no-service.home shop=s1 web.shop=web.h1"),
        ("[data, shop]", "shop=h1 web.shop=web.h1"),
    ] {
        trial.annotate(&format!("{{base: staging, own: {own}}}"));
        assert_eq!((trial.wait(30).entries(), trial.faults()), (expected.into(), String::new()), "{own}");
    }
}

#[test]
fn a_hook_waits_until_own_is_given_and_makes_sense() {
    let mut trial = Trial::preview("");
    for (own, waits) in [("", true), ("own: []", false), ("own: [db]", true), ("own: [db.shop]", false)] {
        trial.annotate(&format!("base: staging\n{own}"));
        assert_eq!(trial.obstacles(), [None, waits.then_some(Reason::WaitingForOwn)], "{own}");
    }
}

#[test]
fn a_pod_waits_for_whatever_no_leader_has_published() {
    let annotated = json!({"annotations": {labels::NAMESPACE_SETTINGS: "{base: staging, hosts: {pay: mock.shop}}"}});
    let changes: [&dyn Fn(&mut Trial); 3] =
        [&|trial| _ = trial.service("h1", "db"), &|trial| trial.cluster.claim("h1", "web", "api", "data"), &|trial| {
            _ = trial.cluster.namespace("h1", "a", "shop", annotated.clone())
        }];
    for change in changes {
        let mut trial = Trial::preview("");
        change(&mut trial);
        assert_eq!(trial.obstacles()[0], Some(Reason::WaitingForNameserver));
        trial.reconcile();
        assert_eq!(trial.obstacles()[0], None);
    }
}

#[test]
fn a_deleted_services_name_stays_dark_for_30_s_and_while_a_pod_is_stopping_and_a_new_leader_counts_anew() {
    let mut trial = Trial::preview("");
    trial.delete_service("h1", "web");
    assert_eq!(trial.reconcile().next, Next::After(Duration::from_secs(30), Priority::Bulk));
    assert_eq!(trial.wait(29).entries(), PREVIEW);
    trial.census.has_stopping = true;
    assert_eq!(trial.wait(600).entries(), PREVIEW);
    trial.census.has_stopping = false;
    trial.memory.leading_since = trial.now;
    assert_eq!(trial.wait(29).entries(), PREVIEW);
    assert_eq!(trial.wait(1).entries(), "data=s2 shop=s1");
    assert_eq!(trial.reconcile().next, Next::Idle);
}

#[test]
fn the_services_of_a_namespace_that_has_gone_stay_dark_and_lead_to_no_other_tenant() {
    let mut trial = Trial::preview("");
    trial.cluster.namespace("h2", "a", "data", json!({}));
    trial.service("h2", "db");
    trial.reconcile();
    trial.cluster.namespace("h2", "other", "data", json!({}));
    assert_eq!(trial.entries(), "data=s2 db.data=no-service.home shop=s1 web.shop=web.h1");
    assert!(trial.wait(29).entries().contains("db.data=no-service.home"));
    assert_eq!(trial.wait(1).entries(), PREVIEW);
}

#[test]
fn a_long_record_of_dark_names_is_cut_and_every_name_still_stays_dark() {
    let mut trial = Trial::preview("");
    (0..700).for_each(|n| drop(trial.service("h1", &format!("s{n}"))));
    trial.reconcile();
    (0..700).for_each(|n| trial.delete_service("h1", &format!("s{n}")));
    let left = [0, 29, 1, 30].map(|seconds| trial.wait(seconds).entries().matches(".h1").count() - 1);
    assert_eq!(left, [700, 700, 200, 0]);
}

#[test]
fn a_workspace_without_good_settings_or_running_pods_keeps_its_gate_shut() {
    let settings = labels::NAMESPACE_SETTINGS;
    for (annotations, spec) in [
        (json!({settings: "host: {pay: mock.shop}"}), json!({})),
        (json!({"workspacedns.dev/setting": "hosts: {pay: mock.shop}"}), json!({})),
        (json!({}), json!({"hosts": {"https://pay": "mock.shop"}})),
    ] {
        for has_started in [false, true] {
            let mut trial = Trial::ready("");
            trial.census.has_started = has_started;
            trial.cluster.namespace("h1", "a", "shop", json!({"annotations": annotations}));
            trial.edit(Kind::WorkspaceDNS, json!({"spec": spec}));
            trial.reconcile();
            trial.census.has_started = false;
            trial.wait(60).reconcile();
            assert_eq!(trial.is_gate_open(), has_started, "{annotations} {spec}");
            assert_eq!(trial.faults().contains("Ready=SettingsUnusable"), !has_started);

            trial.cluster.namespace("h1", "a", "shop", json!({}));
            trial.edit(Kind::WorkspaceDNS, json!({"spec": {"hosts": null}}));
            trial.reconcile();
            trial.wait(2).reconcile();
            assert!(trial.is_gate_open());
        }
    }
}

#[test]
fn a_workspace_that_comes_back_with_a_typo_does_not_start_on_its_former_settings() {
    let mut trial = Trial::preview("");
    trial.delete_namespace("h1");
    trial.reconcile();
    trial.annotate("bsae: staging");
    assert!(trial.faults().contains("Ready=SettingsUnusable"), "{}", trial.faults());
}

#[test]
fn a_new_namespace_whose_annotation_is_not_used_stays_shut_in_a_running_workspace() {
    let mut trial = Trial::preview("");
    let annotations = json!({labels::NAMESPACE_SETTINGS: "host: {}"});
    trial.cluster.namespace("h2", "a", "data", json!({"annotations": annotations}));
    trial.reconcile();
    assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["namespaces"], json!({"h1": "shop"}));
}

#[test]
fn settings_outlive_their_namespace_until_a_living_member_clears_them() {
    let mut trial = Trial::ready("");
    let annotations = json!({labels::NAMESPACE_SETTINGS: "hosts: {pay: mock.shop}"});
    trial.cluster.namespace("h2", "a", "data", json!({"uid": "first", "annotations": annotations}));
    assert_eq!(trial.hosts(), "pay=mock.shop");
    let kept = ("pay=mock.shop".to_owned(), "AnnotationAccepted=AnnotatedNamespaceGone".to_owned());
    trial.delete_namespace("h2");
    assert_eq!((trial.hosts(), trial.faults()), kept);
    trial.cluster.namespace("h2", "a", "data", json!({"uid": "second"}));
    assert_eq!((trial.hosts(), trial.faults()), kept);
    trial.annotate("hosts: {pay: other.shop}");
    trial.cluster.namespace("h1", "a", "shop", json!({}));
    assert_eq!((trial.hosts(), trial.faults()), (String::new(), String::new()));
}

#[test]
fn a_preview_has_its_bases_hosts_under_its_own_and_keeps_them_when_the_base_goes() {
    let mut trial = Trial::preview("--hosts=a=fleet.x,b=fleet.x");
    trial.publish_hosts_of("staging", json!({"b": ["base.x"], "c": ["base.x"], "d": ["base.x"]}));
    trial.annotate("{base: staging, hosts: {c: own.x}}");
    assert_eq!(trial.hosts(), "a=fleet.x b=base.x c=own.x d=base.x");
    ["s1", "s2"].into_iter().for_each(|name| trial.delete_namespace(name));
    assert!(trial.wait(600).hosts().ends_with("c=own.x d=base.x") && trial.is_gate_open());
}

#[test]
fn a_new_preview_waits_for_a_base_that_waits_itself() {
    let mut trial = Trial::ready("");
    trial.cluster.namespace("s1", "staging", "shop", json!({}));
    trial.annotate("base: staging");
    assert_eq!(trial.faults(), "Ready=Starting");
    let awaited = json!({"metadata": {"annotations": {dns_record::keys::STANDING: "Awaited"}}});
    trial.cluster.object(Kind::ConfigMap, "staging", awaited);
    trial.reconcile();
    assert_eq!(trial.faults(), "Ready=SettingsUnusable MappingComplete=BaseMissing");
}

#[test]
fn a_typo_in_the_resources_hosts_never_leads_to_the_real_host() {
    let mut trial = Trial::ready("");
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"hosts": {"a": "mock.shop", "b": "mock.shop"}}}));
    trial.reconcile();
    trial
        .edit(Kind::WorkspaceDNS, json!({"spec": {"hosts": {"a": "mock", "b": null, "b:443": "mock.shop", "c": "x"}}}));
    assert_eq!(trial.hosts(), "a=mock.shop b=mock.shop c=no-service.no-namespace");
}

#[test]
fn the_hosts_of_a_deleted_resource_outlast_the_pods_that_stop_with_it() {
    let mut trial = Trial::ready("");
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"hosts": {"pay": "mock.shop"}}}));
    trial.edit(Kind::ConfigMap, json!({"metadata": {"creationTimestamp": trial.now}}));
    trial.reconcile();
    let made_anew = json!({"metadata": {"creationTimestamp": trial.wait(60).now}, "spec": {"hosts": null}});
    trial.edit(Kind::WorkspaceDNS, made_anew);
    assert_eq!(trial.wait(29).hosts(), "pay=mock.shop");
    assert_eq!(trial.wait(1).hosts(), "");
}

#[test]
fn a_base_that_was_never_known_holds_new_pods_even_in_a_running_preview() {
    let mut trial = Trial::preview("");
    trial.census.has_started = true;
    trial.annotate("base: stagign");
    trial.wait(60).reconcile();
    assert_eq!(trial.faults(), "Ready=SettingsUnusable MappingComplete=BaseMissing");
    assert!(trial.entries().contains("web.shop=web.h1"));
    trial.annotate("base: staging");
    trial.wait(2).reconcile();
    assert!(trial.is_gate_open());
}

#[test]
fn a_new_preview_with_a_typo_in_own_waits() {
    let mut trial = Trial::ready("");
    trial.cluster.namespace("s1", "staging", "shop", json!({}));
    trial.publish_hosts_of("staging", json!({}));
    trial.annotate("{base: staging, own: [db]}");
    assert_eq!(trial.faults(), "Ready=SettingsUnusable MappingComplete=UnknownOwn");
}

#[test]
fn a_bases_new_hosts_hold_its_previews_pods_until_they_are_published() {
    let mut trial = Trial::ready("");
    let waits = |trial: &mut Trial| unpublished_hosts(&trial.cluster.snapshot("a"), trial.now).is_some();
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"hosts": {"pay": "mock.shop"}}}));
    assert!(waits(&mut trial));
    trial.reconcile();
    assert!(!waits(&mut trial));
}

#[test]
fn settings_that_were_accepted_before_a_standing_was_recorded_count_as_good() {
    let mut trial = Trial::preview("");
    trial.edit(Kind::ConfigMap, json!({"metadata": {"annotations": {dns_record::keys::STANDING: null}}}));
    trial.annotate("bsae: staging");
    assert!(trial.is_gate_open());
}

#[test]
fn a_base_that_is_made_anew_takes_its_mocks_from_a_preview_only_once_it_has_settings_again() {
    let mut trial = Trial::preview("");
    let establish = |trial: &mut Trial, hosts: Value| {
        let settings = json!({"hosts": hosts}).to_string();
        let annotations = json!({dns_record::keys::SETTINGS: settings, dns_record::keys::STANDING: "Settled"});
        trial.cluster.object(Kind::ConfigMap, "staging", json!({"metadata": {"annotations": annotations}}));
    };
    establish(&mut trial, json!({"pay": ["mock.shop"]}));
    assert_eq!(trial.hosts(), "pay=mock.shop");
    ["s1", "s2"].into_iter().for_each(|name| trial.delete_namespace(name));
    trial.reconcile();
    trial.cluster.namespace("s1", "staging", "shop", json!({}));
    trial.publish_hosts_of("staging", json!({}));
    assert_eq!(trial.wait(600).hosts(), "pay=mock.shop");
    assert!(trial.is_gate_open() && trial.faults() == "MappingComplete=BaseMissing");
    establish(&mut trial, json!({}));
    assert_eq!(trial.hosts() + &trial.faults(), "");
    trial.publish_hosts_of("staging", json!({}));
    assert_eq!(trial.hosts() + &trial.faults(), "");
}

#[test]
fn a_base_without_namespaces_is_told_from_one_that_waits_itself() {
    let mut trial = Trial::preview("");
    let awaited = json!({"metadata": {"annotations": {dns_record::keys::STANDING: "Awaited"}}});
    trial.cluster.object(Kind::ConfigMap, "staging", awaited);
    trial.reconcile();
    assert!(trial.condition("MappingComplete").message.contains("cannot be used"));
    ["s1", "s2"].into_iter().for_each(|name| trial.delete_namespace(name));
    trial.reconcile();
    assert!(trial.condition("MappingComplete").message.contains("has no namespaces"));
}

#[test]
fn a_base_or_hosts_in_the_resource_count_as_good_settings() {
    for spec in [json!({"base": "staging"}), json!({"hosts": {"pay": ["mock.shop"]}})] {
        let mut trial = Trial::ready("");
        trial.cluster.namespace("s1", "staging", "shop", json!({}));
        trial.publish_hosts_of("staging", json!({}));
        trial.set(spec);
        assert_eq!(trial.cluster.snapshot("a").nameserver.record().standing, dns_record::Standing::Established);
    }
}

#[test]
fn a_name_that_cannot_fall_back_on_the_base_is_not_recorded_as_dark() {
    for (settings, is_deleted, is_dark) in [
        ("base: staging", false, false),
        ("base: staging", true, true),
        ("{base: staging, own: [web.shop]}", true, false),
        ("{base: staging, own: [db.shop]}", true, true),
        ("{base: staging, shares: {web.shop: web.common}}", true, false),
    ] {
        let mut trial = Trial::preview("");
        if is_deleted {
            trial.delete_service("h1", "web");
        }
        trial.annotate(settings);
        let is_recorded = trial.cluster.snapshot("a").nameserver.record().dark_names.contains_key("web.shop");
        assert_eq!(is_recorded, is_dark, "{settings}");
    }
}

#[test]
fn a_resource_that_is_as_old_as_the_configmap_has_replaced_none() {
    let mut trial = Trial::ready("");
    trial.set(json!({"hosts": {"pay": "mock.shop"}}));
    trial.edit(Kind::ConfigMap, json!({"metadata": {"creationTimestamp": trial.now}}));
    trial.edit(Kind::WorkspaceDNS, json!({"metadata": {"creationTimestamp": trial.now}, "spec": {"hosts": null}}));
    assert_eq!(trial.hosts(), "");
}

#[test]
fn the_loser_of_a_name_is_not_taken_for_the_previews_namespace() {
    let mut trial = Trial::preview("");
    trial.cluster.namespace("h0", "a", "shop", json!({"creationTimestamp": "2026-02-01T00:00:00Z"}));
    trial.reconcile();
    assert_eq!(trial.cluster.snapshot("a").nameserver.record().own_namespaces["shop"], "h1");
}
