//! What a vcluster's own settings mean for its move to the workspace's nameserver. No I/O.

use dns_mapping::{Unmapped, Zone};
use serde_json::{Value, json};

use crate::{
    diagnose::finding::Finding,
    model::{problem::Reason, settings::Settings},
};

/// Settings under which vcluster's objects on the host are not as we need them: a key, its value, and the effect.
const UNSUPPORTED: [(&str, bool, &str); 6] = [
    ("privateNodes.enabled", true, "its pods do not run on the host"),
    ("sync.toHost.namespaces.enabled", true, "its copies lie in other host namespaces"),
    ("sync.toHost.services.enabled", false, "its Services have no copies"),
    ("sync.toHost.pods.enabled", false, "its pods have no copies"),
    ("sync.toHost.pods.rewriteHosts.enabled", false, "nothing on the host shows a pod's name under its Service"),
    ("controlPlane.coredns.embedded", true, "the manager cannot see whether its CoreDNS runs"),
];
/// Settings that only the vcluster's own CoreDNS acts on.
const OF_COREDNS: [&str; 2] = ["controlPlane.coredns.overwriteConfig", "networking.resolveDNS"];

/// `config` is the vcluster's `config.yaml`, and `settings` are its workspace's.
pub(super) fn findings(config: &Value, host_namespace: &str, settings: &Settings) -> Vec<Finding> {
    let get = |key: &str| key.split('.').fold(config, |value, field| &value[field]);
    let mut findings = Vec::new();
    for (key, value, effect) in UNSUPPORTED.into_iter().filter(|(key, value, _)| get(key) == value) {
        let fault = format!("with {key}: {value} a vcluster cannot be served, because {effect}");
        findings.push(Finding::error(
            Reason::VclusterUnsupported,
            fault,
            "change that value, or leave the vcluster out",
        ));
    }
    let zone = get("networking.advanced.clusterDomain").as_str().and_then(|zone| zone.parse::<Zone>().ok());
    if let Some(zone) = zone.filter(|zone| *zone != settings.server.zone) {
        let fault = format!("the vcluster's cluster domain is {zone}, and its workspace's is {}", settings.server.zone);
        let finding = Finding::error(Reason::ZoneDiffers, fault, "add this to the workspace's settings");
        findings.push(finding.adding(json!({"zone": zone.to_string()})));
    }
    for replicated in get("networking.replicateServices.fromHost").as_array().into_iter().flatten() {
        findings.extend(for_replicated(replicated, host_namespace, settings));
    }
    if get("networking.advanced.fallbackHostCluster") == true && settings.server.unmapped == Unmapped::Hide {
        let fault = "with networking.advanced.fallbackHostCluster the tenant sees the host's names, and it will not";
        let remedy = "share the Services that it needs";
        findings.push(Finding::warning(Reason::VclusterNamesLost, fault, remedy));
    }
    let is_set = |value: &Value| ![Value::Null, json!(""), json!([])].contains(value);
    for key in OF_COREDNS.into_iter().filter(|key| is_set(get(key))) {
        let fault = format!("{key} does not apply to the workspace's nameserver");
        let remedy = "give its rules to the workspace as hosts, shares or stubZones";
        findings.push(Finding::warning(Reason::VclusterNamesLost, fault, remedy));
    }
    findings
}

/// A Service that vcluster replicates from the host exists only in the tenant, so it needs a share.
fn for_replicated(replicated: &Value, host_namespace: &str, settings: &Settings) -> Option<Finding> {
    let as_key = |field: &str, usual_namespace: &str| {
        let text = replicated[field].as_str()?;
        let (namespace, service) = text.split_once('/').unwrap_or((usual_namespace, text));
        Some(format!("{service}.{namespace}"))
    };
    let name = as_key("to", "default")?;
    let host = as_key("from", host_namespace)?;
    if settings.shares.iter().any(|share| share.workspace().as_str() == name) {
        return None;
    }
    let fault = format!("the Service {name}, which vcluster replicates from the host, has no copy and so no name");
    let finding = Finding::error(Reason::VclusterNamesLost, fault, "add this to the workspace's settings");
    Some(finding.adding(json!({"shares": {name: host}})))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::flags::Flags;

    #[test]
    fn each_setting_that_would_lose_a_name_is_found_unless_the_workspace_makes_up_for_it() {
        let replicated = json!({"replicateServices": {"fromHost": [{"from": "common/pg", "to": "data/db"}]}});
        let advanced = json!({"advanced": {"clusterDomain": "own", "fallbackHostCluster": true}});
        for (config, flags, expected) in [
            (json!({"controlPlane": {"coredns": {"overwriteConfig": ""}}, "networking": {"resolveDNS": []}}), "", ""),
            (json!({"controlPlane": {"coredns": {"overwriteConfig": ". {}"}}}), "", "VclusterNamesLost"),
            (json!({"sync": {"toHost": {"pods": {"rewriteHosts": {"enabled": false}}}}}), "", "VclusterUnsupported"),
            (json!({"networking": advanced}), "", r#"ZoneDiffers{"zone":"own"}VclusterNamesLost"#),
            (json!({"networking": advanced}), "--zone=own --unmapped=forward", ""),
            (json!({"networking": replicated}), "", r#"VclusterNamesLost{"shares":{"db.data":"pg.common"}}"#),
            (json!({"networking": replicated}), "--share=db.data=pg.common", ""),
        ] {
            let settings = Settings::resolve(&Flags::for_test(flags), &Default::default());
            let describe = |one: Finding| one.cause + &one.add.map(|add| add.to_string()).unwrap_or_default();
            let found = String::from_iter(findings(&config, "h1", &settings).into_iter().map(describe));
            assert_eq!(found, expected, "{config} {flags}");
        }
    }
}
