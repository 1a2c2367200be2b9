//! The WorkspaceDNS's status, read off what is in the cluster and not off what we mean to write.

mod conditions;
mod gate;
mod obstacles;
mod outside;
mod pods_served;
mod ready;
mod switched;
mod up_to_date;

use std::{collections::BTreeSet, net::SocketAddr};

use dns_gate::{
    WorkspaceDNSStatus, WorkspaceId,
    condition::{
        ANNOTATION_ACCEPTED, ISOLATED, MAPPING_COMPLETE, MAPPING_CURRENT, OUTSIDE_ENFORCED, PODS_SERVED, READY,
        RECONCILED, SWITCHED, UP_TO_DATE,
    },
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};

pub(super) use self::ready::serving_since;
use self::{conditions::Conditions, up_to_date::Upgrade};
use super::{
    callers,
    freshness::{self, Freshness},
    inputs, isolation, live_settings,
    moving::Phase,
    objects::ObjectsPlan,
};
use crate::model::{
    layers::Choice,
    object::Kind,
    problem::{Problem, Reason, Remedy},
    rollout::Place,
    snapshot::{Admission, Snapshot},
};

/// The part of the status that pods' DNS settings are made from.
pub(crate) fn pod_settings(snapshot: &Snapshot) -> WorkspaceDNSStatus {
    let Snapshot { installation, declared, settings, namespaces, nameserver, .. } = snapshot;
    let has_objects = Kind::NAMESERVER.iter().any(|kind| nameserver.objects.get(*kind).is_some());
    let mut status = WorkspaceDNSStatus::default();
    if has_objects || !namespaces.members.is_empty() {
        status.nameservers = nameserver.addresses.pinned_as_text();
    }
    status.zone = gate::served_zone(nameserver, &declared.status.zone, &settings.server.zone);
    let host_nameservers = BTreeSet::from_iter(installation.host.dns_addresses.iter().map(SocketAddr::ip));
    status.host_nameservers = host_nameservers.iter().map(ToString::to_string).collect();
    status.node_searches = installation.node_searches().to_vec();
    status.short_search_label = settings.server.short_search.as_ref().map(|path| path.label.clone());
    status
}

/// `is_proxied` says that kube-proxy has had its time.
pub(super) fn status(snapshot: &Snapshot, plan: &ObjectsPlan, is_proxied: bool, now: Timestamp) -> WorkspaceDNSStatus {
    let Snapshot { workspace, declared, namespaces, nameserver, isolation, .. } = snapshot;
    let mut status = pod_settings(snapshot);
    let isolated = isolation.is_on.then_some(&workspace.id);
    status.namespaces = gate::open_namespaces(&namespaces.members, declared, nameserver, isolated);
    // A pod that started there would have no DNS.
    for namespace in inputs::companions(snapshot).cut_off(nameserver.present_mode()) {
        status.namespaces.remove(namespace);
    }
    status.namespace_count = status.namespaces.len().try_into().unwrap_or(i32::MAX);
    status.pool = nameserver.seat_in_use().map(|seat| seat.pool.to_string());
    status.pool_port = nameserver.seat_in_use().map(|seat| seat.port.into());
    status.base = nameserver.record().base.as_ref().map(WorkspaceId::to_string);
    status.conditions = conditions(snapshot, plan, is_proxied, now);
    status
}

fn conditions(snapshot: &Snapshot, plan: &ObjectsPlan, is_proxied: bool, now: Timestamp) -> Vec<Condition> {
    let Snapshot { installation, workspace, declared, settings, namespaces, nameserver, memory, .. } = snapshot;
    let members = &namespaces.members;
    let refusals = [&plan.refusals[..], &memory.pool.refusals].concat();
    let interference = inputs::companions(snapshot).interference(&memory.undone);
    let unchecked = callers::problem(settings, &installation.host);
    let unreadable = ready::unreadable(declared);
    let unreconciled =
        [unreadable.as_slice(), &interference, &refusals, &settings.invalid, unchecked.as_slice()].concat();

    let mut conditions = Conditions::after(declared, now);
    conditions.set(READY, "Serving", unready(snapshot, plan, &refusals, is_proxied));
    conditions.set(RECONCILED, "Reconciled", Problem::summary(&unreconciled));
    conditions.set(MAPPING_COMPLETE, "Complete", Problem::summary(&plan.names.problems));
    conditions.set(UP_TO_DATE, "Current", outdated(snapshot, plan, &refusals, now));
    match freshness::assess(nameserver) {
        Freshness::Faulty(problem) => conditions.set(MAPPING_CURRENT, "Current", Some(problem)),
        Freshness::Pending if declared.condition(MAPPING_CURRENT).is_some() => conditions.renew(MAPPING_CURRENT),
        Freshness::Pending | Freshness::Current => conditions.set(MAPPING_CURRENT, "Current", None),
    }
    if installation.admission != Admission::Off {
        let census = memory.attempts.census.as_ref();
        let problems = pods_served::problems(installation.admission, members, census, &plan.former_zones.zones);
        conditions.set(PODS_SERVED, "Served", Problem::summary(&problems));
    }
    let Choice { refused, outlived, .. } = &declared.annotations;
    if outlived.is_some() || members.iter().any(|member| member.settings.is_some()) {
        let problems = Vec::from_iter(refused.iter().map(|(_, problem)| problem).chain(outlived).cloned());
        conditions.set(ANNOTATION_ACCEPTED, "Accepted", Problem::summary(&problems));
    }
    if declared.unreadable.is_some() {
        // The policies stay as they are, and syncers must go on knowing of them.
        conditions.keep(ISOLATED);
        conditions.keep(OUTSIDE_ENFORCED);
        return conditions.list;
    }
    let vclusters = Vec::from_iter(members.iter().filter_map(|member| member.anchor().and(member.vcluster.as_ref())));
    if !vclusters.is_empty() {
        let is_admitted =
            installation.admission == Admission::On && !members.iter().any(|member| member.bypasses_webhook);
        let problem = switched::awaited(&vclusters, settings.vcluster_dns, is_admitted);
        conditions.set(SWITCHED, switched::reason_if_true(&vclusters, settings.vcluster_dns), problem);
    }
    let of_isolation = settings
        .isolation
        .then(|| isolation::problems(installation, &workspace.id, members, &nameserver.addresses.live));
    if let Some(problems) = &of_isolation {
        conditions.set(ISOLATED, "Isolated", Problem::summary(problems));
    }
    if settings.server.outside.is_some() {
        conditions.set(
            OUTSIDE_ENFORCED,
            "Enforced",
            outside::way_around(settings, nameserver, of_isolation.as_deref()),
        );
    }
    conditions.list
}

/// The first reason that new pods must wait.
fn unready(snapshot: &Snapshot, plan: &ObjectsPlan, refusals: &[Problem], is_proxied: bool) -> Option<Problem> {
    let Snapshot { installation, workspace, declared, namespaces, nameserver, .. } = snapshot;
    if let Some(problem) = ready::unreadable(declared) {
        return Some(problem);
    }
    if namespaces.members.is_empty() {
        return Some(ready::why_empty(workspace, &declared.spec, installation.flags.rules.label()));
    }
    if namespaces.members.iter().all(|member| member.anchor().is_none()) {
        let fault = "no namespace of the workspace has a vcluster";
        return Some(Problem::new(Reason::NoVcluster, fault, Remedy::InstallVcluster));
    }
    if let Some(hold) = &plan.names.hold {
        return Some(hold.clone());
    }
    ready::why_not_serving(nameserver, refusals, is_proxied)
}

/// The first reason that the nameserver is not yet what its settings call for.
fn outdated(snapshot: &Snapshot, plan: &ObjectsPlan, refusals: &[Problem], now: Timestamp) -> Option<Problem> {
    let Snapshot { declared, settings, nameserver, memory, .. } = snapshot;
    if matches!(plan.place, Place::Waiting { .. }) {
        return Some(up_to_date::waiting_for_a_turn());
    }
    if plan.phase.is_some_and(Phase::is_moving) {
        return Some(up_to_date::moving(nameserver, refusals, now));
    }
    let has_new_settings = declared.unreadable.is_none()
        && nameserver.endpoints.serving
        && live_settings::is_changing(nameserver, &plan.served_settings(&settings.server));
    Upgrade { nameserver, rollout: &memory.rollout, pool: &memory.pool, has_new_settings }.problem()
}
