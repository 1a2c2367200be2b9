//! Settings that reach a running nameserver through its ConfigMap.

use workspace_dns_tests::*;

fn nameserver_pods(release: &Release) -> String {
    release.kubectl().ok("get pods -l app=nameserver-a -o jsonpath={..metadata.uid},{..restartCount}")
}

also_pooled!(a_workspaces_and_the_fleets_settings_change_with_no_new_pod_and_no_lost_lookup);

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_workspaces_and_the_fleets_settings_change_with_no_new_pod_and_no_lost_lookup() {
    let release = Release::install("live", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    let prober = Prober::watch(Prober::pod(&shop, "kubernetes.default"));
    let client = Client::start(&shop, "client");
    let pods = nameserver_pods(&release);

    // Nothing listens on port 9.
    for (port, answer) in [(9, ""), (53, "192.0.2.80")] {
        release.configure("a", json!({"stubZones": {"example.com": [format!("10.200.0.1:{port}")]}}));
        becomes(answer, || client.resolve("www.example.com."));
    }
    release.configure("a", json!({"zone": "own.example"}));
    becomes("own.example", || release.kubectl().get("wsdns a")["status"]["zone"].take());
    assert_eq!(client.resolve("kubernetes.default.svc.own.example."), "10.96.0.1");
    release.manager("explain a kubernetes.default.svc.own.example.").ok();

    release.configure("a", json!({}));
    release.upgrade(json!({"defaults": {"unmapped": "Forward"}}));
    becomes(address_of(&release.home, "dns-manager"), || client.resolve(&format!("dns-manager.{}", release.home)));
    release.manager("wait --all --timeout 60s").ok();
    assert_eq!(nameserver_pods(&release), pods);
    prober.lookups().assert_none_lost();
}

#[test]
fn a_nameserver_of_the_last_release_answers_from_this_managers_configmap_with_its_settings() {
    let old = json!({"image": "localhost/workspace-dns:last-release"});
    let release = Release::install("older", json!({"manager": {"replicas": 1}, "nameserver": old}));
    release.configure("a", json!({"zone": "own.example"}));
    let shop = release.join("a", "shop");
    assert_eq!(Client::start(&shop, "client").resolve("kubernetes.default.svc.own.example."), "10.96.0.1");
    assert!(release.kubectl().ok("get configmap nameserver-a -o yaml").contains("server.workspacedns.dev/settings"));
    let metrics = metrics_of(&release.pods_of("dns-server")[0]);
    assert!(metrics.contains("workspacedns_server_mapping_rejected_entries 0"), "{metrics}");
}

#[test]
fn a_running_pod_goes_on_resolving_short_names_after_a_change_of_zone_and_is_named() {
    let release = Release::install("rezoned", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    host().apply(service(&shop, "web"));
    let old = Client::start(&shop, "old");
    release.configure("a", json!({"zone": "own.example"}));
    assert!(release.await_condition("a", "PodsServed", "PodsInFormerZone").contains(&format!("{shop}/old")));
    for client in [old, Client::start(&shop, "new")] {
        assert_eq!(client.resolve("web"), address_of(&shop, "web"));
        assert_eq!(client.resolve("www.example.com"), "192.0.2.80");
        assert_eq!(client.resolve("nothing"), "");
    }
}

#[test]
fn unusable_settings_leave_the_last_good_ones_and_do_not_hold_the_mapping_back() {
    let release = Release::install("unusable", json!({"manager": {"replicas": 1}}));
    release.configure("a", json!({"zone": "own.example"}));
    let client = Client::start(&release.join("a", "shop"), "client");
    release.stop_managers();
    let annotations = json!({"server.workspacedns.dev/settings": r#"{"zone": "a..b"}"#});
    let patch = json!({"metadata": {"annotations": annotations}, "data": {"api.later": "kubernetes.default"}});
    release.kubectl().patch("configmap nameserver-a", patch);
    becomes("10.96.0.1", || client.resolve("api.later.svc.own.example."));
    assert_eq!(metric(&metrics_of(&release.pods_of("dns-server")[0]), "workspacedns_server_settings_rejected"), 1.0);
    assert!(release.kubectl().ok("logs deployment/nameserver-a").contains("is not a zone"));
}
