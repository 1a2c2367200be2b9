//! What is particular to the mode Pooled. The tests in the modules named `pooled` show what is the same.

use workspace_dns_tests::*;

fn install(name: &str, mut values: Value) -> Release {
    values["manager"]["replicas"] = json!(1);
    in_pools(|| Release::install(name, values))
}

fn port_of(release: &Release, id: &str) -> u64 {
    release.kubectl().get(&format!("wsdns {id}"))["status"]["poolPort"].as_u64().unwrap()
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_fleet_moves_into_pools_is_upgraded_there_and_moves_back_with_no_lookup_lost() {
    faults::move_a_fleet_there_and_back().iter().for_each(Lookups::assert_none_lost);
}

#[test]
fn no_answer_reaches_another_workspace_while_they_come_and_go() {
    let release = install("churn", json!({"deletionGrace": "0s", "pool": {"size": 3}}));
    let join = |id: &str| {
        let shop = release.join(id, "shop");
        host().apply(service(&shop, "web"));
        (release.await_gate(id, &shop), address_of(&shop, "web"), shop)
    };
    let mut workspaces = vec![join("stays")];
    // A pod in no workspace may ask every nameserver.
    host().apply(json!(release.namespace("outside", json!({}))));
    let client = Client::start(&release.host_name("outside"), "client");
    let mut ports = vec![port_of(&release, "stays")];
    for n in 0..6 {
        workspaces.push(join(&format!("w{n}")));
        ports.push(port_of(&release, &format!("w{n}")));
        // One source port for all, so that conntrack's entries for those that have gone are used again.
        for (position, (nameserver, web, _)) in workspaces.iter().enumerate() {
            let dig = format!("dig +short +tries=1 +time=1 -b 0.0.0.0#5300 @{nameserver} web.shop.svc.cluster.local");
            let ran = client.exec(&dig);
            let has_left = (1..n).contains(&position);
            assert!(
                ran.out.trim() == web || (has_left && ran.code != 0),
                "step {n}, workspace {position}: {}",
                ran.out
            );
        }
        if n > 0 {
            host().ok(&format!("label namespace {} workspacedns.dev/workspace-", workspaces[n].2));
            // Until the pool has freed the seat, the next workspace would start a second pool.
            let resting = format!("resting-{}", ports[n]);
            becomes(true, || release.kubectl().get("configmap pool-0")["data"][&resting].is_string());
        }
    }
    let data = release.kubectl().get("configmap pool-0")["data"].take();
    assert!(ports[1..6].iter().all(|port| data[format!("resting-{port}")].is_string()), "{data}");
    for pod in release.pods_of("dns-server") {
        let series = |id| format!("workspacedns_server_mapping_entries{{workspace=\"{id}\"}}");
        becomes([true, false], || ["w5", "w4"].map(|id| metrics_of(&pod).contains(&series(id))));
    }
}

#[test]
fn an_isolated_workspace_reaches_only_its_own_port_and_a_closed_port_admits_only_its_workspace() {
    let release = install("ports", json!({"isolation": {"mode": "opt-in"}}));
    let specs =
        [("isolated", json!({"isolation": true})), ("closed", json!({"clients": "Workspace"})), ("open", json!({}))];
    let members = specs.map(|(id, spec)| {
        release.configure(id, spec);
        let shop = release.join(id, "shop");
        release.await_gate(id, &shop);
        (Client::start(&shop, "client"), port_of(&release, id))
    });
    let pod = text(&release.pods_of("dns-server")[0]["status"]["podIP"]);
    let row = |from: &Client| members.each_ref().map(|(_, port)| from.is_answered_by(&format!("{pod} -p {port}")));
    let expected = [[true, false, false], [true, true, true], [true, false, true]];
    becomes(expected, || members.each_ref().map(|(from, _)| row(from)));
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_pool_is_repaired_and_one_that_cannot_start_says_why_on_its_workspaces() {
    let release = install("mend", json!({"nameserver": {"image": image("-missing")}, "rolloutSoakSeconds": 0}));
    let shop = release.join("a", "shop");
    assert!(release.await_condition("a", "Ready", "ImagePullFailed").contains("pod pool-0-"));
    release.upgrade(json!({"nameserver": {"image": image("")}}));
    release.await_gate("a", &shop);
    release.manager("wait --all --timeout 150s").ok();

    let kubectl = release.kubectl();
    let prober = Prober::on_each_node(&shop, "kubernetes.default");
    let port = port_of(&release, "a");
    for object in ["configmap pool-0", "configmap nameserver-a", "role pool-0", "poddisruptionbudget pool-0"] {
        kubectl.ok(&format!("delete {object}"));
        until(|| kubectl.get(object), |found| !found.is_null());
    }
    prober.assert_no_failure();
    assert_eq!(kubectl.get("configmap pool-0")["data"], json!({port.to_string(): "nameserver-a"}));
    release.manager("doctor").ok();
}
