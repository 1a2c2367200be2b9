//! Which of a workspace's objects to write or delete next.
//!
//! A write that others depend on is planned alone: first the WorkspaceDNS, then the Service, whose address the
//! ConfigMap records, and then all the rest. A Service is switched to another back end last.

use std::time::Duration;

use dns_gate::{Clients, Mode};
use dns_mapping::Settings;
use dns_record::Record;
use k8s_openapi::jiff::Timestamp;

use super::{
    callers,
    change::{self, Change, Changes, WorkspacePods},
    configmap, declaration, inputs, live_settings,
    moving::{DedicatedPods, Phase, PlaceBy, Placement},
    preview::{self, Names},
    rollout::{self, Version},
    workload,
    zone::{self, FormerZones},
};
use crate::model::{
    labels,
    names::ISOLATION_POLICY,
    object::{Desired, Kind},
    pool::Seat,
    problem::{Problem, Reason, Remedy},
    rollout::Place,
    snapshot::{Member, Nameserver, Snapshot},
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
    /// When to look again at the namespaces that have left, and still have companions.
    pub(super) companions_recheck: Option<Duration>,
    pub(super) undeclared_since: Option<Timestamp>,
    /// How much longer its owner has to declare a WorkspaceDNS.
    pub(super) declaration_wait: Option<Duration>,
    /// How much longer new settings are held back.
    pub(super) settings_wait: Option<Duration>,
    /// `None` if the plan did not get as far as the nameserver's pods.
    pub(super) phase: Option<Phase>,
}

impl ObjectsPlan {
    /// What the nameserver should serve: the workspace's `settings`, and what running pods need of earlier ones.
    pub(super) fn served_settings(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        settings.hosts.clone_from(&self.names.hosts);
        settings.former_zones.clone_from(&self.former_zones.zones);
        settings
    }
}

pub(super) fn plan(snapshot: &Snapshot, now: Timestamp) -> ObjectsPlan {
    let Snapshot { declared, namespaces, nameserver, memory, .. } = snapshot;
    let changes = Changes::new(&nameserver.objects, &memory.attempts);
    let refusals = change::refusals(&nameserver.objects, &memory.attempts);
    let mut planner = Planner { snapshot, now, changes, plan: ObjectsPlan { refusals, ..ObjectsPlan::default() } };
    if declared.unreadable.is_some() {
        planner.keep_as_published();
    } else if declared.resource.is_none() && !namespaces.members.is_empty() {
        planner.declare();
    } else {
        planner.follow_settings();
    }
    ObjectsPlan { changes: planner.changes.list, ..planner.plan }
}

/// Says that the changes so far must be made before any more can be planned.
struct PlanAgain;

struct Planner<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
    changes: Changes<'a>,
    plan: ObjectsPlan,
}

impl Planner<'_> {
    /// While the WorkspaceDNS cannot be read, the address is still kept, and what has left the workspace still goes.
    fn keep_as_published(&mut self) {
        let Snapshot { namespaces, nameserver, .. } = self.snapshot;
        if self.has_nameserver() {
            if self.keep_address().is_err() {
                return;
            }
            if nameserver.objects.get(Kind::ConfigMap).is_some() {
                let configmap = self.configmap(preview::as_published(nameserver.record(), namespaces));
                self.changes.keep(&configmap.claim(nameserver.seat()));
            }
        }
        inputs::isolation(self.snapshot).delete_outside_members(&mut self.changes);
        self.keep_companions(nameserver.held_seat());
    }

    /// If this write fails, as it does without the CRD, the workspace's objects keep the settings that they have.
    fn declare(&mut self) {
        let Snapshot { installation, workspace, namespaces, nameserver, memory, .. } = self.snapshot;
        let release = declaration::helm_release(&namespaces.members);
        let since = memory.undeclared_since.unwrap_or(self.now);
        self.plan.undeclared_since = Some(since);
        self.plan.declaration_wait = declaration::wait(&nameserver.objects, release, since, self.now);
        if self.plan.declaration_wait.is_none() {
            self.changes.write(&declaration::resource(workspace, &installation.sync_target.namespace, release), None);
        } else if release.is_some() {
            // Helm creates a chart's bare Pods before its WorkspaceDNS, and their admission needs an address.
            self.changes.keep(&inputs::service(self.snapshot).address_only());
        }
    }

    fn follow_settings(&mut self) {
        let moving = inputs::moving(self.snapshot);
        let phase = moving.observe(self.now);
        let placement = moving.placement(phase);
        // No policy opens a port that is only claimed.
        let held_seat = placement.seat.and(self.snapshot.nameserver.held_seat());
        if !self.has_nameserver() {
            return self.keep_members_policies(held_seat);
        }
        if self.keep_address().is_err() || self.work_out_names().is_err() {
            return;
        }
        self.plan.phase = Some(phase);
        self.publish(&placement, held_seat);
        self.keep_pods(&placement);
        self.keep_members_policies(held_seat);
        if phase.may_switch() && self.changes.list.is_empty() {
            self.switch_service(&placement);
        }
    }

    /// Plans the clean-up of a workspace without namespaces, and says whether there is to be a nameserver.
    fn has_nameserver(&mut self) -> bool {
        let Snapshot { namespaces, nameserver, .. } = self.snapshot;
        if let Some(since) = configmap::empty_since(namespaces, nameserver.record(), self.now) {
            self.plan.recheck = inputs::cleanup(self.snapshot).plan(since, self.now, &mut self.changes);
            if self.plan.recheck.is_none() {
                return false;
            }
        }
        // A nameserver that exists is kept up around a stranger's object. A new one is not started beside it.
        nameserver.objects.strangers().next().is_none() || nameserver.objects.get(Kind::ConfigMap).is_some()
    }

    fn keep_address(&mut self) -> Result<(), PlanAgain> {
        self.changes.keep(&inputs::service(self.snapshot).leading_to(self.snapshot.nameserver.seat_in_use()));
        if self.changes.list.is_empty() { Ok(()) } else { Err(self.plan_again()) }
    }

    /// The place in the rollout stays as it is, since this plan does not get as far as deciding it.
    fn plan_again(&mut self) -> PlanAgain {
        self.plan.place = self.snapshot.memory.rollout.place.clone();
        PlanAgain
    }

    fn work_out_names(&mut self) -> Result<(), PlanAgain> {
        let Snapshot { declared, settings, namespaces, nameserver, memory, .. } = self.snapshot;
        self.plan.names = inputs::names(self.snapshot).names(self.now);
        let zone = &settings.server.zone;
        let is_given = declared.status.zone == zone.to_string();
        let census = memory.attempts.census.as_ref();
        self.plan.former_zones = zone::former_zones(zone, nameserver.record(), is_given, census, self.now);
        if !self.plan.names.needs_census && !self.plan.former_zones.needs_census {
            return Ok(());
        }
        self.changes.list.push(Change::CountPods(WorkspacePods {
            members: namespaces.members.iter().map(Member::host).map(str::to_owned).collect(),
            former: namespaces.former.iter().cloned().collect(),
            addresses: nameserver.addresses.pinned_as_text(),
        }));
        Err(self.plan_again())
    }

    /// Keeps the ConfigMap, and the policy that must allow for what the ConfigMap says.
    fn publish(&mut self, placement: &Placement, held_seat: Option<Seat>) {
        let Snapshot { installation, workspace, declared, settings, nameserver, .. } = self.snapshot;
        let is_closed = settings.clients == Clients::Workspace;
        let wanted = self.plan.served_settings(&settings.server);
        let publication = live_settings::publication(nameserver, wanted, is_closed, self.now);
        let (next_settings, wait) = publication.held_back.unzip();
        self.plan.settings_wait = wait;

        let configmap = self.configmap(Record {
            settings: Some(publication.settings.into()),
            callers: callers::record(&workspace.id, settings, &installation.host),
            is_closed,
            profile: declared.profile.clone(),
            zone_since: self.plan.former_zones.last_given,
            move_progress: placement.progress,
            ..self.plan.names.record.clone()
        });
        self.changes.keep(&placement.mark(configmap));

        let has_policy = nameserver.objects.get(Kind::NetworkPolicy).is_some();
        if has_policy || held_seat.is_some() || nameserver.may_have_dedicated_pods() {
            let policy = inputs::nameserver_policy(self.snapshot).policy(held_seat);
            self.changes.keep(&policy.annotate_some(labels::NEXT_SETTINGS, next_settings));
        }
    }

    /// The ConfigMap that holds what is to be served, and what the manager must remember.
    fn configmap(&self, mut served: Record) -> Desired {
        let Snapshot { installation, declared, namespaces, nameserver, .. } = self.snapshot;
        served.api_server.clone_from(&declared.api_server);
        served.accepted.clone_from(&declared.annotations.accepted);
        let record = configmap::with_bookkeeping(served, nameserver, namespaces, &installation.flags, self.now);
        configmap::holding(record, &nameserver.dedicated)
    }

    fn keep_pods(&mut self, placement: &Placement) {
        let Snapshot { installation, settings, nameserver, memory, .. } = self.snapshot;
        let Nameserver { dedicated, objects, seating, .. } = nameserver;
        let (version, place) = match &placement.place {
            PlaceBy::Move(place) if placement.dedicated_pods == DedicatedPods::Freeze => {
                (Version::Frozen, place.clone())
            }
            PlaceBy::Move(place) => (Version::Current, place.clone()),
            PlaceBy::Rollout => {
                rollout::decide(dedicated, rollout::is_turn_recorded(objects), &memory.rollout, &memory.attempts)
            }
        };
        self.plan.place = place;
        if settings.mode == Mode::Pooled && seating.is_none() {
            let fault = "every port for pools is taken";
            self.plan.refusals.push(Problem::new(Reason::NoFreePort, fault, Remedy::FreePorts));
        }
        match placement.dedicated_pods {
            DedicatedPods::Run | DedicatedPods::Freeze => {
                workload::keep(dedicated, &version, settings.replicas, &installation.flags, &mut self.changes);
            }
            DedicatedPods::Remove => workload::remove(dedicated, &mut self.changes),
        }
    }

    fn keep_members_policies(&mut self, held_seat: Option<Seat>) {
        for namespace in inputs::isolation(self.snapshot).plan(held_seat, &mut self.changes) {
            self.plan.refusals.push(change::name_taken(Kind::NetworkPolicy, namespace, ISOLATION_POLICY));
        }
        self.keep_companions(held_seat);
    }

    fn keep_companions(&mut self, held_seat: Option<Seat>) {
        let companions = inputs::companions(self.snapshot).plan(held_seat, &mut self.changes);
        self.plan.refusals.extend(companions.refusals);
        self.plan.companions_recheck = companions.recheck;
    }

    fn switch_service(&mut self, placement: &Placement) {
        let seat = if self.snapshot.settings.mode == Mode::Pooled { placement.seat } else { None };
        self.changes.keep(&inputs::service(self.snapshot).leading_to(seat));
    }
}
