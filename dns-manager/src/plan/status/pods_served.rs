//! The condition `PodsServed`: whether a workspace's pods get its nameserver.

use std::collections::BTreeSet;

use dns_mapping::Zone;

use crate::model::{
    census::Census,
    problem::{Problem, Reason, Remedy},
    snapshot::{Admission, Member},
};

/// How many of a namespace's pods a condition names.
const NAMED: usize = 3;

pub(super) fn problems(
    admission: Admission,
    members: &[Member],
    census: Option<&Census>,
    former_zones: &BTreeSet<Zone>,
) -> Vec<Problem> {
    let missing = |cause, remedy| {
        Problem::new(Reason::WebhookMissing, format!("new pods get the host's DNS, because {cause}"), remedy)
    };
    let mut problems = Vec::from_iter(match admission {
        Admission::Off | Admission::On => None,
        Admission::Retired => Some(missing("`retire` has turned admission off", Remedy::RestartManagers)),
        Admission::Missing => Some(missing("the webhook or its rights are gone", Remedy::RestoreWebhook)),
    });
    for member in members.iter().filter(|member| member.bypasses_webhook) {
        let fault =
            format!("the webhook is not called for namespace {}, so new pods get the host's DNS", member.host());
        problems.push(Problem::new(Reason::WebhookBypassed, fault, Remedy::AllowMembers));
    }
    for member in members.iter().filter(|member| !member.unserved_pods.is_empty()) {
        let namespace = member.host();
        let named = first_of(&member.unserved_pods);
        let fault = format!("in namespace {namespace}, pods such as {named} do not ask the workspace's nameserver");
        let remedy = if member.vcluster.is_some() { Remedy::SeeSwitched } else { Remedy::RecreatePods };
        problems.push(Problem::new(Reason::PodsUnserved, fault, remedy));
    }
    for member in members.iter().filter(|member| !member.renamed_pods.is_empty()) {
        let namespace = member.host();
        let named = first_of(&member.renamed_pods);
        let fault =
            format!("pods such as {named} search a name that namespace {namespace} no longer has, so short names fail");
        problems.push(Problem::new(Reason::PodWithStaleSearchPath, fault, Remedy::RecreatePods));
    }
    let pod_by_zone = census.iter().flat_map(|census| &census.pod_by_zone);
    for (zone, pod) in pod_by_zone.filter(|(zone, _)| former_zones.contains(zone)) {
        let fault = format!("pods such as {pod} search the former zone {zone}, which is served until they have gone");
        // vcluster chooses its pods' search path, so new ones may have that zone too.
        let remedy = if members.iter().any(|member| member.vcluster.is_some()) {
            Remedy::MatchZone
        } else {
            Remedy::RecreatePods
        };
        problems.push(Problem::new(Reason::PodsInFormerZone, fault, remedy));
    }
    problems
}

fn first_of(pods: &[String]) -> String {
    pods[..pods.len().min(NAMED)].join(", ")
}
