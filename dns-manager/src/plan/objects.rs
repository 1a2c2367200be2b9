//! Which of a workspace's objects to write or delete next.
//!
//! A write that others depend on is planned alone: first the WorkspaceDNS, then the Service, whose address the
//! ConfigMap records, and then all the rest. A Service is switched to another back end last.

use std::time::Duration;

use dns_gate::Mode;
use dns_mapping::Settings;
use k8s_openapi::jiff::Timestamp;

use super::{
    address,
    change::{Change, Changes, WorkspacePods},
    cleanup, declaration, isolation, live_settings,
    mode::{self, Own, Placement},
    nameserver, nameserver_policy,
    preview::{self, Names},
    rollout::{self, Version},
    zone::{self, FormerZones},
};
use crate::model::{
    labels,
    names::ISOLATION_POLICY,
    object::Kind,
    problem::{Problem, Reason, Remedy},
    rollout::Place,
    snapshot::{Member, Snapshot},
};

#[derive(Default)]
pub(super) struct ObjectsPlan {
    pub(super) changes: Vec<Change>,
    pub(super) place: Place,
    pub(super) refusals: Vec<Problem>,
    pub(super) names: Names,
    pub(super) former_zones: FormerZones,
    /// When to look again at a workspace without namespaces.
    pub(super) recheck: Option<Duration>,
    pub(super) undeclared_since: Option<Timestamp>,
    /// How much longer its owner has to declare a WorkspaceDNS.
    pub(super) declaration_wait: Option<Duration>,
    /// How much longer new settings are held back.
    pub(super) settings_wait: Option<Duration>,
    /// Whether the workspace has a back end to leave.
    pub(super) is_moving: bool,
    /// How long until the move's next step.
    pub(super) move_wait: Option<Duration>,
}

pub(super) fn plan(snapshot: &Snapshot, now: Timestamp) -> ObjectsPlan {
    let (mut plan, mut changes) = (ObjectsPlan::default(), Changes::new(snapshot));
    plan.refusals = refusals(snapshot);
    let placement = mode::decide(snapshot, now);

    if let Some(since) = nameserver::empty_since(snapshot, now) {
        plan.recheck = cleanup::plan(snapshot, since, now, &mut changes);
    } else if snapshot.resource.is_none() {
        plan.undeclared_since = Some(snapshot.memory.undeclared_since.unwrap_or(now));
        plan.declaration_wait = plan.undeclared_since.and_then(|since| declaration::wait(snapshot, since, now));
        if plan.declaration_wait.is_none() {
            // If this fails, as it does without the CRD, the workspace's objects keep the settings that they have.
            changes.write(&declaration::resource(snapshot), None);
        }
        return ObjectsPlan { changes: changes.list, ..plan };
    }

    // A nameserver that exists is kept up around a stranger's object. A new one is not started beside it.
    let may_build = strangers(snapshot).next().is_none() || snapshot.object(Kind::ConfigMap).is_some();
    let is_kept = may_build && (plan.recheck.is_some() || !snapshot.members.is_empty());
    if is_kept {
        changes.keep(&nameserver::service(snapshot, snapshot.seat_in_use()));
        if !changes.list.is_empty() {
            return ObjectsPlan { changes: changes.list, place: snapshot.memory.rollout.place.clone(), ..plan };
        }
        if snapshot.unreadable.is_none() {
            plan.names = preview::names(snapshot, now);
            plan.former_zones = former_zones(snapshot, now);
            if plan.names.needs_census || plan.former_zones.needs_census {
                let changes = vec![Change::CountPods(workspace_pods(snapshot))];
                return ObjectsPlan { changes, place: snapshot.memory.rollout.place.clone(), ..plan };
            }
            keep_nameserver(snapshot, &placement, now, &mut changes, &mut plan);
        } else if snapshot.object(Kind::ConfigMap).is_some() {
            let (contents, settings) = (preview::as_published(snapshot), snapshot.published_settings());
            changes.keep(&placement.mark(nameserver::configmap(snapshot, &contents, settings.as_ref(), now)));
        }
    }
    let blocked = isolation::plan(snapshot, placement.seat.and(snapshot.held_seat()), &mut changes);
    plan.refusals
        .extend(blocked.into_iter().map(|namespace| name_taken(Kind::NetworkPolicy, namespace, ISOLATION_POLICY)));

    if is_kept && placement.may_switch && changes.list.is_empty() {
        changes.keep(&nameserver::service(snapshot, placement.seat.filter(|_| snapshot.settings.mode == Mode::Pooled)));
    }
    ObjectsPlan { changes: changes.list, ..plan }
}

fn former_zones(snapshot: &Snapshot, now: Timestamp) -> FormerZones {
    let wanted = &snapshot.settings.server.zone;
    let is_given = snapshot.status.zone == wanted.to_string();
    let since = snapshot.recorded(labels::ZONE_SINCE).and_then(|time| time.parse().ok());
    let census = snapshot.memory.attempts.census.as_ref();
    zone::former_zones(wanted, snapshot.published_settings().as_ref(), is_given, since, census, now)
}

impl ObjectsPlan {
    /// What the nameserver should serve: the workspace's settings, and what running pods need of earlier ones.
    pub(super) fn served_settings(&self, snapshot: &Snapshot) -> Settings {
        let mut settings = snapshot.settings.server.clone();
        settings.hosts.clone_from(&self.names.hosts);
        settings.former_zones.clone_from(&self.former_zones.zones);
        settings
    }
}

fn workspace_pods(snapshot: &Snapshot) -> WorkspacePods {
    WorkspacePods {
        members: snapshot.members.iter().map(Member::host).map(str::to_owned).collect(),
        former: snapshot.former.iter().cloned().collect(),
        addresses: address::pinned(snapshot).iter().map(ToString::to_string).collect(),
    }
}

fn keep_nameserver(
    snapshot: &Snapshot,
    placement: &Placement,
    now: Timestamp,
    changes: &mut Changes<'_>,
    plan: &mut ObjectsPlan,
) {
    let (version, place) = match &placement.place {
        Some(place) if placement.own == Own::Freeze => (Version::Frozen, place.clone()),
        Some(place) => (Version::Current, place.clone()),
        None => rollout::decide(snapshot),
    };
    plan.place = place;
    (plan.is_moving, plan.move_wait) = (placement.is_moving, placement.wait);
    if snapshot.settings.mode == Mode::Pooled && snapshot.seating.is_none() {
        plan.refusals.push(Problem::new(Reason::NoFreePort, "every port for pools is taken", Remedy::FreePorts));
    }
    let publication = live_settings::publication(snapshot, plan.served_settings(snapshot), now);
    let next_settings;
    (next_settings, plan.settings_wait) = publication.held_back.unzip();

    let configmap = nameserver::configmap(snapshot, &plan.names.contents, Some(&publication.settings), now);
    changes.keep(&placement.mark(configmap.annotate_some(labels::ZONE_SINCE, plan.former_zones.last_given)));
    // No policy opens a port that is only claimed.
    let seat = placement.seat.and(snapshot.held_seat());
    if seat.is_some() || snapshot.may_have_own_pods() || snapshot.object(Kind::NetworkPolicy).is_some() {
        changes.keep(&nameserver_policy::policy(snapshot, seat).annotate_some(labels::NEXT_SETTINGS, next_settings));
    }
    match placement.own {
        Own::Run | Own::Freeze => keep_pods(snapshot, &version, changes),
        Own::Remove => remove_pods(snapshot, changes),
    }
}

pub(super) fn keep_pods(snapshot: &Snapshot, version: &Version, changes: &mut Changes<'_>) {
    nameserver::access(snapshot).iter().for_each(|object| changes.keep(object));
    changes.keep(&nameserver::deployment(snapshot, version));
    match nameserver::disruption_budget(snapshot) {
        Some(budget) => changes.keep(&budget),
        None => changes.remove(Kind::PodDisruptionBudget),
    }
}

/// The pods keep their rights until they have stopped, since they read from the ConfigMap that they may.
pub(super) fn remove_pods(snapshot: &Snapshot, changes: &mut Changes<'_>) {
    let has_pods = snapshot.pods_for(Mode::Dedicated).next().is_some();
    let is_due = |kind: &Kind| !has_pods || matches!(kind, Kind::Deployment | Kind::PodDisruptionBudget);
    Kind::FOR_PODS.into_iter().rev().filter(is_due).for_each(|kind| changes.remove(kind));
}

fn strangers(snapshot: &Snapshot) -> impl Iterator<Item = Kind> {
    snapshot.objects.keys().copied().filter(|kind| snapshot.object(*kind).is_none())
}

/// The writes that the API server has refused, and those that strangers' objects rule out.
pub(super) fn refusals(snapshot: &Snapshot) -> Vec<Problem> {
    let (namespace, name) = (&snapshot.sync_target.namespace, &snapshot.workspace.object_name);
    let taken = strangers(snapshot).map(|kind| name_taken(kind, namespace, name));
    taken.chain(snapshot.memory.attempts.refusals().cloned()).collect()
}

fn name_taken(kind: Kind, namespace: &str, name: &str) -> Problem {
    let fault = format!("{} {namespace}/{name} exists but is not dns-manager's", kind.name());
    Problem::new(Reason::NameTaken, fault, Remedy::DeleteOrRename)
}
