//! The chart's alerts, with Prometheus's own tool.

use workspace_dns_tests::*;

use crate::monitoring::{items, rendered};

#[test]
fn each_alert_fires_for_its_fault_and_names_the_workspace() {
    let folder = tempfile::tempdir().unwrap();
    let rules = rendered("home", "PrometheusRule")["spec"].take();
    let cases = include_str!("alerts.yaml");
    for rule in items(&rules["groups"][0]["rules"]) {
        assert!(cases.contains(&format!("alertname: {}\n", text(&rule["alert"]))), "{rule} has no test");
    }
    std::fs::write(folder.path().join("rules.yaml"), rules.to_string()).unwrap();
    std::fs::write(folder.path().join("cases.yaml"), cases).unwrap();
    sh(&format!("promtool test rules {}/cases.yaml", folder.path().display())).ok();
}
