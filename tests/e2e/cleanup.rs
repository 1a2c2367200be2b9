//! The end of a workspace.

use workspace_dns_tests::*;

pub(crate) fn object_count(release: &Release, id: &str) -> usize {
    release
        .kubectl()
        .items(&format!("sa,role,rolebinding,configmap,netpol,deployment,service -l workspacedns.dev/workspace={id}"))
        .len()
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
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
    assert_eq!((object_count(&release, "gone"), &release.mapping("gone")["shop"]), (7, &Value::Null));

    release.stop_managers();
    unlabel(&unseen);
    release.upgrade(json!({"deletionGrace": "1s", "manager": {"replicas": 1}}));
    becomes("edited used written", || release.kubectl().ok("get wsdns -o jsonpath={.items[*].metadata.name}"));
    becomes([0, 0, 0, 0, 7], || ["gone", "unseen", "edited", "written", "used"].map(|id| object_count(&release, id)));
    assert_eq!(client.resolve("www.example.com"), "192.0.2.80");

    within(&used).ok("delete pod client");
    becomes(0, || object_count(&release, "used"));
    becomes(0, || release.pods_of("dns-server").len());
}
