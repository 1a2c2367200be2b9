//! Whether a nameserver's pods follow the published mapping, judged from what they say when asked.

use dns_gate::Mode;
use dns_mapping::{Entry, Settings};

use super::mapping;
use crate::model::{
    object::Kind,
    pod::PodRow,
    problem::{Problem, Reason, Remedy},
    report::{Fault, Report},
    snapshot::Nameserver,
};

/// Only ready pods matter, and kcp's have no `/status`.
pub(crate) fn can_be_asked(pod: &PodRow) -> bool {
    pod.ready && !pod.is_kcps
}

fn reports(nameserver: &Nameserver) -> impl Iterator<Item = (&PodRow, Option<&Report>)> {
    nameserver.pods().filter(|pod| can_be_asked(pod)).map(|pod| (pod, nameserver.reports.get(&pod.name)))
}

/// Whether a pod has not been asked since the ConfigMap changed.
pub(super) fn needs_asking(nameserver: &Nameserver) -> bool {
    nameserver.objects.live(Kind::ConfigMap).is_some_and(|configmap| {
        reports(nameserver)
            .any(|(_, report)| report.is_none_or(|report| report.asked_at_version != configmap.meta.resource_version))
    })
}

/// A dedicated pod that cannot be asked is taken on trust, since it is ready only with the mapping, and a firewall
/// between us and it must not keep every new pod waiting. That a pool's pod is ready says nothing of this workspace.
fn is_trusted(pod: &PodRow, report: &Report) -> bool {
    pod.pool.is_none() && matches!(report.fault, Some((Fault::Unreachable, _)))
}

/// Whether every ready pod holds a namespace's entry.
pub(super) fn confirms(nameserver: &Nameserver, entry: &Entry) -> bool {
    reports(nameserver).all(|(pod, report)| {
        report.is_some_and(|report| mapping::holds(&report.namespaces, entry) || is_trusted(pod, report))
    })
}

/// Whether a pod for this mode is ready, and each that is serves the published mapping, on the right port.
pub(super) fn all_hold_the_mapping(nameserver: &Nameserver, mode: Mode) -> bool {
    let port = if mode == Mode::Pooled { nameserver.seat().map(|seat| seat.port) } else { None };
    let holds = |pod: &PodRow| {
        let report = nameserver.reports.get(&pod.name);
        report.is_some_and(|report| (report.fault.is_none() && report.port == port) || is_trusted(pod, report))
    };
    let ready = || nameserver.pods_for(mode).iter().filter(|pod| can_be_asked(pod));
    ready().next().is_some() && ready().all(holds)
}

/// What each ready pod last said that it serves.
pub(super) fn reported_settings(nameserver: &Nameserver) -> impl Iterator<Item = &Settings> {
    reports(nameserver).filter_map(|(_, report)| report?.settings.as_deref())
}

/// Whether each ready pod has said which settings it serves.
pub(super) fn knows_all_settings(nameserver: &Nameserver) -> bool {
    reports(nameserver).all(|(_, report)| report.is_some_and(|report| report.settings.is_some()))
}

pub(super) fn has_asked_all(nameserver: &Nameserver) -> bool {
    reports(nameserver).all(|(_, report)| report.is_some())
}

/// What the reports add up to.
#[derive(Debug, PartialEq)]
pub(super) enum Freshness {
    Current,
    /// A pod has yet to be asked, or to catch up.
    Pending,
    Faulty(Problem),
}

pub(super) fn assess(nameserver: &Nameserver) -> Freshness {
    let lasting =
        reports(nameserver).filter_map(|(pod, report)| Some((report.filter(|report| report.lasting)?.fault?.0, pod)));
    match lasting.min_by_key(|(fault, _)| *fault) {
        Some((fault, pod)) => Freshness::Faulty(problem(fault, pod)),
        None if reports(nameserver).all(|(_, report)| report.is_some_and(|report| report.fault.is_none())) => {
            Freshness::Current
        }
        None => Freshness::Pending,
    }
}

fn problem(fault: Fault, pod: &PodRow) -> Problem {
    let meanwhile = if pod.pool.is_some() { "so new namespaces wait" } else { "and trusts the ConfigMap" };
    let pod = &pod.name;
    match fault {
        Fault::OldMapping => {
            let fault = format!("pod {pod} serves an old mapping or old settings, so new namespaces wait");
            Problem::new(Reason::Behind, fault, Remedy::Reconnect)
        }
        Fault::CutOff => {
            let fault = format!("pod {pod} is cut off from the API server, and serves the last mapping that it got");
            Problem::new(Reason::Behind, fault, Remedy::Reconnect)
        }
        Fault::Unreachable => {
            let fault = format!("the manager cannot ask pod {pod} which mapping it holds, {meanwhile}");
            Problem::new(Reason::Unconfirmed, fault, Remedy::AllowManagerToAsk)
        }
    }
}

#[cfg(test)]
mod tests {
    use daemon::nameserver::Status;
    use dns_mapping::Mapping;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::{
        fixture::Cluster,
        model::report::{ConfigMapVersion, Reports},
    };

    fn digest(entries: &[(&str, &str)]) -> String {
        Mapping::parse(entries.iter().map(|(name, host)| (name.to_string(), host.to_string()))).0.digest()
    }

    /// Whether `shop` is confirmed, and the verdict, after a pod has given the same reply for some seconds.
    fn after(seconds: i64, status: Option<Status>) -> (bool, String) {
        let mut cluster = Cluster::new("");
        cluster.object(Kind::ConfigMap, "a", json!({"metadata": {"resourceVersion": "2"}, "data": {"shop": "h1"}}));
        let mut nameserver = cluster.snapshot("a").nameserver;
        nameserver.dedicated.pods = vec![PodRow { name: "p".into(), ready: true, ..PodRow::default() }];
        let published = [ConfigMapVersion::of(nameserver.objects.get(Kind::ConfigMap).unwrap())];
        let shop = Entry::new("shop", "h1").unwrap();
        assert!(needs_asking(&nameserver) && !confirms(&nameserver, &shop));

        let at = |second| Timestamp::from_second(second).unwrap();
        let report =
            Report::default().next(status.as_ref(), &published, at(0)).next(status.as_ref(), &published, at(seconds));
        nameserver.reports = Reports::from([("p".into(), report)]).into();
        assert!(!needs_asking(&nameserver));
        let found = match assess(&nameserver) {
            Freshness::Faulty(problem) => problem.reason.to_string(),
            other => format!("{other:?}"),
        };
        (confirms(&nameserver, &shop), found)
    }

    #[test]
    fn only_a_fault_that_lasts_is_reported_and_only_an_old_mapping_holds_a_namespace_back() {
        let reply = |entries, silence| {
            Some(Status { mapping_digest: Some(digest(entries)), api_silence_seconds: silence, ..Status::default() })
        };
        let current = &[("shop", "h1")][..];
        let old = &[("data", "h2")][..];
        for (case, seconds, status, confirmed, expected) in [
            ("current", 10, reply(current, Some(30)), true, "Current"),
            ("lagging", 9, reply(old, Some(0)), false, "Pending"),
            ("behind", 10, reply(old, Some(0)), false, "Behind"),
            ("reconnecting", 9, reply(current, Some(300)), true, "Pending"),
            ("cut off", 10, reply(current, Some(61)), true, "Behind"),
            ("not reached yet", 0, None, true, "Pending"),
            ("out of reach", 10, None, true, "Unconfirmed"),
        ] {
            assert_eq!(after(seconds, status), (confirmed, expected.to_owned()), "{case}");
        }
    }
}
