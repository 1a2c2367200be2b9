//! What other people's charts and tools do with a pod's DNS.

use workspace_dns_tests::*;

use crate::diagnosis::names;

/// Workspaces `a` and `b`, on nameservers that listen on port 53. Only `b` is closed to strangers.
struct Fixture {
    release: Release,
    a: String,
    b: String,
}

fn fixture() -> Share<Fixture> {
    static FIXTURE: Shared<Fixture> = Shared::new();
    FIXTURE.get(|| {
        let release = Release::install("software", json!({"nameserver": {"port": 53}, "manager": {"replicas": 1}}));
        release.configure("b", json!({"clients": "Workspace"}));
        let [a, b] = ["a", "b"].map(|workspace| release.join(workspace, "shop"));
        host().apply(json!([service(&a, "web"), service(&b, "web")]));
        release.await_gate("a", &a);
        release.await_gate("b", &b);
        Fixture { release, a, b }
    })
}

#[test]
fn resolv_conf_has_one_nameserver_which_is_kube_dns_and_may_listen_on_port_53() {
    let Fixture { release, a, .. } = &*fixture();
    let client = Client::start(a, "nginx");
    let nameserver = address_of(&release.home, "nameserver-a");
    assert_eq!(client.exec("awk '/^nameserver/ {print $2}' /etc/resolv.conf").ok(), nameserver);
    assert_eq!(client.resolve("kube-dns.kube-system.svc.cluster.local"), nameserver);
    let through_it = "dig +short @kube-dns.kube-system.svc.cluster.local -4 web.shop.svc.cluster.local";
    assert_eq!(client.exec(through_it).ok(), address_of(a, "web"));
}

#[test]
fn a_pod_can_be_applied_twice_but_its_dns_settings_still_cannot_change() {
    let Fixture { a, .. } = &*fixture();
    for (name, how) in
        [("client-side", "apply --validate=false -f -"), ("server-side", "apply --server-side --force-conflicts -f -")]
    {
        let mut pod = pod(a, name, "");
        pod["spec"]["dnsPolicy"] = json!("ClusterFirst");
        pod["spec"]["dnsConfig"] = json!({"searches": ["corp"]});
        let stored = || within(a).get(&format!("pod {name}"))["spec"]["dnsConfig"].take();
        host().feed(how, &pod.to_string()).ok();
        let first = stored();
        host().feed(how, &pod.to_string()).ok();
        assert_eq!(stored(), first);
        pod["spec"]["dnsConfig"]["searches"] = json!(["other"]);
        host().feed(how, &pod.to_string()).refused("pod updates may not change fields");
    }
}

#[test]
fn a_pod_that_is_restored_into_another_workspace_gets_that_ones_names_and_keeps_its_own_settings() {
    let Fixture { release, a, b } = &*fixture();
    let mut original = pod(a, "saved", "");
    original["spec"]["dnsConfig"] = json!({"searches": ["corp"]});
    Client::create(original);
    let saved = within(a).get("pod saved");
    // The last release wrote no annotation, and gave both addresses.
    let mut older = saved["spec"].clone();
    release.await_gate("older", &release.join("older", "shop"));
    older["dnsConfig"]["nameservers"] = json!(release.make_dual_stack("older"));
    let annotated = json!({"metadata": {"annotations": saved["metadata"]["annotations"]}, "spec": saved["spec"]});
    for (name, fields) in [("restored", annotated), ("restored-older", json!({"spec": older}))] {
        let client = Client::create(object("Pod", b, name, fields));
        becomes(address_of(b, "web"), || client.resolve("web"));
        let config = &within(b).get(&format!("pod {name}"))["spec"]["dnsConfig"];
        assert_eq!(config["nameservers"], json!([address_of(&release.home, "nameserver-b")]));
        assert_eq!(config["searches"], json!(["shop.svc.cluster.local", "svc.cluster.local", "cluster.local", "corp"]));
    }
}

#[test]
fn pods_that_another_webhook_points_at_the_hosts_dns_are_shown_with_that_webhook() {
    let Fixture { release, .. } = &*fixture();
    let cached = release.join("a", "cached");
    release.await_gate("a", &cached);
    // It is registered as such a cache's would be, and the pod has what it would set.
    let webhook = json!({
        "name": "inject.node-cache.example",
        "clientConfig": {"service": {"namespace": cached, "name": "none"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cached}},
        "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    host().apply(object("MutatingWebhookConfiguration", "", &cached, json!({"webhooks": [webhook]})));
    let _remove = Finally(|| drop(host().run(&format!("delete mutatingwebhookconfiguration {cached}"))));
    let mut bypassing = pod(&cached, "bypassing", "");
    bypassing["spec"]["dnsPolicy"] = json!("None");
    bypassing["spec"]["dnsConfig"] = json!({"nameservers": ["10.96.0.10"]});
    host().apply(bypassing);

    assert!(release.await_condition("a", "PodsServed", "PodsUnserved").contains("bypassing"));
    let page = release.metrics(&release.leader());
    assert_eq!(metric(&page, r#"workspacedns_manager_unserved_pods{cause="host_address"}"#), 1.0);
    names(release, "doctor", "PodBypassesNameserver");
    release.manager("doctor").refused("which may be inject.node-cache.example");
}

#[test]
fn explain_says_why_a_statefulsets_pod_cannot_resolve_itself_before_it_is_ready() {
    let Fixture { release, a, .. } = &*fixture();
    let mut headless = service(a, "db");
    let mut spec = pod_spec("");
    headless["spec"]["clusterIP"] = json!("None");
    spec["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 9}});
    let mut db = workload("StatefulSet", a, "db", spec);
    db["spec"]["serviceName"] = json!("db");
    host().apply(json!([headless, db]));
    let client = Client::running(a, "db-0");
    until(|| release.manager("explain a db-0.db.shop --from shop"), |ran| ran.out.contains("publishNotReadyAddresses"));
    within(a).patch("service db", json!({"spec": {"publishNotReadyAddresses": true}}));
    becomes(client.address(), || client.resolve("db-0.db.shop.svc.cluster.local"));
}

#[test]
fn a_host_network_pod_is_warned_only_where_its_nameserver_will_not_admit_it() {
    let Fixture { release, a, b } = &*fixture();
    let is_warned = |namespace: &String| {
        let mut pod = pod(namespace, "on-the-node", "");
        pod["spec"]["hostNetwork"] = json!(true);
        pod["spec"]["dnsPolicy"] = json!("ClusterFirstWithHostNet");
        let ran = release.dry_run(&pod);
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.err.contains("Warning: this pod has its node's address")
    };
    assert_eq!([a, b].map(is_warned), [false, true]);
}
