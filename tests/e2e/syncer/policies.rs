//! A tenant's NetworkPolicies and their copies, compared by network-config-analyzer.

use workspace_dns_tests::*;

use super::{installation::Installation, tenant::source};

#[test]
fn copies_keep_their_reach_and_yield_to_isolation() {
    let (installation, _use) = Installation::shared();
    let release = &installation.release;
    let tenant = &installation.a;
    let front = tenant.create_namespace("front", json!({"tier": "front"}));
    let back = tenant.create_namespace("back", json!({"tier": "back"}));
    let having = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let policy =
        |namespace: &str, name: &str, spec: Value| object("NetworkPolicy", namespace, name, json!({"spec": spec}));
    let not_front = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["front"]}]});
    let mut originals = vec![
        policy(
            &back,
            "in",
            json!({"podSelector": having("tier", "x"), "ingress": [
                {
                    "from": [{"namespaceSelector": having("tier", "front"), "podSelector": having("tier", "x")}],
                    "ports": [{"port": 80}],
                },
                {"from": [{"podSelector": {}}], "ports": [{"port": 81}]},
                {"from": [{"namespaceSelector": {}}], "ports": [{"port": 82}]},
            ]}),
        ),
        policy(
            &front,
            "out",
            json!({"podSelector": having("tier", "y"), "policyTypes": ["Egress"], "egress": [
                {
                    "to": [{"namespaceSelector": not_front}, {"ipBlock": {"cidr": "192.0.2.0/24"}}],
                    "ports": [{"port": 80, "endPort": 82}],
                },
                {
                    "to": [{"namespaceSelector": having("kubernetes.io/metadata.name", "kube-system")}],
                    "ports": [{"protocol": "UDP", "port": 53}],
                },
            ]}),
        ),
        policy(
            &back,
            "dns",
            json!({"podSelector": having("tier", "y"), "policyTypes": ["Egress"], "egress": [
                {
                    "to": [{"namespaceSelector": {}, "podSelector": having("k8s-app", "kube-dns")}],
                    "ports": [{"protocol": "TCP", "port": 53}],
                },
            ]}),
        ),
    ];
    for (namespace, name) in [(&front, "x"), (&front, "y"), (&back, "x"), (&back, "y")] {
        let mut pod = pod(namespace, name, "");
        pod["metadata"]["labels"] = json!({"tier": name});
        // The analysis needs only their labels, so they ask for a node that does not exist.
        pod["spec"]["nodeSelector"] = json!({"kubernetes.io/arch": "none"});
        originals.push(pod);
    }
    tenant.workspace.apply(json!(originals));
    // The analyzer misses the labels of a namespace that comes after its pods.
    let originals =
        [[&front, &back].map(|name| tenant.workspace.get(&format!("namespace {name}"))).into(), originals].concat();
    let both = |kind: &str| [tenant.copies(kind, &front), tenant.copies(kind, &back)].concat();
    let pods = until(|| both("pods"), |all| all.len() == 4);
    let policies = until(|| both("netpol"), |all| all.len() == 3);

    let home = &release.home;
    let own = &tenant.host_namespace;
    let nameserver = |id: &str| {
        let pod = until(
            || {
                release
                    .kubectl()
                    .items(&format!("pods -l app.kubernetes.io/name=dns-server,workspacedns.dev/workspace{id}"))
            },
            |pods| !pods.is_empty(),
        );
        pod[0]["metadata"]["labels"].clone()
    };
    let mut copies = [[home, own].map(|name| host().get(&format!("namespace {name}"))).into(), policies].concat();
    copies.extend(pods.iter().map(|pod| model_pod(own, &name_of(pod), pod["metadata"]["labels"].clone())));
    copies.extend([
        model_pod(home, "ours", nameserver("=a")),
        model_pod(home, "theirs", nameserver("!=a")),
        model_pod(own, "stranger", json!({"tier": "x"})),
    ]);
    let wanted = Reach::analyse(&originals);
    let found = Reach::analyse(&copies);

    let ends = pods.iter().map(|pod| {
        (format!("{}/{}", source(pod, "namespace"), source(pod, "name")), format!("{own}/{}", name_of(pod)))
    });
    let ends: Vec<_> = ends.chain(["192.0.2.1", "198.51.100.1"].map(|ip| (ip.into(), ip.into()))).collect();
    let mut verdicts = std::collections::BTreeSet::new();
    for (from, from_copy) in &ends {
        for ((to, to_copy), port) in ends.iter().flat_map(|to| (80..=83).map(move |port| (to, port))) {
            let allowed = wanted.allows(from, to, "TCP", port);
            assert_eq!(found.allows(from_copy, to_copy, "TCP", port), allowed, "{from} to {to}:{port}");
            verdicts.extend((from != to && from.contains('/') && to.contains('/')).then_some(allowed));
        }
    }
    assert_eq!(verdicts.len(), 2, "the policies should allow some traffic and deny some");
    let copy_of = |end: String| &ends.iter().find(|(original, _)| *original == end).unwrap().1;
    let asks = |server: &str, protocol| {
        found.allows(copy_of(format!("{front}/y")), &format!("{home}/{server}"), protocol, 10053)
    };
    assert_eq!([asks("ours", "UDP"), asks("ours", "TCP"), asks("theirs", "UDP")], [true, false, false]);
    let by_label = |server: &str| found.allows(copy_of(format!("{back}/y")), &format!("{home}/{server}"), "TCP", 10053);
    assert_eq!([by_label("ours"), by_label("theirs")], [true, false]);
    assert!(!found.allows(&format!("{own}/stranger"), copy_of(format!("{back}/x")), "TCP", 82));

    release.configure("a", json!({"isolation": true}));
    tenant.await_event(&back, "NotSynced", "the workspace is isolated");
    becomes("networkpolicy.networking.k8s.io/workspace-isolation", || tenant.host.ok("get netpol -o name"));
    let mut caller = pod(&back, "caller", "");
    caller["spec"]["automountServiceAccountToken"] = json!(true);
    tenant.workspace.apply(caller);
    let caller = tenant.await_running(&back, "caller");
    until(|| caller.exec("kubectl auth whoami"), |ran| ran.code == 0);
    release.configure("a", json!({"isolation": false}));
    until(|| both("netpol"), |all| all.len() == 3);
}
