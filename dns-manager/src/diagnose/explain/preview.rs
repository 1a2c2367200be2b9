//! What is particular to a preview: the names that do not fall back on its base, the base's hosts, and pods that wait.

use std::collections::BTreeMap;

use dns_gate::WorkspaceDNS;
use dns_mapping::{Hosts, WorkspaceKey};
use dns_record::DarkNames;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;

use crate::{
    diagnose::{Cluster, finding::Finding, nameserver::Nameserver},
    model::{layers::Layers, problem::Reason, profile::Profiles, rows::GatedRow},
};

/// For how many of a namespace's waiting pods the reason is looked up.
const SHOWN_PODS: usize = 5;

/// What a preview has from its base. Empty for any other workspace.
#[derive(Default)]
pub(super) struct Base {
    /// By host namespace.
    pub(super) namespaces: BTreeMap<String, String>,
    /// The hosts that it has other than from the fleet.
    pub(super) hosts: Hosts,
    pub(super) id: String,
}

impl Base {
    pub(super) async fn of(cluster: &Cluster, preview: &WorkspaceDNS, profiles: &Profiles) -> Option<Self> {
        let id = preview.status.as_ref()?.base.clone()?;
        let resource = cluster.within::<WorkspaceDNS>(&cluster.sync_target).get(&id).await.ok()?;
        let status = resource.status.unwrap_or_default();
        let mut hosts = Hosts::new();
        if let Ok(Some(nameserver)) = Nameserver::find(cluster, &id).await {
            let profile = profiles.named(nameserver.profile.as_deref());
            let layers = Layers { resource: &resource.spec, annotation: nameserver.annotation.as_ref(), profile };
            hosts = nameserver.settings.hosts;
            hosts.retain(|name, _| status.base.is_some() || layers.origin("hosts", Some(&name.to_string())).is_some());
        }
        Some(Self { namespaces: status.namespaces, hosts, id })
    }

    /// The origin of an entry of `hosts`, if that is the base.
    pub(super) fn origin_of_host(&self, name: &str) -> Option<String> {
        let has_it = self.hosts.keys().any(|pattern| pattern.to_string() == name);
        has_it.then(|| format!("the hosts of the base, workspace {}", self.id))
    }
}

/// Why a Service's name, which the preview lacks, does not lead to the base's. `name` is `SERVICE.NAMESPACE`.
pub(super) fn darkness(name: &str, layers: Layers<'_>, dark: &DarkNames) -> Option<Finding> {
    let namespace = name.rsplit('.').next()?;
    let own = layers.merged().own.unwrap_or_default();
    let mut own = own.iter().filter_map(|entry| entry.parse::<WorkspaceKey>().ok());
    if let Some(entry) = own.find(|entry| [name, namespace].contains(&entry.as_str())) {
        let fault = format!("{name} is dark: the workspace has no such Service, and `own` keeps {entry} from the base");
        return Some(Finding::error(Reason::DarkName, fault, "create the Service, or take the entry out of `own`"));
    }
    let since = dark.get(name)?;
    let fault = format!("{name} is dark: the workspace's own Service was deleted at {since:.0}");
    let remedy = "wait; it falls back on the base's after 30 s, once no pod of the workspace is terminating or has \
        stayed behind in a namespace that has left";
    Some(Finding::error(Reason::DarkName, fault, remedy))
}

/// A finding for each pod of the workspace that waits behind the scheduling gate, with its latest Event's reason.
pub(super) async fn waiting_pods(cluster: &Cluster, resource: &WorkspaceDNS) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for namespace in resource.status.iter().flat_map(|status| status.namespaces.keys()) {
        let unscheduled = ListParams::default().fields("spec.nodeName=");
        let if_gated = |pod: Pod| GatedRow::of(&pod, &cluster.sync_target);
        let gated = daemon::list::filter_map(&cluster.within(namespace), unscheduled, if_gated).await?;
        for pod in gated.iter().take(SHOWN_PODS) {
            let fields = format!("involvedObject.uid={},type=Warning", pod.uid.as_deref().unwrap_or_default());
            let events = cluster.within::<Event>(namespace).list(&ListParams::default().fields(&fields)).await?;
            let latest = events.into_iter().max_by_key(|event| event.event_time.clone());
            let cause = latest.and_then(|event| event.message).unwrap_or("it has waited for only a moment".into());
            let message = format!("pod {namespace}/{} is gated: {cause}", pod.name).replace(char::is_control, " ");
            findings.push(Finding::warning(Reason::PodsGated, message, "it starts by itself once that is mended"));
        }
        let others = gated.iter().skip(SHOWN_PODS).map(|pod| format!("{namespace}/{}", pod.name));
        let remedy = "`kubectl describe pod` shows why";
        findings.extend(Finding::warning(Reason::PodsGated, "these pods are gated too", remedy).about_any(others));
    }
    Ok(findings)
}
