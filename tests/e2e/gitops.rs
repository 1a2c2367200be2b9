//! The chart as tools apply it that only render it, as Argo CD does, and a webhook that is missing or bypassed.

use workspace_dns_tests::*;

use crate::diagnosis::names;

#[test]
fn rendered_manifests_install_upgrade_and_go_without_any_hook() {
    let release = Release::prepare("rendered");
    let first = release.render("isolation.mode=opt-out");
    assert!(first == release.render("isolation.mode=opt-out") && !first.contains("helm.sh/hook"), "{first}");
    host().feed("apply -f -", &first).ok();
    release.await_managers();
    let shop = release.join("a", "shop");
    host().apply(service(&shop, "web"));
    let client = Client::start(&shop, "client");
    let web = address_of(&shop, "web");
    assert_eq!(client.exec("dig +short web.shop.svc.cluster.local").ok(), web);
    let prober = Prober::watch(Prober::pod(&shop, "web.shop"));
    let is_isolated = || !within(&shop).get("networkpolicy workspace-isolation").is_null();

    // Nothing is pruned here, so the manager must take isolation away itself.
    host().feed("apply -f -", &release.render(&format!("nameserver.image={}", image("-next")))).ok();
    release.manager("wait --all --timeout 150s").ok();
    let nameserver = release.kubectl().get("deployment nameserver-a");
    assert_eq!(nameserver["spec"]["template"]["spec"]["containers"][0]["image"], image("-next"));
    becomes(false, is_isolated);

    let last = release.render(&format!("isolation.mode=opt-out,nameserver.image={}", image("-next")));
    host().feed("apply -f -", &last).ok();
    becomes(true, is_isolated);
    host().feed("delete -f -", &last).ok();
    becomes((false, 0), || (is_isolated(), release.pods_of("dns-manager").len()));
    assert_eq!(Client::start(&shop, "later").resolve("web"), web);
    prober.assert_no_failure();
}

#[test]
fn a_retired_webhook_and_the_pods_that_miss_it_are_loud() {
    let release = Release::install("loud", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    release.await_condition("a", "PodsServed", "Served");
    release.manager("retire admission").ok();
    assert!(release.await_condition("a", "PodsServed", "WebhookMissing").contains("restart the manager's pods"));
    names(&release, "doctor", "MissingWebhook");
    host().apply(pod(&shop, "missed", ""));
    let alerted_on = ["webhook_missing", r#"unserved_pods{cause="not_admitted"}"#];
    let values =
        || alerted_on.map(|name| metric(&release.metrics(&release.leader()), &format!("workspacedns_manager_{name}")));
    becomes([1.0, 1.0], values);

    release.kubectl().ok("rollout restart deployment/dns-manager");
    assert!(release.await_condition("a", "PodsServed", "PodsUnserved").contains("missed"));
    within(&shop).ok("delete pod missed");
    release.await_condition("a", "PodsServed", "Served");
}
