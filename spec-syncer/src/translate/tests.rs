//! Translation, from the outside: what a tenant cannot carry over, and that selectors keep their meaning.

use proptest::{collection, option, prelude::*, sample, test_runner::RngSeed};

use super::*;
use crate::names::host_name;

const NAMESPACES: [&str; 3] = ["a", "b", "c"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The copy of an object named `x`, or null, and the text of its Events.
fn copy_in(namespaces: &Namespaces, namespace: &str, kind: Kind, source: Value) -> (Value, String) {
    let target =
        Target { workspace: WorkspaceId::of("w"), host_namespace: "host".into(), sync_target_namespace: "dns".into() };
    let key = SourceKey { kind, namespace: namespace.into(), name: "x".into() };
    let context = Context {
        target: &target,
        namespaces,
        isolated: Some(false),
        has_api: true,
        has_copy: false,
        links: &Links::default(),
        kept_labels: &["kept", labels::NAME],
    };
    let Translation { wanted, events, .. } = translate(&key, &serde_json::from_value(source).unwrap(), &context);
    (if let Wanted::Copy(copy) = wanted { json!(copy) } else { Value::Null }, format!("{events:?}"))
}

fn copy(kind: Kind, spec: Value) -> (Value, String) {
    copy_in(&[("a".into(), Some(Labels::new()))].into(), "a", kind, json!({"metadata": {}, "spec": spec}))
}

#[test]
fn a_file_of_all_labels_has_the_tenants_own() {
    let item = json!({"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}});
    let spec = json!({"containers": [], "volumes": [{"name": "v", "downwardAPI": {"items": [item]}}]});
    let pod = json!({"metadata": {"labels": {"b": "2", "a": "1"}}, "spec": spec});
    let (copy, _) = copy_in(&[("a".into(), Some(Labels::new()))].into(), "a", Kind::Pod, pod);
    assert_eq!(copy["metadata"]["annotations"][names::SOURCE_LABELS], "a=\"1\"\nb=\"2\"");
    let path = &copy["spec"]["volumes"][0]["downwardAPI"]["items"][0]["fieldRef"]["fieldPath"];
    assert_eq!(*path, format!("metadata.annotations['{}']", names::SOURCE_LABELS));
}

#[test]
fn a_file_of_all_annotations_has_the_tenants_own_quoted_as_a_kubelet_does() {
    let item = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
    let spec = json!({"containers": [], "volumes": [{"name": "v", "downwardAPI": {"items": [item]}}]});
    let pod = json!({"metadata": {"annotations": {"b": "é'\"\\\n\u{1}", "a": "1"}}, "spec": spec});
    let (copy, _) = copy_in(&[("a".into(), Some(Labels::new()))].into(), "a", Kind::Pod, pod);
    let file = [r#"a="1""#, r#"b="é'\"\\\n\x01""#].join("\n");
    assert_eq!(copy["metadata"]["annotations"][names::SOURCE_ANNOTATIONS], file);
    assert!(copy["spec"]["volumes"].to_string().contains(names::SOURCE_ANNOTATIONS));
}

#[test]
fn a_field_that_is_newer_than_the_syncer_is_dropped_and_named() {
    let (copy, events) = copy(Kind::Pod, json!({"containers": [{"name": "c", "newer": 1, "unset": null}]}));
    assert!(!copy.to_string().contains("newer") && events.contains("lacks them: newer\""), "{events}");
}

#[test]
fn a_pod_waits_while_its_namespace_has_too_many_labels_to_be_read() {
    let (copy, events) = copy_in(&[("a".into(), None)].into(), "a", Kind::Pod, json!({"metadata": {}, "spec": {}}));
    assert!(copy.is_null() && events.contains("its namespace's labels"), "{events}");
}

#[test]
fn every_reference_in_a_pod_names_a_copy() {
    let by_name = json!({"name": "ref"});
    let by_key = json!({"name": "ref", "key": "k"});
    let container = json!({
        "name": "c",
        "envFrom": [{"configMapRef": by_name}, {"secretRef": by_name}],
        "env": [
            {"name": "A", "valueFrom": {"configMapKeyRef": by_key}},
            {"name": "B", "valueFrom": {"secretKeyRef": by_key}},
        ],
    });
    let volumes = json!([
        {"name": "1", "configMap": by_name},
        {"name": "2", "secret": {"secretName": "ref"}},
        {"name": "3", "persistentVolumeClaim": {"claimName": "ref"}},
        {"name": "4", "projected": {"sources": [
            {"configMap": by_name},
            {"secret": by_name},
            {"serviceAccountToken": {"path": "t"}},
        ]}},
        {"name": "5", "ephemeral": {}},
    ]);
    let spec = json!({
        "containers": [container],
        "initContainers": [container],
        "volumes": volumes,
        "subdomain": "ref",
        "imagePullSecrets": [by_name],
    });
    let text = copy(Kind::Pod, spec.clone()).0.to_string();
    assert_eq!(text.matches(&names::tokens_name("a", "x")).count(), 1);
    let pod = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    assert_eq!(
        Vec::from_iter(crate::references::of(&pod)),
        [Kind::ConfigMap, Kind::Secret, Kind::Claim].map(|kind| (kind, "ref"))
    );
    assert_eq!(text.matches(&host_name("a", "ref")).count(), 15);
    assert!(
        text.contains(&host_name("a", "x-5")) && !text.contains("\"ref\"") && !text.contains("serviceAccountToken")
    );
}

#[test]
fn what_reaches_outside_the_workspace_is_refused_with_the_reason() {
    let container = |field: &str, value| json!({"containers": [{"name": "c", field: value}]});
    for (kind, spec, reason) in [
        (Kind::Pod, json!({"hostNetwork": true}), "hostNetwork"),
        (Kind::Pod, json!({"hostPID": true}), "hostPID"),
        (Kind::Pod, json!({"volumes": [{"name": "v", "csi": {"driver": "d"}}]}), "volume v"),
        (Kind::Pod, json!({"volumes": [{"name": "v", "newType": {}}]}), "volume v"),
        (Kind::Pod, container("ports", json!([{"containerPort": 1, "hostPort": 1}])), "hostPort"),
        (Kind::Pod, container("startupProbe", json!({"tcpSocket": {"host": "h", "port": 1}})), "probe"),
        (Kind::Pod, json!({"containers": 7}), "cannot read"),
        (Kind::Claim, json!({"dataSource": {"kind": "VolumeSnapshot", "name": "s"}}), "data source"),
        (
            Kind::Claim,
            json!({"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": "s", "namespace": "n"}}),
            "data source",
        ),
    ] {
        let (copy, events) = copy(kind, spec);
        assert!(copy.is_null() && events.contains(reason), "{reason}: {events}");
    }
}

#[test]
fn a_rule_that_would_reach_cluster_dns_reaches_the_nameserver() {
    let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let app = |name| json!({"matchLabels": {"k8s-app": name}});
    let udp = json!([{"protocol": "UDP", "port": 53}]);
    for (rule, protocols) in [
        (json!({"to": [{"namespaceSelector": system}], "ports": udp}), "UDP"),
        (json!({"to": [{"podSelector": app("kube-dns")}]}), "UDP TCP"),
        (json!({"to": [{"namespaceSelector": {}}], "ports": [{"port": 50, "endPort": 60}]}), "TCP"),
        (json!({"ports": [{"protocol": "UDP", "port": "dns"}]}), "UDP"),
        (json!({"to": [{"namespaceSelector": system}], "ports": [{"port": 443}]}), ""),
        (json!({"to": [{"namespaceSelector": system, "podSelector": app("metrics")}], "ports": udp}), ""),
        (json!({"to": [{"podSelector": {}}], "ports": udp}), ""),
        (json!({"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}), ""),
    ] {
        let (copy, _) = copy(Kind::NetworkPolicy, json!({"podSelector": {}, "egress": [rule]}));
        let expected = protocols.split_whitespace().map(|protocol| json!({"protocol": protocol}));
        assert_eq!(items(&copy["spec"]["egress"][1]["ports"]), Vec::from_iter(expected), "{rule}");
    }
}

#[test]
fn the_host_sees_only_the_label_keys_that_the_operator_keeps_and_no_annotation() {
    let marks = json!({"sidecar.istio.io/inject": "true", "app": "web", "kept": "1", labels::NAME: "forged"});
    let pod = json!({"metadata": {"labels": marks, "annotations": marks}, "spec": {}});
    let (copy, _) = copy_in(&[("a".into(), Some(Labels::new()))].into(), "a", Kind::Pod, pod);
    let keys = ["labels", "annotations"].into_iter().flat_map(|map| copy["metadata"][map].as_object().unwrap().keys());
    assert_eq!(Vec::from_iter(keys.filter(|key| !names::is_ours(key) || *key == labels::NAME)), ["kept"]);
}

#[test]
fn label_keys_become_part_of_the_selector() {
    let term = json!({"labelSelector": {}, "matchLabelKeys": ["same"], "mismatchLabelKeys": ["other", "absent"]});
    let pod = json!({
        "metadata": {"labels": {"same": "1", "other": "1"}},
        "spec": {"affinity": {"podAffinity": {REQUIRED: [term]}}},
    });
    let (copy, _) = copy_in(&[("a".into(), Some(Labels::new()))].into(), "a", Kind::Pod, pod);
    let selector = &copy["spec"]["affinity"]["podAffinity"][REQUIRED][0]["labelSelector"];
    let picked = |same, other| {
        let [same_key, other_key] = ["same", "other"].map(names::pod_label);
        picks(selector, &json!({names::SYNCED_FROM: "w", labels::NAMESPACE: "a", same_key: same, other_key: other}))
    };
    assert_eq!([picked("1", "2"), picked("1", "1"), picked("2", "2")], [true, false, false]);
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// Kubernetes' rules for a label selector, written without the code under test.
fn picks(selector: &Value, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let value = &labels[rule["key"].as_str().unwrap()];
        match rule["operator"].as_str().unwrap() {
            "In" => items(&rule["values"]).contains(value),
            "NotIn" => !items(&rule["values"]).contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    !selector.is_null()
        && selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}

/// Few keys, so that selectors often match, and among them those that a forger would try.
fn keys() -> impl Strategy<Value = String> {
    let forged = [names::namespace_label("k"), names::pod_label(labels::NAMESPACE)];
    let plain = ["k", "k", "k", "x/k", "x-k", labels::NAMESPACE, names::SYNCED_FROM];
    sample::select(Vec::from_iter(plain.map(String::from).into_iter().chain(forged)))
}

fn values() -> impl Strategy<Value = String> {
    sample::select(vec!["a", "b", "w"]).prop_map(String::from)
}

fn label_sets(most: usize) -> impl Strategy<Value = Labels> {
    collection::btree_map(keys(), values(), 0..=most)
}

fn selectors() -> impl Strategy<Value = Value> {
    let operators = sample::select(vec!["In", "NotIn", "Exists", "DoesNotExist"]);
    let rule = (keys(), operators, collection::vec(values(), 1..3)).prop_map(|(key, operator, values)| {
        json!({"key": key, "operator": operator, "values": operator.ends_with("In").then_some(values)})
    });
    (option::weighted(0.3, label_sets(1)), collection::vec(rule, 0..3))
        .prop_map(|(labels, rules)| json!({"matchLabels": labels, "matchExpressions": rules}))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(512)
    })]

    #[test]
    fn a_translated_selector_picks_exactly_the_copies_of_what_the_original_picks(
        namespace_labels in collection::vec(label_sets(3), 3),
        pods in collection::vec((sample::select(&NAMESPACES[..]), label_sets(4)), 1..8),
        selector in selectors(),
        equalities in label_sets(2),
        matching in option::of(selectors()),
        named in sample::subsequence(&NAMESPACES[..], 0..3),
    ) {
        let namespace_labels = namespace_labels.into_iter().map(Some);
        let namespaces: Namespaces = NAMESPACES.map(String::from).into_iter().zip(namespace_labels).collect();
        let spec_of = |kind, spec| {
            copy_in(&namespaces, "a", kind, json!({"metadata": {}, "spec": spec})).0["spec"].take()
        };
        let term = json!({"labelSelector": selector, "namespaceSelector": matching, "namespaces": named});
        let terms = json!({REQUIRED: [term], PREFERRED: [{"weight": 1, "podAffinityTerm": term}]});
        let affinity = json!({"podAffinity": terms, "podAntiAffinity": terms});
        let spread = json!([{"labelSelector": selector}]);
        let pod = spec_of(Kind::Pod, json!({"affinity": affinity, "topologySpreadConstraints": spread}));
        let peers = json!([{"podSelector": selector, "namespaceSelector": matching}]);
        let policy = json!({"podSelector": selector, "ingress": [{"from": peers}], "egress": [{"to": peers}]});
        let policy = spec_of(Kind::NetworkPolicy, policy);
        let service = spec_of(Kind::Service, json!({"selector": equalities}));
        // Required affinity terms are ANDed, so one must stay one.
        prop_assert_eq!(items(&pod["affinity"]["podAffinity"][REQUIRED]).len(), 1);

        for (namespace, labels) in pods {
            let source = json!({"metadata": {"labels": labels}, "spec": {}});
            let host = copy_in(&namespaces, namespace, Kind::Pod, source).0["metadata"]["labels"].take();
            let picked = picks(&selector, &json!(labels));
            let own = namespace == "a";
            let matched = matching.as_ref().map(|matching| picks(matching, &json!(namespaces[namespace])));
            let in_term = named.contains(&namespace) || matched.unwrap_or(own && named.is_empty());
            for side in ["podAffinity", "podAntiAffinity"] {
                let weighted = items(&pod["affinity"][side][PREFERRED]);
                let preferred = weighted.into_iter().map(|mut term| term["podAffinityTerm"].take());
                for terms in [items(&pod["affinity"][side][REQUIRED]), preferred.collect()] {
                    let count = |labels| terms.iter().filter(|term| picks(&term["labelSelector"], labels)).count();
                    prop_assert_eq!(count(&host), usize::from(picked && in_term));
                    let stranger = json!({"k": "a"});
                    prop_assert_eq!(count(&stranger), 0);
                }
            }
            for peer in [&policy["ingress"][0]["from"][0], &policy["egress"][0]["to"][0]] {
                prop_assert_eq!(picks(&peer["podSelector"], &host), picked && matched.unwrap_or(own));
                prop_assert!(peer["namespaceSelector"].is_null());
            }
            prop_assert_eq!(picks(&policy["podSelector"], &host), picked && own);
            prop_assert_eq!(picks(&pod["topologySpreadConstraints"][0]["labelSelector"], &host), picked && own);
            let serves = |selector: &Value, labels| {
                selector.is_object() && picks(&json!({"matchLabels": selector}), labels)
            };
            let labels = json!(labels);
            let served = own && !equalities.is_empty() && serves(&json!(equalities), &labels);
            prop_assert_eq!(serves(&service["selector"], &host), served);
        }
    }
}
