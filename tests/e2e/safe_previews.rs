//! Previews that fail safe: a failed lookup or a waiting pod, and never the base's Service or the real host.

use workspace_dns_tests::{
    faults::{self, Staging},
    *,
};

also_pooled!(
    a_hook_waits_for_own_and_then_never_gets_the_bases_service,
    a_pod_that_comes_with_its_service_while_nobody_leads_gets_that_service,
    a_typo_holds_a_new_previews_pods_and_mocks_pass_from_the_base_and_outlive_their_namespace,
);

const MOCK: &str = "hosts: {www.example.com: 192.0.2.99}";

fn preview(release: &Release, id: &str, name: &str, annotations: Value) -> String {
    let mut objects = release.member(id, name);
    objects[0]["metadata"]["annotations"] = annotations;
    host().apply(json!(objects));
    name_of(&objects[0])
}

fn settings(text: &str) -> Value {
    json!({"workspacedns.dev/settings": text})
}

fn assert_never_the_base(count: usize) {
    let record = faults::churn_previews(count);
    println!("{count} previews: {record:?}");
    assert!(record.wrong == 0 && record.pods >= 2 * count && record.kills > 0, "{record:?}");
}

#[test]
fn previews_that_come_and_go_while_leaders_are_killed_never_get_the_bases_services() {
    assert_never_the_base(3);
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn nor_do_two_hundred() {
    assert_never_the_base(200);
}

#[test]
fn a_hook_waits_for_own_and_then_never_gets_the_bases_service() {
    let release = Release::install("hook", json!({"manager": {"replicas": 1}}));
    let staging = Staging::start(&release);
    let own = preview(&release, "pr", "shop", settings("base: staging"));
    std::thread::scope(|scope| {
        let install = scope.spawn(|| sh(&staging.install_line(&own)).ok());
        until(|| within(&own).events("WaitingForOwn"), |said| said.contains("give `own: []`"));
        assert!(release.manager("explain pr db").out.contains("is gated: the pod waits, because the pod is a hook"));
        release.annotate(&own, "{base: staging, own: db}");
        until(|| within(&own).events("WaitingForOwn"), |said| said.contains("has a namespace db"));
        assert_eq!(staging.record().pods, 0);
        release.annotate(&own, "{base: staging, own: [db.shop, log.data, cache.shop]}");
        release.await_condition("pr", "MappingComplete", "UnknownOwn");
        release.join("staging", "data");
        install.join().unwrap();
    });
    let record = staging.record();
    assert_eq!((record.pods, record.wrong), (1, 0));
    release.manager("explain pr log.data").refused("`own` keeps log.data from the base");
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_pod_that_takes_longer_to_stop_than_a_name_must_stay_dark_never_gets_the_bases_service() {
    let release = Release::install("slow", json!({"manager": {"replicas": 1}}));
    let staging = Staging::start(&release);
    let own = preview(&release, "pr", "shop", settings("{base: staging, own: [db.shop]}"));
    sh(&format!("{} --wait --set secondsWhileStopping=45", staging.install_line(&own))).ok();
    sh(&format!("helm -n {own} uninstall app")).ok();
    let record = until(|| staging.record(), |record| record.pods == 2);
    assert_eq!(record.wrong, 0);
    let dig = format!("dig +short @{} cache.shop.svc.cluster.local", release.await_gate("pr", &own));
    becomes(address_of(&release.host_name("staging-shop"), "cache"), || sh(&dig).ok());
}

#[test]
fn a_pod_that_comes_with_its_service_while_nobody_leads_gets_that_service() {
    let release = Release::install("unled", json!({}));
    host().apply(service(&release.join("staging", "shop"), "db"));
    let own = preview(&release, "pr", "shop", settings("base: staging"));
    release.await_gate("pr", &own);

    faults::kill_leader(&release);
    host().apply(service(&own, "db"));
    let gated = pod(&own, "gated", "getent ahostsv4 db");
    let mut pinned = pod(&own, "pinned", "getent ahostsv4 db");
    pinned["spec"]["nodeName"] = json!("node2");
    for pod in [gated, pinned] {
        // The API server may still call the replica that was killed.
        until(|| host().try_apply(pod.clone()), |ran| ran.code == 0);
    }
    for name in ["gated", "pinned"] {
        let log = until(|| within(&own).run(&format!("logs {name}")).out, |log| !log.is_empty());
        assert_eq!(log.split(' ').next().unwrap(), address_of(&own, "db"), "{name}");
    }
}

#[test]
fn a_typo_holds_a_new_previews_pods_and_mocks_pass_from_the_base_and_outlive_their_namespace() {
    let release = Release::install("typo", json!({"manager": {"replicas": 1}}));
    let annotated = preview(&release, "pr", "data", json!({"workspacedns.dev/setting": MOCK}));
    let shop = preview(&release, "pr", "shop", json!({}));
    let on_top = preview(&release, "top", "shop", settings("base: pr"));
    host().apply(json!([pod(&shop, "client", ""), pod(&on_top, "client", "")]));
    let waited = release.manager("wait pr");
    assert_eq!(waited.code, 1);
    waited.refused("unknown annotation \"workspacedns.dev/setting\"");
    for namespace in [&shop, &on_top] {
        until(|| within(namespace).events("WaitingForNameserver"), |said| said.contains("SettingsUnusable"));
        assert!(within(namespace).get("pod client")["spec"]["schedulingGates"].is_array());
    }

    let annotations = json!({"workspacedns.dev/setting": null, "workspacedns.dev/settings": MOCK});
    host().patch(&format!("namespace {annotated}"), json!({"metadata": {"annotations": annotations}}));
    let clients = [&shop, &on_top].map(|namespace| Client::running(namespace, "client"));
    let resolve = || clients.each_ref().map(|client| client.resolve("www.example.com"));
    assert_eq!(resolve(), ["192.0.2.99"; 2]);
    assert!(release.manager("explain top www.example.com").ok().contains("from the hosts of the base, workspace pr"));

    host().ok(&format!("delete namespace {annotated} --wait=false"));
    release.await_condition("pr", "AnnotationAccepted", "AnnotatedNamespaceGone");
    assert_eq!(resolve(), ["192.0.2.99"; 2]);
}

#[test]
fn a_syncers_pod_waits_for_own_and_a_removal_does_not_start_a_pod_that_waits_for_safety() {
    let release = Release::install("copy", json!({"manager": {"replicas": 1}}));
    release.join("staging", "flat");
    let own = preview(&release, "pr", "flat", settings("base: staging"));
    release.await_gate("pr", &own);
    let copy = |name: &str| {
        let mut copy = pod(&own, name, "");
        copy["metadata"]["annotations"] = json!({"workspacedns.dev/synced-from": "pr"});
        copy["spec"]["dnsPolicy"] = json!("None");
        let nameservers = release.kubectl().get("wsdns pr")["status"]["nameservers"].take();
        let searches = ["default.svc.cluster.local", "svc.cluster.local", "cluster.local"];
        copy["spec"]["dnsConfig"] = json!({"nameservers": [nameservers[0]], "searches": searches});
        host().apply(copy);
        until(|| within(&own).events("WaitingForOwn"), |said| said.contains("a syncer's"));
    };
    copy("first");
    release.annotate(&own, "{base: staging, own: []}");
    Client::running(&own, "first");

    release.annotate(&own, "base: staging");
    let record = || release.kubectl().items("configmaps -l workspacedns.dev/workspace=pr")[0]["metadata"].to_string();
    until(record, |record| !record.contains("own\\\":[]"));
    copy("second");
    release.helm("uninstall dns --wait", "").ok();
    assert!(within(&own).get("pod second")["spec"]["schedulingGates"][0].is_object());
}
