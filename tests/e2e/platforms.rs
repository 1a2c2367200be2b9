//! Other platforms' controllers and marks, from objects shaped as they write them.

use workspace_dns_tests::*;

use crate::diagnosis::names;

also_pooled!(doctor_finds_capsules_policy_and_a_hidden_mesh_and_the_recipes_mend_them);

#[test]
fn another_writers_selector_is_kept_and_a_member_that_it_leaves_out_is_reported() {
    let release = Release::install("aks", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    release.await_condition("a", "PodsServed", "Served");
    let configuration = format!("mutatingwebhookconfiguration workspace-dns-{}", release.home);
    let added = json!({"key": "control-plane", "operator": "DoesNotExist"});
    let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": added}]);
    let generation =
        host().ok(&format!("patch {configuration} --type=json -p {patch} -o jsonpath={{.metadata.generation}}"));
    host().ok(&format!("label namespace {shop} control-plane=true"));
    assert!(release.await_condition("a", "PodsServed", "WebhookBypassed").contains(&shop));
    assert_eq!(host().get(&configuration)["metadata"]["generation"].to_string(), generation);
}

#[test]
fn a_writer_that_keeps_changing_an_object_is_reported_and_not_fought() {
    let release = Release::install("fight", json!({"manager": {"replicas": 1}}));
    release.await_gate("a", &release.join("a", "shop"));
    let edit_and_look = || {
        release.kubectl().patch("serviceaccount nameserver-a", json!({"automountServiceAccountToken": true}));
        condition(&release.kubectl().get("wsdns a"), "Reconciled")
    };
    let contested = until(edit_and_look, |reconciled| reconciled["reason"] == "Contested");
    assert!(text(&contested["message"]).contains("ServiceAccount"), "{contested}");
    assert_eq!(release.kubectl().get("serviceaccount nameserver-a")["automountServiceAccountToken"], true);
    release.await_gate("a", &release.join("a", "data"));
}

#[test]
fn a_rancher_tenant_gains_nothing_by_another_projects_label() {
    const PROJECT: &str = "field.cattle.io/projectId";
    let values = json!({"source": "rancher", "rancher": {"systemProject": "p-sys"}, "isolation": {"mode": "opt-out"}});
    let release = Release::install("rancher", values);
    let [own, posing, system] = [("own", "p-a", "p-a"), ("posing", "p-b", "p-a"), ("system", "p-sys", "p-sys")].map(
        |(suffix, project, label)| {
            let marks = json!({"annotations": {PROJECT: format!("c-1:{project}")}, "labels": {PROJECT: label}});
            host().apply(json!(release.namespace(suffix, marks)));
            release.host_name(suffix)
        },
    );
    host().apply(service(&own, "web"));
    let (web, name) = (Client::create(web_server(&own, "web", "node")), format!("web.{own}"));
    let friend = Client::start(&own, "friend");
    let stranger = Client::start(&posing, "stranger");
    becomes(true, || friend.reaches(&web.address(), 8080));
    assert_eq!([friend.resolve(&name), stranger.resolve(&name)], [address_of(&own, "web"), String::new()]);
    assert!(!stranger.reaches(&web.address(), 8080));
    assert!(release.dry_run(&pod(&system, "system", "")).ok().contains("ClusterFirst"));
}

#[test]
fn liqos_own_gateway_pods_are_left_alone() {
    let release = Release::install("gateway", json!({"source": "liqo", "manager": {"replicas": 1}}));
    let labels = json!({"liqo.io/remote-cluster-id": "peer", "liqo.io/tenant-namespace": "true"});
    host().apply(json!(release.namespace("tenant", json!({"labels": labels}))));
    assert!(release.dry_run(&pod(&release.host_name("tenant"), "gateway", "")).ok().contains("ClusterFirst"));
}

#[test]
fn doctor_finds_capsules_policy_and_a_hidden_mesh_and_the_recipes_mend_them() {
    let release = Release::install("recipes", json!({"source": "capsule", "manager": {"replicas": 1}}));
    let solar = release.host_name("solar");
    let tenant = json!({"capsule.clastix.io/tenant": "solar"});
    host().apply(json!(release.namespace("solar", json!({"labels": tenant}))));
    let outside = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.244.0.0/16"]}});
    let egress = json!([{"to": [outside, {"namespaceSelector": {"matchLabels": tenant}}]}]);
    let policy = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}});
    host().apply(object("NetworkPolicy", &solar, "capsule-solar-0", policy));
    let mut meshed = pod(&solar, "meshed", "");
    meshed["spec"]["containers"][0]["name"] = json!("istio-proxy");
    let client = Client::create(meshed);
    let nameserver = release.await_gate("solar", &solar);
    ["PolicyBlocksDNS", "MeshControlPlaneHidden"].into_iter().for_each(|cause| names(&release, "doctor", cause));

    let recipe = std::fs::read_to_string(repository().join("manifests/examples/capsule-egress.yaml")).unwrap();
    within(&solar)
        .feed("apply -f -", &recipe.replace(".name: workspace-dns}", &format!(".name: {}}}", release.home)))
        .ok();
    release
        .helm(&format!("upgrade dns {} --reuse-values -f manifests/examples/values-mesh.yaml", release.chart), "")
        .ok();
    becomes(true, || client.is_answered_by(&nameserver));
    until(|| release.manager("doctor"), |ran| ran.code == 0);
}
