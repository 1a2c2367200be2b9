//! The adoption guide, run as it is written on namespaces that have workloads and default-deny policies.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use workspace_dns_tests::*;

use super::dns_in_pod::DnsInPod;

const TEAMS: [&str; 4] = ["red", "green", "blue", "grey"];
const NAMESPACES: [&str; 3] = ["shop", "data", "jobs"];

/// The specs of one namespace's policies.
struct Policies {
    specs: Vec<Value>,
    /// Whether they give no DNS to the pods labelled `app: dark`.
    has_dark_pod: bool,
}

/// Twelve ways to limit egress, each of which lets the pods labelled `app: client` reach the host's DNS.
fn varied_policies() -> [Policies; 12] {
    let egress = |pods: &Value, rules: Value| json!({"podSelector": pods, "policyTypes": ["Egress"], "egress": rules});
    let all = json!({});
    let clients = json!({"matchLabels": {"app": "client"}});
    let not_dark = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["dark"]}]});
    let deny = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    let udp = json!([{"protocol": "UDP", "port": 53}]);
    let both = json!([{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]);
    let kube_system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let core_dns = json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}]);
    let to_block = |cidr: &str, except: &[&str]| json!([{"ipBlock": {"cidr": cidr, "except": except}}]);
    let outside = json!([{"to": to_block("0.0.0.0/0", &["10.244.0.0/16", "10.96.0.0/12"]), "ports": udp}]);
    let for_all = |rule: Value| Policies { specs: vec![egress(&all, json!([rule]))], has_dark_pod: false };
    let with_dark_pod = |specs: Vec<Value>| Policies { specs, has_dark_pod: true };
    [
        Policies { specs: Vec::new(), has_dark_pod: false },
        Policies { specs: vec![json!({"podSelector": {}, "policyTypes": ["Ingress"]})], has_dark_pod: false },
        for_all(json!({"ports": both})),
        for_all(json!({"to": [{"namespaceSelector": kube_system}], "ports": udp})),
        for_all(json!({"to": [{"namespaceSelector": kube_system}]})),
        for_all(json!({"to": core_dns, "ports": both})),
        for_all(json!({"ports": [{"protocol": "UDP", "port": 1, "endPort": 1024}]})),
        for_all(json!({"to": to_block("0.0.0.0/0", &[]), "ports": udp})),
        for_all(json!({"to": to_block("10.244.0.0/16", &[]), "ports": both})),
        with_dark_pod(vec![deny.clone(), egress(&clients, json!([{"to": core_dns, "ports": udp}]))]),
        with_dark_pod(vec![deny, egress(&not_dark, json!([{"ports": both}]))]),
        with_dark_pod(vec![egress(&all, outside), egress(&clients, json!([{"ports": udp}]))]),
    ]
}

/// A namespace as it runs before anything is installed.
fn running_namespace(name: &str, policies: &Policies) -> Vec<Value> {
    let probe = format!("exec prober web.{name}.svc.cluster.local. 5");
    let mut objects = vec![
        object("Namespace", "", name, json!({"metadata": {"labels": {"dns": "workspace"}}})),
        object("ServiceAccount", name, "default", json!({})),
        service(name, "web"),
    ];
    for (number, spec) in policies.specs.iter().enumerate() {
        objects.push(object("NetworkPolicy", name, &format!("policy-{number}"), json!({"spec": spec})));
    }
    let kind = if name.ends_with("data") { "StatefulSet" } else { "Deployment" };
    objects.push(workload(kind, name, "client", pod_spec(&probe)));
    if policies.has_dark_pod {
        // The network plugin lets a pod send anything until it has learnt of that pod.
        let await_plugin = "while nc -w 1 $KUBERNETES_SERVICE_HOST 443 -e true; do sleep 0.2; done";
        objects.push(workload("Deployment", name, "dark", pod_spec(&format!("{await_plugin}; {probe}"))));
    }
    objects
}

/// The whole log of every prober that runs until `is_over`, by the pod's label `app`.
fn follow_logs(is_over: &AtomicBool) -> Vec<(String, String)> {
    let mut followers = BTreeMap::new();
    while !is_over.load(Ordering::Relaxed) {
        for pod in host().items("pods -A -l app").iter().filter(|pod| pod["status"]["phase"] == "Running") {
            let app = text(&pod["metadata"]["labels"]["app"]);
            if ["client", "dark"].contains(&app.as_str())
                && TEAMS.iter().any(|team| namespace_of(pod).starts_with(team))
            {
                let follow = format!("kubectl -n {} logs --follow {}", namespace_of(pod), name_of(pod));
                let follower = || thread::spawn(move || (app, sh(&follow).out));
                followers.entry(text(&pod["metadata"]["uid"])).or_insert_with(follower);
            }
        }
        thread::sleep(Duration::from_secs(1));
    }
    followers.into_values().map(|follower| follower.join().unwrap()).collect()
}

fn pools() -> Vec<String> {
    within("workspace-dns").items("wsdns").iter().map(|found| text(&found["status"]["pool"])).collect()
}

fn run_the_guide(namespaces: &[String]) {
    let tag = setting("IMAGE_TAG");
    let run_block = |block: &String| {
        let block =
            block.replace("registry.example", "localhost").replace("image.tag=0.1.0", &format!("image.tag={tag}"));
        println!("{}", run(["bash", "-eu"], &format!("PATH={}:$PATH\n{block}", setting("PROGRAMS"))).ok());
    };
    let served_pods = || {
        let pods = namespaces.iter().flat_map(|namespace| within(namespace).items("pods"));
        pods.filter(|pod| pod["spec"]["dnsPolicy"] == "None" && pod["status"]["phase"] == "Running").count()
    };
    let [check, install, restart, to_pools, to_own_pods, back_out, uninstall] = &tested_blocks("adopting.md")[..]
    else {
        panic!("the guide has other steps than this test knows");
    };
    [check, install, restart].into_iter().for_each(run_block);
    assert_eq!(served_pods(), 15);
    run_block(to_pools);
    assert_eq!(pools(), ["pool-0"; 4]);
    run_block(to_own_pods);
    assert_eq!(pools(), [""; 4]);
    run_block(back_out);
    assert_eq!(served_pods(), 0);
    run_block(uninstall);
    for namespace in namespaces {
        assert_eq!(within(namespace).items("networkpolicies -l workspacedns.dev/companion-of").len(), 0);
    }
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn twelve_namespaces_join_move_to_a_pool_and_back_and_leave_and_each_pod_keeps_the_dns_that_it_had() {
    install_crd();
    let _host_dns = DnsInPod::start();
    let namespaces = Vec::from_iter(TEAMS.iter().flat_map(|team| NAMESPACES.map(|name| format!("{team}-{name}"))));
    for (namespace, policies) in namespaces.iter().zip(varied_policies()) {
        host().apply(json!(running_namespace(namespace, &policies)));
    }
    for namespace in &namespaces {
        within(namespace).ok("rollout status deployments,statefulsets --timeout=150s");
    }

    let is_over = AtomicBool::new(false);
    let logs = thread::scope(|scope| {
        let logs = scope.spawn(|| follow_logs(&is_over));
        let guide = scope.spawn(|| run_the_guide(&namespaces)).join();
        is_over.store(true, Ordering::Relaxed);
        // A log ends with its pod. The pods go first, since they look up their namespace's Service.
        for namespace in &namespaces {
            within(namespace).ok("delete deployments,statefulsets --all");
        }
        let logs = logs.join().unwrap();
        host().ok(&format!("delete namespaces {} --wait=false", namespaces.join(" ")));
        super::manual::uninstall();
        guide.map(|()| logs).unwrap()
    });

    let of = |app: &str| Vec::from_iter(logs.iter().filter(|log| log.0 == app).map(|log| Lookups::in_log(&log.1)));
    let [clients, dark] = ["client", "dark"].map(of);
    // Each workload has had three pods: before, during and after.
    assert_eq!([clients.len(), dark.len()], [36, 9]);
    assert!(clients.iter().all(|lookups| lookups.answered > 0));
    assert_eq!(dark.iter().map(|lookups| lookups.answered + lookups.cuts.len() as u64).sum::<u64>(), 0);
    let lookups: Lookups = clients.into_iter().sum();
    println!("adoption, two moves and backing out lost {lookups}");
    lookups.assert_none_lost();
}
