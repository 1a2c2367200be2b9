//! Checks of the host cluster: our CRD in it, its DNS, its cluster domain and its pod network.

use std::net::IpAddr;

use anyhow::Context;
use dns_gate::WorkspaceDNS;
use dns_mapping::Zone;
use ipnet::IpNet;
use k8s_openapi::{
    api::core::v1::{Node, Pod, Service},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResourceExt, ResourceExt, api::ListParams};
use serde_json::Value;

use super::{Cluster, finding::Finding};
use crate::model::{
    flags::{Feature, Flags},
    problem::Reason,
    rows::{NodeRow, ServiceRow},
};

pub(super) async fn crd(cluster: &Cluster) -> anyhow::Result<Finding> {
    let name = WorkspaceDNS::crd_name();
    let found = cluster.all::<CustomResourceDefinition>().get_metadata_opt(name).await?;
    Ok(if found.is_some_and(|crd| crd.metadata.deletion_timestamp.is_none()) {
        Finding::ok("CRD", format!("{name} is installed"))
    } else {
        let remedy = "install the chart, or run `dns-manager crd | kubectl apply -f -`";
        Finding::error(Reason::MissingCRD, format!("{name} is not installed"), remedy)
    })
}

pub(super) async fn dns(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (namespace, name) in &flags.network.host_dns_services {
        let service = format!("Service {namespace}/{name}");
        findings.extend(cluster.is_serving(namespace, name).await?.map(|serving| {
            if serving {
                Finding::ok("HostDNS", format!("{service} has ready endpoints"))
            } else {
                Finding::error(
                    Reason::HostDNSDown,
                    format!("{service} has no ready endpoints"),
                    "repair the host's DNS first",
                )
            }
        }));
    }
    if findings.is_empty() && flags.network.host_dns_addresses.is_empty() {
        let message = "found no Service in front of the host's DNS, so NetworkPolicies may cut nameservers off from it";
        let remedy = "name it in the chart value network.hostDNSServices";
        findings.push(Finding::warning(Reason::HostDNSNotFound, message, remedy));
    }
    Ok(findings)
}

/// The addresses by which a pod could name the host's DNS.
pub(super) async fn dns_addresses(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Vec<IpAddr>> {
    let mut addresses = Vec::from_iter(flags.network.host_dns_addresses.iter().map(|server| server.ip()));
    for (namespace, name) in &flags.network.host_dns_services {
        let service = cluster.within::<Service>(namespace).get_opt(name).await?;
        addresses.extend(service.into_iter().flat_map(|service| ServiceRow::from(service).addresses));
    }
    Ok(addresses)
}

/// Compares `configured` with what a kubelet gives its pods.
pub(super) async fn zone(cluster: &Cluster, configured: &str) -> anyhow::Result<Finding> {
    let config = kubelet_config(cluster).await?;
    let domain = config["kubeletconfig"]["clusterDomain"].as_str().context("the kubelet has no clusterDomain")?;
    let actual = domain.parse::<Zone>()?.to_string();
    Ok(if actual == configured {
        Finding::ok("HostZone", format!("the host's cluster domain is {actual}"))
    } else {
        let message = format!("the host's cluster domain is {actual}, but nameservers ask it for {configured}");
        Finding::error(Reason::WrongHostZone, message, format!("set the chart value hostZone to {actual}"))
    })
}

/// From the first of a few nodes that gives it, since one may be down.
async fn kubelet_config(cluster: &Cluster) -> anyhow::Result<Value> {
    let mut failure = anyhow::anyhow!("the cluster has no nodes");
    for node in cluster.all::<Node>().list_metadata(&ListParams::default().limit(3)).await? {
        let request = hyper::Request::get(format!("/api/v1/nodes/{}/proxy/configz", node.name_any()));
        match cluster.client.request(request.body(Vec::new())?).await {
            Ok(config) => return Ok(config),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

pub(super) async fn pod_network(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Finding> {
    let mut cidrs = flags.network.pod_cidrs.clone();
    if cidrs.is_empty() {
        let of_node = |node: Node| Some(NodeRow::from(node).pod_cidrs);
        cidrs = daemon::list::filter_map(&cluster.all(), ListParams::default(), of_node).await?.concat();
    }
    let cidrs = IpNet::aggregate(&cidrs);
    // Some network plugins ignore the Nodes' ranges, and then isolation would take the pod network for the outside.
    let sample = cluster.all().list(&ListParams::default().fields("status.phase=Running").limit(100)).await?;
    let stray = sample.into_iter().filter_map(own_address).find(|own| !cidrs.iter().any(|cidr| cidr.contains(own)));
    let (cause, message) = match stray {
        _ if cidrs.is_empty() => (Reason::PodNetworkUnknown, "the Nodes give no pod network".to_owned()),
        Some(stray) => (Reason::WrongPodNetwork, format!("a pod has the address {stray}, outside the ranges")),
        None => return Ok(Finding::ok("PodNetwork", "the pod network is").about(&cidrs)),
    };
    let remedy = "before using isolation, set the chart value network.podCIDRs";
    Ok(Finding::error(cause, message, remedy).about(&cidrs).only_warning_if(!flags.enables(Feature::Isolation)))
}

/// A pod's address, unless it is its node's.
fn own_address(pod: Pod) -> Option<IpAddr> {
    pod.spec.filter(|spec| spec.host_network != Some(true))?;
    pod.status?.pod_ip?.parse().ok()
}
