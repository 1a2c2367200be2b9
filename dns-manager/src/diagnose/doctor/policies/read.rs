//! Fetches the policies of the kinds that are installed, and what they are judged against.

use std::net::IpAddr;

use daemon::{list, network_policy::Port};
use ipnet::IpNet;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Pod, Service},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};

use super::{
    dialect::{CALICO, OTHER_KINDS},
    ends::Server,
    policy::{Dialect, Policy},
    selector::{Endpoint, Labels},
};
use crate::{
    diagnose::{
        Cluster,
        doctor::{scope::Scope, tenants::Tenants},
        finding::Finding,
    },
    model::{flags::Flags, problem::Reason, rows::NodeAgentRow},
};

/// The policies that are not ordinary ones.
#[derive(Default)]
pub(super) struct Others {
    pub(super) policies: Vec<Policy>,
    /// The entries of Calico's `dnsTrustedServers`.
    pub(super) trusted_servers: Vec<String>,
    /// What could not be read or understood.
    pub(super) unchecked: Vec<Finding>,
}

pub(super) async fn others(cluster: &Cluster, scope: &Scope) -> Others {
    let mut others = Others::default();
    let tiers = others.list(cluster, CALICO, "Tier", "Calico Tier").await.1;
    let matters = |object: &&Value| {
        let namespace = object["metadata"]["namespace"].as_str();
        namespace.is_none_or(|namespace| namespace == cluster.sync_target || scope.places.contains_key(namespace))
    };
    let mut puzzles = Vec::new();
    for kind in &OTHER_KINDS {
        let (api_version, objects) = others.list(cluster, kind.api_versions, kind.kind, kind.title).await;
        for object in objects.iter().filter(matters) {
            match kind.read(api_version, object, &tiers) {
                Ok(policies) => others.policies.extend(policies),
                Err(error) => puzzles.push(format!("{error:#}")),
            }
        }
    }
    let remedy = "see for yourself that they let members' pods reach the nameservers' pods";
    others.unchecked.extend(Finding::warning(Reason::NotChecked, "could not understand", remedy).about_any(puzzles));
    if others.policies.iter().any(|policy| policy.dialect == Dialect::Calico && policy.allows_by_name) {
        let configurations = others.list(cluster, CALICO, "FelixConfiguration", "FelixConfiguration").await.1;
        let default = configurations.iter().filter(|object| object["metadata"]["name"] == "default");
        let servers = default.filter_map(|object| object["spec"]["dnsTrustedServers"].as_array()).flatten();
        others.trusted_servers = servers.filter_map(Value::as_str).map(str::to_owned).collect();
    }
    others
}

impl Others {
    /// The objects of a kind, from the first of its API versions that has any. A failure is noted, and gives none.
    async fn list<'a>(
        &mut self,
        cluster: &Cluster,
        versions: &[&'a str],
        kind: &str,
        title: &str,
    ) -> (&'a str, Vec<Value>) {
        let mut failure = None;
        for api_version in versions {
            match list_if_installed(cluster, api_version, kind).await {
                Ok(objects) if objects.is_empty() => {}
                Ok(objects) => return (api_version, objects),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        self.unchecked.extend(failure.map(|error| Finding::not_checked(&format!("the kind {title}"), &error.into())));
        ("", Vec::new())
    }
}

/// A list is refused to those without the right even if its kind does not exist, so we ask discovery, as anyone may.
async fn list_if_installed(cluster: &Cluster, api_version: &str, kind: &str) -> kube::Result<Vec<Value>> {
    let served = match cluster.client.list_api_group_resources(api_version).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        served => served?.resources,
    };
    let found = served.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
    let Some((found, (group, version))) = found.zip(api_version.split_once('/')) else { return Ok(Vec::new()) };
    let resource = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: api_version.into(),
        kind: kind.into(),
        plural: found.name,
    };
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &resource);
    list::filter_map(&api, ListParams::default(), |object| Some(json!(object))).await
}

/// The servers that pods outside workspaces ask: the pods behind the host's DNS Services, and a node-local cache.
pub(super) async fn host_dns(cluster: &Cluster, flags: &Flags, tenants: &Tenants) -> kube::Result<Vec<Server>> {
    let mut servers = Vec::new();
    for (namespace, name) in &flags.network.host_dns_services {
        let service = cluster.within::<Service>(namespace).get_opt(name).await?;
        let Some(spec) = service.and_then(|service| service.spec) else { continue };
        let selector = spec.selector.unwrap_or_default();
        let pod = a_pod(cluster, namespace, &selector).await?;
        let target = spec.ports.into_iter().flatten().find(|port| port.port == 53).and_then(|port| port.target_port);
        let endpoint = Endpoint {
            namespace_labels: tenants.labels_of(namespace),
            labels: pod.as_ref().map_or(selector, |pod| pod.labels().clone()),
            account: pod.as_ref().and_then(|pod| pod.spec.as_ref()?.service_account_name.clone()).unwrap_or_default(),
            network: pod.as_ref().and_then(|pod| pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()).map(one_address),
            service: Some((namespace.clone(), name.clone())),
        };
        servers.push(Server { endpoint, ports: Port::dns(port_number(target, pod.as_ref()).unwrap_or(53)) });
    }
    if servers.is_empty() {
        servers.push(usual_host_dns(tenants.labels_of("kube-system")));
    }
    let at_address = |address, port| Server {
        endpoint: Endpoint { network: Some(one_address(address)), ..Endpoint::default() },
        ports: Port::dns(port),
    };
    servers.extend(flags.network.host_dns_addresses.iter().map(|server| at_address(server.ip(), server.port())));
    let agents = ListParams::default().labels(NodeAgentRow::SELECTOR);
    for agent in cluster.all::<DaemonSet>().list(&agents).await? {
        let namespace_labels = tenants.labels_of(&agent.namespace().unwrap_or_default());
        let NodeAgentRow::Cache(cache) = agent.into() else { continue };
        match cache.pod_labels {
            Some(labels) => {
                let endpoint = Endpoint { namespace_labels, labels, ..Endpoint::default() };
                servers.push(Server { endpoint, ports: Port::dns(53) });
            }
            None => servers.extend(cache.addresses.into_iter().map(|address| at_address(address, 53))),
        }
    }
    Ok(servers)
}

/// What policies take the host's DNS to be, for where we find no Service in front of it.
pub(super) fn usual_host_dns(namespace_labels: Labels) -> Server {
    let endpoint = Endpoint {
        namespace_labels,
        labels: [("k8s-app".into(), "kube-dns".into())].into(),
        service: Some(("kube-system".into(), "kube-dns".into())),
        ..Endpoint::default()
    };
    Server { endpoint, ports: Port::dns(53) }
}

fn one_address(address: IpAddr) -> IpNet {
    address.into()
}

async fn a_pod(cluster: &Cluster, namespace: &str, selector: &Labels) -> kube::Result<Option<Pod>> {
    if selector.is_empty() {
        return Ok(None);
    }
    let labels = Vec::from_iter(selector.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    let running = ListParams::default().labels(&labels).fields("status.phase=Running").limit(1);
    Ok(cluster.within::<Pod>(namespace).list(&running).await?.items.pop())
}

fn port_number(target: Option<IntOrString>, pod: Option<&Pod>) -> Option<u16> {
    let number = match target? {
        IntOrString::Int(number) => number,
        IntOrString::String(name) => {
            let mut ports =
                pod?.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            ports.find(|port| port.name.as_ref() == Some(&name))?.container_port
        }
    };
    number.try_into().ok()
}
