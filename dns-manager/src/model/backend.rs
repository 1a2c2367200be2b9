//! A back end: the pods that a nameserver's Service can lead to. A workspace's own and a pool's are planned alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use super::{
    flags::NameserverFlags,
    host::ServicePods,
    labels,
    object::{Desired, Owned, Written},
    owner::Owner,
    pod::PodRow,
    rows::SliceRow,
    server::ServerArguments,
};

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) owner: Owner,
    /// The sync-target namespace.
    pub(crate) namespace: String,
    /// The name of its objects, and its pods' label `app`.
    pub(crate) name: String,
    pub(crate) pods: Vec<PodRow>,
    /// `None` also if a stranger's Deployment has the name.
    pub(crate) deployment: Option<Owned>,
}

impl Backend {
    /// Gives one of the owner's objects its name and labels.
    pub(crate) fn desired(&self, object: &impl Written) -> Desired {
        let desired =
            Desired::new(&self.namespace, &self.name, object).label(labels::MANAGED_BY.0, labels::MANAGED_BY.1);
        match &self.owner {
            Owner::Workspace(id) => desired.label(labels::WORKSPACE, id.as_str()),
            Owner::Pool(pool) => desired.label(labels::POOL, pool.to_string()),
        }
    }

    pub(crate) fn has_terminating_pod(&self) -> bool {
        self.pods.iter().any(|pod| pod.terminating)
    }
}

/// What the EndpointSlices of one Service say, or those of all the Services that lead to a pool.
#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoints {
    /// Whether each Service has a ready endpoint.
    pub(crate) serving: bool,
    /// The pods of the ready endpoints.
    pub(crate) ready: BTreeSet<String>,
    /// The pods that kube-proxy may still send a flow to, terminating or not.
    pub(crate) routed: BTreeSet<String>,
}

impl Endpoints {
    pub(crate) fn of_service<'a>(slices: impl IntoIterator<Item = &'a SliceRow>) -> Self {
        let mut endpoints = Self::default();
        for slice in slices {
            endpoints.serving |= slice.serving;
            endpoints.ready.extend(slice.serving_pods.iter().cloned());
            endpoints.routed.extend(slice.routed_pods.iter().cloned());
        }
        endpoints
    }
}

/// Where a back end's present pods and its next ones listen and ask. The policies must allow for all of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) ports: BTreeSet<u16>,
    /// Whether a pod asks the DNS that the kubelet gives it.
    pub(crate) uses_resolv_conf: bool,
    pub(crate) upstreams: BTreeSet<SocketAddr>,
    pub(crate) stub_servers: BTreeSet<SocketAddr>,
    /// The pods behind those upstreams and stub servers that are Services.
    pub(crate) server_pods: BTreeMap<SocketAddr, ServicePods>,
}

impl Traffic {
    /// `server_pods` is left for the index to fill in.
    pub(crate) fn new<'a>(
        next: &NameserverFlags,
        present: impl IntoIterator<Item = &'a PodRow>,
        stub_servers: BTreeSet<SocketAddr>,
    ) -> Self {
        let next = ServerArguments {
            port: next.port,
            upstreams: next.upstreams.iter().map(|server| server.address).collect(),
            ..ServerArguments::default()
        };
        let mut traffic = Self { stub_servers, ..Self::default() };
        for arguments in present.into_iter().map(|pod| pod.arguments.clone()).chain([next]) {
            traffic.ports.insert(arguments.port);
            traffic.uses_resolv_conf |= arguments.upstreams.is_empty();
            traffic.upstreams.extend(arguments.upstreams);
        }
        traffic
    }

    /// Every server that is named by its address.
    pub(crate) fn servers(&self) -> BTreeSet<SocketAddr> {
        &self.upstreams | &self.stub_servers
    }
}
