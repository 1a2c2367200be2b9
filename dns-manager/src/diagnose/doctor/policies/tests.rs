//! Policies as their own manuals write them. Each is judged, mended as the finding says, and judged again.

use dns_gate::Mode;
use serde_json::{Value, json};

use super::{dialect::OTHER_KINDS, *};
use crate::{
    diagnose::{doctor::scope::Site, finding::Severity},
    model::{
        labels::NAMESPACE_NAME,
        pool::{Pool, Seat},
    },
};

const CUT: &str = "error OtherPolicyBlocksDNS";

/// Namespace `shop` is about to join, and holds the namespaced policies.
struct World {
    objects: Vec<Value>,
    site: fn() -> Site,
    trusted_servers: Vec<String>,
    has_companions: bool,
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// `kind` is as findings call it, and `Ordinary` for Kubernetes's own.
fn object(kind: &str, name: &str, spec: &str) -> Value {
    let is_namespaced =
        ["Ordinary", "CiliumNetworkPolicy", "Calico NetworkPolicy", "FQDNNetworkPolicy"].contains(&kind);
    json!({"kind": kind, "metadata": {"name": name, "namespace": is_namespaced.then_some("shop")}, "spec": yaml(spec)})
}

fn world(objects: impl IntoIterator<Item = Value>) -> World {
    let site = || Site::for_test("shop", "shop", "");
    World { objects: objects.into_iter().collect(), site, trusted_servers: Vec::new(), has_companions: true }
}

impl World {
    fn outcome(&self) -> Outcome {
        let of_kind = |kind: &'static str| self.objects.iter().filter(move |object| object["kind"] == kind);
        let tiers = Vec::from_iter(of_kind("Tier").cloned());
        let mut others = Vec::new();
        for kind in &OTHER_KINDS {
            others.extend(of_kind(kind.title).flat_map(|object| kind.read("v", object, &tiers).unwrap()));
        }
        let typed =
            |object: &Value| serde_json::from_value(json!({"metadata": object["metadata"], "spec": object["spec"]}));
        let named = |name: &str| [(NAMESPACE_NAME.to_owned(), name.to_owned())].into();
        let has_cilium = self.objects.iter().any(|object| object["kind"] == "CiliumNetworkPolicy");
        let mut host_dns = HostDns { has_cilium, ..HostDns::default() };
        let ports = "[{name: dns, protocol: UDP, containerPort: 53}, {name: dns-tcp, containerPort: 53}]";
        let pod = json!({
            "metadata": {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}},
            "spec": {"containers": [{"name": "coredns", "ports": yaml(ports)}]},
            "status": {"podIPs": [{"ip": "10.244.1.7"}]},
        });
        host_dns.add_usual(named("kube-system"), &[serde_json::from_value(pod).unwrap()]);
        let evidence = Evidence {
            ordinary: of_kind("Ordinary").map(|object| typed(object).unwrap()).collect(),
            others,
            trusted_servers: self.trusted_servers.clone(),
            home: Home {
                name: "home".into(),
                labels: named("home"),
                port: 5353,
                pod_network: host_dns.neighbourhood(),
            },
            host_dns,
            has_companions: self.has_companions,
        };
        evaluate(evidence, &Scope { sites: [("shop".into(), (self.site)())].into() }, Clients::default())
    }

    fn faults(&self) -> Vec<Finding> {
        self.outcome().findings.into_iter().filter(|finding| finding.severity != Severity::Ok).collect()
    }

    fn summary(&self) -> String {
        let line = |finding: &Finding| format!("{} {}", json!(finding.severity).as_str().unwrap(), finding.cause);
        Vec::from_iter(self.faults().iter().map(line)).join(", ")
    }

    /// Does what the first finding says, and returns the name of the policy that it is about.
    fn mend(&mut self) -> String {
        let finding = self.faults().remove(0);
        let name = finding.objects[0].rsplit([' ', '/']).next().unwrap().to_owned();
        let mut add = finding.add.unwrap();
        if add["kind"] == "NetworkPolicy" {
            add["kind"] = json!("Calico NetworkPolicy");
        }
        if add["kind"].is_string() {
            self.objects.push(add);
        } else {
            let policy = self.objects.iter_mut().find(|object| object["metadata"]["name"] == name).unwrap();
            let present = policy["spec"]["egress"].as_array().cloned().unwrap_or_default();
            policy["spec"]["egress"] = json!([add["egress"].as_array().unwrap().clone(), present].concat());
        }
        name
    }
}

/// Asserts what is found, and that the printed rule leaves nothing to find in either mode.
#[track_caller]
fn assert_found_and_mended(mut world: World, expected: &str) {
    assert_eq!(world.summary(), expected, "{}", json!(world.objects));
    if !expected.is_empty() {
        world.mend();
        assert_eq!(world.summary(), "", "{}", json!(world.objects));
    }
}

const CILIUM_DNS: &str =
    "toEndpoints: [{matchLabels: {'k8s:io.kubernetes.pod.namespace': kube-system, k8s-app: kube-dns}}]";
const CALICO_DNS: &str = "{action: Allow, protocol: UDP, destination: {selector: k8s-app == 'kube-dns', ports: [53]}}";
const ADMIN_DNS: &str = "to: [{namespaces: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]";
const ADMIN_DENY: &str = "{action: Deny, to: [{namespaces: {}}]}";

fn cilium(egress: &str) -> Value {
    object("CiliumNetworkPolicy", "p", &format!("{{endpointSelector: {{}}, egress: [{egress}]}}"))
}

fn ordinary(egress: &str) -> Value {
    object("Ordinary", "o", &format!("{{podSelector: {{}}, policyTypes: [Egress], egress: [{egress}]}}"))
}

fn ordinary_dns() -> Value {
    ordinary("{ports: [{protocol: UDP, port: 53}, {port: 53}]}")
}

#[test]
fn ciliums_policies() {
    let after_a_move = "warning OtherPolicyBlocksDNS";
    let by_label = "{matchLabels: {io.cilium.k8s.namespace.labels.kubernetes.io/metadata.name: kube-system}}";
    for (egress, expected) in [
        (&*format!("{{{CILIUM_DNS}, toPorts: [{{ports: [{{port: '53', protocol: ANY}}]}}]}}"), CUT),
        (&format!("{{toEndpoints: [{by_label}]}}"), CUT),
        ("{toPorts: [{ports: [{port: '53'}]}]}", CUT),
        ("{toServices: [{k8sService: {serviceName: kube-dns, namespace: kube-system}}]}", CUT),
        (&format!("{{{CILIUM_DNS}}}, {{toCIDR: [0.0.0.0/0]}}, {{toEntities: [world]}}, {{toEndpoints: [{{}}]}}"), CUT),
        ("{toPorts: [{ports: [{port: '53'}, {port: '5353'}]}]}", after_a_move),
        ("{toPorts: [{ports: [{port: dns}]}]}", after_a_move),
        ("{toPorts: [{ports: [{port: '53', endPort: 20000}]}]}", after_a_move),
        ("{toEntities: [cluster]}", ""),
        ("{}", ""),
    ] {
        assert_found_and_mended(world([cilium(egress)]), expected);
    }
    let clusterwide = |fields: &str| {
        world([object("CiliumClusterwideNetworkPolicy", "p", &format!("{{{fields}, egress: [{{{CILIUM_DNS}}}]}}"))])
    };
    for (fields, expected) in [
        ("endpointSelector: {}", CUT),
        ("endpointSelector: {matchLabels: {app: nightly}}", CUT),
        ("endpointSelector: {matchLabels: {io.kubernetes.pod.namespace: other}}", ""),
        ("endpointSelector: {matchLabels: {'reserved:health': ''}}", ""),
        ("endpointSelector: {}, enableDefaultDeny: {egress: false}", ""),
        ("nodeSelector: {}", ""),
    ] {
        assert_found_and_mended(clusterwide(fields), expected);
    }
}

#[test]
fn a_companion_makes_up_for_ciliums_policy_but_not_for_its_denial() {
    assert_eq!(world([cilium(&format!("{{{CILIUM_DNS}}}")), ordinary_dns()]).summary(), "");
    let mut denying = object("CiliumNetworkPolicy", "p", "null");
    denying["specs"] =
        yaml("[{endpointSelector: {}, egressDeny: [{toPorts: [{ports: [{port: '1024', endPort: 9999}]}]}]}]");
    let faults = world([denying, ordinary_dns()]).faults();
    assert_eq!(faults[0].objects, ["CiliumNetworkPolicy shop/p (specs[0])"]);
    assert!(faults[0].add.is_none() && faults[0].remedy.as_ref().unwrap().contains("narrow"), "{faults:?}");
}

#[test]
fn ciliums_proxy_is_told_of_the_nameserver_and_no_way_around_its_filter_is_opened() {
    let by_name = |pattern: &str| {
        let dns = format!("toPorts: [{{ports: [{{port: '53'}}], rules: {{dns: [{{matchPattern: '{pattern}'}}]}}}}]");
        cilium(&format!("{{{CILIUM_DNS}, {dns}}}, {{toFQDNs: [{{matchName: example.com}}]}}"))
    };
    assert_eq!(world([by_name("*"), ordinary_dns()]).summary(), "error PolicyLearnsFromHostDNS");
    let until_pinned = "warning PolicyLearnsFromHostDNS";
    for (pattern, left) in
        [("*", until_pinned), ("*.example.com", &format!("warning OtherPolicyBlocksDNS, {until_pinned}"))]
    {
        let mut world = world([by_name(pattern)]);
        assert_eq!(world.summary(), format!("{CUT}, error PolicyLearnsFromHostDNS"));
        world.mend();
        assert_eq!(world.summary(), left);
        world.site = || Site { is_pinned_to_dedicated: true, ..Site::for_test("shop", "shop", "") };
        assert_eq!(world.summary(), "");
        world.site = || {
            let mut site = Site::for_test("shop", "shop", "");
            site.settings.mode = Mode::Pooled;
            Site { seat: Some(Seat { pool: Pool(3), port: 12345 }), ..site }
        };
        assert!(world.summary().contains("error PolicyLearnsFromHostDNS"));
        world.mend();
        assert!(!world.summary().contains("error"), "{}", world.summary());
    }
}

#[test]
fn calicos_policies() {
    let global = |fields: &str| object("GlobalNetworkPolicy", "p", &format!("{{{fields}}}"));
    let of_shop = "namespaceSelector: \"projectcalico.org/name == 'shop'\"";
    let allow = |rule: &str| global(&format!("{of_shop}, egress: [{{action: Log}}, {{action: Allow, {rule}}}]"));
    let deny_at = |order| global(&format!("{of_shop}, order: {order}, egress: [{CALICO_DNS}, {{action: Deny}}]"));
    let namespaced = |egress: &str| object("Calico NetworkPolicy", "p", &format!("{{egress: [{egress}]}}"));
    let in_tier = global(&format!("{of_shop}, tier: security, egress: [{CALICO_DNS}]"));
    for (objects, expected) in [
        (vec![global(&format!("selector: all(), types: [Ingress, Egress], egress: [{CALICO_DNS}]"))], CUT),
        (vec![allow("protocol: 17, destination: {ports: ['50:60']}")], CUT),
        (vec![allow("destination: {services: {name: kube-dns, namespace: kube-system}}")], CUT),
        (vec![allow("destination: {nets: [10.244.1.7/32]}")], CUT),
        (vec![allow("destination: {nets: [10.0.0.0/8]}")], ""),
        (vec![allow("protocol: UDP, destination: {notPorts: [20000]}")], "warning OtherPolicyBlocksDNS"),
        (vec![allow("notProtocol: UDP")], ""),
        (vec![global(&format!("types: [Ingress], egress: [{CALICO_DNS}]"))], ""),
        (vec![namespaced(&CALICO_DNS.replace("selector:", "namespaceSelector: all(), selector:"))], CUT),
        // Without a namespaceSelector the rule keeps to `shop`, so these pods have no DNS to lose.
        (vec![namespaced(CALICO_DNS)], ""),
        (vec![deny_at(100), ordinary_dns()], CUT),
        (vec![deny_at(2000), ordinary_dns()], ""),
        (vec![in_tier.clone(), object("Tier", "security", "{order: 100}"), ordinary_dns()], CUT),
        (vec![in_tier, object("Tier", "security", "{order: 100, defaultAction: Pass}")], ""),
    ] {
        assert_found_and_mended(world(objects), expected);
    }
}

#[test]
fn calico_must_trust_the_nameserver_for_its_domains() {
    let egress = "{egress: [{action: Allow, protocol: UDP}, {action: Allow, destination: {domains: [example.com]}}]}";
    let mut world = world([object("Calico NetworkPolicy", "p", egress)]);
    assert_eq!(world.summary(), "error PolicyLearnsFromHostDNS");
    world.trusted_servers =
        serde_json::from_value(world.faults()[0].add.clone().unwrap()["dnsTrustedServers"].take()).unwrap();
    assert_eq!(world.trusted_servers, ["k8s-service:home/nameserver-a"]);
    assert_eq!(world.summary(), "");
}

#[test]
fn admin_policies() {
    let of_shop = "subject: {namespaces: {matchLabels: {kubernetes.io/metadata.name: shop}}}";
    let policy = |kind, fields: &str, first: &str| {
        object(kind, "p", &format!("{{{of_shop}, {fields} egress: [{{{first}}}, {ADMIN_DENY}]}}"))
    };
    let allow = format!("action: Allow, {ADMIN_DNS}");
    let accept = |ports: &str| format!("action: Accept, to: [{{networks: [0.0.0.0/0]}}], {ports}");
    let protocols = accept("protocols: [{udp: {destinationPort: {number: 53}}}]");
    let ports = accept("ports: [{portRange: {protocol: UDP, start: 1, end: 1023}}]");
    for (objects, expected) in [
        (vec![policy("AdminNetworkPolicy", "priority: 5,", &allow), ordinary_dns()], CUT),
        (vec![policy("AdminNetworkPolicy", "priority: 5,", &format!("action: Pass, {ADMIN_DNS}"))], CUT),
        (vec![policy("AdminNetworkPolicy", "priority: 5,", "action: Pass, to: [{namespaces: {}}]")], ""),
        (vec![policy("BaselineAdminNetworkPolicy", "", &allow)], CUT),
        (vec![policy("BaselineAdminNetworkPolicy", "", &allow), ordinary_dns()], ""),
        (vec![policy("ClusterNetworkPolicy", "tier: Admin, priority: 5,", &protocols), ordinary_dns()], CUT),
        (vec![policy("ClusterNetworkPolicy", "tier: Admin, priority: 5,", &ports)], CUT),
        (vec![policy("ClusterNetworkPolicy", "tier: Baseline, priority: 5,", &protocols), ordinary_dns()], ""),
    ] {
        assert_found_and_mended(world(objects), expected);
    }
    for (first, field) in [(&protocols, "protocols"), (&ports, "ports")] {
        let add = world([policy("ClusterNetworkPolicy", "tier: Admin,", first)]).faults().remove(0).add.unwrap();
        assert!(add["egress"][0]["action"] == "Accept" && add["egress"][0][field].is_array(), "{add}");
    }
}

#[test]
fn the_rule_goes_into_the_policy_that_gives_dns_and_overrules_a_tenants_deny_all() {
    let spec = format!("{{priority: 1, subject: {{namespaces: {{}}}}, egress: [{{action: Allow, {ADMIN_DNS}}}]}}");
    let mut world = world([ordinary(""), object("AdminNetworkPolicy", "dns", &spec)]);
    assert!(world.outcome().overruled.is_empty());
    assert_eq!(world.mend(), "dns");
    assert_eq!(world.summary(), "");
    assert_eq!(Vec::from_iter(world.outcome().overruled), ["shop/o"]);
}

#[test]
fn a_policy_that_outranks_the_nameservers_own_gets_one_before_it() {
    let closed = "priority: 9, subject: {namespaces: {}}, ingress: [{action: Deny, from: [{namespaces: {}}]}]";
    let no_upstream = "order: 10, selector: has(workspacedns.dev/workspace), egress: [{action: Deny}]";
    let no_upstream = format!("{{namespaceSelector: \"projectcalico.org/name == 'home'\", {no_upstream}}}");
    let blocked = "error PolicyBlocksNameserver";
    for (policy, expected) in [
        (object("AdminNetworkPolicy", "p", &format!("{{{closed}}}")), blocked),
        (object("ClusterNetworkPolicy", "p", &format!("{{tier: Admin, {closed}}}")), blocked),
        (object("BaselineAdminNetworkPolicy", "p", &format!("{{{closed}}}")), ""),
        (object("GlobalNetworkPolicy", "p", "{tier: security, order: 10, types: [Ingress]}"), blocked),
        (object("GlobalNetworkPolicy", "p", "{order: 10, ingress: [{action: Deny}]}"), blocked),
        (object("GlobalNetworkPolicy", "p", &no_upstream), blocked),
        (object("GlobalNetworkPolicy", "p", "{types: [Ingress]}"), ""),
    ] {
        assert_found_and_mended(world([policy]), expected);
    }
}

#[test]
fn other_ways_to_allow_by_name_are_named() {
    let names = "{subject: {namespaces: {}}, egress: [{action: Allow, to: [{domainNames: [example.com]}]}]}";
    assert_eq!(world([object("AdminNetworkPolicy", "p", names)]).summary(), "warning PolicyLearnsFromHostDNS");
    assert_eq!(
        world([object("FQDNNetworkPolicy", "p", "{podSelector: {}}")]).summary(),
        "error PolicyLearnsFromHostDNS"
    );
}

#[test]
fn an_ordinary_policy_gets_a_companion_or_else_a_rule() {
    let causes = |world: World| Vec::from_iter(world.outcome().findings.into_iter().map(|found| found.cause));
    assert_eq!(causes(world([ordinary_dns()])), ["CompanionPolicies"]);
    assert_eq!(causes(world([ordinary("")])), ["PodsWithoutDNS"]);
    assert_found_and_mended(World { has_companions: false, ..world([ordinary_dns()]) }, "error PolicyBlocksDNS");
}

#[test]
fn a_members_policy_that_names_only_the_dedicated_port_is_found_before_a_move() {
    let site = || Site { is_served: true, ..Site::for_test("shop", "shop", "") };
    let dedicated = ordinary("{ports: [{protocol: UDP, port: 5353}]}");
    assert_found_and_mended(World { site, ..world([dedicated]) }, "warning PolicyBlocksDNS");
    assert_eq!(World { site, ..world([ordinary_dns()]) }.summary(), "");
}

#[test]
fn under_cilium_no_block_of_addresses_leads_to_a_nameserver() {
    let everywhere = ordinary("{to: [{ipBlock: {cidr: 0.0.0.0/0}}]}");
    assert_found_and_mended(world([cilium(&format!("{{{CILIUM_DNS}}}")), everywhere]), CUT);
}

#[test]
fn a_policy_that_cannot_be_understood_is_an_error_with_its_name() {
    for (title, spec) in [
        ("GlobalNetworkPolicy", "{selector: 'a =='}"),
        ("GlobalNetworkPolicy", "{serviceAccountSelector: has(role)}"),
        (
            "AdminNetworkPolicy",
            "{subject: {namespaces: {}}, egress: [{action: Deny, to: [{namespaces: {sameLabels: [a]}}]}]}",
        ),
        ("AdminNetworkPolicy", "7"),
        ("CiliumClusterwideNetworkPolicy", "{endpointSelector: {}, egress: [{toCIDR: [x]}]}"),
    ] {
        let kind = OTHER_KINDS.iter().find(|kind| kind.title == title).unwrap();
        assert_eq!(kind.read("v", &object(title, "p", spec), &[]).unwrap_err().to_string(), format!("{title} p"));
    }
}
