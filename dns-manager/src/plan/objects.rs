//! Which of a workspace's objects to write or delete next.
//!
//! A write that others depend on is planned alone: first the WorkspaceDNS, then the Service, whose address the
//! ConfigMap records, and then all the rest. A Service is switched to another back end last.

use std::time::Duration;

use dns_gate::Mode;
use dns_mapping::Settings;
use dns_record::Record;
use k8s_openapi::jiff::Timestamp;

use super::{
    address,
    change::{self, Change, Changes, WorkspacePods},
    cleanup, configmap, declaration, isolation, live_settings,
    moving::{OwnPods, Phase, Placement},
    nameserver_policy,
    preview::{self, Names},
    rollout::{self, Version},
    service::{self, service},
    workload,
    zone::{self, FormerZones},
};
use crate::model::{
    labels,
    names::ISOLATION_POLICY,
    object::Kind,
    pool::Seat,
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
    let attempts = &snapshot.memory.attempts;
    let plan = ObjectsPlan { refusals: change::refusals(&snapshot.objects, attempts), ..ObjectsPlan::default() };
    let mut planner = Planner { snapshot, now, changes: Changes::new(&snapshot.objects, attempts), plan };
    if snapshot.unreadable.is_some() {
        planner.keep_as_published();
    } else if snapshot.resource.is_none() && !snapshot.members.is_empty() {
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
        let snapshot = self.snapshot;
        if self.has_nameserver() {
            if self.keep_address().is_err() {
                return;
            }
            if snapshot.objects.get(Kind::ConfigMap).is_some() {
                let record = configmap::with_bookkeeping(preview::as_published(snapshot), snapshot, self.now);
                self.changes.keep(&configmap::holding(record, &snapshot.own).claim(snapshot.seat()));
            }
        }
        self.keep_isolation(snapshot.held_seat());
    }

    /// If this write fails, as it does without the CRD, the workspace's objects keep the settings that they have.
    fn declare(&mut self) {
        let since = self.snapshot.memory.undeclared_since.unwrap_or(self.now);
        self.plan.undeclared_since = Some(since);
        self.plan.declaration_wait = declaration::wait(self.snapshot, since, self.now);
        if self.plan.declaration_wait.is_none() {
            self.changes.write(&declaration::resource(self.snapshot), None);
        } else if declaration::helm_release(self.snapshot).is_some() {
            // Helm creates a chart's bare Pods before its WorkspaceDNS, and their admission needs an address.
            self.changes.keep(&service::address_only(self.snapshot));
        }
    }

    fn follow_settings(&mut self) {
        let snapshot = self.snapshot;
        let phase = Phase::observe(snapshot, self.now);
        let placement = phase.placement(snapshot);
        // No policy opens a port that is only claimed.
        let held_seat = placement.seat.and(snapshot.held_seat());
        if !self.has_nameserver() {
            return self.keep_isolation(held_seat);
        }
        if self.keep_address().and_then(|()| self.work_out_names()).is_err() {
            return;
        }
        self.plan.phase = Some(phase);
        self.publish(&placement, held_seat);
        self.keep_pods(&placement);
        self.keep_isolation(held_seat);
        if phase.may_switch() && self.changes.list.is_empty() {
            let seat = if snapshot.settings.mode == Mode::Pooled { placement.seat } else { None };
            self.changes.keep(&service(snapshot, seat));
        }
    }

    /// Plans the clean-up of a workspace without namespaces, and says whether there is to be a nameserver.
    fn has_nameserver(&mut self) -> bool {
        let objects = &self.snapshot.objects;
        if let Some(since) = configmap::empty_since(self.snapshot, self.now) {
            self.plan.recheck = cleanup::plan(self.snapshot, since, self.now, &mut self.changes);
            if self.plan.recheck.is_none() {
                return false;
            }
        }
        // A nameserver that exists is kept up around a stranger's object. A new one is not started beside it.
        objects.strangers().next().is_none() || objects.get(Kind::ConfigMap).is_some()
    }

    fn keep_address(&mut self) -> Result<(), PlanAgain> {
        self.changes.keep(&service(self.snapshot, self.snapshot.seat_in_use()));
        if self.changes.list.is_empty() { Ok(()) } else { Err(self.plan_again()) }
    }

    /// The place in the rollout stays as it is, since this plan does not get as far as deciding it.
    fn plan_again(&mut self) -> PlanAgain {
        self.plan.place = self.snapshot.memory.rollout.place.clone();
        PlanAgain
    }

    fn work_out_names(&mut self) -> Result<(), PlanAgain> {
        let snapshot = self.snapshot;
        self.plan.names = preview::names(snapshot, self.now);
        let zone = &snapshot.settings.server.zone;
        let is_given = snapshot.status.zone == zone.to_string();
        let census = snapshot.memory.attempts.census.as_ref();
        self.plan.former_zones = zone::former_zones(zone, snapshot.record(), is_given, census, self.now);
        if !self.plan.names.needs_census && !self.plan.former_zones.needs_census {
            return Ok(());
        }
        self.changes.list.push(Change::CountPods(WorkspacePods {
            members: snapshot.members.iter().map(Member::host).map(str::to_owned).collect(),
            former: snapshot.former.iter().cloned().collect(),
            addresses: address::pinned(snapshot).iter().map(ToString::to_string).collect(),
        }));
        Err(self.plan_again())
    }

    /// The ConfigMap, and the policy that must allow for what it says.
    fn publish(&mut self, placement: &Placement, held_seat: Option<Seat>) {
        let snapshot = self.snapshot;
        let wanted = self.plan.served_settings(&snapshot.settings.server);
        let publication = live_settings::publication(snapshot, wanted, self.now);
        let (next_settings, wait) = publication.held_back.unzip();
        self.plan.settings_wait = wait;

        let served = Record {
            settings: Some(publication.settings.into()),
            zone_since: self.plan.former_zones.last_given,
            move_progress: placement.progress,
            ..self.plan.names.record.clone()
        };
        let record = configmap::with_bookkeeping(served, snapshot, self.now);
        self.changes.keep(&placement.mark(configmap::holding(record, &snapshot.own)));

        if held_seat.is_some() || snapshot.may_have_own_pods() || snapshot.objects.get(Kind::NetworkPolicy).is_some() {
            let policy = nameserver_policy::policy(snapshot, held_seat);
            self.changes.keep(&policy.annotate_some(labels::NEXT_SETTINGS, next_settings));
        }
    }

    fn keep_pods(&mut self, placement: &Placement) {
        let Snapshot { own, objects, settings, flags, memory, seating, .. } = self.snapshot;
        let (version, place) = match &placement.place {
            Some(place) if placement.own_pods == OwnPods::Freeze => (Version::Frozen, place.clone()),
            Some(place) => (Version::Current, place.clone()),
            None => rollout::decide(own, rollout::has_turn(objects), &memory.rollout, &memory.attempts),
        };
        self.plan.place = place;
        if settings.mode == Mode::Pooled && seating.is_none() {
            self.plan.refusals.push(Problem::new(
                Reason::NoFreePort,
                "every port for pools is taken",
                Remedy::FreePorts,
            ));
        }
        match placement.own_pods {
            OwnPods::Run | OwnPods::Freeze => {
                workload::keep(own, &version, settings.replicas, flags, &mut self.changes)
            }
            OwnPods::Remove => workload::remove(own, &mut self.changes),
        }
    }

    fn keep_isolation(&mut self, held_seat: Option<Seat>) {
        for namespace in isolation::plan(self.snapshot, held_seat, &mut self.changes) {
            self.plan.refusals.push(change::name_taken(Kind::NetworkPolicy, namespace, ISOLATION_POLICY));
        }
    }
}
