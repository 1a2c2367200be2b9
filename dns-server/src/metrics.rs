//! Prometheus metrics. No label holds anything that a query chose.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use daemon::metrics::register;
use dns_mapping::{OutsideMode, Server, Zone};
use hickory_proto::op::ResponseCode;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::ids::WorkspaceId;

/// Where a query's answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Cached,
    Local,
    Forwarded,
    Stale,
    Failed,
    Overloaded,
    Rejected,
    /// The query came from another workspace's pod.
    Refused,
}

const OUTCOMES: [&str; 8] = ["cached", "local", "forwarded", "stale", "failed", "overloaded", "rejected", "refused"];
/// The labels of the response codes, indexed by the code's number.
const CODES: [&str; 7] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "other"];

impl Outcome {
    pub(crate) fn label(self) -> &'static str {
        OUTCOMES[self as usize]
    }
}

/// The registry that each of the sets below adds itself to.
pub(crate) fn registry() -> Registry {
    Registry::with_prefix("workspacedns_server")
}

pub(crate) fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

/// Names the series of one server in one role.
#[derive(Clone, PartialEq)]
pub(crate) struct UpstreamLabels {
    pub(crate) server: Server,
    /// `None` for the host's DNS.
    pub(crate) stub_zone: Option<Zone>,
    /// Whose stub zone it is. `None` outside a pool.
    pub(crate) workspace: Option<WorkspaceId>,
}

impl UpstreamLabels {
    fn pairs(&self) -> Labels {
        let mut pairs = vec![("upstream", self.server.to_string().into())];
        pairs.extend(self.stub_zone.as_ref().map(|zone| ("stub_zone", zone.to_string().into())));
        pairs.extend(self.workspace.as_ref().map(|id| ("workspace", id.to_string().into())));
        pairs
    }
}

type ByUpstream<M> = Family<Labels, M>;

pub(crate) struct UpstreamMetrics {
    seconds: ByUpstream<Histogram>,
    healthy: ByUpstream<Gauge>,
    pub(crate) loops: Counter,
}

impl UpstreamMetrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let seconds =
            ByUpstream::<Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.00025, 4.0, 8)));
        let healthy = ByUpstream::<Gauge>::new_with_constructor(|| {
            let gauge = Gauge::default();
            gauge.set(1);
            gauge
        });
        Self {
            seconds: register(registry, "upstream_duration_seconds", "Time that an upstream took to reply", seconds),
            healthy: register(
                registry,
                "upstream_healthy",
                "Whether an upstream replied to its last query or probe",
                healthy,
            ),
            loops: add(registry, "forwarding_loops", "Probes of ours that came back to us"),
        }
    }

    /// An upstream's health and latency.
    pub(crate) fn of(&self, upstream: &UpstreamLabels) -> (Gauge, Histogram) {
        let labels = upstream.pairs();
        (self.healthy.get_or_create_owned(&labels), self.seconds.get_or_create_owned(&labels))
    }

    pub(crate) fn forget(&self, upstream: &UpstreamLabels) {
        let labels = upstream.pairs();
        self.healthy.remove(&labels);
        self.seconds.remove(&labels);
    }
}

type Labels = Vec<(&'static str, Cow<'static, str>)>;
/// In a pool, the first label is the workspace.
type ByTenant<M> = Family<Labels, M>;

const RESULTS: [&str; 2] = ["ok", "failed"];
const MODES: [&str; 2] = ["enforce", "audit"];

/// The series of all tenants.
pub(crate) struct Families {
    mapping_entries: ByTenant<Gauge>,
    mapping_rejected: ByTenant<Gauge>,
    mapping_reloads: ByTenant<Counter>,
    settings_rejected: ByTenant<Gauge>,
    queries: ByTenant<Counter>,
    dropped: ByTenant<Counter>,
    unmapped: ByTenant<Counter>,
    unlisted: ByTenant<Counter>,
    unlogged: ByTenant<Counter>,
    in_flight: ByTenant<Gauge>,
    cache_entries: ByTenant<Gauge>,
    cache_bytes: ByTenant<Gauge>,
}

impl Families {
    pub(crate) fn new(registry: &mut Registry) -> Arc<Self> {
        Arc::new(Self {
            mapping_entries: add(registry, "mapping_entries", "Entries in the mapping in force"),
            mapping_rejected: add(registry, "mapping_rejected_entries", "Bad entries skipped in the mapping in force"),
            mapping_reloads: add(registry, "mapping_reloads", "Mappings read, by result"),
            settings_rejected: add(registry, "settings_rejected", "Whether the ConfigMap's settings cannot be used"),
            queries: add(registry, "queries", "Queries answered, by outcome and response code"),
            dropped: add(registry, "dropped_packets", "Packets that got no reply, as no query or as part of a flood"),
            unmapped: add(registry, "unmapped_answers", "Names outside the mapping that the host answered for"),
            unlisted: add(registry, "unlisted_queries", "Queries for an outside name that is not listed, by mode"),
            unlogged: add(registry, "unlogged_queries", "Queries left out of the query log, past its rate"),
            in_flight: add(registry, "queries_in_flight", "Queries waiting for an upstream"),
            cache_entries: add(registry, "cache_entries", "Answers in the cache"),
            cache_bytes: add(registry, "cache_bytes", "Memory that the cache accounts for"),
        })
    }
}

/// One tenant's series.
#[derive(Clone)]
pub(crate) struct Series {
    families: Arc<Families>,
    labels: Labels,
}

impl Series {
    /// A dedicated nameserver names no workspace.
    pub(crate) fn new(families: Arc<Families>, workspace: Option<&WorkspaceId>) -> Self {
        Self { families, labels: Vec::from_iter(workspace.map(|id| ("workspace", id.to_string().into()))) }
    }

    fn with(&self, more: &[(&'static str, &'static str)]) -> Labels {
        self.labels.iter().cloned().chain(more.iter().map(|&(key, value)| (key, value.into()))).collect()
    }

    /// The series appears only once a tenant has a query log.
    pub(crate) fn unlogged(&self) -> Counter {
        self.families.unlogged.get_or_create_owned(&self.labels)
    }

    pub(crate) fn forget(&self) {
        let all = &self.families;
        let of_source = [&all.mapping_entries, &all.mapping_rejected, &all.settings_rejected];
        for family in of_source.into_iter().chain([&all.in_flight, &all.cache_entries, &all.cache_bytes]) {
            family.remove(&self.labels);
        }
        all.dropped.remove(&self.labels);
        all.unmapped.remove(&self.labels);
        all.unlogged.remove(&self.labels);
        for mode in MODES {
            all.unlisted.remove(&self.with(&[("mode", mode)]));
        }
        for result in RESULTS {
            all.mapping_reloads.remove(&self.with(&[("result", result)]));
        }
        for (outcome, code) in OUTCOMES.into_iter().flat_map(|outcome| CODES.map(|code| (outcome, code))) {
            all.queries.remove(&self.with(&[("outcome", outcome), ("code", code)]));
        }
    }
}

/// The metrics of the loading of a tenant's mapping and settings.
pub(crate) struct SourceMetrics {
    pub(crate) series: Series,
    pub(crate) mapping_entries: Gauge,
    pub(crate) mapping_rejected: Gauge,
    pub(crate) settings_rejected: Gauge,
}

impl SourceMetrics {
    pub(crate) fn new(series: Series) -> Self {
        let Series { families, labels } = &series;
        Self {
            mapping_entries: families.mapping_entries.get_or_create_owned(labels),
            mapping_rejected: families.mapping_rejected.get_or_create_owned(labels),
            settings_rejected: families.settings_rejected.get_or_create_owned(labels),
            series,
        }
    }

    pub(crate) fn count_reload(&self, has_failed: bool) {
        let labels = self.series.with(&[("result", RESULTS[usize::from(has_failed)])]);
        self.series.families.mapping_reloads.get_or_create(&labels).inc();
    }
}

pub(crate) struct TenantMetrics {
    series: Series,
    /// The tenant's series of the family `queries`, kept here so that counting a query costs no hashing.
    counters: [[OnceLock<Counter>; CODES.len()]; OUTCOMES.len()],
    unlisted: [OnceLock<Counter>; MODES.len()],
    pub(crate) dropped: Counter,
    pub(crate) unmapped: Counter,
    pub(crate) in_flight: Gauge,
    pub(crate) cache_entries: Gauge,
    pub(crate) cache_bytes: Gauge,
}

impl TenantMetrics {
    pub(crate) fn new(series: Series) -> Self {
        let Series { families, labels } = &series;
        Self {
            counters: Default::default(),
            unlisted: Default::default(),
            dropped: families.dropped.get_or_create_owned(labels),
            unmapped: families.unmapped.get_or_create_owned(labels),
            in_flight: families.in_flight.get_or_create_owned(labels),
            cache_entries: families.cache_entries.get_or_create_owned(labels),
            cache_bytes: families.cache_bytes.get_or_create_owned(labels),
            series,
        }
    }

    pub(crate) fn count(&self, outcome: Outcome, code: ResponseCode) {
        let code = usize::from(u16::from(code)).min(CODES.len() - 1);
        let create = || {
            let labels = self.series.with(&[("outcome", outcome.label()), ("code", CODES[code])]);
            self.series.families.queries.get_or_create_owned(&labels)
        };
        self.counters[outcome as usize][code].get_or_init(create).inc();
    }

    pub(crate) fn count_unlisted(&self, mode: OutsideMode) {
        let index = usize::from(mode == OutsideMode::Audit);
        let create = || self.series.families.unlisted.get_or_create_owned(&self.series.with(&[("mode", MODES[index])]));
        self.unlisted[index].get_or_init(create).inc();
    }

    /// The workspace to name in the logs. `None` on a dedicated nameserver.
    pub(crate) fn workspace(&self) -> Option<&str> {
        self.series.labels.first().map(|(_, id)| &**id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pools_series_name_their_workspace_and_they_go_with_it() {
        for (workspace, line) in [(None, "cache_bytes 0"), (Some("a"), r#"cache_bytes{workspace="a"} 0"#)] {
            let mut registry = Registry::default();
            let series = Series::new(Families::new(&mut registry), workspace.map(WorkspaceId::new).as_ref());
            TenantMetrics::new(series.clone()).count(Outcome::Stale, ResponseCode::BADVERS);
            SourceMetrics::new(series.clone()).count_reload(true);
            let samples = || {
                let mut page = String::new();
                prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
                Vec::from_iter(page.lines().filter(|line| !line.starts_with('#')).map(str::to_owned))
            };
            assert!(samples().len() == 10 && samples().contains(&line.to_owned()), "{:?}", samples());
            series.forget();
            assert_eq!(samples(), [""; 0]);
        }
    }
}
