//! What the process shows over HTTP: liveness, readiness, metrics and status.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use daemon::nameserver::Status;
use parking_lot::Mutex;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::sync::watch;

use crate::{
    callers::ManagerHealth,
    departure::Leave,
    ids::WorkspaceId,
    metrics,
    roster::{Enrolled, Roster},
    upstream::Monitor,
};

pub(crate) struct Control {
    pub(crate) roster: Roster,
    /// Whether the source has given all that is to be served. Once true, this stays true.
    pub(crate) has_loaded: AtomicBool,
    /// When the API server last answered. `None` for a mapping from a file.
    pub(crate) api_contact: Mutex<Option<Instant>>,
    /// A pod that starts beside a serving one stays unready until this time.
    pub(crate) not_ready_before: Mutex<Option<Instant>>,
    pub(crate) leave: watch::Sender<Leave>,
    pub(crate) manager: Arc<ManagerHealth>,
    is_pool: bool,
    api_silence: Gauge,
    monitor: Arc<Monitor>,
    registry: Registry,
    leaving: AtomicBool,
}

impl Control {
    pub(crate) fn new(roster: Roster, is_pool: bool, monitor: Arc<Monitor>, mut registry: Registry) -> Self {
        Self {
            roster,
            has_loaded: AtomicBool::new(false),
            api_contact: Mutex::default(),
            not_ready_before: Mutex::default(),
            leave: watch::Sender::default(),
            manager: ManagerHealth::new(&mut registry),
            is_pool,
            api_silence: metrics::add(&mut registry, "api_silence_seconds", "Time since the API server last answered"),
            monitor,
            registry,
            leaving: AtomicBool::new(false),
        }
    }

    fn api_silence_seconds(&self) -> Option<u64> {
        self.api_contact.lock().map(|contact| contact.elapsed().as_secs())
    }

    pub(crate) fn begin_shutdown(&self) {
        self.leaving.store(true, Relaxed);
    }

    fn own_status(&self) -> Status {
        Status {
            zone: self.roster.flags.zone.to_string(),
            host_zone: self.roster.host_zone.to_string(),
            upstreams: self.monitor.health().map(|(address, healthy)| (address.to_string(), healthy)).collect(),
            api_silence_seconds: self.api_silence_seconds(),
            manager_error: self.manager.error(),
            ..Status::default()
        }
    }

    fn tenant_status(&self, tenant: &Enrolled) -> Status {
        let config = tenant.config();
        Status {
            mapping_digest: config.has_mapping.then(|| config.view.mapping.digest()),
            zone: config.view.zone.to_string(),
            settings: Some(config.settings.to_json()),
            workspace: tenant.workspace.as_deref().map(str::to_owned),
            port: self.is_pool.then(|| tenant.address.port()),
            ..self.own_status()
        }
    }
}

impl daemon::http::Observed for Control {
    fn ready(&self) -> Result<(), &'static str> {
        if self.leaving.load(Relaxed) {
            Err("shutting down")
        } else if !self.has_loaded.load(Relaxed) {
            Err(if self.is_pool { "not every workspace's mapping has loaded yet" } else { "no mapping has loaded yet" })
        } else if !self.monitor.has_host_answered() {
            Err("no upstream has answered yet")
        } else if self.not_ready_before.lock().is_some_and(|time| Instant::now() < time) {
            Err("giving the network plugin time to learn of this pod")
        } else {
            Ok(())
        }
    }

    async fn alive(&self) -> Result<(), &'static str> {
        if !self.roster.server.is_turning().await {
            Err("the thread that answers DNS hangs")
        } else if self.roster.parser.hangs(Instant::now()) {
            Err("the thread that reads mappings hangs")
        } else {
            Ok(())
        }
    }

    fn metrics(&self) -> &Registry {
        self.api_silence.set(self.api_silence_seconds().unwrap_or(0) as i64);
        &self.registry
    }

    fn status(&self) -> Option<String> {
        let tenants = self.roster.all();
        let status = if self.is_pool {
            let ports = tenants
                .iter()
                .filter_map(|tenant| Some((tenant.workspace.as_deref()?.to_owned(), tenant.address.port())));
            Status { workspaces: Some(ports.collect()), ..self.own_status() }
        } else {
            self.tenant_status(tenants.first()?)
        };
        serde_json::to_string(&status).ok()
    }

    fn status_of(&self, workspace: &str) -> Option<String> {
        let tenant = self.roster.find(Some(&WorkspaceId::new(workspace)))?;
        serde_json::to_string(&self.tenant_status(&tenant)).ok()
    }

    async fn private(&self, path: &str) -> Option<String> {
        let workspace = match path.strip_prefix("/lookups")? {
            "" => None,
            rest => Some(WorkspaceId::new(rest.strip_prefix('/')?)),
        };
        let tenant = self.roster.find(workspace.as_ref())?;
        serde_json::to_string(&self.roster.lookups(&tenant).await?).ok()
    }
}
