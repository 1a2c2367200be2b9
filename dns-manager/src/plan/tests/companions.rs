//! Which of the tenants' policies get a companion, and what waits for one.

use k8s_openapi::api::networking::v1::NetworkPolicySpec;

use super::*;
use crate::{
    index::Task,
    model::{
        names::CompanionNames,
        undone::{Interference, Undone},
    },
};

const ON: &str = "--companion-policies";

fn dns_only() -> Value {
    json!([{"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}])
}

fn to_block(cidr: &str, except: &[&str]) -> Value {
    json!([{"to": [{"ipBlock": {"cidr": cidr, "except": except}}]}])
}

impl Trial {
    /// CoreDNS, behind 10.96.0.10, in a pod at 10.244.0.2 that listens on `port`.
    fn host_dns(&mut self, port: u16) -> &mut Self {
        let labels = json!({"k8s-app": "kube-dns", "release": "coredns"});
        let udp = |key: &str| json!({key: port, "port": 53, "protocol": "UDP", "name": "udp-53"});
        let ports = |key: &str| json!([udp(key), {key: port, "port": 53}]);
        let selector = json!({"k8s-app": "kube-dns"});
        let spec = json!({"clusterIPs": ["10.96.0.10"], "selector": selector, "ports": ports("targetPort")});
        self.cluster.service(json!({"metadata": {"namespace": "kube-system", "name": "kube-dns"}, "spec": spec}));
        let pod = json!({
            "metadata": {"namespace": "kube-system", "name": "coredns", "labels": labels},
            "spec": {"containers": [{"ports": ports("containerPort")}]},
            "status": {"podIPs": [{"ip": "10.244.0.2"}]},
        });
        self.system_pods(watch::Change::Put(merged(pod, &json!({}))))
    }

    fn system_pods(&mut self, change: watch::Change<k8s_openapi::api::core::v1::Pod>) -> &mut Self {
        self.cluster.0.apply(Event::SystemPod("kube-system".into(), change));
        self
    }

    fn node_agent(&mut self, app: &str, local_ips: &str) {
        let pod = json!({"hostNetwork": true, "containers": [{"args": ["-localip", local_ips]}]});
        let agent = json!({"metadata": {"name": app, "labels": {"k8s-app": app}}, "spec": {"template": {"spec": pod}}});
        self.cluster.0.apply(Event::NodeAgent(watch::Change::Put(merged(agent, &json!({})))));
    }

    /// A tenant's policy in `h1` for the pods labelled `app: web`, with `changes` to its spec.
    fn policy(&mut self, name: &str, changes: Value) -> &mut Self {
        let policy = json!({
            "metadata": {"namespace": "h1", "name": name, "uid": name, "managedFields": [{"manager": "argocd"}]},
            "spec": {"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Egress"], "egress": dns_only()},
        });
        let policy = merged(policy, &json!({"spec": changes}));
        self.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(policy)));
        self
    }

    fn companions(&mut self) -> Vec<Value> {
        let policies = self.cluster.snapshot("a").policies;
        policies.iter().flat_map(|found| found.companions.values()).filter_map(|found| found.live.parse()).collect()
    }

    /// The protocols that the companions allow.
    fn accompanied(&mut self) -> String {
        self.reconcile();
        let specs =
            self.companions().into_iter().map(|found| merged::<NetworkPolicySpec>(found["spec"].clone(), &json!({})));
        let ports = specs.flat_map(|spec| spec.egress.unwrap()).flat_map(|rule| rule.ports.unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(ports.filter_map(|port| port.protocol))).join(" ")
    }
}

#[test]
fn a_companion_has_its_policys_pods_and_one_rule_and_is_owned_by_that_policy() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy("dns", json!({"egress": [{"ports": [{"protocol": "UDP", "port": 53}]}]})).reconcile();
    let [companion] = &trial.companions()[..] else { panic!("{:?}", trial.companions()) };
    let home = json!({"matchLabels": {labels::NAMESPACE_NAME: "home"}});
    let to = json!([
        {"namespaceSelector": home, "podSelector": {"matchLabels": {"app": "nameserver-a"}}},
        {"ipBlock": {"cidr": "10.96.0.5/32"}},
    ]);
    let rule = json!({"to": to, "ports": [{"protocol": "UDP", "port": 53}, {"protocol": "UDP", "port": 5353}]});
    let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Egress"], "egress": [rule]});
    assert_eq!(companion["spec"], spec);
    let owner = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "name": "dns", "uid": "dns"});
    assert_eq!(companion["metadata"]["ownerReferences"], json!([owner]));
    trial.reconcile();
    assert_eq!((trial.changes.as_str(), trial.faults().as_str()), ("", ""));
    assert_eq!(trial.policy("dns", json!({"egress": []})).accompanied(), "");
}

#[test]
fn a_policy_gets_a_companion_exactly_if_this_clusters_plugin_lets_it_reach_the_hosts_dns() {
    let pods_with =
        |labels: Value| json!([{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": labels}}]}]);
    let udp = |port: Value| json!([{"ports": [{"protocol": "UDP", "port": port}]}]);
    let cache = Some(("node-local-dns", "169.254.20.10"));
    let cache_on_service = Some(("node-local-dns", "10.96.0.10"));
    for (case, port, agent, egress, expected) in [
        ("port 53 anywhere", 53, None, dns_only(), "TCP UDP"),
        ("nothing", 53, None, json!([]), ""),
        ("a label that only the pods have", 53, None, pods_with(json!({"release": "coredns"})), "TCP UDP"),
        ("other pods", 53, None, pods_with(json!({"app": "db"})), ""),
        ("the pods' name for the port", 53, None, udp(json!("udp-53")), "UDP"),
        ("a name that they do not have", 53, None, udp(json!("dns")), ""),
        ("OpenShift's port", 5353, None, udp(json!(5353)), "UDP"),
        ("port 53 on OpenShift", 5353, None, dns_only(), ""),
        ("the pod network", 53, None, to_block("10.244.0.0/16", &[]), "TCP UDP"),
        ("the pod network under Cilium", 53, Some(("cilium", "")), to_block("0.0.0.0/0", &[]), ""),
        ("all but the pod network", 53, None, to_block("0.0.0.0/0", &["10.244.0.0/16"]), ""),
        ("the Service's address", 53, None, to_block("10.96.0.10/32", &[]), ""),
        ("that address under AWS's plugin", 53, Some(("aws-node", "")), to_block("10.96.0.10/32", &[]), "TCP UDP"),
        ("that address at a cache", 53, cache_on_service, to_block("10.96.0.10/32", &[]), "TCP UDP"),
        ("a cache", 53, cache, to_block("169.254.20.10/32", &[]), "TCP UDP"),
        ("a cache that is not there", 53, None, to_block("169.254.20.10/32", &[]), ""),
    ] {
        let mut trial = Trial::ready(ON);
        agent.into_iter().for_each(|(app, addresses)| trial.node_agent(app, addresses));
        assert_eq!(trial.host_dns(port).policy("p", json!({"egress": egress})).accompanied(), expected, "{case}");
    }
}

#[test]
fn a_policy_that_leaves_egress_free_gets_none_and_neither_does_any_while_they_are_turned_off() {
    assert_eq!(Trial::ready(ON).host_dns(53).policy("p", json!({"policyTypes": ["Ingress"]})).accompanied(), "");
    let mut trial = Trial::ready("");
    trial.host_dns(53).reconcile();
    trial.policy("p", json!({})).reconcile();
    assert_eq!(trial.changes, "");
}

#[test]
fn a_companion_outlasts_the_pods_of_the_hosts_dns_and_the_longest_name_fits() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy(&"a.".repeat(127)[..253], json!({"egress": to_block("10.244.0.0/24", &[])}));
    assert_eq!(trial.system_pods(watch::Change::Only([].into())).accompanied(), "TCP UDP");
    let name = trial.companions()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert!(name.len() <= 253 && !name.contains(".-"), "{name}");
}

#[test]
fn the_gate_is_shut_while_a_companion_is_missing_unless_the_tenant_allows_the_nameserver_itself() {
    let mut trial = Trial::ready(ON);
    trial.refused = Some(Kind::NetworkPolicy);
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    assert_eq!((trial.is_gate_open(), trial.faults().as_str()), (false, "Reconciled=WriteRefused"));
    let to_nameservers = json!([{"to": [{"namespaceSelector": {"matchLabels": {labels::NAMESPACE_NAME: "home"}}}]}]);
    trial.policy("by-hand", json!({"podSelector": {"matchLabels": null}, "egress": to_nameservers})).reconcile();
    assert!(trial.is_gate_open());
}

#[test]
fn a_refused_companion_shuts_no_gate_where_another_rule_leads_to_the_nameserver() {
    for (case, policies) in [
        ("every address", vec![to_block("0.0.0.0/0", &[])]),
        ("a second policy for the same pods", vec![dns_only(), json!([{"to": [{"namespaceSelector": {}}]}])]),
    ] {
        let mut trial = Trial::ready(ON);
        trial.refused = Some(Kind::NetworkPolicy);
        for (number, egress) in policies.iter().enumerate() {
            trial.host_dns(53).policy(&format!("p{number}"), json!({"egress": egress})).reconcile();
        }
        assert!(trial.is_gate_open(), "{case}");
    }
    let mut isolated = Trial::ready("--companion-policies --isolation=opt-out --pod-cidr=10.244.0.0/16");
    isolated.host_dns(53).reconcile();
    isolated.refused = Some(Kind::NetworkPolicy);
    isolated.policy("dns", json!({})).reconcile();
    assert!(isolated.is_gate_open());
}

#[test]
fn a_companion_outlasts_the_service_of_the_hosts_dns() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy("dns", json!({"egress": [{"to": [{"namespaceSelector": {}}]}]})).reconcile();
    let service = merged(json!({"metadata": {"namespace": "kube-system", "name": "kube-dns"}}), &json!({}));
    trial.cluster.0.apply(Event::Service(watch::Change::Gone(service)));
    assert_eq!(trial.accompanied(), "TCP UDP");
}

#[test]
fn a_forged_companion_in_another_tenants_namespace_is_none_of_this_workspaces_business() {
    let mut trial = Trial::ready(ON);
    trial.cluster.namespace("h9", "b", "shop", json!({}));
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    let name = CompanionNames::new("home", &WorkspaceId::of("a"), "h9").of("x");
    let forged = merged(trial.companions().remove(0), &json!({"metadata": {"namespace": "h9", "name": name}}));
    let work = trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(forged)));
    assert!(!work.urgent.iter().chain(&work.bulk).any(|task| *task == Task::Workspace(WorkspaceId::of("a"))));
    trial.reconcile();
    assert_eq!(trial.changes, "");
}

#[test]
fn a_policy_that_has_kept_the_labels_of_a_companion_gets_one_too() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    let edits = json!({"metadata": {"name": "copy"}, "spec": {"egress": dns_only()}});
    let copy = merged(trial.companions().remove(0), &edits);
    trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(copy)));
    trial.reconcile();
    assert_eq!(trial.companions().len(), 2);
}

#[test]
fn a_move_waits_for_the_companions_without_keeping_its_turn() {
    let mut trial = Trial::dedicated(ON);
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    let stale = trial.companions().remove(0);
    trial.set_mode("Pooled");
    trial.seat();
    trial.hear_pool();
    trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(merged(stale, &json!({})))));
    trial.refused = Some(Kind::NetworkPolicy);
    trial.wait(60).reconcile();
    trial.reconcile();
    assert_eq!((trial.leads_to(), trial.has_turn(), trial.is_gate_open()), (json!("nameserver-a"), false, true));
    assert_eq!(trial.faults(), "Reconciled=WriteRefused UpToDate=Stalled");

    trial.refused = None;
    trial.reconcile();
    trial.wait(60).reconcile();
    assert_eq!(trial.leads_to(), "pool-0");
    let port = json!({"protocol": "UDP", "port": trial.port()});
    assert!(trial.companions()[0]["spec"]["egress"][0]["ports"].as_array().unwrap().contains(&port));
}

#[test]
fn a_namespace_that_has_left_keeps_its_companions_until_its_last_pod_has_gone() {
    let mut trial = Trial::ready(ON);
    trial.cluster.namespace("h2", "a", "data", json!({}));
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    trial.leave();
    trial.in_use = true;
    assert_eq!(trial.accompanied(), "TCP UDP");
    assert!(matches!(trial.reconcile().next, Next::After(..)));
    trial.in_use = false;
    assert_eq!(trial.accompanied(), "");
}

#[test]
fn companions_are_no_other_policies_but_a_tenants_copy_of_one_is() {
    let mut trial = Trial::ready("--companion-policies --isolation=opt-out --pod-cidr=10.244.0.0/16");
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    assert_eq!(trial.cluster.snapshot("a").namespaces.members[0].other_policies, ["dns"]);
    let copy = merged(trial.companions().remove(0), &json!({"metadata": {"name": "copy"}}));
    trial.cluster.0.apply(Event::Owned(Kind::NetworkPolicy, watch::Change::Put(copy)));
    trial.reconcile();
    assert_eq!(trial.changes, "");
    assert_eq!(trial.cluster.snapshot("a").namespaces.members[0].other_policies, ["copy", "dns"]);
}

#[test]
fn a_tool_that_keeps_undoing_a_companion_is_named() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy("dns", json!({})).reconcile();
    let name = trial.companions()[0]["metadata"]["name"].as_str().unwrap().to_owned();
    for (by, tool) in [(Interference::Changed(Some("flux".into())), "flux"), (Interference::Deleted, "argocd")] {
        let until = trial.now + Duration::from_secs(60);
        trial.memory.undone = vec![Undone { companion: ("h1".into(), name.clone()), by, until }];
        assert_eq!(trial.reconcile().next, Next::After(Duration::from_secs(60), Priority::Bulk));
        let condition = trial.condition("Reconciled");
        assert!(condition.message.contains(tool) && condition.message.contains(&name), "{condition:?}");
    }
}

#[test]
fn a_rule_to_the_nameserver_counts_for_its_own_pods_and_two_that_overlap_count_as_one() {
    let to_nameservers = json!([{"to": [{"namespaceSelector": {"matchLabels": {labels::NAMESPACE_NAME: "home"}}}]}]);
    let mut trial = Trial::ready(ON);
    trial.refused = Some(Kind::NetworkPolicy);
    trial.host_dns(53).policy("dns", json!({}));
    let mut is_open_with = |name: &str, labels: Value| {
        trial.policy(name, json!({"podSelector": {"matchLabels": labels}, "egress": to_nameservers})).reconcile();
        trial.is_gate_open()
    };
    assert!(!is_open_with("for-other-pods", json!({"app": "db"})));
    assert!(is_open_with("for-these-pods", json!({"app": "web"})));
    assert!(is_open_with("for-all-pods", Value::Null));
}

#[test]
fn no_companion_is_written_over_a_strangers_policy_or_into_a_namespace_that_is_being_deleted() {
    let mut trial = Trial::ready(ON);
    let name = CompanionNames::new("home", &WorkspaceId::of("a"), "h1").of("dns");
    trial.host_dns(53).policy("dns", json!({})).policy(&name, json!({"egress": []})).reconcile();
    assert_eq!(trial.companions()[0]["spec"]["egress"], json!([]));
    assert!(trial.condition("Reconciled").message.contains(&name));

    let mut trial = Trial::ready(ON);
    trial.cluster.namespace("h1", "a", "shop", json!({"deletionTimestamp": "2026-01-02T00:00:00Z"}));
    assert_eq!(trial.host_dns(53).policy("dns", json!({})).accompanied(), "");
}

#[test]
fn a_companion_is_behind_until_its_write_was_tried_and_no_pod_is_cut_off_from_a_back_end_that_does_not_exist() {
    let mut trial = Trial::ready(ON);
    trial.host_dns(53).policy("dns", json!({}));
    assert!(inputs::companions(&trial.cluster.snapshot("a")).has_writes_to_try(None));
    trial.reconcile();
    assert!(!inputs::companions(&trial.cluster.snapshot("a")).has_writes_to_try(None));

    let mut pooled = Trial::new("--companion-policies --mode=Pooled");
    pooled.host_dns(53).policy("dns", json!({})).reconcile();
    assert!(inputs::companions(&pooled.cluster.snapshot("a")).cut_off(dns_gate::Mode::Dedicated).is_empty());
}
