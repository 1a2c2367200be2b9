//! Settings and pods that are ordinary on people's clusters, and that must need no option of ours.

use workspace_dns_tests::*;

#[test]
fn a_gated_pod_can_be_exposed_and_asks_only_its_workspaces_nameserver() {
    let release = Release::install("expose", json!({"manager": {"replicas": 1}}));
    let shop = release.join("a", "shop");
    let kubectl = within(&shop);
    let mut web = web_server(&shop, "web", "node");
    web["spec"]["dnsConfig"] = json!({"nameservers": ["10.96.0.10"]});
    let created = host().feed("create -o json -f -", &web.to_string());
    assert!(created.out.contains("schedulingGates") && created.err.is_empty(), "{created:?}");
    kubectl.ok("expose pod web --port=8080");
    assert_eq!(kubectl.get("service web")["spec"]["selector"], json!({"app": "web"}));
    let client = Client::running(&shop, "web");
    becomes("hello\n", || client.exec("wget -qO- web:8080").out);
    assert_eq!(
        client.exec("grep nameserver /etc/resolv.conf").ok(),
        format!("nameserver {}", release.await_gate("a", &shop))
    );
    host().apply(web.clone());

    web["metadata"]["name"] = json!("other");
    web["spec"]["dnsConfig"] = json!({"nameservers": ["192.0.2.1"]});
    assert!(release.dry_run(&web).err.contains("dnsConfig names 192.0.2.1"));

    // A tenant's pod reaches the webhook's port, and is told nothing.
    let review = json!({"request": {"uid": "u", "namespace": shop, "object": web}});
    let server = format!("--server=https://{} --token=x", address_of(&release.home, "dns-manager"));
    let ask = format!("echo '{review}' | kubectl {server} --insecure-skip-tls-verify create --raw / -f -");
    // The webhook refuses without reading the review, so kubectl may fail in writing it, before it sees the reply.
    until(|| client.exec(&ask), |asked| !asked.err.contains("write tcp")).refused("NotFound");
}

#[test]
fn what_the_api_server_rewrites_is_no_drift_and_extra_arguments_are_only_defaults() {
    let values = json!({
        "manager": {"replicas": 1, "extraArgs": ["--resync-interval=1s"]},
        "monitoring": {"peers": [{"namespaceSelector": {"matchLabels": {}}, "podSelector": {"matchExpressions": []}}]},
        "nameserver": {
            "extraArgs": ["--unmapped=forward"],
            "resources": {"requests": {"cpu": "0.005"}, "limits": {"cpu": "1000m", "memory": "0.0625Gi"}},
            "tolerations": [{"key": "spare", "operator": "Exists", "value": "", "effect": ""}],
        },
    });
    let release = Release::install("rewritten", values);
    release.configure("a", json!({"unmapped": "Hide"}));
    let shop = release.join("a", "shop");
    let address = release.await_gate("a", &shop);
    let host_name = format!("dns-manager.{}.svc.cluster.local", release.home);
    assert!(sh(&format!("dig @{address} {host_name}")).ok().contains("NXDOMAIN"));
    release.configure("a", json!({}));
    becomes(address_of(&release.home, "dns-manager"), || sh(&format!("dig +short @{address} {host_name}")).ok());
    release.manager("wait --all --timeout 150s").ok();

    let leader = release.leader();
    let count = |series: &str| metric(&release.metrics(&leader), &format!("workspacedns_manager_{series}"));
    let writes_in_ten_passes = || {
        let writes = count("writes_total");
        let passes = count("reconcile_duration_seconds_count");
        until(|| count("reconcile_duration_seconds_count"), |now| *now > passes + 10.0);
        count("writes_total") - writes
    };
    // The status may still be catching up with the last change of settings.
    becomes(0.0, writes_in_ten_passes);
    release.await_condition("a", "Reconciled", "Reconciled");

    for pod in release.kubectl().items("pods") {
        assert!(pod["spec"]["priority"].as_u64().unwrap() > 1_000_000_000, "above any class that a user can make");
        assert_eq!(pod["spec"]["nodeSelector"]["kubernetes.io/os"], "linux");
    }
}

/// OpenShift judges every change of a pod by the rights of whoever makes it. A policy stands in for that here.
#[test]
fn a_pod_that_the_manager_may_not_change_starts_or_says_why_not() {
    let release = Release::install("scc", json!({"manager": {"replicas": 1}}));
    let name = &release.home;
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let constraints = json!({"resourceRules": [pods], "objectSelector": {"matchLabels": {"privileged": name}}});
    let rule = json!({"expression": "false", "message": "unable to validate against any security context constraint"});
    let policy = json!({"spec": {"matchConstraints": constraints, "validations": [rule]}});
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    let remove =
        || drop(host().run(&format!("delete validatingadmissionpolicy,validatingadmissionpolicybinding {name}")));
    let _remove = Finally(remove);
    host().apply(json!([
        object("ValidatingAdmissionPolicy", "", name, policy),
        object("ValidatingAdmissionPolicyBinding", "", name, binding),
    ]));

    let shop = release.join("a", "shop");
    let privileged = |pod_name: &str, annotations: Value| {
        let mut pod = pod(&shop, pod_name, "");
        pod["metadata"]["labels"] = json!({"privileged": name});
        pod["metadata"]["annotations"] = annotations;
        pod
    };
    host().apply(privileged("unmarked", json!({})));
    let marked = privileged("marked", json!({"openshift.io/scc": "privileged"}));
    until(|| host().try_apply(marked.clone()), |ran| ran.code == 0);
    Client::running(&shop, "marked");
    until(|| within(&shop).events("ReleaseRefused"), |said| said.contains("security context constraint"));
    remove();
    Client::running(&shop, "unmarked");
}
