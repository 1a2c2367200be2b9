//! The condition `Switched`: what a vcluster's move to the nameserver, or back to its own CoreDNS, waits for.

use dns_gate::VclusterDns;

use crate::model::{
    problem::{Problem, Reason, Remedy},
    vcluster::{CoreDns, Stage, Vcluster},
};

pub(super) fn reason_if_true(vclusters: &[&Vcluster], wanted: VclusterDns) -> &'static str {
    match wanted {
        VclusterDns::Keep => "Kept",
        VclusterDns::Replace if vclusters.iter().any(|vcluster| vcluster.has_coredns()) => "CoreDNSUnused",
        VclusterDns::Replace => "Replaced",
    }
}

/// `None` once the DNS that is not wanted can be taken away. `is_admitted` says that the webhook sees new pods.
pub(super) fn awaited(vclusters: &[&Vcluster], wanted: VclusterDns, is_admitted: bool) -> Option<Problem> {
    if wanted == VclusterDns::Replace && !is_admitted {
        let fault = "new pods get the address of the vcluster's kube-dns, because the webhook is not called";
        return Some(Problem::new(Reason::WebhookMissing, fault, Remedy::RestoreWebhook));
    }
    vclusters.iter().find_map(|vcluster| awaited_by(vcluster, vcluster.stage(wanted)))
}

fn awaited_by(vcluster: &Vcluster, stage: Stage) -> Option<Problem> {
    let pods = &vcluster.pods;
    let recreate = |reason, fault: String| Problem::new(reason, fault, Remedy::RecreateInVcluster);
    let meanwhile = if stage == Stage::Preparing { ", so new pods still get the vcluster's CoreDNS" } else { "" };
    match stage {
        Stage::Preparing | Stage::Replacing => {
            if let Some(zone) = &pods.unserved_zone {
                let fault = format!("the workspace does not serve the vcluster's cluster domain {zone}{meanwhile}");
                return Some(Problem::new(Reason::ZoneDiffers, fault, Remedy::MatchZone));
            }
            if let Some(names) = pods.without_subdomain.names() {
                let fault = format!("the pods {names} have no name under their Service on the host{meanwhile}");
                return Some(recreate(Reason::PodsLackSubdomain, fault));
            }
            let names = pods.on_coredns.names()?;
            let state = if vcluster.has_coredns() { "still ask the" } else { "have no DNS, since they ask the absent" };
            Some(recreate(Reason::PodsOnCoreDNS, format!("the pods {names} {state} CoreDNS of the vcluster")))
        }
        Stage::AwaitingCoreDns => {
            let fault = "the vcluster's CoreDNS has no ready pod, so new pods still get the workspace's nameserver";
            Some(Problem::new(Reason::CoreDNSNotReady, fault, Remedy::StartCoreDns))
        }
        Stage::Keeping if pods.coredns != CoreDns::Ready => {
            Some(Problem::new(Reason::CoreDNSNotReady, "the vcluster's CoreDNS has no ready pod", Remedy::StartCoreDns))
        }
        Stage::Keeping => {
            let names = pods.on_nameserver.names()?;
            Some(recreate(Reason::PodsOnNameserver, format!("the pods {names} still ask the workspace's nameserver")))
        }
    }
}
