//! All that bears on one workspace or one pool, copied out of the index so that planning needs no lock.
//!
//! A [`Snapshot`] is made of parts, so that a step of a plan can take the parts that it needs and no more.

mod addresses;
mod declared;
mod nameserver;
mod namespaces;
mod policies;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dns_mapping::HostKey;

pub(crate) use self::{
    addresses::Addresses,
    declared::Declared,
    nameserver::{Nameserver, Seating},
    namespaces::{Base, BaseHosts, Member, Namespaces},
    policies::{NamespacePolicies, Tenure},
};
use super::{
    backend::{Backend, Endpoints, Traffic},
    flags::Flags,
    host::{HostNetwork, ServicePods},
    membership::Workspace,
    memory::Memory,
    object::{Live, NamedObjects},
    pool::Claim,
    settings::Settings,
    sync_target::SyncTarget,
};

/// All that bears on one workspace.
pub(crate) struct Snapshot {
    pub(crate) installation: Installation,
    pub(crate) workspace: Workspace,
    pub(crate) declared: Declared,
    /// What is declared, over the defaults.
    pub(crate) settings: Settings,
    pub(crate) namespaces: Namespaces,
    pub(crate) base: Option<Base>,
    pub(crate) nameserver: Nameserver,
    pub(crate) isolation: Isolation,
    /// Empty while companions are turned off.
    pub(crate) policies: Vec<NamespacePolicies>,
    pub(crate) memory: Memory,
}

/// What is the same for every workspace.
pub(crate) struct Installation {
    pub(crate) flags: Arc<Flags>,
    pub(crate) sync_target: SyncTarget,
    pub(crate) host: Arc<HostNetwork>,
    pub(crate) admission: Admission,
    /// Whether the manager has the rights to write policies in member namespaces.
    pub(crate) can_isolate: bool,
}

impl Installation {
    /// The nodes' own domains, with which a pod's search path ends. vcluster gives its pods none.
    pub(crate) fn node_searches(&self) -> &[String] {
        if self.flags.rules.serves_vclusters() { &[] } else { &self.sync_target.node_searches }
    }
}

/// Whether the API server calls the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// The flags do not ask for it.
    Off,
    On,
    /// The flags ask for admission, but `retire` has stopped it.
    Retired,
    /// Its configuration is gone, or the manager lacks the right that the configuration asks of it.
    Missing,
}

/// A workspace's isolation policies, and what they must let through.
#[derive(Default)]
pub(crate) struct Isolation {
    /// Whether the workspace's namespaces should have isolation policies. If not, only `policies` is filled in.
    pub(crate) is_on: bool,
    /// Whether its pods must not reach a resolver outside the cluster either.
    pub(crate) closes_outside_dns: bool,
    /// The policies that are the workspace's to keep or delete.
    pub(crate) policies: Vec<Arc<Live>>,
    /// The Services and namespaces that are shared with the workspace.
    pub(crate) shares: BTreeSet<HostKey>,
    /// The pods behind the shared Services.
    pub(crate) shared_pods: BTreeMap<HostKey, ServicePods>,
    /// The member namespaces of the workspaces that have this one as their base.
    pub(crate) previews: BTreeSet<String>,
}

/// All that bears on one pool.
pub(crate) struct PoolSnapshot {
    pub(crate) flags: Arc<Flags>,
    pub(crate) host: Arc<HostNetwork>,
    pub(crate) objects: NamedObjects,
    pub(crate) backend: Backend,
    /// Those of every Service that leads to the pool.
    pub(crate) endpoints: Endpoints,
    pub(crate) traffic: Traffic,
    pub(crate) claims: Vec<Claim>,
}
