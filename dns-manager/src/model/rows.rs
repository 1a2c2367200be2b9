//! What the manager keeps of the objects that it reads but does not own.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use dns_gate::WorkspaceDNSSpec;
use dns_mapping::{Entry, EntryError};
use ipnet::IpNet;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Node, Pod, Service, ServicePort},
        discovery::v1::{EndpointPort, EndpointSlice},
        networking::v1::ServiceCIDR,
    },
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{labels, membership::Membership};

/// Orders the objects that ask for one name: the first gets it. A terminating one comes last, and else the older first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Precedence {
    pub(crate) terminating: bool,
    pub(crate) created: Timestamp,
}

impl From<&ObjectMeta> for Precedence {
    fn from(meta: &ObjectMeta) -> Self {
        Self {
            terminating: meta.deletion_timestamp.is_some(),
            created: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        }
    }
}

/// The settings in a namespace's annotation, or what is wrong with them.
pub(crate) type NamespaceSettings = Arc<Result<WorkspaceDNSSpec, String>>;

#[derive(Clone, PartialEq)]
pub(crate) struct NamespaceRow {
    pub(crate) uid: Option<String>,
    pub(crate) precedence: Precedence,
    pub(crate) membership: Membership,
    /// Only a member's are kept.
    pub(crate) labels: BTreeMap<String, String>,
    /// The name and namespace of the Helm release that made it.
    pub(crate) helm_release: Option<[String; 2]>,
    pub(crate) settings: Option<NamespaceSettings>,
}

impl NamespaceRow {
    pub(crate) fn new(meta: ObjectMeta, membership: Membership, settings: Option<NamespaceSettings>) -> Self {
        let [name, namespace] = labels::HELM_ANNOTATIONS.map(|key| meta.annotations.as_ref()?.get(key).cloned());
        Self {
            precedence: (&meta).into(),
            uid: meta.uid,
            labels: meta.labels.filter(|_| membership != Membership::Outsider).unwrap_or_default(),
            helm_release: name.zip(namespace).map(Into::into),
            membership,
            settings,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ServiceRow {
    pub(crate) precedence: Precedence,
    /// The entry that its labels ask for.
    pub(crate) claim: Option<Result<Entry, EntryError>>,
    /// Whether a manager made it.
    pub(crate) is_nameserver: bool,
    /// The workspace whose API server it says that it leads to. That counts only in the sync-target namespace.
    pub(crate) api_server_of: Option<String>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) selector: BTreeMap<String, String>,
    pub(crate) ports: Vec<ServicePort>,
}

impl From<Service> for ServiceRow {
    fn from(service: Service) -> Self {
        let names = service.labels().get(labels::NAME).zip(service.labels().get(labels::NAMESPACE));
        let host = format!("{}.{}", service.name_any(), service.namespace().unwrap_or_default());
        let claim = names.map(|(name, namespace)| Entry::new(&format!("{name}.{namespace}"), &host));
        let is_nameserver = service.annotations().contains_key(labels::MANAGED);
        let api_server_of = service.labels().get(labels::API_SERVER).cloned();
        let spec = service.spec.unwrap_or_default();
        Self {
            precedence: (&service.metadata).into(),
            claim,
            is_nameserver,
            api_server_of,
            addresses: parse_all(spec.cluster_ips.iter().flatten()),
            selector: spec.selector.unwrap_or_default(),
            ports: spec.ports.unwrap_or_default(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct SliceRow {
    pub(crate) service: String,
    /// Whether an endpoint is ready and not terminating.
    pub(crate) serving: bool,
    /// The pods of those endpoints.
    pub(crate) serving_pods: Vec<String>,
    /// Each address, and whether a pod has it.
    pub(crate) addresses: Vec<(IpAddr, bool)>,
    pub(crate) ports: Vec<EndpointPort>,
}

impl SliceRow {
    pub(crate) fn new(slice: EndpointSlice) -> Option<Self> {
        let service = slice.labels().get(labels::SERVICE_NAME)?.clone();
        let ports = slice.ports.unwrap_or_default();
        let mut row = Self { service, serving: false, serving_pods: Vec::new(), addresses: Vec::new(), ports };
        for endpoint in slice.endpoints {
            let conditions = endpoint.conditions.unwrap_or_default();
            let is_serving = conditions.ready != Some(false) && conditions.terminating != Some(true);
            let pod = endpoint.target_ref.filter(|target| target.kind.as_deref() == Some("Pod"));
            let is_pod = pod.is_some();
            row.serving |= is_serving;
            row.serving_pods.extend(pod.and_then(|pod| pod.name).filter(|_| is_serving));
            row.addresses.extend(parse_all(&endpoint.addresses).into_iter().map(|address| (address, is_pod)));
        }
        Some(row)
    }
}

/// A Node's share of the pod network.
#[derive(Clone, PartialEq)]
pub(crate) struct NodeRow(pub(crate) Vec<IpNet>);

impl From<Node> for NodeRow {
    fn from(node: Node) -> Self {
        Self(parse_all(node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten())))
    }
}

/// A part of the Service network.
#[derive(Clone, PartialEq)]
pub(crate) struct ServiceRangeRow(pub(crate) Vec<IpNet>);

impl From<ServiceCIDR> for ServiceRangeRow {
    fn from(range: ServiceCIDR) -> Self {
        Self(parse_all(range.spec.iter().flat_map(|spec| spec.cidrs.iter().flatten())))
    }
}

/// A DaemonSet that bears on the nameservers' policies.
#[derive(Clone, PartialEq)]
pub(crate) enum NodeAgentRow {
    Cache(NodeCacheRow),
    Cilium,
}

impl NodeAgentRow {
    pub(crate) const SELECTOR: &str = "k8s-app in (node-local-dns,nodelocaldns,cilium)";
}

impl From<DaemonSet> for NodeAgentRow {
    fn from(daemon_set: DaemonSet) -> Self {
        match daemon_set.labels().get("k8s-app").map(String::as_str) {
            Some("cilium") => Self::Cilium,
            _ => Self::Cache(daemon_set.into()),
        }
    }
}

/// A NodeLocal DNSCache.
#[derive(Clone, PartialEq)]
pub(crate) struct NodeCacheRow {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) is_on_host_network: bool,
    /// Its pods' labels, if they are on the pod network, as under Cilium's redirect policy.
    pub(crate) pod_labels: Option<BTreeMap<String, String>>,
}

impl From<DaemonSet> for NodeCacheRow {
    fn from(daemon_set: DaemonSet) -> Self {
        let spec = daemon_set.spec.unwrap_or_default();
        let pod = spec.template.spec.unwrap_or_default();
        let args = pod.containers.iter().flat_map(|container| container.args.iter().flatten());
        let words: Vec<&str> = args.flat_map(|arg| arg.split('=')).collect();
        let lists = words.windows(2).filter(|pair| pair[0].trim_start_matches('-') == "localip");
        let is_on_host_network = pod.host_network == Some(true);
        Self {
            is_on_host_network,
            addresses: parse_all(lists.flat_map(|pair| pair[1].split(','))),
            pod_labels: if is_on_host_network { None } else { spec.selector.match_labels },
        }
    }
}

/// A pod with the label that admission adds beside the scheduling gate.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GatedRow {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) created: Timestamp,
    /// Somebody may have removed the gate by hand, or copied the label.
    pub(crate) has_gate: bool,
    /// The nameservers that admission gave it, followed by its own.
    pub(crate) nameservers: Vec<String>,
    pub(crate) searches: Vec<String>,
}

impl From<Pod> for GatedRow {
    fn from(pod: Pod) -> Self {
        let (name, created) = (pod.name_any(), Precedence::from(&pod.metadata).created);
        let mut gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        let has_gate = gates.any(|gate| gate.name == labels::SCHEDULING_GATE);
        let spec = pod.spec.filter(|spec| spec.dns_policy.as_deref() == Some("None"));
        let config = spec.and_then(|spec| spec.dns_config).unwrap_or_default();
        let (nameservers, searches) = (config.nameservers.unwrap_or_default(), config.searches.unwrap_or_default());
        Self { name, uid: pod.metadata.uid, created, has_gate, nameservers, searches }
    }
}

/// The items that parse.
pub(crate) fn parse_all<T: std::str::FromStr>(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<T> {
    texts.into_iter().filter_map(|text| text.as_ref().parse().ok()).collect()
}
