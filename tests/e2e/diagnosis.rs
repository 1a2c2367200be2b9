//! `explain` and `doctor` name the right cause.

use workspace_dns_tests::*;

/// The exit code, and the causes of the findings that are errors.
pub(crate) fn errors(ran: &Ran) -> (i32, Vec<String>) {
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
    (
        ran.code,
        findings
            .inspect(|finding| assert!(finding["remedy"].is_string(), "{finding}"))
            .map(|finding| text(&finding["cause"]))
            .collect(),
    )
}

#[track_caller]
pub(crate) fn names(release: &Release, command: &str, cause: &str) {
    until(
        || errors(&release.manager(&format!("{command} -o json"))),
        |(code, causes)| *code == 1 && causes.iter().any(|found| found == cause),
    );
}

/// Installs, and gives workspace `a` the Services `web`, which has a pod, and `idle`. Returns their host namespace.
fn install_with_services(release: &Release) -> String {
    release.upgrade(json!({}));
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    let mut web = pod(&shop, "web", "");
    web["metadata"]["labels"] = json!({"app": "web"});
    host().apply(json!([service(&shop, "web"), service(&shop, "idle"), web]));
    Client::running(&shop, "web");
    shop
}

also_pooled!(explain_follows_a_lookup_and_names_why_one_fails);

#[test]
fn doctor_checks_a_cluster_before_anything_is_installed() {
    let before = Release::prepare("before").manager("doctor").out;
    assert!(before.lines().all(|line| !line.starts_with("error")), "{before}");
    assert!(
        before.contains("NotInstalled")
            && before.contains("cluster domain is cluster.local")
            && !before.contains('\u{1b}'),
        "{before}"
    );
}

#[test]
fn explain_follows_a_lookup_and_names_why_one_fails() {
    let release = Release::prepare("explain");
    let shop = install_with_services(&release);
    let explained = until(|| release.manager("explain a web.shop"), |ran| ran.code == 0).out;
    for line in [
        format!("shop: {shop} (from member namespace {shop})"),
        format!("host name  web.{shop}.svc.cluster.local."),
        address_of(&shop, "web"),
    ] {
        assert!(explained.contains(&line), "{explained}");
    }
    assert!(release.manager("explain a kubernetes.default").ok().contains("from the fleet's shares"));
    assert!(release.manager("explain a www.example.com").ok().contains("192.0.2.80"));
    for (name, cause) in [
        ("db.data", "UnmappedNamespace"),
        ("nope", "MissingService"),
        ("idle.shop", "NoReadyEndpoints"),
        ("web MX", "NoSuchType"),
        ("nope.example.com", "NoSuchName"),
    ] {
        assert_eq!(
            errors(&release.manager(&format!("explain a {name} -o json"))),
            (1, vec![cause.to_owned()]),
            "{name}"
        );
    }
    release.manager("explain a web --from shpo").refused("give --from one of: default, kube-system, shop");
    names(&release, "explain nobody web", "NoWorkspace");
    release.manager("explain nobody web").refused("name one of: a");
}

#[test]
fn doctor_finds_what_cuts_pods_off() {
    let release = Release::prepare("cut-off");
    host().apply(json!(release.namespace("a-shop", json!({}))));
    Client::start(&release.host_name("a-shop"), "early");
    let shop = install_with_services(&release);
    assert_eq!(errors(&release.manager("doctor -o json")), (1, vec!["PodWithoutNameserver".to_owned()]));
    within(&shop).ok("delete pod early");
    let healthy = release.manager("doctor").ok();
    assert!(healthy.contains("gets its DNS settings") && healthy.contains(&format!("nameserver: {shop}/web")));
    let mut stale = pod(&shop, "stale", "");
    stale["spec"]["dnsPolicy"] = json!("None");
    stale["spec"]["dnsConfig"] =
        json!({"nameservers": ["10.96.0.9"], "searches": ["shop.svc.cluster.local", "svc.cluster.local"]});
    let egress = json!([{"ports": [{"protocol": "UDP", "port": 53}]}]);
    let port_53 = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}});
    host().apply(json!([stale, object("NetworkPolicy", &shop, "only-53", port_53)]));
    becomes(vec!["PodWithStaleNameserver".to_owned()], || errors(&release.manager("doctor -o json")).1);
    release.stop_managers();
    within(&shop).ok("delete networkpolicies -l workspacedns.dev/companion-of");
    names(&release, "doctor", "PolicyBlocksDNS");
    becomes(false, || Client::running(&shop, "web").is_answered_by(&address_of(&release.home, "nameserver-a")));
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_manager_that_is_down_is_named_with_all_that_follows_from_it() {
    let release = Release::prepare("down");
    let shop = install_with_services(&release);
    // With the manager down, nobody restores a deleted ConfigMap, and the pod keeps the mapping that it had.
    release.stop_managers();
    release.kubectl().ok("delete configmap nameserver-a");
    names(&release, "explain a web", "MappingDiffers");
    ["ManagerDown", "WebhookUnreachable"].into_iter().for_each(|cause| names(&release, "doctor", cause));
    host().ok(&format!("delete clusterrolebinding workspace-dns-{}", release.home));
    ["MissingRights", "WebhookNotCalled"].into_iter().for_each(|cause| names(&release, "doctor", cause));
    assert_eq!(Client::running(&shop, "web").resolve("web.shop"), address_of(&shop, "web"));
}

#[test]
fn a_wrong_host_zone_and_an_unreachable_upstream_are_named() {
    let release = Release::install("doctor", json!({"hostZone": "wrong.local", "manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    names(&release, "doctor", "WrongHostZone");
    names(&release, "explain a kubernetes.default", "WrongHostZone");

    // The node's own address, on a port where nothing listens.
    release.upgrade(json!({"hostZone": "cluster.local", "nameserver": {"upstreams": ["10.200.0.1:9"]}}));
    becomes(2, || release.kubectl().items("pods -l app=nameserver-a").len());
    release.join("b", "shop");
    names(&release, "explain b web", "UpstreamUnreachable");
    names(&release, "doctor", "UpstreamUnreachable");

    let unreachable = release.manager("doctor --kubeconfig /no/such/file");
    assert_eq!((unreachable.code, unreachable.err.lines().count()), (2, 1), "{unreachable:?}");
}

#[test]
fn an_operators_own_slips_are_named() {
    let release = Release::install("slips", json!({"manager": {"replicas": 1}}));
    let shop = release.host_name("shop");
    let marks = json!({"metadata": {"labels": {"workspacedns.dev/workspace": release.home}}});
    host().apply(json!([object("Namespace", "", &shop, marks), object("WorkspaceDNS", &shop, "a", json!({}))]));
    let explained = release.manager(&format!("explain {} web", release.home));
    let checked = release.manager("doctor");
    host().ok(&format!("delete namespace {shop} --wait=false"));
    explained.refused(&format!("namespaceSelector leaves them out: {shop}\n"));
    assert!(checked.out.contains("NamespaceNotSelected") && checked.out.contains(&format!("{shop}/a")), "{checked:?}");

    let manager = |line: &str| sh(&format!("{} {line}", program_path("dns-manager")));
    assert!(manager("doctor -n mistyped").out.contains("give -n a namespace that has one"));
    manager("doctor --context mistyped").refused("the kubeconfig has no context \"mistyped\", only [");

    // The old pod stays at work, so its settings count: the webhook is wanted, and no leftover.
    for (change, cause) in [
        ("image.tag=mistyped".to_owned(), "cannot pull image"),
        (format!("image.tag={},manager.extraArgs[0]=--share=a=b.c", setting("IMAGE_TAG")), "invalid value 'a=b.c'"),
    ] {
        release.helm(&format!("upgrade dns {} --reuse-values --set {change}", release.chart), "").ok();
        let checked = until(|| release.manager("doctor -o json"), |ran| ran.out.contains(cause));
        let (code, mut causes) = errors(&checked);
        causes.dedup();
        assert_eq!((code, causes), (1, vec!["ManagerFailing".to_owned()]));
    }
}

#[test]
fn where_the_hosts_dns_is_no_pod_only_a_policy_with_its_address_is_forecast_a_companion() {
    let release = Release::prepare("no-selector");
    let by_address = json!({"ipBlock": {"cidr": "10.200.0.1/32"}});
    let by_label = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}});
    for (part, peer, cause) in [("address", by_address, "CompanionPolicies"), ("label", by_label, "PodsWithoutDNS")] {
        host().apply(json!(release.namespace(part, json!({"labels": {"part": part}}))));
        let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [peer]}]});
        host().apply(object("NetworkPolicy", &release.host_name(part), "deny", json!({"spec": spec})));
        let printed = release.manager(&format!("doctor --selector test={},part={part}", release.home)).out;
        assert!(printed.contains(cause) && !printed.contains("PolicyBlocksDNS"), "{printed}");
    }
}
