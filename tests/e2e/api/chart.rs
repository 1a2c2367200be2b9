//! What the chart and the CRD accept, and the rights that a nameserver gets.

use workspace_dns_tests::*;

use super::{await_objects, install};

also_with_helm_3!(a_bad_chart_value_gets_a_sentence, every_example_of_values_renders_to_flags_that_the_manager_accepts);

#[test]
fn a_bad_chart_value_gets_a_sentence() {
    for (value, sentence) in [
        ("hostZone=a..b", "hostZone: \"a..b\" is not a DNS zone"),
        ("gateDelay=soon", "is not a duration with its unit"),
        ("defaults.shares.a=b.c", "must both be namespaces"),
        ("defaults.stubZones.corp={dns.example}", "defaults.stubZones.corp: \"dns.example\" is not an IP address"),
        ("network.podCIDRs={10.0.0.0}", "is not a network"),
        ("network.podCIDRs={10.0.0.0/99}", "is not a network"),
        ("defaults.hosts.smtp=mock", "defaults.hosts.smtp: \"mock\" is not SERVICE.NAMESPACE"),
        ("namespaceSettings={bsae}", "namespaceSettings: \"bsae\" is not a field"),
        ("profiles[0].selector=a=b,profiles[0].settings.outside.allowed={a}", "\"allowed\" is not allow or mode"),
        ("profiles[0].selector=a:b,profiles[0].settings.queryLog=All", "\"a:b\" is not a label selector"),
        ("nameserver.port=8080", "8080 is taken"),
        ("source=rancher", "needs rancher.systemProject"),
    ] {
        sh(&format!("helm template manifests/chart --set {value}")).refused(sentence);
    }
    sh("helm template manifests/chart --set nameserver.upstreams={192.0.2.1:53,fd00::1,[fd00::1]:53}").ok();
}

#[test]
fn every_example_of_values_renders_to_flags_that_the_manager_accepts() {
    let examples = repository()
        .join("manifests/examples")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let examples: Vec<_> = examples.filter(|name| name.starts_with("values-")).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        let manager =
            sh(&format!("helm template manifests/chart -f manifests/examples/{example} -s templates/manager.yaml"))
                .ok();
        let args: Vec<String> =
            manager.lines().filter_map(|line| serde_json::from_str(line.trim().strip_prefix("- ")?).ok()).collect();
        let program = program_path("dns-manager");
        run([program.as_str(), "--kubeconfig=/no/such/file"].into_iter().chain(args.iter().map(String::as_str)), "")
            .refused("cannot read a kubeconfig");
    }
    sh("helm template manifests/chart --set admission.enable=false").refused("enable");
    sh("helm template manifests/chart --set source=kcp").refused("kcp.syncTargetUID");
}

#[test]
fn bad_settings_are_refused_by_field() {
    let release = Release::prepare("fields");
    for (spec, field) in [
        (json!({"replicas": 0}), "spec.replicas"),
        (json!({"zone": "a..b"}), "spec.zone"),
        (json!({"unmapped": "Show"}), "spec.unmapped"),
        (json!({"shares": {"a_b": "c"}}), "spec.shares"),
        (json!({"shares": {"a.b": "c"}}), "spec.shares"),
        (json!({"shares": {"a": "b c"}}), "spec.shares.a"),
        (json!({"stubZones": {"corp": ["dns.example"]}}), "spec.stubZones.corp[0]"),
        (json!({"stubZones": {"corp": ["192.0.2.1:70000"]}}), "spec.stubZones.corp[0]"),
        (json!({"stubZones": {"a b": ["192.0.2.1"]}}), "spec.stubZones"),
    ] {
        host().try_apply(object("WorkspaceDNS", &release.home, "bad", json!({"spec": spec}))).refused(field);
    }
}

#[test]
fn a_nameserver_may_read_its_own_configmap_and_no_other() {
    let (release, _manager) = install("rights", json!({}));
    for id in ["a", "b"] {
        await_objects(&release, id, &release.join(id, "shop"));
    }
    let kubeconfig = file_with(&release.kubectl().kubeconfig_of("nameserver-a"));
    let nameserver = through(kubeconfig.path().to_str().unwrap()).within(&release.home);
    nameserver.ok("get configmap nameserver-a");
    nameserver.run("get configmap nameserver-b").refused("Forbidden");
    nameserver.run("get configmaps").refused("Forbidden");
}
