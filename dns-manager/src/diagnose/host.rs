//! Checks of the host cluster: its DNS, its cluster domain and its pod network.

use anyhow::Context;
use ipnet::IpNet;
use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use kube::{ResourceExt, api::ListParams};

use super::{Cluster, Finding, some_of};
use crate::{
    index::rows::{NodeRow, SliceRow},
    labels,
    settings::{Isolation, Settings},
};

pub(super) async fn dns(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (namespace, name) in &settings.network.host_dns_services {
        let slices = cluster
            .within::<EndpointSlice>(namespace)
            .list(&ListParams::default().labels(&format!("{}={name}", labels::SERVICE_NAME)))
            .await?;
        match slices.into_iter().filter_map(SliceRow::new).map(|slice| slice.serving).max() {
            Some(true) => {
                findings.push(Finding::ok("HostDNS", format!("Service {namespace}/{name} has ready endpoints")))
            }
            Some(false) => findings.push(Finding::error(
                "HostDNSDown",
                format!("Service {namespace}/{name} has no ready endpoints"),
                "repair the host's DNS first",
            )),
            None => {}
        }
    }
    if findings.is_empty() && settings.network.host_dns_addresses.is_empty() {
        let message = "found no Service in front of the host's DNS, so NetworkPolicies may cut nameservers off from it";
        findings.push(Finding::warning(
            "HostDNSNotFound",
            message,
            "name it in the chart value network.hostDNSServices",
        ));
    }
    Ok(findings)
}

/// Compares `configured` with what a kubelet gives its pods.
pub(super) async fn zone(cluster: &Cluster, configured: &str) -> anyhow::Result<Vec<Finding>> {
    let nodes = cluster.all::<Node>().list_metadata(&ListParams::default().limit(3)).await?;
    let mut config = Err(anyhow::anyhow!("the cluster has no nodes"));
    for node in nodes {
        let request =
            hyper::Request::get(format!("/api/v1/nodes/{}/proxy/configz", node.name_any())).body(Vec::new())?;
        config = cluster.client.request::<serde_json::Value>(request).await.map_err(Into::into);
        if config.is_ok() {
            break;
        }
    }
    let actual = config?["kubeletconfig"]["clusterDomain"]
        .as_str()
        .context("the kubelet has no clusterDomain")?
        .parse::<dns_mapping::Zone>()?
        .to_string();
    Ok(vec![if actual == configured {
        Finding::ok("HostZone", format!("the host's cluster domain is {actual}"))
    } else {
        let message = format!("the host's cluster domain is {actual}, but nameservers ask it for {configured}");
        Finding::error("WrongHostZone", message, format!("set the chart value hostZone to {actual}"))
    }])
}

pub(super) async fn pod_network(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Vec<Finding>> {
    let mut cidrs = settings.network.pod_cidrs.clone();
    if cidrs.is_empty() {
        cidrs =
            daemon::list::filter_map(&cluster.all::<Node>(), ListParams::default(), |node| Some(NodeRow::from(node).0))
                .await?
                .concat();
    }
    let cidrs = IpNet::aggregate(&cidrs);
    // Some network plugins ignore the Nodes' ranges, and then isolation would take the pod network for the outside.
    let stray = |pod: k8s_openapi::api::core::v1::Pod| {
        let address: std::net::IpAddr = pod
            .status?
            .pod_ip
            .filter(|_| pod.spec.is_some_and(|spec| spec.host_network != Some(true)))?
            .parse()
            .ok()?;
        (!cidrs.iter().any(|cidr| cidr.contains(&address))).then_some(address)
    };
    let sample = cluster.all().list(&ListParams::default().fields("status.phase=Running").limit(100)).await?;
    let shown = some_of(&Vec::from_iter(cidrs.iter().map(IpNet::to_string)));
    let finding = if settings.network.isolation == Isolation::Disabled { Finding::warning } else { Finding::error };
    let remedy = "before using isolation, set the chart value network.podCIDRs";
    Ok(vec![match sample.into_iter().find_map(stray) {
        _ if cidrs.is_empty() => finding("PodNetworkUnknown", "the Nodes give no pod network".to_owned(), remedy),
        Some(address) => {
            finding("WrongPodNetwork", format!("a pod has the address {address}, outside {shown}"), remedy)
        }
        None => Finding::ok("PodNetwork", format!("the pod network is {shown}")),
    }])
}
