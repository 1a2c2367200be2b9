//! Knows every group, and probes one when it is new, after one of its queries meets trouble, and while one of its
//! upstreams is dead. While all is well it does nothing.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use dns_mapping::{Server, StubZones, Zone};
use futures::future::join_all;
use hickory_proto::{rr::Name, serialize::binary::BinDecodable};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::{error, field::display, info, warn};

use super::{
    group::{Group, Groups, Role, StubGroups, Upstream},
    probe::{ProbeFailure, Prober},
    stream::Trust,
};
use crate::{
    ids::{TenantId, WorkspaceId},
    metrics::UpstreamMetrics,
    throttle::Throttle,
    wire::{Query, Request},
};

/// The pause between two rounds of probes, until the host's DNS has first answered.
const STARTING_PAUSE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Monitor {
    host: Arc<Group>,
    host_zone: Zone,
    stubs: Mutex<BTreeMap<TenantId, StubGroups>>,
    has_host_answered: AtomicBool,
    prober: Prober,
    /// The roles to probe in the next round, each with the first name that met trouble there, if any did.
    due: Mutex<BTreeMap<Role, Option<Name>>>,
    wake: Notify,
    trust: Arc<Trust>,
    metrics: UpstreamMetrics,
    loop_log: Throttle,
}

impl Monitor {
    pub(crate) fn new(host_zone: &Zone, upstreams: &[Server], trust: Trust, metrics: UpstreamMetrics) -> Self {
        let trust = Arc::new(trust);
        Self {
            host: Group::new(Role::Host, upstreams, &trust, &metrics),
            trust,
            host_zone: host_zone.clone(),
            stubs: Mutex::default(),
            has_host_answered: AtomicBool::new(false),
            prober: Prober::new(),
            due: Mutex::new([(Role::Host, None)].into()),
            wake: Notify::new(),
            metrics,
            loop_log: Throttle::new(10, Duration::from_secs(60)),
        }
    }

    /// Makes the groups of a new tenant.
    pub(crate) fn groups(&self, tenant: TenantId, workspace: Option<&WorkspaceId>, zones: &StubZones) -> Groups {
        let servers = Vec::from_iter(self.health().map(|(server, _)| server.clone()));
        let host_group = || Group::new(Role::Host, &servers, &self.trust, &self.metrics);
        Groups { cluster: host_group(), outside: host_group(), stubs: self.set_stub_zones(tenant, workspace, zones) }
    }

    /// Replaces a tenant's stub groups. An upstream that stays in its zone keeps its health, and any other's series go.
    pub(crate) fn set_stub_zones(
        &self,
        tenant: TenantId,
        workspace: Option<&WorkspaceId>,
        zones: &StubZones,
    ) -> StubGroups {
        let mut groups = StubGroups::new();
        for (zone, servers) in zones {
            let role = Role::Stub { tenant, zone: zone.clone(), workspace: workspace.cloned() };
            groups.insert(zone.clone(), Group::new(role, servers, &self.trust, &self.metrics));
        }
        let old = self.stubs.lock().remove(&tenant).unwrap_or_default();
        if !groups.is_empty() {
            self.stubs.lock().insert(tenant, groups.clone());
            self.due.lock().extend(groups.values().map(|group| (group.role.clone(), None)));
            self.wake.notify_one();
        }
        let remaining = self.all_groups();
        for upstream in old.values().flat_map(|group| &group.upstreams) {
            if remaining.iter().flat_map(|group| &group.upstreams).all(|other| other.labels != upstream.labels) {
                self.metrics.forget(&upstream.labels);
            }
        }
        groups
    }

    fn all_groups(&self) -> Vec<Arc<Group>> {
        let stubs = self.stubs.lock();
        [&self.host].into_iter().chain(stubs.values().flat_map(StubGroups::values)).cloned().collect()
    }

    pub(crate) fn has_host_answered(&self) -> bool {
        self.has_host_answered.load(Relaxed)
    }

    /// Each of the host's upstreams, and whether it is healthy.
    pub(crate) fn health(&self) -> impl Iterator<Item = (&Server, bool)> {
        self.host.upstreams.iter().map(|upstream| (&upstream.labels.server, upstream.is_healthy()))
    }

    /// Records whether one of a group's upstreams replies, and logs a change.
    pub(super) fn note(&self, group: &Group, upstream: &Upstream, result: Result<(), ProbeFailure>) {
        if group.role == Role::Host && result.is_ok() {
            self.has_host_answered.store(true, Relaxed);
        }
        let health = i64::from(result.is_ok());
        if upstream.healthy.set(health) == health {
            return;
        }
        // Only a probe finds an upstream dead, so there are at most two lines for each upstream in a round.
        let address = display(&upstream.labels.server);
        let stub_zone = upstream.labels.stub_zone.as_ref().map(display);
        let workspace = upstream.labels.workspace.as_deref();
        match result {
            Ok(()) => info!(workspace, stub_zone, upstream = address, "an upstream answers again"),
            Err(cause) => warn!(workspace, stub_zone, upstream = address, %cause, "an upstream does not answer"),
        }
    }

    /// Has the group probed, because `request` met trouble there.
    pub(super) fn suspect(&self, group: &Group, request: &Request) {
        let mut due = self.due.lock();
        if due.get(&group.role).is_none_or(Option::is_none) {
            due.insert(group.role.clone(), request.name());
            self.wake.notify_one();
        }
    }

    /// Whether `query` is one of our probes. If so, the loop is reported.
    pub(crate) fn is_own_probe(&self, query: &Query<'_>) -> bool {
        let has_looped = self.prober.take_returned(query);
        if has_looped {
            self.metrics.loops.inc();
            if self.loop_log.admit().is_some() {
                let name = Name::from_bytes(&query.question).unwrap_or_default().base_name().to_ascii();
                error!(name, "forwarding loop: an upstream sends our queries back to us");
            }
        }
        has_looped
    }

    /// Runs the probes.
    pub(crate) async fn run(&self) -> Infallible {
        loop {
            let due = std::mem::take(&mut *self.due.lock());
            let mut groups = self.all_groups();
            groups.retain(|group| due.contains_key(&group.role) || !group.is_healthy());
            let troubled_name = |group: &Group| due.get(&group.role).and_then(Option::as_ref);
            join_all(groups.iter().map(|group| self.probe_group(group, troubled_name(group)))).await;

            sleep(if self.has_host_answered() { PAUSE } else { STARTING_PAUSE }).await;
            if groups.iter().all(|group| group.is_healthy()) {
                self.wake.notified().await;
            }
        }
    }

    async fn probe_group(&self, group: &Group, troubled_name: Option<&Name>) {
        let zone = match &group.role {
            Role::Host => &self.host_zone,
            Role::Stub { zone, .. } => zone,
        };
        let health_probes = group
            .upstreams
            .iter()
            .map(async |upstream| self.note(group, upstream, self.prober.probe(upstream, zone.name()).await));
        // A loop may carry only some names. Silence for one name does not make an upstream dead, so the result is
        // unused.
        let loop_probes = troubled_name
            .into_iter()
            .flat_map(|name| group.upstreams.iter().map(move |upstream| self.prober.probe(upstream, name)));
        tokio::join!(join_all(health_probes), join_all(loop_probes));
    }
}
