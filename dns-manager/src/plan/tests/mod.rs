//! Whole plans, from plain objects and a given time.

mod callers;
mod companions;
mod endings;
mod isolation;
mod live_settings;
mod moves;
mod outside;
mod pools;
mod previews;
mod rendered;
mod status;
mod stored;
mod vcluster;

use daemon::watch;
use dns_gate::WorkspaceId;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixture::{Cluster, merged},
    index::Event,
    model::{
        census::Census,
        labels,
        memory::{Attempts, Memory},
        object::Kind,
        problem::Reason,
        rollout::Rollout,
    },
};

/// Workspace `a` and its leader. Changes go straight into the index.
struct Trial {
    cluster: Cluster,
    memory: Memory,
    reports: std::sync::Arc<crate::model::report::Reports>,
    now: Timestamp,
    /// The kind whose writes the API server refuses.
    refused: Option<Kind>,
    in_use: bool,
    census: Census,
    /// What the last reconcile changed, with a `|` after each plan.
    changes: String,
}

impl Trial {
    fn new(flags: &str) -> Self {
        let mut cluster = Cluster::new(flags);
        cluster.namespace("h1", "a", "shop", json!({}));
        // Its event has the index look at the host's networks.
        cluster.service(json!({"metadata": {"namespace": "default", "name": "kubernetes"}}));
        let mut memory = Memory::default();
        let revision = rollout::revision(&cluster.snapshot("a").installation.flags.nameserver);
        memory.rollout =
            Rollout::new(revision, 1, [].into()).state(&cluster.snapshot("a").nameserver.dedicated.owner, &[].into());
        memory.undeclared_since = Some(Timestamp::UNIX_EPOCH);
        Self {
            cluster,
            memory,
            reports: Default::default(),
            now: Timestamp::UNIX_EPOCH + Duration::from_secs(1),
            refused: None,
            in_use: false,
            census: Census::default(),
            changes: String::new(),
        }
    }

    fn ready(flags: &str) -> Self {
        let mut trial = Self::new(flags);
        trial.reconcile();
        trial.serve();
        trial.reconcile();
        trial.wait(2).reconcile();
        trial
    }

    /// Returns the last plan, whose status is stored.
    fn reconcile(&mut self) -> Plan {
        self.memory.attempts = Attempts::default();
        self.changes = String::new();
        loop {
            let snapshot = self.cluster.0.snapshot(&WorkspaceId::of("a"), self.memory.clone(), self.reports.clone());
            self.cluster.0.note_dependencies(&snapshot);
            let plan = plan(&snapshot, self.now);
            self.memory.rollout.place = plan.place.clone();
            self.memory.serving_since = plan.serving_since;
            if plan.changes.is_empty() {
                if let Some(status) = &plan.status {
                    // A merge alone would keep the namespaces that the new status lacks.
                    self.edit(Kind::WorkspaceDNS, json!({"status": {"namespaces": null}}));
                    self.edit(Kind::WorkspaceDNS, json!({"status": status}));
                }
                return plan;
            }
            plan.changes.iter().for_each(|change| self.make(change));
            self.changes += "|";
        }
    }

    fn make(&mut self, change: &Change) {
        let (kind, key, event) = match change {
            Change::Write(kind, write) => {
                let mut object = write.object().clone();
                object.metadata.generation = Some(1);
                if *kind == Kind::Service {
                    let address =
                        json!({"clusterIP": "10.96.0.5", "clusterIPs": ["10.96.0.5"], "ipFamilies": ["IPv4"]});
                    json_patch::merge(&mut object.data["spec"], &address);
                }
                self.changes += &format!("+{kind:?}");
                (*kind, watch::key(&object), watch::Change::Put(object))
            }
            Change::Delete(kind, live) => {
                self.changes += &format!("-{kind:?}");
                (*kind, live.key(), watch::Change::Gone(live.parse().unwrap()))
            }
            Change::CountPods(_) => {
                self.memory.attempts.census = Some(self.census.clone());
                return;
            }
            Change::FindClients { namespaces, .. } => {
                let with_clients = if self.in_use { namespaces.as_slice() } else { &[] };
                self.memory.attempts.with_clients = Some(with_clients.iter().cloned().collect());
                return;
            }
            Change::CheckUse(_) => {
                self.changes += "?";
                self.memory.attempts.in_use = Some(self.in_use);
                return;
            }
        };
        let refusal = (self.refused == Some(kind)).then(|| Problem::new(Reason::WriteRefused, "no", None));
        if refusal.is_none() {
            self.cluster.0.apply(Event::Owned(kind, event));
        }
        self.memory.attempts.record(kind, key, refusal);
    }

    fn object(&self, kind: Kind) -> Value {
        let name = if kind == Kind::WorkspaceDNS { "a" } else { "nameserver-a" };
        self.cluster.0.owned(kind, "home", name).and_then(|object| object.live.parse()).unwrap_or_default()
    }

    fn edit(&mut self, kind: Kind, patch: Value) {
        self.cluster.0.apply(Event::Owned(kind, watch::Change::Put(merged(self.object(kind), &patch))));
    }

    /// As the controllers would once a pod is ready.
    fn serve(&mut self) {
        let metadata = json!({"namespace": "home", "name": "s", "labels": {labels::SERVICE_NAME: "nameserver-a"}});
        let slice = json!({"metadata": metadata, "endpoints": [{"addresses": ["10.244.0.1"]}]});
        self.cluster.0.apply(Event::NameserverSlice(watch::Change::Put(merged(slice, &json!({})))));
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        self.edit(Kind::Deployment, json!({"status": status}));
    }

    fn pod(&mut self, container_status: Value) {
        let metadata = json!({"namespace": "home", "name": "p", "labels": {"app": "nameserver-a"}});
        let pod =
            json!({"metadata": metadata, "status": {"phase": "Running", "containerStatuses": [container_status]}});
        self.cluster.0.apply(Event::Pod(watch::Change::Put(merged(pod, &json!({})))));
    }

    /// As if an older manager had written the Deployment.
    fn outdate(&mut self) {
        self.edit(Kind::Deployment, json!({"metadata": {"annotations": {labels::REVISION: "old"}}}));
    }

    fn delete(&mut self, kind: Kind) {
        let meta = self.cluster.0.owned(kind, "home", "nameserver-a").unwrap().live.meta.clone();
        self.cluster.0.deleted(kind, &meta);
    }

    fn leave(&mut self) {
        self.cluster.namespace("h1", "a", "shop", json!({"labels": null}));
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    /// The conditions that are not true.
    fn faults(&self) -> String {
        let resource = self.cluster.0.resource(&WorkspaceId::of("a")).unwrap();
        let faults =
            resource.status.iter().flat_map(|status| &status.conditions).filter(|found| found.status != "True");
        Vec::from_iter(faults.map(|found| format!("{}={}", found.type_, found.reason))).join(" ")
    }

    fn condition(&self, kind: &str) -> k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition {
        self.cluster.0.resource(&WorkspaceId::of("a")).unwrap().condition(kind).unwrap().clone()
    }

    fn is_gate_open(&self) -> bool {
        self.cluster.0.resource(&WorkspaceId::of("a")).unwrap().gate("h1").is_ok()
    }
}

#[test]
fn a_new_workspace_gets_its_resource_then_its_service_then_the_rest_and_then_nothing() {
    let mut trial = Trial::new("");
    assert_eq!(trial.reconcile().next, Next::Idle);
    assert_eq!(
        trial.changes,
        "+WorkspaceDNS|+Service|+ConfigMap+NetworkPolicy+ServiceAccount+Role+RoleBinding+Deployment|"
    );
    assert_eq!(trial.object(Kind::ConfigMap)["metadata"]["annotations"][dns_record::keys::ADDRESSES], "10.96.0.5");
    assert_eq!(trial.faults(), "Ready=Starting");
    let at_rest = trial.wait(3600).reconcile();
    assert!(trial.changes.is_empty() && at_rest.status.is_none() && at_rest.announcements.is_empty(), "{at_rest:?}");
}

#[test]
fn a_new_workspaces_owner_has_a_moment_to_declare_its_resource_and_helm_may_take_ours_over() {
    let mut trial = Trial::new("");
    trial.memory.undeclared_since = None;
    assert_eq!(trial.reconcile().next, Next::After(Duration::from_millis(500), Priority::Urgent));
    let release = json!({labels::HELM_ANNOTATIONS[0]: "app", labels::HELM_ANNOTATIONS[1]: "apps"});
    let by_helm_4 = json!([{"manager": "helm", "operation": "Apply"}]);
    trial.cluster.namespace("h1", "a", "shop", json!({"annotations": release, "managedFields": by_helm_4}));
    trial.memory.undeclared_since = Some(trial.now);
    assert_eq!(trial.wait(1).reconcile().next, Next::After(Duration::from_secs(4), Priority::Urgent));
    assert_eq!(trial.changes, "+Service|");
    trial.wait(4).reconcile();
    assert_eq!(trial.object(Kind::WorkspaceDNS)["metadata"]["annotations"][labels::HELM_ANNOTATIONS[0]], "app");
}

#[test]
fn a_webhook_that_is_missing_or_bypassed_and_a_pod_that_missed_it_each_show() {
    let mut trial = Trial::ready("--admission");
    assert_eq!(trial.faults(), "PodsServed=WebhookMissing");
    let mut register = |selector: Value, faults: &str| {
        let webhooks =
            json!({"metadata": {"name": "workspace-dns-home"}, "webhooks": [{"namespaceSelector": selector}]});
        let registered = watch::Change::Put(merged(webhooks, &json!({})));
        trial.cluster.0.apply(Event::Owned(Kind::MutatingWebhookConfiguration, registered));
        trial.reconcile();
        assert_eq!(trial.faults(), faults);
    };
    register(json!({"matchLabels": {"other": "writer"}}), "PodsServed=WebhookBypassed");
    register(json!({}), "");
    let pod = merged(json!({"metadata": {"namespace": "h1", "name": "early"}, "spec": {}}), &json!({}));
    assert_eq!(trial.cluster.0.apply(Event::AnyPod(watch::Change::Put(pod))).bulk.len(), 1);
    trial.reconcile();
    assert_eq!(trial.faults(), "PodsServed=PodsUnserved");
    assert!(trial.condition("PodsServed").message.contains("such as early do not"));
    assert_eq!(trial.cluster.0.apply(Event::MayAdmit(false)).bulk.len(), 1);
    trial.reconcile();
    assert_eq!(trial.faults(), "PodsServed=WebhookMissing");
}

#[test]
fn a_pod_whose_namespace_is_renamed_under_it_shows_until_it_has_gone() {
    let mut trial = Trial::ready("--admission");
    let webhooks = merged(json!({"metadata": {"name": "workspace-dns-home"}}), &json!({}));
    trial.cluster.0.apply(Event::Owned(Kind::MutatingWebhookConfiguration, watch::Change::Put(webhooks)));
    let metadata = json!({"namespace": "h1", "name": "early", "annotations": {labels::NAMESERVER: "10.96.0.5"}});
    let config = json!({"nameservers": ["10.96.0.5"], "searches": ["shop.svc.z", "svc.z", "z"]});
    let pod = || merged(json!({"metadata": metadata, "spec": {"dnsPolicy": "None", "dnsConfig": config}}), &json!({}));
    assert_eq!(trial.cluster.0.apply(Event::AnyPod(watch::Change::Put(pod()))).bulk.len(), 0);
    trial.cluster.namespace("h1", "a", "store", json!({}));
    trial.reconcile();
    assert_eq!(trial.faults(), "PodsServed=PodWithStaleSearchPath");
    assert_eq!(trial.cluster.0.apply(Event::AnyPod(watch::Change::Gone(pod()))).bulk.len(), 1);
    trial.reconcile();
    assert_eq!(trial.faults(), "");
}

#[test]
fn the_gate_opens_only_after_kube_proxy_has_had_its_time() {
    let mut trial = Trial::new("");
    trial.reconcile();
    trial.wait(10).serve();
    assert_eq!(trial.reconcile().next, Next::After(Duration::from_millis(1500), Priority::Begun));
    assert_eq!(trial.wait(1).reconcile().next, Next::After(Duration::from_millis(500), Priority::Begun));
    assert!(!trial.is_gate_open());
    let opened = trial.wait(1).reconcile();
    assert!(trial.is_gate_open() && opened.next == Next::Idle);
    assert!(matches!(opened.announcements[..], [Announcement::TurnedReady(_, waited)] if waited.as_secs() == 12));
}

#[test]
fn what_befalls_a_ready_workspace_gives_these_changes_and_conditions() {
    type Befall = fn(&mut Trial);
    fn spec(trial: &mut Trial, spec: Value) {
        trial.edit(Kind::WorkspaceDNS, json!({"spec": spec}));
    }
    let cases: [(&str, Befall, &str, &str); 13] = [
        ("nothing", |_| {}, "", ""),
        ("a namespace joins", |trial| _ = trial.cluster.namespace("h2", "a", "data", json!({})), "+ConfigMap|", ""),
        ("an edit", |trial| trial.edit(Kind::Role, json!({"rules": []})), "+Role|", ""),
        ("more replicas", |trial| spec(trial, json!({"replicas": 2})), "+Deployment+PodDisruptionBudget|", ""),
        (
            "a rival for a name",
            |trial| _ = trial.cluster.namespace("h2", "a", "shop", json!({})),
            "+ConfigMap|",
            "MappingComplete=NameConflict",
        ),
        (
            "a stub zone inside the cluster's",
            |trial| spec(trial, json!({"stubZones": {"x.cluster.local": ["::1"]}, "clients": "Checked"})),
            "",
            "Reconciled=InvalidSetting",
        ),
        (
            "an unreadable spec",
            |trial| spec(trial, json!({"unmapped": "Later", "replicas": 2})),
            "",
            "Ready=InvalidSetting Reconciled=InvalidSetting",
        ),
        ("isolation without rights", |trial| spec(trial, json!({"isolation": true})), "", "Isolated=NotEnabled"),
        (
            "a stranger's Role",
            |trial| trial.edit(Kind::Role, json!({"metadata": {"uid": "other", "annotations": null}, "rules": []})),
            "",
            "Reconciled=NameTaken",
        ),
        (
            "a refused repair",
            |trial| {
                trial.refused = Some(Kind::Role);
                trial.edit(Kind::Role, json!({"rules": []}));
            },
            "+Role|",
            "Reconciled=WriteRefused",
        ),
        ("its turn", Trial::outdate, "+Deployment|", "UpToDate=RollingOut"),
        (
            "no free turn",
            |trial| {
                trial.memory.rollout.has_free_turn = false;
                trial.outdate();
            },
            "",
            "UpToDate=Waiting",
        ),
        (
            "a new pod without its image",
            |trial| {
                trial.edit(Kind::Deployment, json!({"status": {"replicas": 2}}));
                trial.pod(json!({"state": {"waiting": {"reason": "ErrImagePull"}}}));
            },
            "",
            "UpToDate=Stalled",
        ),
    ];
    for (case, befall, changes, faults) in cases {
        let mut trial = Trial::ready("");
        befall(&mut trial);
        let plan = trial.reconcile();
        assert_eq!((trial.changes.as_str(), trial.faults().as_str()), (changes, faults), "{case}");
        let is_routine = ["", "UpToDate=RollingOut", "UpToDate=Waiting"].contains(&faults);
        assert_eq!(
            plan.announcements.iter().any(|one| matches!(one, Announcement::Worsened(_))),
            !is_routine,
            "{case}"
        );
    }
}

#[test]
fn a_pods_fault_is_the_reason_that_a_new_workspace_is_not_ready() {
    for (state, reason) in [
        (json!({"waiting": {"reason": "ImagePullBackOff"}}), "ImagePullFailed"),
        (json!({"waiting": {"reason": "CreateContainerConfigError"}}), "CannotStart"),
        (json!({"terminated": {"exitCode": 1}}), "Crashing"),
        (json!({"running": {}}), "Starting"),
    ] {
        let mut trial = Trial::new("");
        trial.pod(json!({"state": state}));
        trial.reconcile();
        assert_eq!(trial.faults(), format!("Ready={reason}"));
    }
}

#[test]
fn a_turn_lasts_until_the_new_pods_have_replaced_the_old_and_ends_if_the_write_is_refused() {
    let mut trial = Trial::ready("");
    trial.outdate();
    trial.edit(Kind::Deployment, json!({"status": {"replicas": 2}}));
    trial.refused = Some(Kind::Deployment);
    let refused = trial.reconcile();
    assert_eq!((refused.place, refused.next), (Place::None, Next::Retry));
    trial.refused = None;
    assert_eq!(trial.reconcile().place, Place::Turn);
    assert_eq!(trial.object(Kind::Deployment)["spec"]["minReadySeconds"], 30);
    trial.serve();
    assert_eq!((trial.reconcile().place, trial.faults().as_str()), (Place::None, ""));
    assert!(trial.object(Kind::Deployment)["metadata"]["labels"][labels::UPGRADING].is_null());
}

#[test]
fn a_refused_resource_is_announced_on_the_namespace_and_nothing_is_built() {
    let mut trial = Trial::new("");
    trial.refused = Some(Kind::WorkspaceDNS);
    let plan = trial.reconcile();
    assert_eq!((trial.changes.as_str(), plan.next), ("+WorkspaceDNS|", Next::Retry));
    assert!(matches!(&plan.announcements[..], [Announcement::OnNamespace(namespace, _)] if namespace == "h1"));
}

#[test]
fn an_empty_workspace_goes_after_its_grace_once_nothing_uses_it_and_the_configmap_goes_last() {
    let mut trial = Trial::ready("");
    trial.leave();
    trial.reconcile();
    trial.reconcile();
    assert_eq!(trial.wait(100).reconcile().next, Next::After(Duration::from_secs(200), Priority::Bulk));
    assert_eq!(trial.faults(), "Ready=NoNamespaces");
    trial.in_use = true;
    trial.wait(198).reconcile();
    assert_eq!(trial.wait(2).reconcile().next, Next::After(Duration::from_secs(10), Priority::Bulk));
    assert_eq!(trial.changes, "?|");

    trial.in_use = false;
    trial.refused = Some(Kind::Service);
    trial.reconcile();
    assert_eq!(trial.changes, "?|-Deployment-NetworkPolicy-RoleBinding-Role-ServiceAccount-Service|");
    assert_eq!(trial.faults(), "Ready=NoNamespaces Reconciled=WriteRefused");
    trial.refused = None;
    assert_eq!(trial.reconcile().next, Next::Idle);
    assert_eq!(trial.changes, "?|-Service|-ConfigMap-WorkspaceDNS|");
}

#[test]
fn no_pod_starts_ahead_of_its_isolation_policy() {
    let mut trial = Trial::new("--isolation=opt-out --pod-cidr=10.244.0.0/16");
    trial.refused = Some(Kind::NetworkPolicy);
    trial.reconcile();
    trial.serve();
    trial.reconcile();
    trial.wait(2).reconcile();
    assert_eq!(
        (trial.is_gate_open(), trial.faults().as_str()),
        (false, "Reconciled=WriteRefused Isolated=PolicyMissing")
    );
    trial.refused = None;
    trial.reconcile();
    assert_eq!((trial.is_gate_open(), trial.faults().as_str()), (true, ""));
}

#[test]
fn under_an_unreadable_spec_the_address_is_still_kept_and_what_has_left_still_goes() {
    let mut trial = Trial::ready("--isolation=opt-out --share=");
    trial.cluster.namespace("h2", "a", "data", json!({}));
    trial.cluster.namespace("h3", "a", "logs", json!({}));
    trial.reconcile();
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"unmapped": "Later"}}));
    trial.edit(Kind::Service, json!({"spec": {"type": "NodePort"}}));
    trial.leave();
    trial
        .cluster
        .0
        .apply(Event::Namespace(watch::Change::Gone(merged(json!({"metadata": {"name": "h2"}}), &json!({})))));
    trial.reconcile();
    assert_eq!(trial.changes, "+Service|+ConfigMap-NetworkPolicy-NetworkPolicy|");
    assert_eq!(
        trial.object(Kind::ConfigMap)["data"],
        json!({"logs": "h3", "kube-dns.kube-system": "nameserver-a.home"})
    );
}

#[test]
fn the_pods_of_a_syncer_that_has_gone_never_get_the_hosts_api_server() {
    let mut trial = Trial::ready("");
    let metadata = json!({"namespace": "home", "name": "relay", "labels": {dns_gate::labels::API_SERVER: "a"}});
    let api_server = |trial: &mut Trial| {
        trial.reconcile();
        trial.cluster.snapshot("a").nameserver.record().entries["kubernetes.default"].clone()
    };
    trial.cluster.service(json!({"metadata": metadata}));
    assert_eq!(api_server(&mut trial), "relay.home");
    trial.cluster.0.apply(Event::Service(watch::Change::Gone(merged(json!({"metadata": metadata}), &json!({})))));
    assert_eq!(api_server(&mut trial), "relay.home");
    trial.edit(Kind::WorkspaceDNS, json!({"spec": {"shares": {"kubernetes.default": "kubernetes.default"}}}));
    assert_eq!(api_server(&mut trial), "kubernetes.default");
}

#[test]
fn an_upgrade_keeps_a_restart_and_no_other_annotation_of_the_pods_and_allows_for_the_soak() {
    let mut trial = Trial::ready("");
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": "then", "added": "1"});
    trial.edit(Kind::Deployment, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    trial.outdate();
    trial.edit(Kind::Deployment, json!({"status": {"replicas": 2}}));
    trial.reconcile();
    let spec = trial.object(Kind::Deployment)["spec"].take();
    let kept = Vec::from_iter(spec["template"]["metadata"]["annotations"].as_object().unwrap().keys());
    assert!(kept.len() == 2 && kept.iter().any(|key| key.ends_with("restartedAt")), "{kept:?}");
    assert_eq!(spec["progressDeadlineSeconds"], 150);
}
