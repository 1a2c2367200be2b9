//! What `doctor` and `explain` find from the API server's objects alone.

use workspace_dns_tests::*;

use super::{await_objects, install};

/// The findings with this cause, of a command that is run with `-o json`.
#[track_caller]
fn found(release: &Release, command: &str, cause: &str) -> Vec<Value> {
    let ran = release.manager(&format!("{command} -o json"));
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    report["findings"].as_array().unwrap().iter().filter(|finding| finding["cause"] == cause).cloned().collect()
}

/// Waits for exactly one finding with this cause.
#[track_caller]
fn the_one(release: &Release, command: &str, cause: &str) -> Value {
    until(|| found(release, command, cause), |findings| findings.len() == 1).remove(0)
}

/// Creates a namespace that is no member, and returns its name.
fn outsider(release: &Release, suffix: &str) -> String {
    host().apply(json!(release.namespace(suffix, json!({"labels": {"part": suffix}}))));
    release.host_name(suffix)
}

/// The command that asks what joining would do to a namespace that [`outsider`] made.
fn forecast(release: &Release, suffix: &str) -> String {
    format!("doctor --selector test={},part={suffix}", release.home)
}

/// Installs a kind of policy without its schema, and waits until discovery has it.
fn install_kind(api_version: &str, kind: &str, scope: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = kind.to_lowercase().replace("policy", "policies");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    host().try_apply(crd).ok();
    until(|| host().run(&format!("get --raw /apis/{api_version}")), |ran| ran.out.contains(&format!("\"{plural}\"")));
}

fn without_webhook(name: &str) -> (Release, Process) {
    install(name, json!({"admission": {"enabled": false}}))
}

#[test]
fn before_the_install_it_says_what_joining_would_do() {
    let release = Release::prepare("forecast");
    let shop = outsider(&release, "shop");
    let data = outsider(&release, "data");
    let egress = json!([{"ports": [{"protocol": "UDP", "port": 53}]}]);
    let only_53 = json!({"spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}});
    let mut web = pod(&shop, "web", "");
    web["spec"]["containers"][0]["name"] = json!("istio-proxy");
    web["spec"]["containers"][0]["env"] = json!([{"name": "DB", "value": format!("pg://me:hunter2@db.{data}:5432")}]);
    host().apply(json!([service(&data, "db"), object("NetworkPolicy", &shop, "only-53", only_53), web]));

    let picked = forecast(&release, "shop");
    let unpicked = format!("doctor --namespace-selector test={}", release.home);
    for (command, severity) in [(&picked, "error"), (&unpicked, "warning")] {
        let objects = |cause| the_one(&release, command, cause)["objects"].take();
        assert_eq!(objects("CompanionPolicies"), json!([format!("{shop}/only-53")]));
        assert_eq!(objects("PodsToRecreate"), json!([format!("{shop}/web")]));
        assert_eq!(objects("NameHidden"), json!([format!("pod {shop}/web (variable DB)")]));
        assert_eq!(the_one(&release, command, "MeshControlPlaneHidden")["severity"], severity);
        let printed = release.manager(command).out;
        assert!(printed.contains(&format!("db.{data}: db.{data}")), "{printed}");
        assert!(!printed.contains("hunter2") && !printed.contains("cuts one off"), "{printed}");
    }
    let shared = format!("{picked} --share db.{data}=db.{data},istio-system=istio-system");
    let printed = release.manager(&shared).out;
    assert!(printed.contains("PodsToRecreate") && !printed.contains("Hidden"), "{printed}");
    release.manager(&forecast(&release, "mistyped")).refused("--selector picks no namespace");
}

#[test]
fn a_policy_that_we_cannot_extend_is_found_and_the_printed_rule_mends_it() {
    let release = Release::prepare("dialects");
    let of_dns = json!({"kubernetes.io/metadata.name": "kube-system"});
    let admin = |part: &str, allow: &str| {
        json!({
            "tier": "Admin",
            "priority": 10,
            "subject": {"namespaces": {"matchLabels": {"test": release.home, "part": part}}},
            "egress": [
                {"action": allow, "to": [{"namespaces": {"matchLabels": of_dns}}]},
                {"action": "Deny", "to": [{"namespaces": {}}]},
            ],
        })
    };
    let cilium = json!({"endpointSelector": {}, "egress": [{"toPorts": [{"ports": [{"port": "53"}]}]}]});
    let calico = json!({"egress": [{"action": "Allow", "protocol": "UDP", "destination": {"ports": [53]}}]});
    for (part, api_version, kind, scope, spec) in [
        ("cilium", "cilium.io/v2", "CiliumNetworkPolicy", "Namespaced", cilium),
        ("calico", "crd.projectcalico.org/v1", "NetworkPolicy", "Namespaced", calico),
        ("admin", "policy.networking.k8s.io/v1alpha1", "AdminNetworkPolicy", "Cluster", admin("admin", "Allow")),
        ("cluster", "policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy", "Cluster", admin("cluster", "Accept")),
    ] {
        install_kind(api_version, kind, scope);
        let name = outsider(&release, part);
        let mut policy = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        if scope == "Namespaced" {
            policy["metadata"]["namespace"] = json!(name);
        }
        until(|| host().try_apply(policy.clone()), |ran| ran.code == 0);
        let command = forecast(&release, part);
        let finding = the_one(&release, &command, "OtherPolicyBlocksDNS");
        assert!(finding["severity"] == "error" && text(&finding["objects"][0]).ends_with(&name), "{finding}");

        let rules = [&finding["add"]["egress"], &policy["spec"]["egress"]].map(|list| list.as_array().unwrap().clone());
        policy["spec"]["egress"] = json!(rules.concat());
        host().try_apply(policy).ok();
        becomes(0, || found(&release, &command, "OtherPolicyBlocksDNS").len());
    }
}

#[test]
fn a_kind_that_we_may_not_read_is_said_so_and_one_that_is_not_installed_is_no_finding() {
    install_kind("cilium.io/v2", "CiliumClusterwideNetworkPolicy", "Cluster");
    let release = Release::prepare("unread");
    outsider(&release, "shop");
    let name = &release.home;
    let groups = ["", "apps", "networking.k8s.io", "workspacedns.dev"];
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "reader"}],
    });
    host().apply(json!([
        object("ServiceAccount", name, "reader", json!({})),
        object("ClusterRole", "", name, json!({"rules": rules})),
        object("ClusterRoleBinding", "", name, binding),
    ]));
    let kubeconfig = file_with(&release.kubectl().kubeconfig_of("reader"));
    let command = format!("{} --kubeconfig {}", forecast(&release, "shop"), kubeconfig.path().display());
    let printed = until(|| release.manager(&command).out, |out| out.contains("Joining"));
    assert!(printed.contains("could not check the kind CiliumClusterwideNetworkPolicy"), "{printed}");
    assert!(!printed.contains("BaselineAdminNetworkPolicy") && !printed.contains("GlobalNetworkPolicy"), "{printed}");
}

#[test]
fn an_external_name_whose_target_is_hidden_is_named_with_the_share_to_add() {
    let (release, _manager) = without_webhook("aliases");
    let platform = outsider(&release, "platform");
    let shop = release.join("a", "shop");
    let alias = |name, target: &str| {
        object("Service", &shop, name, json!({"spec": {"type": "ExternalName", "externalName": target}}))
    };
    let gateway = format!("gateway.{platform}");
    host().apply(json!([
        service(&platform, "gateway"),
        alias("app", &format!("{gateway}.svc.cluster.local")),
        alias("front", "app.shop.svc.cluster.local"),
    ]));
    await_objects(&release, "a", &shop);

    let commands = ["doctor", "explain a app.shop", "explain a front"];
    let share = json!({"shares": {&gateway: gateway}});
    for command in commands {
        let finding = the_one(&release, command, "ExternalNameHidden");
        assert_eq!((&finding["severity"], &finding["add"]), (&json!("error"), &share), "{command}");
    }
    release.configure("a", share);
    for command in commands {
        becomes(0, || found(&release, command, "ExternalNameHidden").len());
    }
}

#[test]
fn the_charts_own_rights_are_enough_under_any_values_and_a_lost_one_is_named() {
    let release = Release::prepare("rights");
    for values in [
        json!({"admission": {"enabled": false}, "network": {"companionPolicies": false}}),
        json!({"admission": {"enabled": false}, "isolation": {"mode": "opt-in"}}),
        json!({"admission": {"enabled": true}, "isolation": {"mode": "opt-out"}}),
        json!({"network": {"companionPolicies": true}}),
    ] {
        release.set_values(values);
        assert_eq!(the_one(&release, "doctor", "Rights")["severity"], "ok");
    }
    host().ok(&format!("delete clusterrolebinding workspace-dns-{}", release.home));
    let lost = the_one(&release, "doctor", "MissingRights");
    assert!(lost["objects"].as_array().unwrap().contains(&json!("watch namespaces")), "{lost}");
    release.kubectl().ok("delete serviceaccount dns-manager");
    assert!(text(&the_one(&release, "doctor", "MissingRights")["message"]).contains("ServiceAccount"));
}

#[test]
fn the_remedy_for_a_changed_or_deleted_webhook_service_names_it() {
    let (release, _manager) = install("unserved", json!({}));
    let named = format!("Service {}/dns-manager", release.home);
    let assert_named = |fault: &str| {
        let finding = the_one(&release, "doctor", "WebhookUnreachable");
        assert!(text(&finding["message"]).contains(fault) && text(&finding["remedy"]).contains(&named), "{finding}");
    };
    release.kubectl().patch("service dns-manager", json!({"spec": {"selector": {"app.kubernetes.io/name": "other"}}}));
    assert_named("does not select");
    release.kubectl().ok("delete service dns-manager");
    assert_named("does not exist");
}

#[test]
fn giving_an_address_up_is_advised_only_once_waiting_cannot_help() {
    const GIVE_UP: &str = "workspacedns.dev/addresses";
    let (release, manager) = without_webhook("held");
    let shop = release.join("a", "shop");
    let address = await_objects(&release, "a", &shop);
    drop(manager);
    release.kubectl().ok("delete service nameserver-a");
    // A Service that is being deleted holds its address for as long as the test likes, as the API server may by itself.
    let mut holder = service(&shop, "holder");
    holder["spec"]["clusterIP"] = json!(address);
    holder["metadata"]["finalizers"] = json!(["example.com/hold"]);
    until(|| host().try_apply(holder.clone()), |ran| ran.code == 0);
    let _manager = release.start_manager("manager");
    let taken = release.await_condition("a", "Ready", "AddressTaken");
    assert!(taken.contains(GIVE_UP) && !taken.contains("holder"), "{taken}");
    let command = taken.split('`').find_map(|part| part.strip_prefix("kubectl ")).unwrap();
    assert!(host().ok(command).contains("holder"));

    within(&shop).ok("delete service holder --wait=false");
    let held = until(|| release.await_condition("a", "Ready", "AddressTaken"), |message| message.contains("; wait"));
    assert!(!held.contains(GIVE_UP), "{held}");
    within(&shop).patch("service holder", json!({"metadata": {"finalizers": null}}));
    assert_eq!(await_objects(&release, "a", &shop), address);
}

#[test]
fn json_has_every_pod_that_is_unserved_or_searches_a_former_zone() {
    let (release, manager) = without_webhook("listed");
    let shop = release.join("a", "shop");
    let address = await_objects(&release, "a", &shop);
    let searches = ["shop.svc.cluster.local", "svc.cluster.local", "cluster.local"];
    let create = |prefix: &str, is_served: bool| {
        let create_one = |number| {
            let mut pod = pod(&shop, &format!("{prefix}-{number:02}"), "");
            if is_served {
                pod["spec"]["dnsPolicy"] = json!("None");
                pod["spec"]["dnsConfig"] = json!({"nameservers": [address], "searches": searches});
            }
            host().apply(pod.clone());
            format!("{shop}/{}", name_of(&pod))
        };
        json!(Vec::from_iter((0..11).map(create_one)))
    };
    let unserved = create("early", false);
    let served = create("late", true);
    let finding = the_one(&release, "doctor", "PodWithoutNameserver");
    assert!(finding["objects"] == unserved && !finding.to_string().contains(" more"), "{finding}");
    release.manager("doctor").refused("and 6 more");

    // The status takes a new zone only once a nameserver has confirmed it, and none runs here.
    drop(manager);
    let patch = json!({"status": {"zone": "own.example"}});
    release.kubectl().ok(&format!("patch wsdns a --subresource=status --type=merge -p {patch}"));
    assert_eq!(the_one(&release, "doctor", "PodsInFormerZone")["objects"], served);
}

#[test]
fn a_misspelt_membership_label_and_a_profile_that_picks_nobody_are_named() {
    let profiles = json!([{"name": "ci", "selector": "teir=ci", "settings": {"queryLog": "All"}}]);
    let (release, _manager) = install("misspelt", json!({"admission": {"enabled": false}, "profiles": profiles}));
    host().apply(json!(release.namespace("shop", json!({"labels": {"workspacedns.dev/workspce": "a"}}))));
    assert_eq!(the_one(&release, "doctor", "ProfilesUnused")["objects"], json!(["ci"]));
    let findings = found(&release, "doctor", "InvalidMembership");
    assert!(json!(findings).to_string().contains(&release.host_name("shop")), "{findings:?}");
}
