//! Probes of the upstreams: at start, and after a query meets trouble. While all is well it does nothing.
//!
//! A probe's name starts with a label that only this process knows, so one that arrives here has gone round a loop.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed, time::Duration};

use dns_mapping::Zone;
use futures::future::join_all;
use hickory_resolver::proto::{
    op::ResponseCode,
    rr::{Name, RecordType},
};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{Pool, Server, Upstreams, request};
use crate::{answer::Dnssec, metrics::Metrics, throttle::Throttle};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const STARTING_PAUSE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Monitor {
    label: String,
    /// A name that met trouble since the last round, and its stub zone. A loop may carry only some names.
    suspect: Mutex<Option<(Option<Zone>, Name)>>,
    wake: Notify,
    loops: Counter,
    log: Throttle,
}

impl Monitor {
    pub(super) fn new(metrics: &Metrics) -> Self {
        Self {
            label: format!("probe-{:016x}", rand::random::<u64>()),
            suspect: Mutex::default(),
            wake: Notify::new(),
            loops: metrics.loops.clone(),
            log: Throttle::new(10, Duration::from_secs(60)),
        }
    }

    pub(super) fn suspect(&self, stub: Option<&Zone>, name: &Name) {
        self.suspect.lock().get_or_insert_with(|| (stub.cloned(), name.clone()));
        self.wake.notify_one();
    }
}

impl Upstreams {
    /// Whether `name` is one of our probes. If so, the loop is reported.
    pub(crate) fn is_own_probe(&self, name: &Name) -> bool {
        let looped = name.iter().next() == Some(self.monitor.label.as_bytes());
        if looped {
            self.monitor.loops.inc();
            if self.monitor.log.admit().is_some() {
                error!(name = name.base_name().to_ascii(), "forwarding loop: an upstream sends our queries back to us");
            }
        }
        looped
    }

    /// Runs the probes.
    pub(crate) async fn monitor(&self) -> Infallible {
        loop {
            let suspect = self.monitor.suspect.lock().take();
            let pools = || [&self.host].into_iter().chain(&self.stubs);
            let servers = || pools().flat_map(|pool| pool.servers.iter().map(move |server| (pool, server)));
            let checks = join_all(servers().map(|(pool, server)| self.check(pool, server)));
            let loop_probes = join_all(suspect.iter().flat_map(|(stub, name)| {
                self.pool(stub.as_ref()).servers.iter().map(|server| self.probe(server, name))
            }));
            tokio::join!(checks, loop_probes);

            sleep(if self.has_answered() { PAUSE } else { STARTING_PAUSE }).await;
            if servers().all(|(_, server)| server.healthy.get() == 1) {
                self.monitor.wake.notified().await;
            }
        }
    }

    async fn check(&self, pool: &Pool, server: &Server) {
        let result = self.probe(server, pool.zone.name()).await;
        pool.answered.fetch_or(result.is_ok(), Relaxed);
        let changed = server.healthy.set(result.is_ok().into()) != i64::from(result.is_ok());
        if changed && self.monitor.log.admit().is_some() {
            match result {
                Ok(()) => info!(upstream = %server.address, "an upstream answers again"),
                Err(cause) => warn!(upstream = %server.address, cause, "an upstream does not answer"),
            }
        }
    }

    async fn probe(&self, server: &Server, under: &Name) -> Result<(), String> {
        let name = under.prepend_label(self.monitor.label.as_bytes()).map_err(|error| error.to_string())?;
        let loops = self.monitor.loops.get();
        let exchange = self.exchange.exchange(server.address, request(&name, RecordType::A, Dnssec::default()));
        match timeout(PROBE_TIMEOUT, exchange).await {
            Ok(Ok(reply)) if reply.response_code != ResponseCode::NXDomain && self.monitor.loops.get() > loops => {
                Err("it forwards to us".into())
            }
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("no reply within a second".into()),
        }
    }
}
