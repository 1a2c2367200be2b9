//! `dns-manager restart`, on workloads that ran before their namespace joined.

use workspace_dns_tests::*;

/// The pods of one workload that have been given a nameserver, and those that have not.
fn served_and_unserved(namespace: &str, app: &str) -> (usize, usize) {
    let pods = within(namespace).items(&format!("pods -l app={app}"));
    let served = pods.iter().filter(|pod| pod["spec"]["dnsPolicy"] == "None").count();
    (served, pods.len() - served)
}

#[test]
fn it_goes_through_controllers_stops_at_a_budget_and_the_new_pods_have_dns_under_a_default_deny_policy() {
    let release = Release::install("restart", json!({"manager": {"replicas": 1}}));
    let shop = release.host_name("a-shop");
    host().apply(json!(release.namespace("a-shop", json!({}))));
    let egress = json!([{"ports": [{"protocol": "UDP", "port": 53}]}]);
    let policy = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}});
    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}});
    host().apply(json!([
        object("NetworkPolicy", &shop, "only-dns", policy),
        object("PodDisruptionBudget", &shop, "db", budget),
        service(&shop, "web"),
        workload("Deployment", &shop, "web", pod_spec("")),
        workload("StatefulSet", &shop, "db", pod_spec("")),
        pod(&shop, "bare", ""),
    ]));
    within(&shop).ok("rollout status deployment/web statefulset/db --timeout=150s");
    release.await_gate("a", &release.join("a", "shop"));

    release.manager("restart b").refused("there is no workspace b");
    let plan = release.manager("restart a --dry-run").ok();
    for line in [format!("would restart Deployment {shop}/web"), format!("left Pod {shop}/bare: it has no controller")]
    {
        assert!(plan.contains(&line), "{plan}");
    }
    assert_eq!(served_and_unserved(&shop, "web"), (0, 1));

    release.manager("restart a --timeout 3s").refused("a disruption budget does not let pod db-0 go");
    assert_eq!(served_and_unserved(&shop, "db"), (0, 1));
    within(&shop).ok("delete poddisruptionbudget db");
    release.manager("restart --all").ok();
    becomes([(1, 0); 2], || ["web", "db"].map(|app| served_and_unserved(&shop, app)));
    assert!(release.manager("restart a").ok().contains("restarted 0 of 0 workloads"));
    assert_eq!(Client::running(&shop, "db-0").resolve("web.shop"), address_of(&shop, "web"));
}
