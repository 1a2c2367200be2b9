//! The release and the two workspaces that the syncer's tests share.

use std::{
    sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
    thread,
};

use workspace_dns_tests::*;

use super::tenant::{RIGHTS, Tenant};

static INSTALLATION: Shared<Installation> = Shared::new();
static USE: RwLock<()> = RwLock::new(());

pub(super) struct Installation {
    pub(super) a: Tenant,
    pub(super) b: Tenant,
    pub(super) release: Release,
}

impl Installation {
    /// For a test that keeps to namespaces of its own.
    pub(super) fn shared() -> (Share<Self>, RwLockReadGuard<'static, ()>) {
        (INSTALLATION.get(Self::new), USE.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// For a test that stops a syncer or a nameserver, or changes a host namespace.
    pub(super) fn exclusive() -> (Share<Self>, RwLockWriteGuard<'static, ()>) {
        (INSTALLATION.get(Self::new), USE.write().unwrap_or_else(PoisonError::into_inner))
    }

    fn new() -> Self {
        let release = Release::prepare("syncer");
        // The second name is no DNS label, so the chart and the program must agree on its ID.
        let [a, b] = thread::scope(|scope| {
            let release = &release;
            [(1, "a"), (2, "Team_B")]
                .map(|(number, name)| scope.spawn(move || Tenant::new(release, number, name, RIGHTS)))
                .map(|started| started.join().unwrap())
        });
        host().ok(&format!("label node node {}=up", release.home));
        release.upgrade(json!({
            "syncers": [a.chart_value(), b.chart_value()],
            "admission": {"enabled": false},
            "isolation": {"mode": "opt-in"},
            "manager": {"replicas": 1},
            "nameserver": {"nodeSelector": {&release.home: "up"}, "port": 10053},
        }));
        Self { a, b, release }
    }

    /// Keeps both nameservers from running until the result is dropped.
    pub(super) fn hold_nameservers_down(&self) -> impl Drop {
        let kubectl = self.release.kubectl();
        let label = &self.release.home;
        for tenant in [&self.a, &self.b] {
            self.release.await_gate(tenant.name, &tenant.host_namespace);
        }
        host().ok(&format!("label node node {label}-"));
        kubectl.ok("delete pods -l app.kubernetes.io/name=dns-server --grace-period=1");
        kubectl.ok("wait wsdns --all --for=condition=Ready=false --timeout=150s");
        Finally(move || drop(host().run(&format!("label node node {label}=up"))))
    }
}
