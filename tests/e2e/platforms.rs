//! Other platforms' controllers and marks, from objects shaped as they write them.

use workspace_dns_tests::*;

use crate::diagnosis::names;

also_pooled!(doctor_finds_capsules_policy_and_a_hidden_mesh_and_the_recipes_mend_them);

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
fn doctor_finds_capsules_policy_and_a_hidden_mesh_and_the_recipes_mend_them() {
    let release = Release::install("recipes", json!({"source": "capsule", "manager": {"replicas": 1}}));
    let solar = release.host_name("solar");
    let tenant = json!({"capsule.clastix.io/tenant": "solar"});
    host().apply(json!(release.namespace("solar", json!({"labels": tenant}))));
    let outside = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}});
    let egress = json!([{"to": [outside, {"namespaceSelector": {"matchLabels": tenant}}]}]);
    let policy = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}});
    host().apply(object("NetworkPolicy", &solar, "capsule-solar-0", policy));
    let mut meshed = pod(&solar, "meshed", "");
    meshed["spec"]["containers"][0]["name"] = json!("istio-proxy");
    let client = Client::create(meshed);
    let nameserver = release.await_gate("solar", &solar);
    names(&release, "doctor", "MeshControlPlaneHidden");
    until(|| release.manager("doctor").out, |out| out.contains("reach neither their nameserver nor the host's DNS"));

    let recipe = std::fs::read_to_string(repository().join("manifests/examples/capsule-egress.yaml")).unwrap();
    within(&solar)
        .feed("apply -f -", &recipe.replace(".name: workspace-dns}", &format!(".name: {}}}", release.home)))
        .ok();
    release
        .helm(&format!("upgrade dns {} --reuse-values -f manifests/examples/values-mesh.yaml", release.chart), "")
        .ok();
    becomes(true, || client.is_answered_by(&nameserver));
    until(|| release.manager("doctor"), |ran| ran.code == 0 && !ran.out.contains("PolicyBlocksDNS"));
}
