//! The tests that need a real API server and no pod. `make api` runs them, without root and without nodes.
//!
//! The chart is installed, and the manager runs as a process with the chart's arguments and rights. No nameserver ever
//! turns ready here, and the API server cannot reach the webhook.

mod alerts;
mod chart;
mod cleanup;
mod command_line;
mod companions;
mod declaring;
mod doctor;
mod leader;
mod platforms;
mod repair;
mod restart;
mod size;
mod syncer;

use workspace_dns_tests::*;

/// Installs the chart with `values`, and starts one manager.
#[track_caller]
fn install(name: &str, values: Value) -> (Release, Process) {
    let release = Release::prepare(name);
    release.set_values(values);
    let manager = release.start_manager("manager");
    (release, manager)
}

/// Waits until all of a workspace's objects are written and its mapping has the namespace. Returns its address.
#[track_caller]
fn await_objects(release: &Release, id: &str, host_namespace: &str) -> String {
    let is_complete = |resource: &Value| {
        resource["status"]["namespaces"][host_namespace].is_string()
            && condition(resource, "Reconciled")["status"] == "True"
    };
    text(&until(|| release.kubectl().get(&format!("wsdns {id}")), is_complete)["status"]["nameservers"][0])
}
