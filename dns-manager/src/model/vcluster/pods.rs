//! What the manager keeps of the copies of a vcluster's pods, and what those add up to.

use std::{collections::BTreeSet, net::IpAddr};

use dns_mapping::Zone;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{COREDNS, FullName, HOSTS_CONTAINER, Original};
use crate::model::{
    parse::parse_all,
    pod,
    pod_dns::{search_zone, whole_config},
};

/// How many pods of each kind a condition names.
const NAMED: usize = 3;

/// The state of a vcluster's own CoreDNS, or of one of its pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoreDns {
    #[default]
    Absent,
    NotReady,
    Ready,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CopyRow {
    /// The tenant's name for the pod's namespace.
    pub(crate) namespace: Box<str>,
    /// The tenant's name for the pod.
    pub(crate) name: Box<str>,
    nameservers: Box<[IpAddr]>,
    /// The cluster domain in its search path.
    zone: Option<Box<str>>,
    /// Whether it has a name under its Service that the host's DNS does not know.
    lacks_subdomain: bool,
    coredns: CoreDns,
}

impl CopyRow {
    /// `None` for a pod that is no copy.
    pub(crate) fn of(copy: &Pod) -> Option<Self> {
        let original = Original::of(&copy.metadata)?;
        let spec = copy.spec.as_ref()?;
        let hosts_container = spec.init_containers.iter().flatten().find(|found| found.name == HOSTS_CONTAINER);
        let script = hosts_container.and_then(|container| container.args.as_ref()?.get(1));
        let owners = copy.annotations().get(FullName::OWNERS).map(String::as_str);
        let has_full_name = script.is_some_and(|script| FullName::of(&original, script, owners).is_some());
        let (label, value) = COREDNS;
        let is_coredns =
            original.namespace == "kube-system" && copy.labels().get(label).is_some_and(|own| own == value);
        Some(Self {
            nameservers: parse_all(pod::nameservers(spec)).into(),
            zone: whole_config(spec).and_then(search_zone).map(Box::from),
            lacks_subdomain: has_full_name && spec.subdomain.as_deref().unwrap_or_default().is_empty(),
            coredns: match is_coredns {
                false => CoreDns::Absent,
                true if pod::is_ready(copy) => CoreDns::Ready,
                true => CoreDns::NotReady,
            },
            namespace: original.namespace.into(),
            name: original.name.into(),
        })
    }
}

/// The first few pods of some kind, as the tenant's `NAMESPACE/NAME`, and how many there are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Few {
    first: Vec<String>,
    count: usize,
}

impl Few {
    fn add(&mut self, pod: &CopyRow) {
        self.count += 1;
        if self.count <= NAMED {
            self.first.push(format!("{}/{}", pod.namespace, pod.name));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// `None` if there are none. A count would make the status change with every pod.
    pub(crate) fn names(&self) -> Option<String> {
        let more = if self.count > NAMED { " and more" } else { "" };
        (self.count > 0).then(|| self.first.join(", ") + more)
    }
}

/// One vcluster's pods. Those that are stopping count, since they still ask and may still be asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct TenantPods {
    pub(crate) coredns: CoreDns,
    /// The tenant's namespaces that have a pod.
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) without_subdomain: Few,
    /// Those with the address of the tenant's `kube-dns`.
    pub(crate) on_coredns: Few,
    pub(crate) on_nameserver: Few,
    /// A cluster domain that the pods on CoreDNS search, and that the nameserver does not serve.
    pub(crate) unserved_zone: Option<String>,
}

impl TenantPods {
    /// `zones` are those that the nameserver serves, and none while that is not known.
    pub(crate) fn of<'a>(
        copies: impl Iterator<Item = &'a CopyRow>,
        dns_service: &[IpAddr],
        nameserver: &[IpAddr],
        zones: &BTreeSet<Zone>,
    ) -> Self {
        let zones = Vec::from_iter(zones.iter().map(Zone::to_string));
        let is_unserved = |zone: &&str| !zones.is_empty() && !zones.iter().any(|served| served == zone);
        let mut pods = Self::default();
        for copy in copies {
            let asks = |addresses: &[IpAddr]| copy.nameservers.iter().any(|own| addresses.contains(own));
            pods.coredns = pods.coredns.max(copy.coredns);
            if !pods.namespaces.contains(&*copy.namespace) {
                pods.namespaces.insert(copy.namespace.to_string());
            }
            if copy.lacks_subdomain {
                pods.without_subdomain.add(copy);
            }
            if asks(nameserver) {
                pods.on_nameserver.add(copy);
            }
            if asks(dns_service) {
                pods.on_coredns.add(copy);
                if let Some(zone) = copy.zone.as_deref().filter(is_unserved) {
                    pods.unserved_zone.get_or_insert_with(|| zone.to_owned());
                }
            }
        }
        pods
    }
}
