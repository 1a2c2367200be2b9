//! The chart's dashboard, with a Prometheus that scrapes real pods.

use std::process::{Command, Stdio};

use workspace_dns_tests::*;

/// The chart's object of this kind, for a release in `namespace`.
pub(crate) fn rendered(namespace: &str, kind: &str) -> Value {
    let values = "monitoring.alerts=true,monitoring.podMonitor=true,monitoring.dashboard=true";
    let all = sh(&format!("helm template manifests/chart -n {namespace} --set {values}")).ok();
    let object = all.split("\n---\n").find(|object| object.contains(&format!("\nkind: {kind}\n")));
    serde_saphyr::from_str(object.unwrap()).unwrap()
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Scrapes as the Prometheus Operator would for the chart's PodMonitor.
fn scrape_config(home: &str) -> Value {
    let monitor = rendered(home, "PodMonitor")["spec"].take();
    let endpoint = &monitor["podMetricsEndpoints"][0];
    let meta = |name: &str| [format!("__meta_kubernetes_{name}")];
    let programs = Vec::from_iter(items(&monitor["selector"]["matchExpressions"][0]["values"]).map(text)).join("|");
    let mut relabelings = vec![
        json!({"action": "keep", "source_labels": meta("pod_label_app_kubernetes_io_name"), "regex": programs}),
        json!({"action": "keep", "source_labels": meta("pod_container_port_name"), "regex": endpoint["port"]}),
        json!({"source_labels": meta("namespace"), "target_label": "namespace"}),
        json!({"source_labels": meta("pod_name"), "target_label": "pod"}),
    ];
    let converted = |rule: &Value| json!({"source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]});
    relabelings.extend(items(&endpoint["relabelings"]).map(converted));
    let discovery = json!({"role": "pod", "kubeconfig_file": setting("KUBECONFIG"), "namespaces": {"names": [home]}});
    let job = json!({"job_name": "dns", "kubernetes_sd_configs": [discovery], "relabel_configs": relabelings});
    json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
}

#[test]
fn every_query_of_the_dashboard_has_results_in_a_prometheus_that_scrapes_both_modes() {
    let anywhere = json!([{"ipBlock": {"cidr": "0.0.0.0/0"}}]);
    let values = json!({"monitoring": {"peers": anywhere}, "manager": {"replicas": 1}, "pool": {"replicas": 1}});
    let release = Release::install("watched", values);
    // Each has a fault to show: a stub zone that does not answer, and a share that loses to its own name.
    for (id, mode) in [("a", "Dedicated"), ("b", "Pooled")] {
        let stubs = json!({"corp": ["10.200.0.1:9"]});
        let shares = json!({"shop": "common"});
        release.configure(id, json!({"mode": mode, "shares": shares, "stubZones": stubs, "clients": "Anyone"}));
        let audit = json!({"outside": {"mode": "Audit"}, "queryLog": "All"});
        release.kubectl().patch(&format!("wsdns {id}"), json!({"spec": audit}));
        let lookups = pod(&release.join(id, "shop"), "client", "while sleep 1; do dig x.corp www.example.com; done");
        Client::create(lookups);
    }
    release.kubectl().patch("wsdns b", json!({"spec": {"base": "a"}}));
    release.kubectl().ok("create quota none --hard=count/deployments.apps=0");
    until(|| release.kubectl().get("quota none")["status"]["used"].take(), Value::is_object);
    host().apply(pod(&release.join("c", "shop"), "gated", ""));

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("prometheus.yml"), scrape_config(&release.home).to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.arg("--web.listen-address=127.0.0.1:5490").current_dir(&folder).stderr(Stdio::null());
    let _prometheus = Running(command.spawn().unwrap());

    let file = rendered(&release.home, "ConfigMap")["data"].as_object().unwrap().values().map(text).next().unwrap();
    let dashboard: Value = serde_json::from_str(&file).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let variable = text(&dashboard["templating"]["list"][1]["query"]);
    let series = variable.strip_prefix("label_values(").unwrap().strip_suffix(", workspace)").unwrap();
    let templates = targets.map(|target| text(&target["expr"])).chain([series.to_owned()]);
    let for_each_mode =
        |query: String| ["a", "b"].map(|id| query.replace("$workspace", id).replace("$__rate_interval", "1m"));
    let queries = std::collections::BTreeSet::from_iter(templates.flat_map(for_each_mode));
    assert!(queries.len() > 25);
    for query in &queries {
        let ask = || (query, run(["promtool", "query", "instant", "http://127.0.0.1:5490", query], ""));
        until(ask, |(_, ran)| ran.code == 0 && ran.out.contains("=>"));
    }
}
