//! Previews that Helm installs and removes while the manager's leaders are killed.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use crate::*;

/// It has the Services `db` and `cache`, a migration that runs before them, and a pod that is slow to stop.
pub const PREVIEW_CHART: &str = "tests/preview-chart";
const AT_ONCE: usize = 10;
/// Twice a failover, so that there is no leader for half of the time.
const KILL_INTERVAL: Duration = Duration::from_secs(20);

/// What the previews' pods told the base.
#[derive(Debug)]
pub struct PreviewRecord {
    /// The pods that ran to their end.
    pub pods: usize,
    /// Their lookups of `db` and `cache`.
    pub lookups: usize,
    /// Those that gave the base's address.
    pub wrong: usize,
    /// How many leaders were killed.
    pub kills: usize,
}

/// A workspace `staging` with the chart's Services, and with `log`, to which the chart's pods report.
pub struct Staging {
    namespace: String,
}

impl Staging {
    /// Returns once `log` runs.
    pub fn start(release: &Release) -> Self {
        let namespace = release.join("staging", "shop");
        let mut log = pod(&namespace, "log", "exec httpd -f -vv -p 8080 -h /tmp");
        log["metadata"]["labels"] = json!({"app": "log"});
        host().apply(json!(["db", "cache", "log"].map(|name| service(&namespace, name))));
        Client::create(log);
        Self { namespace }
    }

    /// The arguments of `helm install` for the chart.
    pub fn install_line(&self, namespace: &str) -> String {
        let [db, cache] = ["db", "cache"].map(|name| address_of(&self.namespace, name));
        format!("helm -n {namespace} install app {PREVIEW_CHART} --timeout 10m --set base.db={db},base.cache={cache}")
    }

    /// All that has been reported so far.
    pub fn record(&self) -> PreviewRecord {
        let log = within(&self.namespace).ok("logs log");
        let ends =
            Vec::from_iter(log.lines().filter_map(|line| line.split_once("url:/done/")?.1.parse::<usize>().ok()));
        PreviewRecord {
            pods: ends.len(),
            lookups: ends.iter().sum(),
            wrong: log.matches("url:/wrong").count(),
            kills: 0,
        }
    }
}

/// Kills the leader so that it cannot resign, and has it replaced by a new pod, which starts without a back-off.
pub fn kill_leader(release: &Release) {
    let leader = until(|| release.kubectl().get(&format!("pod {}", release.leader())), |pod| !pod.is_null());
    signal(&leader, "KILL");
    release.kubectl().ok(&format!("delete pod {} --force", name_of(&leader)));
}

/// Half of the previews are pooled.
pub fn churn_previews(count: usize) -> PreviewRecord {
    let release = Release::install("churned", json!({"deletionGrace": "1s", "nameserver": {"lameDuckSeconds": 0}}));
    let staging = Staging::start(&release);
    let next = AtomicUsize::new(0);
    let work = || {
        for n in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|n| *n < count) {
            install_and_remove(&release, &staging, n);
        }
    };
    let mut kills = 0;
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..AT_ONCE.min(count)).map(|_| scope.spawn(work)));
        let mut next_kill = Instant::now() + Duration::from_secs(3);
        while !workers.iter().all(|worker| worker.is_finished()) {
            if Instant::now() >= next_kill {
                kill_leader(&release);
                kills += 1;
                next_kill = Instant::now() + KILL_INTERVAL;
            }
            thread::sleep(Duration::from_millis(250));
        }
    });
    PreviewRecord { kills, ..staging.record() }
}

fn install_and_remove(release: &Release, staging: &Staging, n: usize) {
    let mode = ["Pooled", "Dedicated"][n % 2];
    let mut objects = release.member(&format!("pr-{n}"), "shop");
    let settings = format!("{{base: staging, own: [db.shop], mode: {mode}}}");
    objects[0]["metadata"]["annotations"] = json!({"workspacedns.dev/settings": settings});
    let namespace = name_of(&objects[0]);
    host().apply(json!(objects));
    sh(&staging.install_line(&namespace)).ok();
    within(&namespace).ok("rollout status deployment/app --timeout=10m");
    let goes_with_its_namespace = n.is_multiple_of(3);
    if !goes_with_its_namespace {
        sh(&format!("helm -n {namespace} uninstall app")).ok();
        within(&namespace).ok("wait --for=delete pods -l app=app --timeout=5m");
    }
    host().ok(&format!("delete namespace {namespace} --wait=false"));
    within(&namespace).ok("wait --for=delete pods -l app=app --timeout=5m");
}
