//! The policies on the live cluster, fed to network-config-analyzer. It covers layouts that cannot run here.

use workspace_dns_tests::*;

/// One way to run the host's DNS: what to create, and where it then listens.
struct Layout {
    objects: Value,
    pod: Option<Value>,
    dns: (&'static str, u16),
}

fn layouts() -> [Layout; 3] {
    let kubeadm = json!({"k8s-app": "kube-dns"});
    let openshift = json!({"dns.operator.openshift.io/daemonset-dns": "default"});
    let mut cache = pod_spec("");
    cache["containers"][0]["args"] = json!(["-localip", "169.254.20.10,10.96.0.10"]);
    cache["nodeSelector"] = json!({"no": "node"});
    let mut node_local = workload("DaemonSet", "kube-system", "node-local-dns", cache);
    node_local["metadata"]["labels"] = json!({"k8s-app": "node-local-dns"});
    [
        // Named coredns, because this cluster's own kube-dns Service must keep leading to the node.
        Layout {
            objects: dns_service("kube-system", "coredns", &kubeadm, 53),
            pod: Some(model_pod("kube-system", "dns", kubeadm)),
            dns: ("kube-system/dns", 53),
        },
        Layout {
            objects: dns_service("openshift-dns", "dns-default", &openshift, 5353),
            pod: Some(model_pod("openshift-dns", "dns", openshift)),
            dns: ("openshift-dns/dns", 5353),
        },
        Layout { objects: node_local, pod: None, dns: ("169.254.20.10", 53) },
    ]
}

/// For each source, the destinations that it reaches, by their short names.
fn reach_table(release: &Release, layout: &Layout) -> Vec<String> {
    let at = |suffix: &str, pod: &str| format!("{}/{pod}", release.host_name(suffix));
    let mut objects = host().items("namespaces");
    objects.extend(
        host().items("networkpolicies -A").into_iter().filter(|policy| namespace_of(policy).starts_with(&release.home)),
    );
    objects.extend(layout.pod.clone());
    for (suffix, app) in [
        ("a-shop", "web"),
        ("a-data", "web"),
        ("b-shop", "web"),
        ("infra", "pg"),
        ("infra", "ingress"),
        ("infra", "prometheus"),
    ] {
        objects.push(model_pod(&release.host_name(suffix), app, json!({"app": app})));
    }
    for id in ["a", "b"] {
        let labels =
            release.kubectl().get(&format!("deployment nameserver-{id}"))["spec"]["template"]["metadata"]["labels"]
                .take();
        objects.push(model_pod(&release.home, id, labels));
    }
    let dns_a = format!("{}/a", release.home);
    let dns_b = format!("{}/b", release.home);
    let destinations = [
        ("a-data", at("a-data", "web"), "TCP", 80),
        ("b-shop", at("b-shop", "web"), "TCP", 80),
        ("dns-a", dns_a.clone(), "UDP", 5353),
        ("dns-a/tcp", dns_a.clone(), "TCP", 5353),
        ("dns-b", dns_b, "UDP", 5353),
        ("metrics-a", dns_a.clone(), "TCP", 8080),
        ("shared", at("infra", "pg"), "TCP", 8080),
        ("shared/other-port", at("infra", "pg"), "TCP", 22),
        ("host-dns", layout.dns.0.into(), "UDP", layout.dns.1),
        ("host-dns/service", "10.96.0.10".into(), "UDP", 53),
        ("host-dns/node", "10.200.0.1".into(), "TCP", 53),
        ("api", "10.200.0.1".into(), "TCP", 6443),
        ("service-network", "10.96.77.77".into(), "TCP", 80),
        ("pod-network", "10.244.0.77".into(), "TCP", 80),
        ("pod-network/v6", "fd00:244::77".into(), "TCP", 80),
        ("internet", "192.0.2.80".into(), "TCP", 443),
        ("internet/v6", "2001:db8::1".into(), "TCP", 443),
    ];
    let reach = Reach::analyse(&objects);
    let row = |(name, from, count): (&str, String, usize)| {
        let reached = destinations[..count]
            .iter()
            .filter(|(_, to, protocol, port)| *to != from && reach.allows(&from, to, protocol, *port));
        format!("{name}: {}", Vec::from_iter(reached.map(|(name, ..)| *name)).join(" "))
    };
    // Sources that no policy of ours confines are checked against the pods that one protects.
    let confined = [("a", at("a-shop", "web")), ("b", at("b-shop", "web")), ("dns-a", dns_a)]
        .map(|(name, from)| (name, from, destinations.len()));
    let free = [
        ("ingress", at("infra", "ingress")),
        ("prometheus", at("infra", "prometheus")),
        ("stranger", at("infra", "pg")),
        ("internet", "192.0.2.80".into()),
    ];
    confined.into_iter().chain(free.map(|(name, from)| (name, from, 6))).map(row).collect()
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn the_whole_table_of_who_reaches_whom_holds_for_each_layout_of_the_hosts_dns() {
    let release = Release::prepare("isolation");
    let infra = release.host_name("infra");
    let in_infra = json!({"matchLabels": {"kubernetes.io/metadata.name": infra}});
    let peer = |app| json!([{"namespaceSelector": in_infra, "podSelector": {"matchLabels": {"app": app}}}]);
    release.upgrade(json!({
        "isolation": {"mode": "opt-in", "peers": peer("ingress")},
        "monitoring": {"peers": peer("prometheus")},
        "manager": {"replicas": 1},
        "defaults": {"clients": "Workspace"},
    }));
    host().apply(json!(release.namespace("infra", json!({}))));
    host().apply(json!([service(&infra, "pg"), object("Namespace", "", "openshift-dns", json!({}))]));
    release.configure("a", json!({"isolation": true, "shares": {"db.shared": format!("pg.{infra}")}}));
    release.configure("b", json!({"isolation": true}));
    let [shop, data, theirs] =
        [("a", "shop"), ("a", "data"), ("b", "shop")].map(|(workspace, name)| release.join(workspace, name));
    [("a", &data), ("b", &theirs)]
        .into_iter()
        .for_each(|(workspace, namespace)| drop(release.await_gate(workspace, namespace)));
    release.await_condition("a", "Isolated", "Isolated");

    for layout in layouts() {
        host().apply(layout.objects.clone());
        let expected = [
            "a: a-data dns-a dns-a/tcp shared api internet internet/v6",
            "b: dns-b api internet internet/v6",
            "dns-a: host-dns host-dns/service host-dns/node api",
            "ingress: a-data b-shop",
            "prometheus: metrics-a",
            "stranger: ",
            "internet: ",
        ];
        becomes(expected, || reach_table(&release, &layout));
        host().feed("delete -f -", &layout.objects.to_string()).ok();
    }

    let policy = |namespace: &str| within(namespace).get("networkpolicy workspace-isolation");
    let cidrs = ["10.244.128.0/20", "fd00:244:0:80::/64"];
    let spec = json!({"podCIDR": cidrs[0], "podCIDRs": cidrs, "unschedulable": true});
    let joiner = object("Node", "", "joiner", json!({"spec": spec}));
    let knows_joiner = || cidrs.map(|cidr| policy(&shop).to_string().contains(cidr));
    host().apply(joiner);
    becomes([true; 2], knows_joiner);
    host().ok("delete node joiner");
    becomes([false; 2], knows_joiner);

    host().apply(object("NetworkPolicy", &data, "allow-all", json!({"spec": {"podSelector": {}, "ingress": [{}]}})));
    assert!(release.await_condition("a", "Isolated", "OtherPolicies").contains("allow-all"));
    host().ok(&format!("label namespace {data} workspacedns.dev/workspace-"));
    release.configure("b", json!({"isolation": false}));
    becomes([false, true, true], || [&shop, &data, &theirs].map(|namespace| policy(namespace).is_null()));
}
