//! A WorkspaceDNS that is declared together with its namespaces.

use workspace_dns_tests::*;

also_with_helm_3!(a_chart_owns_it_whether_it_comes_with_the_namespace_or_in_a_later_version);

fn install() -> Release {
    // No node has this label, since these tests need no nameserver to run.
    Release::install("declare", json!({"manager": {"replicas": 1}, "nameserver": {"nodeSelector": {"no": "node"}}}))
}

pub(crate) fn declared(release: &Release, workspace: &str) -> Value {
    object("WorkspaceDNS", &release.home, workspace, json!({"spec": {"zone": "declared.example"}}))
}

#[test]
fn a_chart_owns_it_whether_it_comes_with_the_namespace_or_in_a_later_version() {
    let release = install();
    let chart = tempfile::tempdir().unwrap();
    let write = |file: &str, content: Value| std::fs::write(chart.path().join(file), content.to_string()).unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    write("Chart.yaml", json!({"apiVersion": "v2", "name": "app", "version": "1.0.0"}));
    for workspace in ["now", "slow", "later"] {
        write(&format!("templates/{workspace}.yaml"), release.member(workspace, "shop")[0].clone());
    }
    write("templates/dns-now.yaml", declared(&release, "now"));
    // Helm waits for this pod's admission before it creates the WorkspaceDNS.
    let mut bare = pod(&release.host_name("slow-shop"), "bare", "");
    bare["spec"]["serviceAccountName"] = json!("app");
    write("templates/account.yaml", object("ServiceAccount", &namespace_of(&bare), "app", json!({})));
    write("templates/pod.yaml", bare);
    write("templates/dns-slow.yaml", declared(&release, "slow"));
    let install = |flags: &str| release.helm(&format!("upgrade --install app {} {flags}", chart.path().display()), "");
    install("").ok();
    release.await_condition("later", "Reconciled", "Reconciled");
    write("templates/dns-later.yaml", declared(&release, "later"));
    if sh("helm version --short").ok().starts_with("v3.") {
        install("").refused("invalid ownership metadata");
        install("--take-ownership").ok();
        host().feed("apply -f -", &release.helm("get manifest app", "").ok()).ok();
    } else {
        install("").ok();
    }
    for workspace in ["now", "slow", "later"] {
        assert_eq!(release.kubectl().get(&format!("wsdns {workspace}"))["spec"]["zone"], "declared.example");
    }
}
