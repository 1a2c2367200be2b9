//! Workspaces under the source `vcluster`.

use dns_gate::condition::{MAPPING_COMPLETE, READY, SWITCHED};

use super::*;
use crate::fixture::{copied_pod, copy};

impl Trial {
    fn with_vcluster() -> Self {
        let mut trial = Self { cluster: Cluster::with_vcluster(), ..Self::new("--source=vcluster --zone=z") };
        let webhook = json!({"metadata": {"name": "workspace-dns-home"}});
        let webhook = watch::Change::Put(serde_json::from_value(webhook).unwrap());
        trial.cluster.0.apply(Event::Owned(Kind::MutatingWebhookConfiguration, webhook));
        trial.reconcile();
        trial
    }

    fn reason_of(&mut self, kind: &str) -> String {
        self.reconcile();
        let resource = self.cluster.0.resource(&WorkspaceId::of("a")).unwrap();
        resource.condition(kind).unwrap().reason.clone()
    }
}

#[test]
fn the_mapping_has_the_tenants_services_its_api_server_and_its_namespaces_and_nothing_else_of_the_host() {
    let mut trial = Trial::with_vcluster();
    trial.cluster.service(json!({"metadata": copy("shop", "web", &json!({}))}));
    trial.cluster.claim("h1", "t1-etcd", "etcd", "shop");
    for namespace in ["shop", "jobs"] {
        trial.cluster.any_pod(copied_pod(namespace, "p", None));
    }
    assert_eq!(trial.reason_of(MAPPING_COMPLETE), "Complete");
    let expected = json!({
        "kube-dns.kube-system": "nameserver-a.home",
        "kubernetes.default": "t1.h1",
        "no-service.jobs": "no-service.home",
        "web.shop": "web-x-shop-x-t1.h1",
    });
    assert_eq!(trial.object(Kind::ConfigMap)["data"], expected);
    assert_eq!(trial.cluster.snapshot("a").settings.server.hidden_namespaces, ["h1".to_owned()].into());
}

#[test]
fn a_namespace_without_a_vcluster_or_with_a_second_one_is_named_and_its_gate_stays_shut() {
    let mut trial = Trial::with_vcluster();
    let older = json!({"creationTimestamp": "2025-01-01T00:00:00Z"});
    trial.cluster.namespace("h0", "a", "shop", older.clone());
    assert_eq!(trial.reason_of(MAPPING_COMPLETE), "NoVcluster");
    trial.cluster.install_vcluster("h0", older);
    trial.cluster.service(json!({"metadata": copy("shop", "web", &json!({"namespace": "h0"}))}));
    assert_eq!(trial.reason_of(MAPPING_COMPLETE), "NameConflict");
    assert!(!trial.object(Kind::ConfigMap)["data"].to_string().contains("h0"));
    assert_eq!(trial.object(Kind::WorkspaceDNS)["status"]["namespaces"], json!({"h1": "h1"}));
}

#[test]
fn a_tenant_keeps_its_names_while_its_control_planes_service_is_missing() {
    let mut trial = Trial::with_vcluster();
    trial.cluster.service(json!({"metadata": copy("shop", "web", &json!({}))}));
    trial.reconcile();
    trial.cluster.service(json!({"metadata": {"namespace": "h1", "name": "t1"}}));
    assert_eq!(trial.reason_of(READY), "NoVcluster");
    let entries = trial.object(Kind::ConfigMap)["data"].take();
    assert_eq!([&entries["web.shop"], &entries["kubernetes.default"]], [&json!("web-x-shop-x-t1.h1"), &Value::Null]);
}

#[test]
fn the_condition_names_each_stage_of_a_move_and_of_the_way_back() {
    let mut trial = Trial::with_vcluster();
    let mut peer = copied_pod("data", "db-0", Some("db"));
    assert_eq!(trial.reason_of(SWITCHED), "Replaced");
    trial.cluster.run_coredns(true);
    trial.cluster.any_pod(peer.clone());
    assert_eq!(trial.reason_of(SWITCHED), "PodsLackSubdomain");

    peer["spec"]["subdomain"] = json!("db-x-data-x-t1");
    trial.cluster.any_pod(merged(peer.clone(), &json!({"spec": {"dnsConfig": {"searches": ["data.svc.y", "svc.y"]}}})));
    assert_eq!(trial.reason_of(SWITCHED), "ZoneDiffers");
    trial.cluster.any_pod(peer.clone());
    assert_eq!(trial.reason_of(SWITCHED), "PodsOnCoreDNS");
    trial.cluster.any_pod(merged(peer.clone(), &json!({"spec": {"dnsConfig": {"nameservers": ["10.96.0.5"]}}})));
    assert_eq!(trial.reason_of(SWITCHED), "CoreDNSUnused");

    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"vclusterDNS": "Keep"}}));
    trial.cluster.run_coredns(false);
    assert_eq!(trial.reason_of(SWITCHED), "CoreDNSNotReady");
    trial.cluster.run_coredns(true);
    assert_eq!(trial.reason_of(SWITCHED), "PodsOnNameserver");
    trial.cluster.any_pod(peer);
    assert_eq!(trial.reason_of(SWITCHED), "Kept");
}
