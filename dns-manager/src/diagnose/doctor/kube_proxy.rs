//! What kube-proxy's settings mean for the gate's delay, and for the check of callers.

use std::time::Duration;

use humantime::{format_duration, parse_duration};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::ListParams;
use serde_json::Value;

use crate::{
    diagnose::{Cluster, finding::Finding},
    model::problem::Reason,
};

const DEFAULT_PERIOD: Duration = Duration::from_secs(1);

/// What one pod's flags, or one configuration file, say.
struct ProxySettings {
    min_sync_period: Duration,
    masquerades_all: bool,
}

pub(super) async fn check(cluster: &Cluster, gate_delay: Duration) -> anyhow::Result<Vec<Finding>> {
    let found = read(cluster).await?;
    let mut findings = vec![check_gate(gate_delay, found.iter().map(|settings| settings.min_sync_period).max())];
    if found.iter().any(|settings| settings.masquerades_all) {
        let fault = "kube-proxy masquerades all traffic, so to a nameserver every caller is a node: it answers other \
                     workspaces' pods, and its log names no pod";
        let remedy = "turn masqueradeAll off, or isolate the workspaces";
        findings.push(Finding::warning(Reason::CallersUnchecked, fault, remedy));
    }
    Ok(findings)
}

fn check_gate(gate_delay: Duration, min_sync_period: Option<Duration>) -> Finding {
    let delay = format_duration(gate_delay);
    let Some(period) = min_sync_period else {
        let text =
            format!("not checked, as kube-proxy's settings were not found; {delay} must be above its minSyncPeriod");
        return Finding::ok("GateDelay", text);
    };
    let shown = format_duration(period);
    if gate_delay > period {
        Finding::ok("GateDelay", format!("{delay} is above kube-proxy's minSyncPeriod of {shown}"))
    } else {
        let fault = format!("kube-proxy syncs at most every {shown}, but the gate opens after {delay}");
        let remedy = format!("set the chart value gateDelay to {}s", period.as_secs() + 1);
        Finding::error(Reason::GateDelayTooShort, fault, remedy)
    }
}

/// From a pod's flags, as on GKE, or from a ConfigMap, as under kubeadm and on EKS.
async fn read(cluster: &Cluster) -> kube::Result<Vec<ProxySettings>> {
    let mut found = Vec::new();
    for label in ["component=kube-proxy", "k8s-app=kube-proxy"] {
        let pods = cluster.within::<Pod>("kube-system").list(&ListParams::default().labels(label).limit(1)).await?;
        found.extend(pods.iter().map(from_flags));
    }
    for name in ["kube-proxy", "kube-proxy-config"] {
        let files = cluster.within::<ConfigMap>("kube-system").get_opt(name).await?.and_then(|found| found.data);
        found.extend(files.iter().flatten().filter_map(|(_, file)| from_config(file)));
    }
    Ok(found)
}

fn from_flags(pod: &Pod) -> ProxySettings {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let parts = containers.flat_map(|container| container.command.iter().chain(&container.args).flatten());
    // The whole command may be one argument of a shell's.
    let flags = Vec::from_iter(parts.flat_map(|part| part.split_whitespace()));
    let value = |name: &str| flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='));
    let mode = if value("--proxy-mode") == Some("ipvs") { "ipvs" } else { "iptables" };
    ProxySettings {
        min_sync_period: period(value(&format!("--{mode}-min-sync-period"))),
        masquerades_all: flags.contains(&"--masquerade-all") || value("--masquerade-all") == Some("true"),
    }
}

fn from_config(file: &str) -> Option<ProxySettings> {
    let config =
        serde_saphyr::from_str::<Value>(file).ok().filter(|config| config["kind"] == "KubeProxyConfiguration")?;
    let mode = config["mode"].as_str().filter(|mode| !mode.is_empty()).unwrap_or("iptables");
    // The mode ipvs takes this from the section iptables.
    let masquerades_all = config[if mode == "nftables" { mode } else { "iptables" }]["masqueradeAll"] == true;
    Some(ProxySettings { min_sync_period: period(config[mode]["minSyncPeriod"].as_str()), masquerades_all })
}

fn period(text: Option<&str>) -> Duration {
    text.and_then(|text| parse_duration(text).ok()).filter(|period| !period.is_zero()).unwrap_or(DEFAULT_PERIOD)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_period_is_read_from_gkes_flags_and_from_the_mode_that_a_configuration_names() {
        let command =
            ["/bin/sh", "-c", "exec kube-proxy --iptables-sync-period=1m --iptables-min-sync-period=10s 1>>log"];
        let pod = serde_json::from_value(json!({"spec": {"containers": [{"command": command}]}})).unwrap();
        assert_eq!(from_flags(&pod).min_sync_period.as_secs(), 10);
        let periods = "kind: KubeProxyConfiguration\niptables: {minSyncPeriod: 0s}\nnftables: {minSyncPeriod: 1m0s}\n";
        let seconds =
            |mode| from_config(&format!("{periods}mode: '{mode}'")).map(|found| found.min_sync_period.as_secs());
        assert_eq!([seconds(""), seconds("nftables")], [Some(1), Some(60)]);
        assert!(from_config("kind: Config").is_none());
    }

    #[test]
    fn masquerading_is_read_from_a_flag_and_from_the_section_that_the_mode_uses() {
        for (flag, expected) in [("--masquerade-all", true), ("--masquerade-all=false", false), ("-v=2", false)] {
            let pod = serde_json::from_value(json!({"spec": {"containers": [{"args": [flag]}]}})).unwrap();
            assert_eq!(from_flags(&pod).masquerades_all, expected, "{flag}");
        }
        let config = "kind: KubeProxyConfiguration\niptables: {masqueradeAll: true}\n";
        let masquerades = |mode| from_config(&format!("{config}mode: '{mode}'")).unwrap().masquerades_all;
        assert_eq!(["", "ipvs", "nftables"].map(masquerades), [true, true, false]);
    }
}
