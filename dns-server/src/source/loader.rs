//! Applies each version of one tenant's mapping and settings. Whatever is wrong with one, the last good ones stay.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use anyhow::{Context, bail};
use daemon::{nameserver::POOL_PORTS, process::one_line};
use dns_mapping::{Entry, Mapping, Rejected, Settings};
use dns_record::{Callers, Record};
use tracing::{info, warn};

use super::Pairs;
use crate::{
    config::Config,
    roster::{Enrolled, Roster},
};

/// How many of one mapping's bad entries are logged.
const REPORTED: usize = 10;

/// One version of the source.
pub(super) struct Reading {
    /// Reads the mapping's entries. That may take a while, so it runs on a thread of its own.
    pub(super) pairs: Box<dyn FnOnce() -> anyhow::Result<Pairs> + Send>,
    /// The value of [`Settings::ANNOTATION`].
    pub(super) settings: Option<String>,
    /// The value of [`Mapping::OWN_NAMESPACES`].
    pub(super) own_namespaces: String,
    pub(super) callers: Option<Callers>,
}

impl From<Record> for Reading {
    fn from(record: Record) -> Self {
        Self {
            own_namespaces: record.own_namespaces_text(),
            settings: record.settings.map(|settings| settings.json),
            callers: record.callers,
            pairs: Box::new(|| Ok(record.entries.into_iter().collect())),
        }
    }
}

/// A mapping, and its entries that were skipped.
struct Parsed {
    mapping: Mapping,
    skipped: usize,
    first_skipped: Vec<Rejected>,
}

pub(super) struct Loader {
    pub(super) tenant: Arc<Enrolled>,
    /// The last error of each kind is kept, so that a lasting error is logged once.
    mapping_error: Option<String>,
    settings_error: Option<String>,
}

impl Loader {
    pub(super) fn new(tenant: Arc<Enrolled>) -> Self {
        Self { tenant, mapping_error: None, settings_error: None }
    }

    pub(super) fn has_mapping(&self) -> bool {
        self.tenant.config().has_mapping
    }

    pub(super) async fn apply(&mut self, roster: &Roster, reading: anyhow::Result<Reading>) {
        let loaded = async { self.load(roster, reading?).await }.await;
        self.tenant.metrics.count_reload(loaded.is_err());
        let error = loaded.err().map(|error| one_line(error.as_ref()));
        if error != self.mapping_error
            && let Some(error) = &error
        {
            let meanwhile = if self.has_mapping() { "the last good one stays in force" } else { "cluster names fail" };
            let workspace = self.tenant.workspace.as_deref();
            warn!(workspace, error, "cannot load the mapping; until it loads, {meanwhile}");
        }
        self.mapping_error = error;
    }

    async fn load(&mut self, roster: &Roster, reading: Reading) -> anyhow::Result<()> {
        let callers = reading.callers.clone().or_else(|| roster.callers.clone());
        // Strangers are refused before there is a name to give them. The log then follows the new settings.
        roster.set_callers(&self.tenant, callers.clone()).await;
        self.load_names(roster, reading).await?;
        roster.set_callers(&self.tenant, callers).await;
        Ok(())
    }

    async fn load_names(&mut self, roster: &Roster, reading: Reading) -> anyhow::Result<()> {
        let Parsed { mapping, skipped, first_skipped } = roster.parser.run(|| parse(&(reading.pairs)()?)).await??;
        let mapping = mapping.with_own_namespaces(&reading.own_namespaces);
        let entries = mapping.entries().len();
        let settings = self.settings(roster, reading.settings.as_deref())?;
        let tenant = &self.tenant;
        let config = Config::new(settings, roster.host_zone.clone(), Some(mapping));
        let changed = roster.configure(tenant, config).await;
        if tenant.metrics.mapping_rejected.set(skipped as i64) != skipped as i64 || changed {
            let workspace = tenant.workspace.as_deref();
            first_skipped.iter().for_each(|rejected| warn!(workspace, "skipped mapping {rejected}"));
            info!(workspace, entries, skipped, "loaded the mapping");
        }
        Ok(())
    }

    /// Bad settings hold only the first mapping back, so that a new pod does not turn ready on its flags alone.
    fn settings(&mut self, roster: &Roster, annotation: Option<&str>) -> anyhow::Result<Settings> {
        const KEY: &str = Settings::ANNOTATION;
        let current = self.tenant.config();
        let workspace = self.tenant.workspace.as_deref();
        let checked = read_settings(roster, annotation, workspace.is_some());
        self.tenant.metrics.settings_rejected.set(checked.is_err().into());
        if !current.has_mapping {
            return checked.with_context(|| format!("the annotation {KEY}"));
        }
        let error = checked.as_ref().err().map(ToString::to_string);
        if error != self.settings_error
            && let Some(error) = &error
        {
            warn!(workspace, error, "cannot use the annotation {KEY}; the last good settings stay in force");
        }
        self.settings_error = error;
        let settings = checked.unwrap_or_else(|_| current.settings.clone());
        if settings != current.settings {
            info!(workspace, settings = settings.to_json(), "loaded new settings");
        }
        Ok(settings)
    }
}

fn read_settings(roster: &Roster, annotation: Option<&str>, is_pooled: bool) -> anyhow::Result<Settings> {
    let settings = roster.flags.clone().with_json(annotation.unwrap_or("{}"))?;
    settings.check(&roster.host_zone)?;
    // No NetworkPolicy stands between two ports of one pod. Only an address of the pod's own can be bound.
    let is_neighbour = |server: &SocketAddr| {
        is_pooled && POOL_PORTS.contains(&server.port()) && UdpSocket::bind((server.ip().to_canonical(), 0)).is_ok()
    };
    if let Some(server) = settings.stub_servers().map(|(_, server)| server).find(is_neighbour) {
        bail!("the stub server {server} would be another workspace's port in this pool");
    }
    Ok(settings)
}

fn parse(pairs: &Pairs) -> anyhow::Result<Parsed> {
    // Each refusal takes hundreds of bytes, so only the first few are kept.
    let mut bad = 0;
    let (mapping, rejected) = Mapping::parse(pairs.iter().filter(|(key, value)| {
        let is_good = Entry::new(key, value).is_ok();
        bad += usize::from(!is_good);
        is_good || bad <= REPORTED
    }));
    if mapping.entries().is_empty()
        && let Some(first) = rejected.first()
    {
        // A document with only bad entries is the wrong document, and not a mapping that is meant to be empty.
        bail!("no entry is valid; {first}");
    }
    Ok(Parsed {
        mapping,
        skipped: rejected.len() + bad.saturating_sub(REPORTED),
        first_skipped: rejected.into_iter().take(REPORTED).collect(),
    })
}
