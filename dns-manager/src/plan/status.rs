//! The WorkspaceDNS's status, read off what is in the cluster and not off what we mean to write.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use dns_gate::{
    Mode, WorkspaceDNSStatus, WorkspaceId,
    condition::{
        ANNOTATION_ACCEPTED, ISOLATED, MAPPING_COMPLETE, MAPPING_CURRENT, PODS_SERVED, READY, RECONCILED, UP_TO_DATE,
    },
};
use k8s_openapi::{
    api::{apps::v1::DeploymentCondition, core::v1::PodSpec},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use super::{
    address, admission,
    freshness::{self, Verdict},
    isolation, live_settings, mapping,
    moving::Phase,
    objects::ObjectsPlan,
};
use crate::model::{
    kcp, labels,
    layers::Choice,
    object::Kind,
    problem::{Problem, Reason, Remedy},
    rollout::Place,
    snapshot::{Admission, Member, Snapshot},
};

/// For a workspace that serves but is not yet ready: when it began to serve. kube-proxy gets some time from then.
pub(super) fn serving_since(snapshot: &Snapshot, now: Timestamp) -> Option<Timestamp> {
    let was_ready = old_condition(snapshot, READY).is_some_and(|ready| ready.status == "True");
    (snapshot.endpoints.serving && !was_ready).then(|| snapshot.memory.serving_since.unwrap_or(now))
}

/// The part of the status that pods' DNS settings are made from.
pub(crate) fn pod_settings(snapshot: &Snapshot) -> WorkspaceDNSStatus {
    let has_objects = Kind::NAMESERVER.iter().any(|kind| snapshot.objects.get(*kind).is_some());
    let mut status = WorkspaceDNSStatus::default();
    if has_objects || !snapshot.members.is_empty() {
        status.nameservers = address::pinned(snapshot).iter().map(ToString::to_string).collect();
    }
    status.zone = served_zone(snapshot);
    let host_nameservers = BTreeSet::from_iter(snapshot.host.dns_addresses.iter().map(SocketAddr::ip));
    status.host_nameservers = host_nameservers.iter().map(ToString::to_string).collect();
    status.node_searches = snapshot.sync_target.node_searches.clone();
    status
}

/// `is_proxied` says that kube-proxy has had its time.
pub(super) fn status(snapshot: &Snapshot, plan: &ObjectsPlan, is_proxied: bool, now: Timestamp) -> WorkspaceDNSStatus {
    let mut status = pod_settings(snapshot);
    status.namespaces = open_namespaces(snapshot);
    status.namespace_count = status.namespaces.len().try_into().unwrap_or(i32::MAX);
    status.pool = snapshot.seat_in_use().map(|seat| seat.pool.to_string());
    status.pool_port = snapshot.seat_in_use().map(|seat| seat.port.into());
    status.base = snapshot.record().base.as_ref().map(WorkspaceId::to_string);
    status.conditions = conditions(snapshot, plan, is_proxied, now);
    status
}

/// The members whose pods may start once the nameserver is ready.
fn open_namespaces(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let published = snapshot.record().own_entries();
    let is_open = |member: &&Member| {
        // No pod may start ahead of its isolation policy.
        let is_confined = !snapshot.is_isolated() || isolation::confines(snapshot, member);
        // A gate that is open stays so while a new pod has yet to be asked.
        let old_name = snapshot.status.namespaces.get(member.host());
        let was_open = old_name.is_some_and(|name| name == member.entry.workspace().as_str());
        // The pods of a new namespace were meant to have the settings in its annotation.
        let is_refused = snapshot.annotations.refused.iter().any(|(namespace, _)| namespace == member.host());
        let may_open = !is_refused && freshness::confirms(snapshot, &member.entry);
        mapping::holds(&published, &member.entry) && is_confined && (was_open || may_open)
    };
    let open = snapshot.members.iter().filter(is_open);
    open.map(|member| (member.host().to_owned(), member.entry.workspace().to_string())).collect()
}

fn conditions(snapshot: &Snapshot, plan: &ObjectsPlan, is_proxied: bool, now: Timestamp) -> Vec<Condition> {
    let observed_generation = snapshot.resource.as_ref().and_then(|resource| resource.metadata.generation);
    let condition = |kind: &str, reason_if_true: &str, problem: Option<Problem>| {
        let status = match &problem {
            None => "True",
            Some(problem) if problem.reason == Reason::Unconfirmed => "Unknown",
            Some(_) => "False",
        };
        let unchanged = old_condition(snapshot, kind).filter(|old| old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: problem.as_ref().map_or(reason_if_true.into(), |problem| problem.reason.to_string()),
            message: problem.as_ref().map(Problem::message).unwrap_or_default(),
            observed_generation,
            last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let unreconciled =
        [unreadable(snapshot).as_slice(), &refusals(snapshot, plan), &snapshot.settings.invalid].concat();
    let mapping_current = match (freshness::verdict(snapshot), old_condition(snapshot, MAPPING_CURRENT)) {
        (Verdict::Faulty(problem), _) => condition(MAPPING_CURRENT, "Current", Some(problem)),
        (Verdict::Pending, Some(old)) => Condition { observed_generation, ..old.clone() },
        (Verdict::Pending | Verdict::Current, _) => condition(MAPPING_CURRENT, "Current", None),
    };
    let mut conditions = vec![
        condition(READY, "Serving", unready(snapshot, plan, is_proxied)),
        condition(RECONCILED, "Reconciled", Problem::summary(&unreconciled)),
        condition(MAPPING_COMPLETE, "Complete", Problem::summary(&plan.names.problems)),
        condition(UP_TO_DATE, "Current", outdated(snapshot, plan, now)),
        mapping_current,
    ];
    if snapshot.admission != Admission::Off {
        conditions.push(condition(
            PODS_SERVED,
            "Served",
            Problem::summary(&admission::problems(snapshot, &plan.former_zones.zones)),
        ));
    }
    let Choice { refused, outlived, .. } = &snapshot.annotations;
    if outlived.is_some() || snapshot.members.iter().any(|member| member.settings.is_some()) {
        let refused = Vec::from_iter(refused.iter().map(|(_, problem)| problem).chain(outlived).cloned());
        conditions.push(condition(ANNOTATION_ACCEPTED, "Accepted", Problem::summary(&refused)));
    }
    if snapshot.unreadable.is_some() {
        // The policies stay as they are, and syncers must go on knowing of them.
        conditions.extend(old_condition(snapshot, ISOLATED).cloned());
    } else if snapshot.settings.isolation {
        conditions.push(condition(ISOLATED, "Isolated", Problem::summary(&isolation::problems(snapshot))));
    }
    conditions
}

/// Its own, and its pool's.
fn refusals(snapshot: &Snapshot, plan: &ObjectsPlan) -> Vec<Problem> {
    [&plan.refusals[..], &snapshot.memory.pool.refusals].concat()
}

fn old_condition<'a>(snapshot: &'a Snapshot, kind: &str) -> Option<&'a Condition> {
    snapshot.resource.as_ref()?.condition(kind)
}

/// New pods get a new zone only once every nameserver pod serves it.
fn served_zone(snapshot: &Snapshot) -> String {
    let settled = snapshot.objects.get(Kind::Deployment).filter(|deployment| deployment.progress.settled());
    let pod = settled.and_then(|deployment| deployment.live.field::<PodSpec>("/spec/template/spec"));
    let runs_only_our_pods = pod.is_some_and(|pod| !kcp::is_kcps(&pod));
    let served = if runs_only_our_pods && freshness::has_asked_all(snapshot) {
        live_settings::undisputed(snapshot)
    } else {
        live_settings::confirmed(snapshot)
    };
    match served.map(|settings| settings.zone) {
        Some(zone) => zone.to_string(),
        None if !snapshot.status.zone.is_empty() => snapshot.status.zone.clone(),
        None => snapshot.settings.server.zone.to_string(),
    }
}

fn unreadable(snapshot: &Snapshot) -> Option<Problem> {
    let cause = snapshot.unreadable.as_ref()?;
    let fault = format!(
        "this manager cannot read the WorkspaceDNS, so its nameserver stays as it is and new pods wait: {cause}"
    );
    Some(Problem::new(Reason::InvalidSetting, fault, Remedy::CorrectOrUpgrade))
}

fn unready(snapshot: &Snapshot, plan: &ObjectsPlan, is_proxied: bool) -> Option<Problem> {
    if snapshot.unreadable.is_some() {
        return unreadable(snapshot);
    }
    if snapshot.members.is_empty() {
        return Some(why_empty(snapshot));
    }
    if let Some(hold) = &plan.names.hold {
        return Some(hold.clone());
    }
    let addresses = address::live(snapshot);
    let has_its_address = !addresses.is_empty() && addresses == address::pinned(snapshot);
    if has_its_address && snapshot.endpoints.serving && snapshot.objects.get(Kind::ConfigMap).is_some() {
        let fault = "waiting for kube-proxy to route to the nameserver";
        return (!is_proxied).then(|| Problem::new(Reason::Starting, fault, None));
    }
    let mode = snapshot.settings.mode;
    let fault = match snapshot.seat() {
        Some(seat) if mode == Mode::Pooled => {
            format!("waiting for the pods of Deployment {} to confirm the mapping", seat.pool)
        }
        _ => format!("waiting for a ready pod of Deployment {}", snapshot.workspace.object_name),
    };
    let known = refusals(snapshot, plan).into_iter().next().or_else(|| pod_problem(snapshot, mode));
    Some(known.unwrap_or_else(|| Problem::new(Reason::Starting, fault, None)))
}

fn why_empty(snapshot: &Snapshot) -> Problem {
    let name = &snapshot.workspace.name;
    let proper = WorkspaceId::of(&snapshot.workspace.name);
    if snapshot.spec.workspace.is_some() && proper != snapshot.workspace.id {
        let fault = format!("the ID of workspace {name:.300?} is {proper}");
        Problem::new(Reason::Misnamed, fault, Remedy::RenameResource)
    } else {
        let fault = format!("no namespace belongs to the workspace by its label {}", snapshot.flags.rules.label());
        Problem::new(Reason::NoNamespaces, fault, Remedy::CheckMarks)
    }
}

fn outdated(snapshot: &Snapshot, plan: &ObjectsPlan, now: Timestamp) -> Option<Problem> {
    let mode = snapshot.settings.mode;
    let rollout = &snapshot.memory.rollout;
    let pool = &snapshot.memory.pool;
    if matches!(plan.place, Place::Waiting { .. }) {
        return Some(Problem::new(Reason::Waiting, "other workspaces are upgrading", Remedy::FindStalled));
    }
    if plan.phase.is_some_and(Phase::is_moving) {
        return Some(moving(snapshot, plan, now));
    }
    if mode == Mode::Pooled && pool.is_waiting {
        return Some(Problem::new(Reason::Waiting, "another pool is upgrading", Remedy::FindStalled));
    }
    let deployment = snapshot.backend(mode)?.deployment.as_ref()?;
    let has_turn = deployment.live.label(labels::UPGRADING).is_some();
    let holds_back = match mode {
        Mode::Dedicated => rollout.is_crashing && (has_turn || rollout.has_waiting),
        Mode::Pooled => pool.holds_back,
    };
    if holds_back {
        let fault = format!("pods crash on the newest settings, which holds the rollout back: {}", crash(snapshot)?);
        return Some(Problem::new(Reason::Stalled, fault, Remedy::Revert));
    }
    if deployment.progress.settled() && !has_turn {
        let is_changing = snapshot.endpoints.serving
            && live_settings::is_changing(snapshot, &plan.served_settings(&snapshot.settings.server));
        return is_changing.then(|| Problem::new(Reason::RollingOut, "the pods are taking up new settings", None));
    }
    Some(match obstacle(snapshot, mode) {
        Some(cause) if snapshot.endpoints.serving => {
            Problem::new(Reason::Stalled, format!("the old pods still serve: {cause}"), Remedy::Revert)
        }
        Some(cause) => Problem { reason: Reason::Stalled, ..cause },
        None => Problem::new(Reason::RollingOut, "new pods are replacing the old", None),
    })
}

fn moving(snapshot: &Snapshot, plan: &ObjectsPlan, now: Timestamp) -> Problem {
    let mode = snapshot.settings.mode;
    let unconfirmed = || match freshness::verdict(snapshot) {
        Verdict::Faulty(problem) if !freshness::all_hold_the_mapping(snapshot, mode) => Some(problem),
        _ => None,
    };
    let has_crashed_lately = snapshot.pods_for(mode).iter().any(|pod| pod.has_crashed_lately(now));
    let crash = || if has_crashed_lately { crash(snapshot).cloned() } else { None };
    let cause = || {
        refusals(snapshot, plan)
            .into_iter()
            .next()
            .or_else(|| obstacle(snapshot, mode))
            .or_else(crash)
            .or_else(unconfirmed)
    };
    match (snapshot.present_mode() != mode).then(cause).flatten() {
        Some(cause) => {
            Problem::new(Reason::Stalled, format!("cannot move to the mode {mode:?}: {cause}"), Remedy::Revert)
        }
        None => Problem::new(Reason::Moving, format!("moving to the mode {mode:?}"), None),
    }
}

/// The latest.
fn crash(snapshot: &Snapshot) -> Option<&Problem> {
    let crashes = snapshot.pods_for(snapshot.settings.mode).iter().filter_map(|pod| pod.last_crash.as_ref());
    crashes.max_by_key(|crash| crash.at).map(|crash| &crash.problem)
}

/// Why new pods do not turn ready, if it is more than that they are starting.
fn obstacle(snapshot: &Snapshot, mode: Mode) -> Option<Problem> {
    let overdue = deployment_condition(snapshot, mode, "ProgressDeadlineExceeded");
    let overdue = overdue.map(|message| Problem::new(Reason::Stalled, message, None));
    pod_problem(snapshot, mode).filter(|problem| problem.reason != Reason::Starting).or(overdue)
}

/// Why pods are missing or not ready. A fault comes before a pod that is only starting.
fn pod_problem(snapshot: &Snapshot, mode: Mode) -> Option<Problem> {
    if let Some(message) = deployment_condition(snapshot, mode, "FailedCreate") {
        // The message starts with a pod's name, which is new at each attempt.
        let cause = message.split_once("forbidden: ").map_or(message.as_str(), |(_, cause)| cause);
        let fault = format!(
            "Deployment {} cannot create pods: {cause}",
            snapshot.backend(mode)?.deployment.as_ref()?.live.name()
        );
        return Some(Problem::new(Reason::PodsRefused, fault, Remedy::AllowPods));
    }
    let problems = snapshot.pods_for(mode).iter().filter_map(|pod| pod.problem.clone());
    problems.min_by_key(|problem| problem.reason == Reason::Starting)
}

fn deployment_condition(snapshot: &Snapshot, mode: Mode, reason: &str) -> Option<String> {
    let conditions: Vec<DeploymentCondition> =
        snapshot.backend(mode)?.deployment.as_ref()?.live.field("/status/conditions")?;
    conditions.into_iter().find(|condition| condition.reason.as_deref() == Some(reason))?.message
}
