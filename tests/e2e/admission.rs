//! The gate at pod admission.

use workspace_dns_tests::*;

/// Looks a name up as its first act, once.
const FIRST_ACT: &str = "dig +short +tries=1 +time=3 +search web | grep -q '^10[.]'";

/// One `kubectl apply` of new namespaces, each with a Service and a bare Pod. Returns how those pods ended.
fn cold_start(release: &Release, places: &[(String, String)]) -> Vec<String> {
    let namespaces: Vec<_> =
        places.iter().map(|(workspace, name)| release.host_name(&format!("{workspace}-{name}"))).collect();
    let objects = places.iter().zip(&namespaces).flat_map(|((workspace, name), namespace)| {
        let mut pod = pod(namespace, "first", FIRST_ACT);
        pod["metadata"]["labels"] = json!({"cold": release.home});
        release.member(workspace, name).into_iter().chain([service(namespace, "web"), pod])
    });
    host().apply(objects.collect());
    let phases = || {
        let pods = host().items(&format!("pods -A -l cold={}", release.home));
        Vec::from_iter(
            pods.iter().filter(|pod| namespaces.contains(&namespace_of(pod))).map(|pod| text(&pod["status"]["phase"])),
        )
    };
    until(phases, |phases| phases.iter().all(|phase| phase == "Succeeded" || phase == "Failed"))
}

also_pooled!(thirty_cold_starts_of_a_workspace_and_thirty_of_a_namespace_all_resolve_at_once);

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn thirty_cold_starts_of_a_workspace_and_thirty_of_a_namespace_all_resolve_at_once() {
    let release = Release::install(
        "cold",
        json!({"nameserver": {"lameDuckSeconds": 0, "resources": {"requests": {"cpu": "1m"}}}}),
    );
    for batch in 0..3 {
        let numbers = batch * 10..batch * 10 + 10;
        assert_eq!(
            cold_start(&release, &Vec::from_iter(numbers.clone().map(|n| (format!("w{n}"), "shop".into())))),
            ["Succeeded"; 10]
        );
        assert_eq!(
            cold_start(&release, &Vec::from_iter(numbers.map(|n| ("w0".into(), format!("n{n}"))))),
            ["Succeeded"; 10]
        );
    }
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn admission_survives_a_failover_and_rotation_and_an_outage_hurts_members_only() {
    let release = Release::install("webhook", json!({"manager": {"extraArgs": ["--certificate-rotation=3s"]}}));
    let kubectl = release.kubectl();
    kubectl.ok(&format!("delete pod {} --wait=false", release.leader()));
    assert_eq!(cold_start(&release, &[("a".into(), "shop".into())]), ["Succeeded"]);
    release.await_managers();

    // Dry runs, through three rotations and the loss of the Secret. They leave nothing behind.
    let shop = release.host_name("a-shop");
    let dry_run = |pod: Value| host().feed("create --dry-run=server --validate=false -o json -f -", &pod.to_string());
    let admitted = |pod| serde_json::from_str::<Value>(&dry_run(pod).ok()).unwrap()["spec"].take();
    let certificate = || text(&kubectl.get("secret dns-manager-webhook")["data"]["tls.crt"]);
    for round in 0..3 {
        let before = certificate();
        if round == 1 {
            kubectl.ok("delete secret dns-manager-webhook");
        }
        let observe = || (assert_eq!(admitted(pod(&shop, "dry", ""))["dnsPolicy"], "None"), certificate()).1;
        until(observe, |now| !now.is_empty() && *now != before);
    }
    assert_eq!(within(&shop).items("pods").len(), 1);
    let mut own_choice = pod(&shop, "dry", "");
    own_choice["spec"]["dnsPolicy"] = json!("Default");
    assert!(admitted(own_choice)["dnsConfig"].is_null());

    // With no address in time, a pod is denied with the reason.
    host().apply(object("Service", &release.home, "nameserver-b", service("", "")));
    release.upgrade(json!({"manager": {"extraArgs": ["--admission-wait=1s"]}}));
    let blocked = release.join("b", "shop");
    release.await_condition("b", "Ready", "NameTaken");
    dry_run(pod(&blocked, "dry", "")).refused("no address yet: the nameserver is not ready (NameTaken)");

    host().ok(&format!("label namespace {} workspacedns.dev/workspace=a", release.home));
    release.upgrade(json!({"manager": {"replicas": 0}}));
    until(|| dry_run(pod(&shop, "dry", "")), |ran| ran.err.contains("failed calling webhook"));
    host().apply(json!(release.namespace("outsider", json!({}))));
    assert_eq!(admitted(pod(&release.host_name("outsider"), "dry", ""))["dnsPolicy"], "ClusterFirst");
    release.upgrade(json!({"manager": {"replicas": 1}}));
    assert_eq!(release.pods_of("dns-manager")[0]["spec"]["dnsPolicy"], "ClusterFirst");
    assert_eq!(kubectl.get("wsdns a")["status"]["namespaceCount"], 1);
}

#[test]
fn an_unmodified_app_installed_twice_talks_to_its_own_copy() {
    let release = Release::install("app", json!({}));
    let fetch = "until timeout 5 wget -qO- http://db-0.db.data:8080/; do sleep 1; done";
    for workspace in ["one", "two"] {
        let front = release.join(workspace, "front");
        let data = release.join(workspace, "data");
        let mut db = workload(
            "StatefulSet",
            &data,
            "db",
            pod_spec(&format!("echo {workspace} >/tmp/index.html; exec httpd -f -p 8080 -h /tmp")),
        );
        db["spec"]["serviceName"] = json!("db");
        let mut headless = service(&data, "db");
        headless["spec"]["clusterIP"] = json!("None");
        let job = object("Job", &front, "job", json!({"spec": {"template": {"spec": pod("", "", fetch)["spec"]}}}));
        let [web, agent] = [("Deployment", "web"), ("DaemonSet", "agent")]
            .map(|(kind, name)| workload(kind, &front, name, pod_spec(&format!("{fetch}; exec sleep 9999"))));
        host().apply(json!([headless, db, job, web, agent]));
    }
    for workspace in ["one", "two"] {
        for owner in ["deployment/web", "daemonset/agent", "job/job"] {
            until(
                || within(&release.host_name(&format!("{workspace}-front"))).run(&format!("logs {owner}")).out,
                |log| log.lines().last() == Some(workspace),
            );
        }
    }
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn backing_out_leaves_nothing_behind_and_fails_no_lookup() {
    let release = Release::install("leave", json!({"isolation": {"mode": "opt-out"}}));
    let shop = release.join("a", "shop");
    let prober = Prober::watch(Prober::pod(&shop, "kubernetes.default"));
    let ours = format!("mutatingwebhookconfigurations,networkpolicies -A -l workspacedns.dev/manager={}", release.home);
    // The loser of a name conflict has a gate that never opens.
    host().apply(json!(release.member_at("loser", "a", "shop")));
    let loser = release.host_name("loser");
    let left_behind = || {
        let mut gated = within(&loser).items("pods");
        gated.retain(|pod| pod["spec"]["schedulingGates"][0].is_object());
        Vec::from_iter(host().items(&ours).iter().chain(&gated).map(|object| text(&object["kind"])))
    };
    let everything = ["MutatingWebhookConfiguration", "NetworkPolicy", "NetworkPolicy", "Pod"];
    let can = |what: &str| {
        host().run(&format!("auth can-i {what} -A --as=system:serviceaccount:{}:dns-manager", release.home)).code == 0
    };

    host().apply(pod(&loser, "gated", ""));
    becomes(everything, left_behind);
    assert!(can("patch pods") && !can("get secrets") && !can("create endpointslices"));
    let network = json!({"companionPolicies": false});
    release.upgrade(json!({"admission": {"enabled": false}, "isolation": {"mode": "disabled"}, "network": network}));
    assert_eq!(left_behind(), [""; 0]);
    assert!(!can("patch pods") && !can("create networkpolicies"));
    Client::running(&loser, "gated");
    let mut restarted = Prober::pod(&shop, "kubernetes.default");
    restarted["metadata"]["name"] = json!("restarted");
    // Before isolation is back, which closes the host's DNS to it.
    Prober::watch(restarted).assert_no_failure();

    release.upgrade(json!({"admission": {"enabled": true}, "isolation": {"mode": "opt-out"}}));
    host().apply(pod(&loser, "gated-again", ""));
    becomes(everything, left_behind);
    release.helm("uninstall dns --wait", "").ok();
    becomes(0, || release.pods_of("dns-manager").len());
    assert_eq!(left_behind(), [""; 0]);
    Client::running(&loser, "gated-again");
    prober.assert_no_failure();
}
