//! The tenants as the process knows them outside the loop. It starts, configures and ends them.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

use arc_swap::ArcSwap;
use daemon::nameserver::Lookups;
use dns_mapping::{Settings, StubZones, Zone};
use dns_record::Callers;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::task::JoinHandle;

use crate::{
    Options,
    config::Config,
    ids::{TenantId, WorkspaceId},
    listen,
    metrics::{Families, Series, SourceMetrics, TenantMetrics},
    parser_thread::ParserThread,
    server::{CallerSettings, Handle, QueryLog, Served},
    tenant::{Limits, Tenant},
    upstream::Monitor,
};

/// What is known of one tenant outside the loop.
pub(crate) struct Enrolled {
    /// `None` on a dedicated nameserver.
    pub(crate) workspace: Option<WorkspaceId>,
    pub(crate) address: SocketAddr,
    pub(crate) metrics: SourceMetrics,
    id: TenantId,
    config: ArcSwap<Config>,
}

impl Enrolled {
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }
}

struct Running {
    tenant: Arc<Enrolled>,
    /// The task that accepts the tenant's TCP clients.
    tcp_clients: JoinHandle<Infallible>,
}

pub(crate) struct Roster {
    /// The settings from the command line, which hold where the ConfigMap gives none.
    pub(crate) flags: Settings,
    /// From the command line too.
    pub(crate) callers: Option<Callers>,
    pub(crate) host_zone: Zone,
    pub(crate) parser: ParserThread,
    limits: Limits,
    max_tcp_connections: usize,
    log_queries: bool,
    reads_configmaps: bool,
    pub(crate) server: Handle,
    monitor: Arc<Monitor>,
    families: Arc<Families>,
    next_id: AtomicU32,
    tenants: Mutex<BTreeMap<TenantId, Running>>,
}

impl Roster {
    pub(crate) fn new(
        options: &Options,
        server: Handle,
        monitor: Arc<Monitor>,
        registry: &mut Registry,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            flags: options.settings()?,
            callers: options.callers.clone(),
            host_zone: options.host_zone.clone(),
            parser: ParserThread::default(),
            limits: options.limits(),
            max_tcp_connections: options.max_tcp_connections(),
            log_queries: options.log_queries,
            reads_configmaps: options.mapping.is_none(),
            server,
            monitor,
            families: Families::new(registry),
            next_id: AtomicU32::new(0),
            tenants: Mutex::default(),
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<Enrolled>> {
        self.tenants.lock().values().map(|running| running.tenant.clone()).collect()
    }

    /// `None` names a dedicated nameserver's one tenant.
    pub(crate) fn find(&self, workspace: Option<&WorkspaceId>) -> Option<Arc<Enrolled>> {
        self.all().into_iter().rfind(|tenant| tenant.workspace.as_ref() == workspace)
    }

    pub(crate) async fn lookups(&self, tenant: &Enrolled) -> Option<Lookups> {
        let names = self.server.counted_names(tenant.id).await?;
        let now = Instant::now();
        let unlisted = names.iter().filter_map(|name| name.report_unlisted()).collect();
        Some(Lookups { names: names.iter().filter_map(|name| name.report(now)).collect(), unlisted })
    }

    /// Starts to serve a tenant, which has no mapping yet.
    pub(crate) async fn add(&self, workspace: Option<&WorkspaceId>, address: SocketAddr) -> io::Result<Arc<Enrolled>> {
        let (socket, tcp) = listen::bind(address)?;
        let id = TenantId(self.next_id.fetch_add(1, Relaxed));
        let address = tcp.local_addr()?;
        let config = Config::new(self.flags.clone(), self.host_zone.clone(), None);
        let config = Arc::new(Config { awaits_settings: self.reads_configmaps, ..config });
        let series = Series::new(self.families.clone(), workspace);
        let served = Served {
            tenant: Tenant::new(config.clone(), self.limits, TenantMetrics::new(series.clone())),
            socket,
            groups: self.monitor.groups(id, workspace, &config.settings.stub_zones),
            query_log: self.log_queries.then(|| QueryLog::new(workspace.cloned())),
        };
        self.server.add(id, served).await.inspect_err(|_| self.forget(id, &series))?;
        let workspace = workspace.cloned();
        let metrics = SourceMetrics::new(series);
        let tenant = Arc::new(Enrolled { workspace, address, metrics, id, config: config.into() });
        self.set_callers(&tenant, self.callers.clone()).await;
        let tcp_clients = tokio::spawn(listen::tcp::serve(tcp, self.max_tcp_connections, self.server.clone(), id));
        self.tenants.lock().insert(id, Running { tenant: tenant.clone(), tcp_clients });
        Ok(tenant)
    }

    /// Returns once the tenant's port is free. Its TCP connections close when they have written their last replies.
    pub(crate) async fn remove(&self, tenant: &Enrolled) {
        let Some(Running { tcp_clients, .. }) = self.tenants.lock().remove(&tenant.id) else { return };
        tcp_clients.abort();
        let _ = tcp_clients.await;
        self.server.remove(tenant.id).await;
        self.forget(tenant.id, &tenant.metrics.series);
    }

    fn forget(&self, id: TenantId, series: &Series) {
        self.monitor.set_stub_zones(id, None, &StubZones::new());
        series.forget();
    }

    /// Has callers checked as `callers` says, and queries logged as the settings in force do.
    pub(crate) async fn set_callers(&self, tenant: &Enrolled, callers: Option<Callers>) {
        let level = tenant.config().settings.query_log;
        let log = (level != dns_mapping::QueryLog::None).then(|| (level, tenant.metrics.series.unlogged()));
        self.server.set_callers(tenant.id, CallerSettings { callers, log }).await;
    }

    /// Applies a configuration from the next query on. Returns whether it differs from the one in force.
    pub(crate) async fn configure(&self, tenant: &Enrolled, config: Config) -> bool {
        let old = tenant.config();
        let config = Arc::new(config);
        if old == config {
            return false;
        }
        let stubs = (old.settings.stub_zones != config.settings.stub_zones)
            .then(|| self.monitor.set_stub_zones(tenant.id, tenant.workspace.as_ref(), &config.settings.stub_zones));
        self.server.configure(tenant.id, config.clone(), stubs).await;
        tenant.metrics.mapping_entries.set(config.view.mapping.entries().len() as i64);
        tenant.config.store(config);
        true
    }
}
