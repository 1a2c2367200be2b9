//! What the manager keeps of the objects that it reads but does not own.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use dns_gate::WorkspaceDNSSpec;
use dns_mapping::{Entry, EntryError};
use ipnet::IpNet;
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Node, Pod, PodSpec, Service, ServicePort},
        discovery::v1::{EndpointPort, EndpointSlice},
        networking::v1::ServiceCIDR,
    },
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    hook::Origin,
    labels,
    marks::PackedMarks,
    membership::{Membership, Source},
    parse::parse_all,
    pod_dns::whole_config,
    vcluster,
};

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

/// The Helm release that made a namespace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HelmRelease {
    pub(crate) name: String,
    pub(crate) namespace: String,
    /// Whether it uses server-side apply, as Helm 4 does.
    pub(crate) applies: bool,
}

impl HelmRelease {
    fn of(object: &ObjectMeta) -> Option<Self> {
        let [name, namespace] = labels::HELM_ANNOTATIONS.map(|key| object.annotations.as_ref()?.get(key).cloned());
        let mut writers = object.managed_fields.iter().flatten();
        let applies = writers.any(|writer| {
            writer.operation.as_deref() == Some("Apply")
                && writer.manager.as_deref().is_some_and(|name| name.starts_with("helm"))
        });
        Some(Self { name: name?, namespace: namespace?, applies })
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct NamespaceRow {
    pub(crate) uid: Option<String>,
    pub(crate) precedence: Precedence,
    pub(crate) membership: Membership,
    pub(crate) labels: PackedMarks,
    pub(crate) helm_release: Option<HelmRelease>,
    pub(crate) settings: Option<NamespaceSettings>,
    /// Whether its annotation cannot be used, and was meant to enforce a list of outside names.
    pub(crate) has_unusable_list: bool,
}

impl NamespaceRow {
    pub(crate) fn new(meta: ObjectMeta, membership: Membership, settings: Option<NamespaceSettings>) -> Self {
        let helm_release = HelmRelease::of(&meta);
        Self {
            precedence: (&meta).into(),
            uid: meta.uid,
            labels: PackedMarks::pack(meta.labels),
            helm_release,
            membership,
            settings,
            has_unusable_list: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ServiceRow {
    pub(crate) precedence: Precedence,
    /// The entry that its marks ask for.
    pub(crate) claim: Option<Result<Entry, EntryError>>,
    /// Set for a vcluster's copy of its tenant's `kube-dns`.
    pub(crate) vclusters_dns: Option<vcluster::DnsService>,
    /// Whether a manager made it.
    pub(crate) is_nameserver: bool,
    /// The workspace whose API server it says that it leads to. That counts only in the sync-target namespace.
    pub(crate) api_server_of: Option<String>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) selector: PackedMarks,
    pub(crate) ports: Box<[ServicePort]>,
}

/// The entry that a Service's marks ask for.
pub(crate) fn claim_of(service: &ObjectMeta, source: Source) -> Option<Result<Entry, EntryError>> {
    let name = if source == Source::Vcluster {
        vcluster::name_of_service(service)?
    } else {
        let marks = service.labels.as_ref()?;
        format!("{}.{}", marks.get(labels::NAME)?, marks.get(labels::NAMESPACE)?)
    };
    let host = format!("{}.{}", service.name.as_deref()?, service.namespace.as_deref()?);
    Some(Entry::new(&name, &host))
}

impl ServiceRow {
    /// For a Service that may be in a member namespace.
    pub(crate) fn under(source: Source, service: Service) -> Self {
        let claim = claim_of(&service.metadata, source);
        let vclusters_dns = vcluster::DnsService::of(&service.metadata);
        Self { claim, vclusters_dns, ..service.into() }
    }
}

/// Leaves out what depends on the source. [`ServiceRow::under`] adds that.
impl From<Service> for ServiceRow {
    fn from(service: Service) -> Self {
        let is_nameserver = service.annotations().contains_key(labels::MANAGED);
        let api_server_of = service.labels().get(labels::API_SERVER).cloned();
        let spec = service.spec.unwrap_or_default();
        Self {
            precedence: (&service.metadata).into(),
            claim: None,
            vclusters_dns: None,
            is_nameserver,
            api_server_of,
            addresses: parse_all(spec.cluster_ips.iter().flatten()),
            selector: PackedMarks::pack(spec.selector),
            ports: spec.ports.unwrap_or_default().into(),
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
    /// The pods that kube-proxy may keep a flow on. A terminating one is among them until its readiness probe fails.
    pub(crate) routed_pods: Vec<String>,
    /// Each address, and whether a pod has it.
    pub(crate) addresses: Vec<(IpAddr, bool)>,
    pub(crate) ports: Box<[EndpointPort]>,
}

impl SliceRow {
    pub(crate) fn new(slice: EndpointSlice) -> Option<Self> {
        let service = slice.labels().get(labels::SERVICE_NAME)?.clone();
        let ports = slice.ports.unwrap_or_default().into();
        let mut row = Self {
            service,
            serving: false,
            serving_pods: Vec::new(),
            routed_pods: Vec::new(),
            addresses: Vec::new(),
            ports,
        };
        for endpoint in slice.endpoints {
            let conditions = endpoint.conditions.unwrap_or_default();
            let is_serving = conditions.ready != Some(false) && conditions.terminating != Some(true);
            let pod = endpoint.target_ref.filter(|target| target.kind.as_deref() == Some("Pod"));
            let is_pod = pod.is_some();
            row.serving |= is_serving;
            if let Some(name) = pod.and_then(|pod| pod.name) {
                if is_serving {
                    row.serving_pods.push(name.clone());
                }
                if conditions.serving != Some(false) {
                    row.routed_pods.push(name);
                }
            }
            row.addresses.extend(parse_all(&endpoint.addresses).into_iter().map(|address| (address, is_pod)));
        }
        Some(row)
    }

    /// Where one port of the slice's Service leads, and whether a pod has that address.
    pub(crate) fn behind(&self, service: &ServiceRow, port: u16) -> Vec<(SocketAddr, bool)> {
        let same_number = service.ports.iter().filter(|candidate| candidate.port == i32::from(port));
        let names = Vec::from_iter(same_number.map(|port| port.name.as_deref().unwrap_or_default()));
        let targets = self.ports.iter().filter(|target| names.contains(&target.name.as_deref().unwrap_or_default()));
        let mut endpoints = Vec::new();
        for target in targets.filter_map(|target| u16::try_from(target.port?).ok()) {
            let at_target = |(address, is_pod): &(IpAddr, bool)| (SocketAddr::new(*address, target), *is_pod);
            endpoints.extend(self.addresses.iter().map(at_target));
        }
        endpoints
    }
}

/// A Node's share of the pod network.
#[derive(Clone, PartialEq)]
pub(crate) struct NodeRow {
    pub(crate) pod_cidrs: Vec<IpNet>,
    pub(crate) addresses: Vec<IpAddr>,
}

impl From<Node> for NodeRow {
    fn from(node: Node) -> Self {
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        // Calico gives a node one more address for each tunnel, under keys such as `IPv4VXLANTunnelAddr`.
        let is_tunnel = |key: &str| key.starts_with("projectcalico.org/IPv") && key.ends_with("Addr");
        let tunnels = node.annotations().iter().filter(|(key, _)| is_tunnel(key)).map(|(_, address)| address);
        Self {
            pod_cidrs: parse_all(node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten())),
            addresses: parse_all(addresses.map(|address| &address.address).chain(tunnels)),
        }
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
    /// AWS's network plugin.
    Aws,
}

impl NodeAgentRow {
    pub(crate) const SELECTOR: &str = "k8s-app in (node-local-dns,nodelocaldns,cilium,aws-node)";
}

impl From<DaemonSet> for NodeAgentRow {
    fn from(daemon_set: DaemonSet) -> Self {
        match daemon_set.labels().get("k8s-app").map(String::as_str) {
            Some("cilium") => Self::Cilium,
            Some("aws-node") => Self::Aws,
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

/// A pod that waits behind a manager's scheduling gate.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GatedRow {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) origin: Origin,
    /// Whether its workspace had a base, hosts or unusable settings when it was admitted.
    pub(crate) needs_clearance: bool,
    /// Whether admission gave it its search path. A syncer gives one for a namespace that only it knows.
    pub(crate) has_our_search_path: bool,
    /// The nameservers that admission gave it, followed by its own.
    pub(crate) nameservers: Vec<String>,
    pub(crate) searches: Vec<String>,
}

impl GatedRow {
    /// `None` unless the manager in this namespace has gated the pod, and nobody has lifted the gate.
    pub(crate) fn of(pod: &Pod, sync_target: &str) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        // A pod that was stored in format version 2 has the mark as a label.
        let manager = pod.annotations().get(labels::MANAGER).or(pod.labels().get(labels::MANAGER))?;
        if manager != sync_target || !is_gated(spec) {
            return None;
        }
        let config = whole_config(spec).cloned().unwrap_or_default();
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid(),
            created: Precedence::from(&pod.metadata).created,
            origin: Origin::of(&pod.metadata),
            needs_clearance: pod.annotations().contains_key(labels::NEEDS_CLEARANCE),
            has_our_search_path: pod.annotations().contains_key(labels::NAMESERVER),
            nameservers: config.nameservers.unwrap_or_default(),
            searches: config.searches.unwrap_or_default(),
        })
    }
}

pub(crate) fn is_gated(pod: &PodSpec) -> bool {
    pod.scheduling_gates.iter().flatten().any(|gate| gate.name == labels::SCHEDULING_GATE)
}
