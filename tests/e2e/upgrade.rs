//! Upgrades and takeovers, under a pod that looks names up without pause.

use workspace_dns_tests::*;

#[test]
fn a_stopping_pod_of_either_mode_answers_kept_sockets_until_kube_proxy_has_moved_them() {
    let release = Release::install("restart", json!({"manager": {"replicas": 1}, "pool": {"replicas": 1}}));
    release.configure("pooled", json!({"mode": "Pooled"}));
    let shops = ["own", "pooled"].map(|id| release.join(id, "shop"));
    let probers = shops.each_ref().map(|shop| Prober::on_each_node(shop, "kubernetes.default"));
    let old = Vec::from_iter(release.pods_of("dns-server").iter().map(name_of));
    release.kubectl().ok("rollout restart deployment nameserver-own pool-0");
    for pod in &old {
        let log = || release.kubectl().run(&format!("logs {pod}")).out;
        until(log, |log| log.contains("serving until kube-proxy has turned traffic away"));
        let slices = release.kubectl().items("endpointslices");
        let mut endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten());
        assert!(!endpoints.any(|one| one["targetRef"]["name"] == **pod && one["conditions"]["serving"] == true));
    }
    becomes(false, || release.pods_of("dns-server").iter().any(|pod| old.contains(&name_of(pod))));
    probers.iter().map(Prober::lookups).sum::<Lookups>().assert_none_lost();
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn no_lookup_fails_across_an_upgrade_a_bad_image_its_revert_and_a_manager_kill() {
    let release = Release::install("upgrade", json!({"maxConcurrentRollouts": 1, "rolloutSoakSeconds": 1}));
    let namespaces = ["a", "b", "c"].map(|workspace| (workspace, release.join(workspace, "shop")));
    let addresses = namespaces.each_ref().map(|(workspace, namespace)| release.await_gate(workspace, namespace));
    let probers =
        namespaces.each_ref().map(|(_, namespace)| Prober::watch(Prober::pod(namespace, "kubernetes.default")));

    // The listen port moves too, so old and new pods serve side by side on different ports.
    release.upgrade(json!({
        "image": {"repository": "localhost/workspace-dns"},
        "nameserver": {"image": image("-next"), "port": 5454},
    }));
    namespaces.iter().for_each(|(workspace, _)| release.await_image(workspace, &image("-next")));
    becomes(["Current"; 3], || release.rollout_reasons());

    release.upgrade(json!({"nameserver": {"image": image("-missing")}}));
    becomes(["Stalled", "Waiting", "Waiting"], || release.rollout_reasons());
    let resources = release.kubectl().items("wsdns");
    let named = |reason: &str| {
        name_of(resources.iter().find(|resource| condition(resource, "UpToDate")["reason"] == reason).unwrap())
    };
    assert!(release.await_condition(&named("Stalled"), "UpToDate", "Stalled").contains("the old pods still serve"));
    assert!(resources.iter().all(|resource| condition(resource, "Ready")["status"] == "True"));
    let stalled = r#"workspacedns_manager_rollout_workspaces{state="stalled"}"#;
    becomes(1.0, || metric(&release.metrics(&release.leader()), stalled));

    // One that waits is still repaired, and not with the bad image. A new leader does not move the rollout on either.
    release.kubectl().ok(&format!("delete pod {} --force", release.leader()));
    let waiting = format!("deployment nameserver-{}", named("Waiting"));
    release.kubectl().patch(&waiting, json!({"spec": {"revisionHistoryLimit": 9}}));
    let repaired =
        until(|| release.kubectl().get(&waiting), |deployment| deployment["spec"]["revisionHistoryLimit"] == 1);
    assert_eq!(repaired["spec"]["template"]["spec"]["containers"][0]["image"], image("-next"));
    becomes(["Stalled", "Waiting", "Waiting"], || release.rollout_reasons());

    release.upgrade(json!({"nameserver": {"image": image("-next")}}));
    becomes(["Current"; 3], || release.rollout_reasons());
    becomes(3, || release.pods_of("dns-server").len());
    probers.iter().for_each(Prober::assert_no_failure);
    assert_eq!(namespaces.map(|(workspace, namespace)| release.await_gate(workspace, &namespace)), addresses);
}

/// What kcp's DNS controller left, with our server standing in for its own: one replica, Recreate, no probe,
/// no lame duck.
fn kcp_objects(home: &str, name: &str, host_namespace: &str) -> Value {
    let container = json!({
        "name": "kcp-dns",
        "image": image(""),
        "command": ["dns-server", "--lame-duck=0s"],
        "args": ["--configmap-name", name],
        "env": [{"name": "NAMESPACE", "value": home}],
        "ports": [{"containerPort": 5353}],
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "runAsNonRoot": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let mut deployment =
        workload("Deployment", home, name, json!({"containers": [container], "serviceAccountName": name}));
    deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    let rule = json!({
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [name],
        "verbs": ["get", "list", "watch"],
    });
    let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": home});
    json!([
        object("ServiceAccount", home, name, json!({})),
        object("Role", home, name, json!({"rules": [rule]})),
        object("RoleBinding", home, name, json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]})),
        object("ConfigMap", home, name, json!({"data": {"test": host_namespace}})),
        dns_service(home, name, &json!({"app": name}), 5353),
        deployment,
    ])
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_takeover_from_kcp_keeps_the_address_and_fails_no_lookup() {
    const NAME: &str = "kcp-dns-us-west1-1nuzj7pw-2fcy2vpi";
    let release = Release::prepare("kcp");
    let marks = |uid: &str| {
        let target = json!({"cluster": "root:org:ws", "name": "us-west1", "uid": uid});
        let locator = json!({"syncTarget": target, "cluster": "root:org:ws", "namespace": "test"});
        json!({"labels": {"kcp.io/tenant-id": "t"}, "annotations": {"kcp.io/namespace-locator": locator.to_string()}})
    };
    let ours = release.host_name("ours");
    let broken = release.host_name("broken");
    let unreadable = json!({"annotations": {"kcp.io/namespace-locator": "{"}});
    host().apply(json!(
        [
            release.namespace("ours", marks("syncTargetUID")),
            release.namespace("other", marks("another")),
            release.namespace("broken", unreadable)
        ]
        .concat()
    ));
    host().apply(service(&ours, "web"));
    host().apply(kcp_objects(&release.home, NAME, &ours));
    let address = address_of(&release.home, NAME);
    becomes(address_of(&ours, "web"), || {
        sh(&format!("dig +short +time=1 +tries=1 @{address} web.test.svc.cluster.local")).out.trim().to_owned()
    });
    let mut prober = Prober::pod(&ours, "web.test");
    prober["spec"]["dnsPolicy"] = json!("None");
    prober["spec"]["dnsConfig"] = json!({"nameservers": [address]});
    let prober = Prober::watch(prober);
    // No gate held this pod until its node's kube-proxy had learnt of kcp's Service, so its first lookups may fail.
    let before_the_install = prober.lookups();

    release.upgrade(json!({"rolloutSoakSeconds": 0, "source": "kcp", "kcp": {"syncTargetUID": "syncTargetUID"}}));
    assert_eq!(release.await_gate("root:org:ws", &ours), address);
    let containers = || {
        Vec::from_iter(
            release
                .kubectl()
                .ok(&format!("get pods -l app={NAME} -o jsonpath={{.items[*].spec.containers[*].name}}"))
                .split(' ')
                .map(str::to_owned),
        )
    };
    becomes(["dns-server"], containers);
    prober.lookups().since(&before_the_install).assert_none_lost();
    let resources = release.kubectl().items("wsdns");
    assert_eq!(
        (resources.len(), &resources[0]["spec"]["workspace"], &resources[0]["status"]["namespaces"]),
        (1, &json!("root:org:ws"), &json!({&ours: "test"}))
    );
    until(
        || within("default").events("InvalidMembership"),
        |events| events.contains(&format!("{broken} cannot join a workspace; correct kcp.io/namespace-locator")),
    );

    // A locator that breaks later keeps its last good meaning.
    host()
        .patch(&format!("namespace {ours}"), json!({"metadata": {"annotations": {"kcp.io/namespace-locator": "[]"}}}));
    assert!(release.await_condition(&name_of(&resources[0]), "MappingComplete", "InvalidEntry").contains(&ours));
    prober.lookups().since(&before_the_install).assert_none_lost();
}

#[test]
fn capsule_and_liqo_marks_make_workspaces_and_two_managers_keep_to_their_own() {
    let [capsule, liqo] = ["capsule", "liqo"]
        .map(|source| Release::install(source, json!({"source": source, "manager": {"replicas": 1}})));
    let marks = json!({
        "labels": {"capsule.clastix.io/tenant": "t", "liqo.io/remote-cluster-id": "t"},
        "annotations": {"liqo.io/original-name": "shop"},
    });
    for (release, name) in [(&capsule, capsule.host_name("n")), (&liqo, "shop".into())] {
        let namespace = release.host_name("n");
        host().apply(json!(release.namespace("n", marks.clone())));
        host().apply(service(&namespace, "web"));
        assert_eq!(Client::start(&namespace, "client").resolve(&format!("web.{name}")), address_of(&namespace, "web"));
    }
    for release in [&capsule, &liqo] {
        assert_eq!(release.kubectl().get("wsdns t")["status"]["namespaceCount"], 1);
    }
}
