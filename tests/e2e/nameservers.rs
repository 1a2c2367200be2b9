//! A nameserver for each workspace, gated on readiness.

use workspace_dns_tests::*;

/// Workspaces `a` and `b`, each with a Service `web` in `shop`.
struct TwoWorkspaces {
    release: Release,
    /// The host namespaces of `a` and `b`.
    shop: String,
    theirs: String,
    /// A pod of `a`, and the address of its `web`.
    client: Client,
    web: String,
}

fn two_workspaces() -> Share<TwoWorkspaces> {
    static FIXTURE: Shared<TwoWorkspaces> = Shared::new();
    FIXTURE.get(|| {
        let release = Release::install("main", json!({}));
        let (shop, theirs) = (release.join("a", "shop"), release.join("b", "shop"));
        host().apply(json!([service(&shop, "web"), service(&theirs, "web")]));
        release.await_gate("b", &theirs);
        TwoWorkspaces { client: Client::start(&shop, "client"), web: address_of(&shop, "web"), release, shop, theirs }
    })
}

#[test]
fn each_workspace_resolves_its_own_names_and_nobody_elses() {
    let TwoWorkspaces { shop, theirs, client, web, .. } = &*two_workspaces();
    for name in ["web", "web.shop", "web.shop.svc", "web.shop.svc.cluster.local", &format!("web.{shop}")] {
        assert_eq!(&client.resolve(name), web, "{name}");
    }
    assert_eq!(client.resolve("www.example.com"), "192.0.2.80");
    assert_eq!(client.resolve("kubernetes.default"), "10.96.0.1");
    for namespace in [theirs.as_str(), "nowhere"] {
        let dig = client.exec(&format!("dig web.{namespace}.svc.cluster.local")).ok();
        let cause = format!("this workspace has no namespace `{namespace}`");
        assert!(dig.contains("NXDOMAIN") && dig.contains(&cause), "{dig}");
    }
    assert_eq!(Client::start(theirs, "client").resolve("web.shop"), address_of(theirs, "web"));
}

#[test]
fn both_addresses_of_a_dual_stack_nameserver_answer_and_kubectl_shows_the_first() {
    let TwoWorkspaces { release, client, web, .. } = &*two_workspaces();
    let [first, second] = release.make_dual_stack("a");
    let dig = format!("dig +short +tcp @{second} web.shop.svc.cluster.local");
    becomes(web.clone(), || client.exec(&dig).out.trim().to_owned());
    let table = release.kubectl().ok("get wsdns a");
    let cells: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        cells[..11],
        ["NAME", "READY", "REASON", "ADDRESS", "NAMESPACES", "AGE", "a", "True", "Serving", &first, "1"]
    );
}

#[test]
fn a_namespace_and_a_renamed_service_that_come_later_need_no_restart() {
    let TwoWorkspaces { release, theirs, .. } = &*two_workspaces();
    let client = Client::start(theirs, "later");
    let pods = || {
        release
            .kubectl()
            .ok("get pods -l app=nameserver-b -o jsonpath={.items[*].status.containerStatuses[*].containerID}")
    };
    let before = pods();
    assert_eq!(client.resolve("db.data"), "");
    let data = release.join("b", "data");
    let mut renamed = service(&data, "api-x1");
    renamed["metadata"]["labels"] = json!({"workspacedns.dev/name": "api", "workspacedns.dev/namespace": "flat"});
    host().apply(json!([service(&data, "db"), renamed]));
    becomes(address_of(&data, "db"), || client.resolve("db.data"));
    becomes(address_of(&data, "api-x1"), || client.resolve("api.flat"));
    assert_eq!(pods(), before);
}

#[test]
fn a_nameserver_runs_under_an_arbitrary_uid_as_on_openshift() {
    let release = &two_workspaces().release;
    let mut spec = release.kubectl().get("deployment nameserver-a")["spec"]["template"]["spec"].take();
    spec["securityContext"]["runAsUser"] = json!(1_000_650_000);
    host().apply(object("Pod", &release.home, "any-uid", json!({"spec": spec})));
    release.kubectl().ok("wait --for=condition=Ready pod/any-uid --timeout=150s");
}

#[test]
fn a_workspaces_settings_take_effect() {
    let placement = json!({
        "port": 10053,
        "upstreams": ["10.200.0.1"],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"key": "dns", "operator": "Exists"}],
        "resources": {"limits": {"cpu": 1, "memory": "48Mi"}},
    });
    let release = Release::install(
        "settings",
        json!({"nameserver": placement, "image": {"pullSecrets": [{"name": "registry"}]}}),
    );
    let outside = release.host_name("outside");
    host().apply(json!(release.namespace("outside", json!({}))));
    host().apply(service(&outside, "pg"));
    // Nothing listens at the second stub zone's addresses, so its names fail while the first's resolve.
    let stubs = json!({"example.com": ["10.200.0.1:53"], "cdn.example.com": ["10.200.0.1:9", "[fd00:200::1]:9"]});
    let shares = json!({"db.shared": format!("pg.{outside}")});
    let mut spec = json!({"zone": "Tenant.Internal", "replicas": 2, "shares": shares, "stubZones": stubs});
    release.configure("a", spec.clone());
    let shop = release.join("a", "shop");
    let client = Client::start(&shop, "client");
    let pg = address_of(&outside, "pg");
    // Stub zones close the nameserver with a NetworkPolicy, which admits the pod once the plugin has learnt of it.
    becomes(true, || client.is_answered_by(&address_of(&release.home, "nameserver-a")));
    assert_eq!(
        [client.resolve("db.shared"), client.resolve("db.shared.svc.tenant.internal")],
        [pg.clone(), pg.clone()]
    );
    assert_eq!(
        [
            client.resolve(&format!("pg.{outside}.svc.cluster.local")),
            client.resolve("kube-dns.kube-system.svc.cluster.local")
        ],
        [pg, String::new()]
    );
    assert_eq!([client.resolve("www.example.com."), client.resolve("cdn.example.com.")], ["192.0.2.80", ""]);

    let pods = until(|| release.kubectl().items("pods -l app=nameserver-a"), |pods| pods.len() == 2);
    let pod = &pods[0]["spec"];
    assert_eq!(
        (&pod["nodeSelector"], &pod["priorityClassName"], &pod["tolerations"][0]),
        (&placement["nodeSelector"], &placement["priorityClassName"], &placement["tolerations"][0])
    );
    assert_eq!(
        (&pod["imagePullSecrets"][0]["name"], &pod["containers"][0]["resources"]["limits"]["memory"]),
        (&json!("registry"), &json!("48Mi"))
    );
    let nodes =
        || release.kubectl().ok("get pods -l app=nameserver-a --sort-by=.spec.nodeName -o jsonpath={..nodeName}");
    becomes(NODES.join(" "), nodes);
    becomes(json!(1), || release.kubectl().get("pdb nameserver-a")["spec"]["maxUnavailable"].take());

    spec["unmapped"] = json!("Forward");
    spec["replicas"] = json!(1);
    release.configure("a", spec);
    becomes("10.96.0.10", || client.resolve("kube-dns.kube-system.svc.cluster.local"));
    becomes(true, || release.kubectl().get("pdb nameserver-a").is_null());
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_bad_image_keeps_the_gate_shut_and_says_why_until_it_is_fixed() {
    let release = Release::install(
        "gate",
        json!({"nameserver": {"image": image("-missing")}, "manager": {"extraArgs": ["--admission-wait=8s"]}}),
    );
    release.manager("wait a --timeout 0s").refused("has no WorkspaceDNS yet");
    let shop = release.join("a", "shop");
    let mut held = pod(&shop, "held", "");
    held["spec"]["schedulingGates"] = json!([{"name": "example.com/theirs"}]);
    release.await_condition("a", "Ready", "ImagePullFailed");
    host().apply(json!([pod(&shop, "client", ""), held]));
    assert_eq!(condition(&within(&shop).get("pod client"), "PodScheduled")["reason"], "SchedulingGated");

    let waited = release.manager("wait a --timeout 1s");
    assert!(waited.code == 1 && waited.err.starts_with("waiting: "), "{waited:?}");
    waited.refused(&format!("cannot pull image {}", image("-missing")));
    release.manager("doctor").refused("ImagePullFailed");
    release.manager("explain a web").refused("ImagePullFailed");
    until(|| release.kubectl().events("ImagePullFailed"), |events| events.contains("-missing"));
    let mut pinned = pod(&shop, "pinned", "");
    pinned["spec"]["nodeName"] = json!("node");
    host().try_apply(pinned.clone()).refused("ImagePullFailed");

    release.upgrade(json!({"nameserver": {"image": ""}}));
    assert_eq!(Client::running(&shop, "client").resolve("kubernetes.default"), "10.96.0.1");
    assert_eq!(release.await_gate("a", &shop), address_of(&release.home, "nameserver-a"));
    becomes(json!([{"name": "example.com/theirs"}]), || {
        within(&shop).get("pod held")["spec"]["schedulingGates"].take()
    });
    host().apply(pinned);
    release.manager("wait a --for-namespace stranger --timeout 0s").refused("lacks host namespace stranger");
}
