//! The end of a workspace, and of the manager.

use workspace_dns_tests::*;

fn objects(release: &Release, id: &str) -> usize {
    release
        .kubectl()
        .items(&format!("sa,role,rolebinding,configmap,netpol,deployment,service -l workspacedns.dev/workspace={id}"))
        .len()
}

#[test]
fn objects_go_after_the_grace_period_unless_a_pod_still_uses_the_address() {
    let release = Release::install(
        "cleanup",
        json!({"deletionGrace": "1h", "manager": {"replicas": 1}, "nameserver": {"lameDuckSeconds": 0}}),
    );
    let [gone, used, edited, unseen] =
        ["gone", "used", "edited", "unseen"].map(|workspace| release.join(workspace, "shop"));
    let client = Client::start(&used, "client");
    release.await_gate("edited", &edited);
    release.configure("edited", json!({"replicas": 2}));
    release.configure("written", json!({}));
    let unlabel = |namespace: &str| host().ok(&format!("label namespace {namespace} workspacedns.dev/workspace-"));
    [&gone, &used, &edited].into_iter().for_each(|namespace| drop(unlabel(namespace)));
    release.await_condition("gone", "Ready", "NoNamespaces");
    assert_eq!((objects(&release, "gone"), &release.mapping("gone")["shop"]), (7, &Value::Null));

    release.upgrade(json!({"manager": {"replicas": 0}}));
    becomes(0, || release.kubectl().items("pods -l app.kubernetes.io/name=dns-manager").len());
    unlabel(&unseen);
    release.upgrade(json!({"deletionGrace": "1s", "manager": {"replicas": 1}}));
    becomes("edited used written", || release.kubectl().ok("get wsdns -o jsonpath={.items[*].metadata.name}"));
    becomes([0, 0, 0, 0, 7], || ["gone", "unseen", "edited", "written", "used"].map(|id| objects(&release, id)));
    assert_eq!(client.resolve("www.example.com"), "192.0.2.80");

    within(&used).ok("delete pod client");
    becomes(0, || objects(&release, "used"));
    becomes(0, || release.kubectl().items("pods -l app.kubernetes.io/name=dns-server").len());
}

#[test]
fn deleting_the_sync_target_namespace_removes_everything_without_the_manager() {
    let release = Release::install(
        "remove",
        json!({"isolation": {"mode": "opt-out"}, "manager": {"replicas": 1}, "nameserver": {"lameDuckSeconds": 0}}),
    );
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    let outside = || {
        host()
            .items(&format!(
                "mutatingwebhookconfigurations,networkpolicies -A -l workspacedns.dev/manager={}",
                release.home
            ))
            .len()
    };
    assert_eq!(outside(), 2);
    release.kubectl().ok("delete deployment dns-manager --cascade=foreground");
    host().ok(&format!("delete namespace {} --timeout=150s", release.home));
    becomes(0, outside);
}
