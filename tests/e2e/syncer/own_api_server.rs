//! Pods that call their own workspace's API server.

use workspace_dns_tests::*;

use super::installation::Installation;

#[test]
fn a_chart_with_a_hook_that_calls_the_api_server_installs_and_passes_its_test() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.b;
    let own = tenant.create_namespace("chart", json!({}));
    let helm = |line: &str| sh(&format!("helm --kubeconfig {} -n {own} {line} --timeout 150s", tenant.kubeconfig)).ok();
    helm("install shop tests/e2e/syncer/chart --wait");
    let tested = helm("test shop --logs");
    assert!(tested.contains("Succeeded") && tested.contains("written by the hook"), "{tested}");
    assert_eq!(tenant.workspace.within(&own).ok("exec statefulset/store -- hostname"), "store-0");
    helm("uninstall shop");
}

#[test]
fn a_pod_is_its_own_service_account_with_a_token_that_is_renewed_and_worthless_on_the_host() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let own = tenant.create_namespace("token", json!({}));
    let mut caller = pod(&own, "caller", "");
    caller["spec"]["automountServiceAccountToken"] = json!(true);
    caller["spec"]["serviceAccountName"] = json!("operator");
    tenant.workspace.apply(json!([object("ServiceAccount", &own, "operator", json!({})), caller]));
    let client = tenant.await_running(&own, "caller");
    let whoami = "kubectl auth whoami -o 'jsonpath={.status.userInfo.username}'";
    becomes(format!("system:serviceaccount:{own}:operator"), || client.exec(whoami).out);
    client.exec(&format!("KUBERNETES_SERVICE_HOST=10.96.0.1 {whoami}")).refused("Unauthorized");

    let token = || client.exec("cat /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
    let first = token();
    let secret = name_of(&tenant.copies("secrets", &own)[0]);
    tenant.host.ok(&format!("annotate --overwrite secret {secret} workspacedns.dev/renew-at=2026-01-01T00:00:00Z"));
    // A change of the pod has the kubelet look at its volumes ahead of time.
    let touch = || tenant.host.ok(&format!("annotate --overwrite pod {} touched={}", client.name, unique("at")));
    until(|| (touch(), token()), |(_, token)| *token != first);
    assert_eq!(client.exec(whoami).code, 0);

    tenant.workspace.within(&own).ok("delete pod caller");
    until(|| tenant.copies("secrets", &own), Vec::is_empty);
}

#[test]
fn a_pods_variables_lead_to_its_own_api_server_and_services_and_its_annotations_file_is_its_own() {
    let (installation, _use) = Installation::shared();
    let tenant = &installation.a;
    let own = tenant.create_namespace("links", json!({}));
    let mut linked = pod(&own, "linked", "echo $(WEB_SERVICE_HOST) $0 $P >/tmp/said; exec sleep 9999");
    linked["metadata"]["annotations"] = json!({"note": "a \"b\""});
    let file = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
    linked["spec"]["volumes"] = json!([{"name": "about", "downwardAPI": {"items": [file]}}]);
    linked["spec"]["initContainers"] = pod_spec("test $(WEB_SERVICE_PORT_HTTP) = 80")["containers"].take();
    linked["spec"]["initContainers"][0]["name"] = json!("first");
    let container = &mut linked["spec"]["containers"][0];
    container["args"] = json!(["$(WEB_PORT_80_TCP_PROTO)"]);
    container["env"] = json!([{"name": "P", "value": "$(WEB_SERVICE_PORT)"}]);
    container["volumeMounts"] = json!([{"name": "about", "mountPath": "/about"}]);
    tenant.workspace.apply(json!([service(&own, "web"), linked]));

    let client = tenant.await_running(&own, "linked");
    becomes(format!("web.{own}.svc tcp 80\n"), || client.exec("cat /tmp/said").out);
    assert_eq!(client.exec("cat /about/annotations").ok(), r#"note="a \"b\"""#);
    let variables = client.exec("env | grep ^KUBERNETES_").ok();
    assert!(variables.lines().count() == 8 && !variables.contains(&address_of("default", "kubernetes")), "{variables}");
    let api_server = address_of(&installation.release.home, &format!("spec-syncer-{}", tenant.host_namespace));
    becomes(api_server, || client.resolve("$KUBERNETES_PORT_443_TCP_ADDR"));
}
