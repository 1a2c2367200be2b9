//! Host namespace `a-shop` is `shop` of workspace `a`.

use serde_json::{Value, json};

use super::*;
use crate::diagnose::finding::Severity;

fn services(aliases: &[(&str, &str)]) -> Services {
    let name = |text: &str| text.split_once('.').and_then(|(service, namespace)| ServiceName::new(namespace, service));
    let plain = ["web.a-shop", "db.data", "gateway.platform", "kubernetes.default", "legacy.shop"];
    let plain = plain.into_iter().map(|service| (name(service).unwrap(), None));
    plain.chain(aliases.iter().map(|(alias, target)| (name(alias).unwrap(), target.parse().ok()))).collect()
}

fn found(site: Site, services: &Services, mentions: &Mentions) -> Vec<Finding> {
    let scope = Scope { sites: [("a-shop".into(), site)].into() };
    findings(&scope, &BTreeMap::new(), &Zone::default(), services, mentions)
}

#[test]
fn a_target_that_the_workspace_does_not_see_is_named_with_its_share() {
    const GATEWAY: &str = "gateway.platform.svc.cluster.local";
    let error = Some(Severity::Error);
    for (case, flags, alias, target, expected) in [
        ("not shared", "", "app.a-shop", GATEWAY, error),
        ("an endpoint, in capitals", "", "app.a-shop", "G-0.Gateway.platform.svc.cluster.local.", error),
        ("under another zone", "--zone=own.example", "app.a-shop", GATEWAY, error),
        ("a shared alias", "--share=app.tools=app.tools", "app.tools", GATEWAY, error),
        ("a host", "--hosts=pay.example=gateway.platform", "app.a-shop", "example.com", error),
        ("no such Service", "", "app.a-shop", "nope.platform.svc.cluster.local", Some(Severity::Warning)),
        ("shared", "--share=gateway.platform=gateway.platform", "app.a-shop", GATEWAY, None),
        ("shared under another name", "--share=edge=platform", "app.a-shop", GATEWAY, None),
        ("forwarded", "--unmapped=forward", "app.a-shop", GATEWAY, None),
        ("its own", "", "app.a-shop", "web.shop.svc.cluster.local", None),
        ("a stranger's alias", "", "app.other", GATEWAY, None),
    ] {
        let site = Site { is_served: true, is_candidate: false, ..Site::for_test("a-shop", "shop", flags) };
        let findings = found(site, &services(&[(alias, target)]), &Mentions::new("cluster.local"));
        assert_eq!(Vec::from_iter(findings.iter().map(|found| found.severity)), Vec::from_iter(expected), "{case}");
        if expected == error {
            assert_eq!(findings[0].add, Some(json!({"shares": {"gateway.platform": "gateway.platform"}})), "{case}");
        }
    }
}

fn for_pod(spec: Value) -> Vec<Finding> {
    let mut mentions = Mentions::new("cluster.local");
    let data = json!({"app.yaml": "url: db.data", "other": "gateway.platform"});
    let configmap = json!({"metadata": {"namespace": "a-shop", "name": "config"}, "data": data});
    mentions.add_configmap(&serde_json::from_value(configmap).unwrap());
    mentions
        .add(&serde_json::from_value(json!({"metadata": {"namespace": "a-shop", "name": "p"}, "spec": spec})).unwrap());
    found(Site::for_test("a-shop", "shop", "--unmapped=forward"), &services(&[]), &mentions)
}

#[test]
fn only_a_name_that_would_lead_nowhere_is_listed_and_nothing_else_of_its_value() {
    for (value, expected) in [
        ("postgres://admin:hunter2.hunter3@db.data:5432/hunter4", Some("db.data")),
        ("gone.data.svc.cluster.local", Some("gone.data")),
        ("legacy.shop", Some("legacy.shop")),
        ("web web.shop web.a-shop.svc.cluster.local later.shop.svc", None),
        ("https://kubernetes.default.svc kube-dns.kube-system.svc.cluster.local", None),
        ("www.example.com config.yaml", None),
    ] {
        let findings = for_pod(json!({"containers": [{"name": "c", "env": [{"name": "URL", "value": value}]}]}));
        assert!(!json!(findings).to_string().contains("hunter"));
        let listed = Vec::from_iter(findings.into_iter().map(|found| (found.add.unwrap(), found.objects)));
        let expected =
            expected.map(|name| (json!({"shares": {name: name}}), vec!["pod a-shop/p (variable URL)".into()]));
        assert_eq!(listed, Vec::from_iter(expected), "{value}");
    }
}

#[test]
fn arguments_and_the_configmaps_that_a_pod_uses_are_searched() {
    let container = |field: &str, value: Value| json!({"initContainers": [{"name": "c", field: value}]});
    let one_key = json!([{"name": "V", "valueFrom": {"configMapKeyRef": {"name": "config", "key": "other"}}}]);
    let both = "ConfigMap a-shop/config (key app.yaml), ConfigMap a-shop/config (key other)";
    for (spec, expected) in [
        (container("args", json!(["--db=db.data"])), "pod a-shop/p (arguments)"),
        (container("env", one_key), "ConfigMap a-shop/config (key other)"),
        (container("envFrom", json!([{"configMapRef": {"name": "config"}}])), both),
        (json!({"volumes": [{"name": "v", "configMap": {"name": "config"}}]}), both),
        (json!({"volumes": [{"name": "v", "projected": {"sources": [{"configMap": {"name": "config"}}]}}]}), both),
        (json!({"dnsPolicy": "Default", "volumes": [{"name": "v", "configMap": {"name": "config"}}]}), ""),
        (json!({}), ""),
    ] {
        let sites = Vec::from_iter(for_pod(spec.clone()).into_iter().flat_map(|found| found.objects));
        assert_eq!(sites.join(", "), expected, "{spec}");
    }
}
