//! spec-syncer, as pods from the chart, between two workspace API servers and the host.
//!
//! A workspace can have only one syncer at a time, so this is one test, in stages that share the installation.

mod convergence;
mod policies;
mod scheduling;
mod tenant;
mod trust;
mod workloads;

use std::{thread, time::Instant};

use tenant::Tenant;
use workspace_dns_tests::*;

#[test]
fn two_workspaces_run_their_workloads_on_one_host() {
    let start = Instant::now();
    let stage = |name: &str, work: &dyn Fn()| {
        work();
        eprintln!("{name}: passed at {:.0?}", start.elapsed());
    };
    let release = Release::prepare("syncer");
    // The second name is no DNS label, so the chart and the program must agree on its ID.
    let [a, b] = thread::scope(|scope| {
        let release = &release;
        [(1, "a"), (2, "Team_B")]
            .map(|(number, name)| scope.spawn(move || Tenant::new(release, number, name)))
            .map(|started| started.join().unwrap())
    });
    release.upgrade(json!({
        "syncers": [a.chart_value(), b.chart_value()],
        "admission": {"enabled": false},
        "isolation": {"mode": "opt-in"},
        "manager": {"replicas": 1},
        // No node has this label yet, which holds the nameservers down.
        "nameserver": {"nodeSelector": {&release.home: "up"}, "port": 10053},
    }));
    stage("gate", &|| workloads::only_pods_wait_for_the_nameserver(&release, [&a, &b]));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::scope(|scope| {
                scope.spawn(|| stage("policies", &|| policies::keep_their_reach_and_yield_to_isolation(&release, &a)));
                stage("names in a", &|| workloads::roll_out_and_find_each_other(&a));
                scope.spawn(|| stage("identity", &|| convergence::a_pod_outlasts_its_copy(&a)));
                stage("updates", &|| convergence::updates_and_evictions_converge(&a));
            });
            stage("outage", &|| convergence::an_outage_deletes_nothing_and_is_caught_up(&release, &a));
        });
        scope.spawn(|| {
            stage("names in b", &|| workloads::roll_out_and_find_each_other(&b));
            stage("deletion", &|| convergence::a_deleted_namespace_takes_its_copies_along(&b));
        });
        stage("scheduling", &|| scheduling::affinity_sees_the_whole_workspace_and_its_labels(&b));
        stage("trust", &|| trust::a_tenant_picks_nothing_of_the_hosts(&b));
        stage("confinement", &|| trust::the_syncer_is_confined(&release, &b));
    });
}
