//! Checks of the vclusters in the members and the candidates, for what their own CoreDNS does and no mapping can.

mod config;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use daemon::list;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, json};

use super::scope::{Scope, Site};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, checked_all, merged},
    },
    model::{
        flags::Flags,
        labels,
        problem::Reason,
        vcluster::{self, Original},
    },
};

/// The label on an EndpointSlice that a controller has made.
const SLICE_CONTROLLER: &str = "endpointslice.kubernetes.io/managed-by";

pub(super) async fn check(cluster: &Cluster, flags: &Flags, scope: &Scope) -> anyhow::Result<Vec<Finding>> {
    let labelled = ListParams::default().labels(vcluster::CONTROL_PLANE);
    let if_control_plane = |service: Service| {
        let namespace = service.namespace().filter(|namespace| scope.sites.contains_key(namespace))?;
        vcluster::is_control_plane(&service.metadata).then(|| (namespace, service.name_any()))
    };
    let vclusters = BTreeMap::from_iter(list::filter_map(&cluster.all(), labelled, if_control_plane).await?);
    if !flags.rules.serves_vclusters() {
        let fault = "these namespaces hold a vcluster, whose tenant this source cannot serve";
        let remedy = "leave them out, or to a release of the chart whose source is vcluster";
        return Ok(Vec::from_iter(Finding::warning(Reason::WrongSource, fault, remedy).about_any(vclusters.keys())));
    }

    let mut findings = Vec::new();
    for (namespace, site) in &scope.sites {
        let Some(name) = vclusters.get(namespace) else { continue };
        let of_config = check_config(cluster, namespace, name, site).await;
        findings.extend(checked_all("a vcluster's settings", of_config).into_iter().map(|one| one.about([namespace])));
        findings.extend(checked_all("a vcluster's objects", check_objects(cluster, namespace, name).await));
    }
    findings.extend(Finding::ok("Vclusters", "examined the vclusters in").about_any(vclusters.keys()));
    Ok(merged(findings))
}

async fn check_config(cluster: &Cluster, namespace: &str, name: &str, site: &Site) -> anyhow::Result<Vec<Finding>> {
    let secret = cluster.within::<Secret>(namespace).get(&format!("vc-config-{name}")).await?;
    let text = secret.data.unwrap_or_default().remove("config.yaml").context("its Secret has no config.yaml")?;
    // The parser's error would quote the Secret.
    let config: Value = serde_saphyr::from_slice(&text.0).ok().context("its config.yaml is not YAML")?;
    Ok(config::findings(&config, namespace, &site.settings))
}

async fn check_objects(cluster: &Cluster, namespace: &str, name: &str) -> anyhow::Result<Vec<Finding>> {
    let services: Vec<Service> = list::filter_map(&cluster.within(namespace), ListParams::default(), Some).await?;
    let slices = list::filter_map(&cluster.within(namespace), ListParams::default(), Some).await?;
    let mut findings = findings_of_services(namespace, &services, &slices);

    let custom = vcluster::host_name("coredns-custom", "kube-system", name);
    if cluster.within::<ConfigMap>(namespace).get_metadata_opt(&custom).await?.is_some() {
        let fault = "the tenant's ConfigMap coredns-custom does not apply to the workspace's nameserver, in";
        let remedy = "give its rules to the workspace as hosts or stubZones";
        findings.push(Finding::warning(Reason::VclusterNamesLost, fault, remedy).about([namespace]));
    }
    Ok(findings)
}

fn findings_of_services(namespace: &str, services: &[Service], slices: &[EndpointSlice]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !services.iter().any(|service| vcluster::is_dns_service(&service.metadata)) {
        let fault =
            "vcluster creates no pod until its tenant has the Service kube-system/kube-dns, which is missing in";
        let remedy = "wait if the vcluster is starting, or give it manifests/examples/vcluster-without-coredns.yaml";
        findings.push(Finding::error(Reason::VclusterWithoutDNSService, fault, remedy).about([namespace]));
    }

    // The tenant's controller makes these from an Endpoints object, and vcluster keeps their label right.
    let lasting = slices.iter().filter(|slice| slice.labels().contains_key(SLICE_CONTROLLER));
    let with_lasting_slices = BTreeSet::from_iter(lasting.filter_map(|slice| slice.labels().get(labels::SERVICE_NAME)));
    let is_at_risk = |service: &&Service| {
        let Some(spec) = &service.spec else { return false };
        let is_filled_by_hand = spec.cluster_ip.as_deref() == Some("None") && spec.selector.is_none();
        is_filled_by_hand && !with_lasting_slices.contains(&service.name_any())
    };
    let originals = services.iter().filter(is_at_risk).filter_map(|service| Original::of(&service.metadata));
    let names = originals.map(|original| format!("{}/{} in {namespace}", original.namespace, original.name));
    let fault = "these headless Services have no selector and no Endpoints object, so they have no records, or lose \
        them when vcluster restarts and mislabels their EndpointSlices";
    let remedy = "have the tenant give their addresses as an Endpoints object";
    findings.extend(Finding::warning(Reason::VclusterNamesLost, fault, remedy).about_any(names));
    findings
}

/// Makes a pod look like vcluster's copy of a StatefulSet's, to which admission gives a subdomain.
pub(super) fn shape_as_a_peer(pod: &mut Value) {
    pod["metadata"]["labels"] = json!({vcluster::MANAGED_BY: "doctor"});
    pod["metadata"]["annotations"] = json!({vcluster::OBJECT_NAME: "doctor", vcluster::OBJECT_NAMESPACE: "default"});
    let mut container = pod["spec"]["containers"][0].clone();
    container["name"] = json!(vcluster::HOSTS_CONTAINER);
    container["args"] = json!(["-c", r"s/doctor$/\1 doctor.doctor.default.svc.cluster.local doctor/"]);
    pod["spec"]["initContainers"] = json!([container]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::copy;

    #[test]
    fn a_missing_kube_dns_and_a_service_with_a_hand_made_slice_are_named() {
        let service = |name: &str| json!({"metadata": copy("data", name, &json!({})), "spec": {"clusterIP": "None"}});
        let services: Vec<Service> = serde_json::from_value(json!([service("legacy"), service("older")])).unwrap();
        let by_hand = json!({"metadata": {"labels": {labels::SERVICE_NAME: "legacy-x-data-x-t1"}}});
        let mirrored =
            json!({"metadata": {"labels": {labels::SERVICE_NAME: "older-x-data-x-t1", SLICE_CONTROLLER: "m"}}});
        let slices: Vec<EndpointSlice> = serde_json::from_value(json!([by_hand, mirrored])).unwrap();
        let findings = findings_of_services("h1", &services, &slices);
        let found = Vec::from_iter(findings.iter().map(|one| format!("{} {}", one.cause, one.objects.join(","))));
        assert_eq!(found, ["VclusterWithoutDNSService h1", "VclusterNamesLost data/legacy in h1"]);
    }
}
