//! Whether a gated pod must go on waiting, and why.

use std::collections::BTreeSet;

use dns_gate::{Shut, WorkspaceDNS};
use dns_mapping::Zone;

use crate::model::{
    problem::{Problem, Reason, Remedy, is_alarming},
    rows::GatedRow,
};

/// For a pod of a member namespace. `None` if it may start. `served_zones` has the former ones too.
pub(super) fn in_member(
    pod: &GatedRow,
    namespace: &str,
    resource: Option<&WorkspaceDNS>,
    served_zones: &BTreeSet<Zone>,
) -> Option<Problem> {
    let dns = match resource.ok_or(Shut::NoWorkspace).and_then(|resource| resource.gate(namespace)) {
        Ok(dns) => dns,
        Err(shut) => return Some(gate_shut(&shut, resource)),
    };
    let has_address = pod.nameservers.iter().any(|address| dns.nameservers.contains(address));
    let mut zones = served_zones.iter().map(Zone::to_string).chain([dns.zone.clone()]);
    let has_search_path = zones.any(|zone| pod.searches.contains(&format!("{}.svc.{zone}", dns.namespace)));
    let is_current = has_address && (has_search_path || !pod.has_our_search_path);
    (!pod.nameservers.is_empty() && !is_current).then(|| stale(pod))
}

/// For a pod whose namespace has left its workspace. It may start if its nameserver would still answer it.
pub(super) fn in_outsider(pod: &GatedRow, answers_anyone: impl Fn(&str) -> bool) -> Option<Problem> {
    (!pod.nameservers.is_empty() && !pod.nameservers.iter().any(|address| answers_anyone(address))).then(|| stale(pod))
}

pub(super) fn gate_shut(shut: &Shut, resource: Option<&WorkspaceDNS>) -> Problem {
    // A namespace is left out of the mapping for a reason that one of the other conditions gives.
    let conditions = resource.iter().flat_map(|resource| &resource.status).flat_map(|status| &status.conditions);
    let causes = conditions.filter(|condition| matches!(shut, Shut::Unmapped(_)) && is_alarming(condition));
    let causes = String::from_iter(causes.map(|condition| format!(". {}: {}", condition.reason, condition.message)));
    Problem::new(Reason::WaitingForNameserver, format!("the pod waits for its workspace's DNS: {shut}{causes}"), None)
}

fn stale(pod: &GatedRow) -> Problem {
    let nameserver = pod.nameservers.join(" ");
    let search = pod.searches.first().map_or("", String::as_str);
    let fault = format!(
        "the pod was given nameserver {nameserver} and search domain {search}, which are no longer its namespace's, \
         so it will not start"
    );
    Problem::new(Reason::StaleDNSSettings, fault, Remedy::RecreatePod)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(nameserver: &str, search: &str) -> GatedRow {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect();
        GatedRow {
            nameservers: words(nameserver),
            searches: words(search),
            has_our_search_path: true,
            ..GatedRow::default()
        }
    }

    #[test]
    fn a_pod_starts_only_through_an_open_gate_and_with_settings_that_still_hold() {
        for (case, ready, pod, reason) in [
            ("open", "True", pod("10.96.0.5 192.0.2.1", "shop.svc.z svc.z"), None),
            ("not patched by us", "True", pod("", ""), None),
            ("a former zone", "True", pod("10.96.0.5", "shop.svc.old"), None),
            ("a syncer's", "True", GatedRow { has_our_search_path: false, ..pod("10.96.0.5", "x.svc.z") }, None),
            ("another zone", "True", pod("10.96.0.5", "shop.svc.y"), Some(Reason::StaleDNSSettings)),
            ("shut", "False", pod("10.96.0.5", "shop.svc.z"), Some(Reason::WaitingForNameserver)),
            ("another address", "True", pod("10.96.0.9", "shop.svc.z"), Some(Reason::StaleDNSSettings)),
            ("another name", "True", pod("10.96.0.5", "store.svc.z"), Some(Reason::StaleDNSSettings)),
        ] {
            let resource = crate::fixture::resource(ready, &["10.96.0.5"]);
            let problem = in_member(&pod, "h1", Some(&resource), &["old".parse().unwrap()].into());
            assert_eq!(problem.map(|problem| problem.reason), reason, "{case}");
        }
    }

    #[test]
    fn a_pod_that_has_left_starts_only_while_its_nameserver_exists() {
        let holds = |address| in_outsider(&pod(address, ""), |address| address == "10.96.0.5").is_some();
        assert_eq!(["10.96.0.5", "", "10.96.0.9"].map(holds), [false, false, true]);
    }

    #[test]
    fn other_conditions_are_quoted_only_for_a_namespace_that_is_left_out() {
        let resource = crate::fixture::resource("False", &["10.96.0.5"]);
        let quotes = |shut: Shut| gate_shut(&shut, Some(&resource)).fault.contains(". Why: m");
        assert!(quotes(Shut::Unmapped("h2".into())) && !quotes(Shut::Unobserved));
    }
}
