//! Checks of the workspaces, their pods, and the NetworkPolicies around those.

use std::collections::{BTreeMap, BTreeSet};

use daemon::list;
use k8s_openapi::api::{
    core::v1::{Namespace, Pod},
    networking::v1::NetworkPolicy,
};
use kube::{ResourceExt, api::ListParams};

use super::{
    Cluster, Finding, egress,
    nameserver::{self, Nameserver},
    some_of,
};
use crate::{
    PodDns, WorkspaceDNS, labels,
    membership::{Membership, Workspace},
    pod_dns,
    settings::Settings,
};

/// How many workspaces' pods are asked about their state. Those that are not ready go first.
const EXAMINED: usize = 10;

pub(super) struct Tenants {
    members: BTreeMap<String, Workspace>,
    broken: Vec<String>,
    resources: BTreeMap<String, WorkspaceDNS>,
    home_labels: BTreeMap<String, String>,
}

impl Tenants {
    pub(super) async fn read(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Self> {
        let resources = match cluster.within::<WorkspaceDNS>(&cluster.home).list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => BTreeMap::new(),
            listed => listed?.into_iter().map(|resource| (resource.name_any(), resource)).collect(),
        };
        let home_labels = [(labels::NAMESPACE_NAME.into(), cluster.home.clone())].into();
        let mut tenants = Self { members: BTreeMap::new(), broken: Vec::new(), resources, home_labels };
        for namespace in cluster.all::<Namespace>().list_metadata(&ListParams::default()).await? {
            match settings.rules.membership(&namespace.metadata, &cluster.home) {
                Membership::Member(workspace, _) if namespace.metadata.deletion_timestamp.is_none() => {
                    _ = tenants.members.insert(namespace.name_any(), workspace)
                }
                Membership::Broken(_, reason) => tenants.broken.push(reason),
                _ if namespace.name_any() == cluster.home => tenants.home_labels = namespace.labels().clone(),
                _ => {}
            }
        }
        Ok(tenants)
    }

    fn resource_of(&self, namespace: &str) -> Option<&WorkspaceDNS> {
        self.resources.get(self.members.get(namespace)?.id.as_str())
    }

    pub(super) fn a_ready_namespace(&self) -> Option<&str> {
        self.members
            .keys()
            .map(String::as_str)
            .find(|name| self.resource_of(name).is_some_and(|resource| resource.gate(name).is_ok()))
    }

    pub(super) async fn workspaces(&self, cluster: &Cluster) -> anyhow::Result<Vec<Finding>> {
        let mut resources: Vec<_> = self.resources.values().collect();
        resources.sort_by_key(|resource| resource.ready().is_ok());
        let ready = resources.iter().filter(|resource| resource.ready().is_ok()).count();
        let mut findings = vec![Finding::ok(
            "Workspaces",
            format!("{ready} of {} are ready, with {} member namespaces", resources.len(), self.members.len()),
        )];
        findings.extend(self.broken.iter().map(|reason| {
            let (fault, remedy) = reason.split_once("; ").unwrap_or((reason, reason));
            Finding::error("InvalidMembership", fault, remedy)
        }));
        findings.extend(resources.iter().flat_map(|resource| nameserver::conditions(resource)));
        for resource in resources.iter().take(EXAMINED) {
            if let Some(nameserver) = Nameserver::find(cluster, &resource.name_any()).await? {
                findings.extend(nameserver.examine().await);
            }
        }
        Ok(findings)
    }

    pub(super) async fn pods(&self, cluster: &Cluster, settings: &Settings) -> anyhow::Result<Vec<Finding>> {
        let mut policies = BTreeMap::<String, Vec<NetworkPolicy>>::new();
        for policy in list::filter_map(&cluster.all::<NetworkPolicy>(), ListParams::default(), Some).await? {
            policies.entry(policy.namespace().unwrap_or_default()).or_default().push(policy);
        }
        let mut blockers = BTreeSet::new();
        let mut check_egress = |namespace: &str, pod_labels: &BTreeMap<String, String>| {
            let (workspace, policies) = self.members.get(namespace).zip(policies.get(namespace))?;
            let nameserver = egress::Target::nameserver(workspace, &self.home_labels, settings.nameserver.port);
            blockers.extend(
                egress::blockers(policies, pod_labels, &nameserver)
                    .into_iter()
                    .map(|name| format!("{namespace}/{name}")),
            );
            Some(())
        };
        // A pod without labels stands for those that are yet to come.
        self.members.keys().for_each(|namespace| _ = check_egress(namespace, &BTreeMap::new()));
        let pods = cluster.all::<Pod>();
        let faults = list::filter_map(&pods, ListParams::default().fields(pod_dns::UNFINISHED), |pod| {
            let namespace = pod.namespace().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
            check_egress(&namespace, pod.labels());
            Some((self.pod_fault(&namespace, &pod)?, format!("{namespace}/{}", pod.name_any())))
        });
        let faults = faults.await?;

        let mut findings = Vec::new();
        for (cause, what) in [
            (MISSING, "use the host's DNS, having started before their namespace joined"),
            (STALE, "name an address that is not their nameserver's"),
        ] {
            let pods: Vec<_> = faults.iter().filter(|(fault, _)| *fault == cause).map(|(_, pod)| pod).collect();
            if !pods.is_empty() {
                findings.push(Finding::error(
                    cause,
                    format!("these pods {what}: {}", some_of(pods)),
                    "recreate them; a pod's DNS settings cannot change",
                ));
            }
        }
        if !blockers.is_empty() {
            let (home, port) = (&cluster.home, settings.nameserver.port);
            let remedy = format!(
                "allow egress on UDP and TCP port {port} to the pods labelled app.kubernetes.io/name=dns-server in namespace {home}"
            );
            findings.push(Finding::error(
                "PolicyBlocksDNS",
                format!("these NetworkPolicies cut pods off from their nameserver: {}", some_of(&blockers)),
                remedy,
            ));
        }
        if findings.is_empty() {
            findings.push(Finding::ok(
                "Pods",
                "no pod has a missing or stale nameserver, and no NetworkPolicy cuts one off",
            ));
        }
        Ok(findings)
    }

    fn pod_fault(&self, namespace: &str, pod: &Pod) -> Option<&'static str> {
        let (spec, status) = (pod.spec.as_ref()?, self.resource_of(namespace)?.status.as_ref()?);
        if PodDns::applies_to(spec) {
            return Some(MISSING);
        }
        // A pod with a cluster's search path means to use cluster DNS. Any other has chosen its own servers.
        let searches = spec.dns_config.as_ref()?.searches.as_ref()?;
        let meant_ours = spec.dns_policy.as_deref() == Some("None")
            && searches.get(1).is_some_and(|domain| domain.starts_with("svc."));
        (meant_ours && !status.nameservers.contains(pod_dns::nameservers(spec).first()?)).then_some(STALE)
    }
}

const MISSING: &str = "PodWithoutNameserver";
const STALE: &str = "PodWithStaleNameserver";
