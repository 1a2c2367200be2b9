//! Checks of the member namespaces' pods: that each names its nameserver, and that no NetworkPolicy cuts it off.

use std::collections::BTreeMap;

use daemon::list;
use dns_gate::PodDns;
use k8s_openapi::api::{core::v1::Pod, networking::v1::NetworkPolicy};
use kube::{ResourceExt, api::ListParams};

use super::{egress::Blockers, mesh::Meshes, policies::Outcome, search_path::SearchPaths, tenants::Tenants, webhook};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, Severity},
        host,
    },
    model::{
        flags::Flags,
        parse::parse_all,
        pod,
        pod_dns::{Asks, DnsChoice, is_offloaded},
        problem::Reason,
        rows::GatedRow,
    },
};

/// `suspects` names the other webhooks that may have changed the pods.
fn finding(asks: Asks, pods: &[String], admission: bool, suspects: &str) -> Finding {
    const RECREATE: &str = "a pod's DNS settings cannot change, so run `dns-manager restart --all`, and recreate \
        the pods that it leaves";
    let these = |what: &str| format!("these pods {what}");
    let finding = match asks {
        Asks::TheHost if admission => {
            let fault =
                these("use the host's DNS, having started before their namespace joined, or without the webhook");
            Finding::error(Reason::PodWithoutNameserver, fault, RECREATE)
        }
        Asks::TheHost => Finding::error(
            Reason::PodWithoutNameserver,
            these("use the host's DNS, and admission is off"),
            "unless you are backing out, turn it on or have their syncer use the gate, and recreate them",
        ),
        Asks::TheHostByAddress => Finding::error(
            Reason::PodBypassesNameserver,
            these("name the host's DNS in their dnsConfig"),
            format!("remove that from their spec, or exempt member namespaces from the webhook that sets it{suspects}"),
        ),
        Asks::AStaleAddress => Finding::error(
            Reason::PodWithStaleNameserver,
            these("name an address that is not their nameserver's"),
            RECREATE,
        ),
        Asks::ItsNameserver => Finding::ok("PodsServed", these("use their workspace's nameserver")),
    };
    finding.about(pods)
}

pub(super) async fn check(
    cluster: &Cluster,
    flags: &Flags,
    tenants: &Tenants,
    survey: &Outcome,
) -> anyhow::Result<Vec<Finding>> {
    let policies = list::filter_map(&cluster.all::<NetworkPolicy>(), ListParams::default(), Some).await?;
    let mut blockers = Blockers::new(tenants, flags, &survey.host_dns, policies);
    let mut gated = Vec::new();
    let mut left_to_liqo = Vec::new();
    let mut meshes = Meshes::default();
    let mut search_paths = SearchPaths::default();
    let host_dns = host::dns_addresses(cluster, flags).await?;
    let examine = |pod: Pod| {
        if pod.metadata.deletion_timestamp.is_some() || !flags.rules.covers_pod(&pod.metadata) {
            return None;
        }
        let namespace = pod.namespace()?;
        if GatedRow::of(&pod, &cluster.sync_target).is_some() {
            gated.push(format!("{namespace}/{}", pod.name_any()));
        }
        blockers.examine(&namespace, pod.labels());
        let resource = tenants.resource_of(&namespace)?;
        if pod.spec.as_ref().is_some_and(|spec| is_offloaded(spec) && PodDns::applies_to(spec)) {
            left_to_liqo.push(format!("{namespace}/{}", pod.name_any()));
        }
        meshes.examine(&pod, &tenants.settings_of(&namespace, flags)?);
        let nameservers = parse_all(&resource.status.as_ref()?.nameservers);
        let asks = DnsChoice::of(&pod)?.asks(&nameservers, |address| host_dns.contains(&address))?;
        if asks == Asks::ItsNameserver {
            search_paths.examine(&pod, resource.status.as_ref()?);
        }
        Some((asks, format!("{namespace}/{}", pod.name_any())))
    };
    let unfinished = ListParams::default().fields(pod::UNFINISHED);
    let mut groups = BTreeMap::<Asks, Vec<String>>::new();
    for (asks, pod) in list::filter_map(&cluster.all(), unfinished, examine).await? {
        groups.entry(asks).or_default().push(pod);
    }
    if flags.rules.serves_vclusters() {
        // These ask the vcluster's CoreDNS, and the condition `Switched` says when to recreate them.
        groups.remove(&Asks::AStaleAddress);
    }

    let bypassing = groups.get(&Asks::TheHostByAddress).and_then(|pods| pods.first()?.split('/').next());
    let suspects = match bypassing {
        Some(namespace) => webhook::suspects(cluster, tenants.labels_of(namespace)).await,
        None => String::new(),
    };
    let mut findings: Vec<_> =
        groups.iter().map(|(asks, pods)| finding(*asks, pods, flags.admission.enabled, &suspects)).collect();
    findings.extend(meshes.findings());
    findings.extend(search_paths.findings());
    if !left_to_liqo.is_empty() {
        let fault = "these pods keep the host's DNS, since Liqo may offload them";
        let remedy = "to have them served, set their namespace's podOffloadingStrategy to Local and recreate them";
        findings.push(Finding::warning(Reason::PodsLeftToLiqo, fault, remedy).about(left_to_liqo));
    }
    if !gated.is_empty() {
        let message = "these pods wait behind the scheduling gate";
        let remedy = if flags.admission.enabled {
            "if that lasts, `kubectl describe pod` shows why"
        } else {
            "run `dns-manager retire admission`"
        };
        findings.push(Finding::warning(Reason::PodsGated, message, remedy).about(gated));
    }
    findings.extend(blockers.findings(&survey.overruled, &cluster.sync_target));
    let has_examined_any = tenants.members.keys().any(|namespace| tenants.resource_of(namespace).is_some());
    if has_examined_any
        && !flags.rules.serves_vclusters()
        && findings.iter().all(|finding| finding.severity == Severity::Ok)
    {
        let message = "no member's pod has a missing or stale nameserver, and no ordinary NetworkPolicy cuts one off";
        findings.push(Finding::ok("Pods", message));
    }
    Ok(findings)
}
