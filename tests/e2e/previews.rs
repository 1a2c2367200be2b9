//! Previews: a base, hosts, settings from an annotation, and the list of lookups.

use workspace_dns_tests::*;

also_pooled!(
    the_manuals_example_runs_and_leaves_nothing_behind,
    an_own_service_wins_even_with_no_ready_pod_and_deleting_it_falls_back_on_the_base,
    lookups_sums_the_replicas_folds_the_search_path_and_is_closed_to_other_pods,
);

#[test]
fn the_manuals_example_runs_and_leaves_nothing_behind() {
    let release = Release::install("example", json!({"deletionGrace": "1s", "manager": {"replicas": 1}}));
    // The example gets namespaces of this release's, so that it can run beside other tests.
    let localise = |text: &str| {
        text.replace("staging-shop", &release.host_name("staging"))
            .replace("pr-812-shop", &release.host_name("pr"))
            .replace("{workspacedns.dev/workspace", &format!("{{test: {}, workspacedns.dev/workspace", release.home))
    };
    let folder = tempfile::tempdir().unwrap();
    for file in ["staging.yaml", "preview.yaml"] {
        let text = std::fs::read_to_string(repository().join("manifests/examples").join(file)).unwrap();
        std::fs::write(folder.path().join(file), localise(&text)).unwrap();
    }
    let shell = |block: &str| {
        let block = localise(block).replace("manifests/examples", folder.path().to_str().unwrap());
        run(["bash", "-eu"], &format!("export PATH={}:$PATH NAMESPACE={}\n{block}", setting("PROGRAMS"), release.home))
    };
    let [create, call, examine, remove] = &tested_blocks("previews.md")[..] else { panic!("the manual has changed") };

    shell(create).ok();
    let promised = String::from_iter(call.lines().map(|line| format!("{}\n", line.split_once("# ").unwrap().1)));
    becomes(promised, || shell(call).out);
    let examined = shell(examine).ok();
    for line in [
        "(from the base, workspace staging)",
        "base: staging (from the annotation of namespace",
        "api.payments.example",
    ] {
        assert!(examined.contains(line), "{examined}");
    }
    let explained = release.manager("explain pr-812 api.payments.example").ok();
    assert!(explained.contains("answered from hosts[api.payments.example]"), "{explained}");
    let missing = release.manager("explain pr-812 nothing.shop").out;
    assert!(missing.contains("create it in the preview's own namespace"), "{missing}");

    shell(remove).ok();
    let kinds = "wsdns,service,configmap,serviceaccount,role,rolebinding,networkpolicy,deployment";
    until(|| release.kubectl().ok(&format!("get {kinds} -o name")), |left| !left.contains("pr-812"));
}

#[test]
fn an_own_service_wins_even_with_no_ready_pod_and_deleting_it_falls_back_on_the_base() {
    let release = Release::install("base", json!({"manager": {"replicas": 1}}));
    let [shop, data, own] =
        [("staging", "shop"), ("staging", "data"), ("pr", "shop")].map(|(id, name)| release.join(id, name));
    release.annotate(&own, "base: staging");
    host().apply(json!([service(&shop, "db"), service(&data, "cache")]));
    let client = Client::start(&own, "client");
    let stagings = address_of(&shop, "db");
    for name in ["db", "db.shop", &format!("db.{own}")] {
        becomes(stagings.as_str(), || client.resolve(name));
    }
    assert_eq!(client.resolve("cache.data"), address_of(&data, "cache"));
    assert_eq!(client.exec(&format!("dig +short -x {stagings}")).ok(), "db.shop.svc.cluster.local.");
    assert!(client.exec("dig +short +search SRV _http._tcp.db").ok().ends_with(" 80 db.shop.svc.cluster.local."));

    let mut headless = service(&own, "db");
    headless["spec"]["clusterIP"] = json!("None");
    host().apply(headless);
    becomes("", || client.resolve("db"));
    // For longer than any answer is cached.
    let names = format!("db db.shop db.{own} db.shop.svc.cluster.local");
    let found = client.exec(&format!("for n in $(seq 35); do getent ahosts {names}; sleep 0.2; done"));
    assert_eq!((found.code, found.out.as_str()), (0, ""));

    within(&own).ok("delete service db");
    until(|| release.manager("explain pr db").out, |said| said.contains("db.shop is dark"));
    assert_eq!(client.resolve("db"), "");
    becomes(stagings.as_str(), || client.resolve("db"));
    assert!(!release.mapping("staging").to_string().contains(&own));
}

#[test]
fn a_bad_or_forbidden_annotation_gets_a_condition_and_an_event_and_the_last_good_one_outlasts_the_leader() {
    let values = json!({"namespaceSettings": ["hosts", "base=staging"], "manager": {"replicas": 1}});
    let release = Release::install("annotated", values);
    let shop = release.join("a", "shop");
    release.annotate(&shop, "hosts: {'*.example.com': [192.0.2.1, '2001:db8::1']}");
    let client = Client::start(&shop, "client");
    becomes("192.0.2.1", || client.resolve("www.example.com"));

    for (settings, cause) in [
        ("hsots: {}", "\"hsots\" is not one of"),
        ("hosts: [a]", "hosts: "),
        ("base: production", "does not allow base"),
        ("shares: {system: kube-system}", "does not allow shares"),
        (&"#".repeat(40_000), "the limit is 32768"),
    ] {
        release.annotate(&shop, settings);
        until(|| release.await_condition("a", "AnnotationAccepted", "InvalidAnnotation"), |said| said.contains(cause));
        until(|| within(&shop).events("InvalidAnnotation"), |said| said.contains(cause));
    }
    assert!(release.manager("wait a").err.contains("warning: the annotation"));
    release.kubectl().ok(&format!("delete pod {}", release.leader()));
    release.await_gate("a", &release.join("a", "later"));
    assert_eq!(client.resolve("www.example.com"), "192.0.2.1");
    assert!(release.mapping("a")["system"].is_null());

    release.configure("a", json!({"hosts": {"www.example.com": "192.0.2.2"}}));
    becomes("192.0.2.2", || client.resolve("www.example.com"));
    assert_eq!(client.resolve("other.example.com"), "192.0.2.1");
}

#[test]
fn an_isolated_preview_reaches_its_base_and_no_other_preview() {
    let values = json!({"isolation": {"mode": "opt-out"}, "defaults": {"mode": "Pooled"}, "manager": {"replicas": 1}});
    let release = Release::install("reach", values);
    let namespaces = ["staging", "one", "two"].map(|id| (id, release.join(id, "shop")));
    for (id, namespace) in &namespaces {
        release.annotate(namespace, if *id == "staging" { "{}" } else { "base: staging" });
        host().apply(web_server(namespace, id, if *id == "staging" { "node" } else { "node2" }));
    }
    let pods = namespaces.each_ref().map(|(id, namespace)| Client::running(namespace, id));
    let row = |from: &Client| {
        let reached = pods.iter().filter(|to| to.name != from.name && from.reaches(&to.address(), 8080));
        Vec::from_iter(reached.map(|to| to.name.as_str())).join(" ")
    };
    becomes(["", "staging", "staging"], || pods.each_ref().map(row));
    release.annotate(&namespaces[2].1, "{}");
    becomes(["", "staging", ""], || pods.each_ref().map(row));
    until(|| within(&namespaces[0].1).ok("get networkpolicies -o yaml"), |policy| !policy.contains(&namespaces[2].1));
}

#[test]
fn lookups_sums_the_replicas_folds_the_search_path_and_is_closed_to_other_pods() {
    let everyone = json!([{"namespaceSelector": {}}]);
    let values = json!({"defaults": {"replicas": 2}, "monitoring": {"peers": everyone}, "manager": {"replicas": 1}});
    let release = Release::install("lookups", values);
    let [shop, theirs] = ["a", "b"].map(|id| release.join(id, "shop"));
    let (client, other) = (Client::start(&shop, "client"), Client::start(&theirs, "client"));
    let is_ready = |pod: &Value| condition(pod, "Ready")["status"] == "True";
    let servers = until(|| release.pods_of("dns-server"), |pods| pods.iter().all(is_ready));
    client.exec(
        "for n in $(seq 20); do getent ahostsv4 www.example.com redis.example.com; done; dig 'x\\027[2J.example.com'",
    );
    other.resolve("secret.example.com");

    let report: Value = serde_json::from_str(&release.manager("lookups a -o json").ok()).unwrap();
    let rows = |list: &str| {
        let rows = report[list].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| format!("{} {}/{}", text(&row["name"]), row["failed"], row["queries"])))
    };
    assert_eq!(report["pods"], 2);
    assert_eq!(rows("mostAsked")[..2], ["redis.example.com 20/20", "www.example.com 0/20"], "{report}");
    assert_eq!((rows("mostAsked").len(), rows("mostFailing").len()), (3, 2), "{report}");
    assert!(!release.manager("lookups a").ok().contains('\x1b'));

    for address in servers.iter().map(|pod| text(&pod["status"]["podIP"])) {
        until(|| other.exec(&format!("wget -qO- {address}:8080/healthz")).out, |reply| reply == "ok\n");
        for path in ["lookups", "lookups/a"] {
            other.exec(&format!("wget -qO- {address}:8080/{path}")).refused("404");
        }
    }
}
