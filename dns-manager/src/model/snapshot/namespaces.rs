//! The host namespaces of a workspace, and those of its base.

use std::collections::{BTreeMap, BTreeSet};

use dns_gate::WorkspaceId;
use dns_mapping::{Entry, Hosts};
use dns_record::MappingData;
use kube::core::Selector;

use crate::model::{
    object::Owned,
    problem::Problem,
    rows::{HelmRelease, NamespaceSettings, Precedence, ServiceRow},
    vcluster::Vcluster,
};

/// The namespaces that a workspace has, and those that it had.
pub(crate) struct Namespaces {
    pub(crate) members: Vec<Member>,
    /// The namespaces that are recorded as served but are no members now, whether or not they still exist.
    pub(crate) departed: BTreeSet<String>,
    /// The departed namespaces that still exist. Their pods may still use the nameserver.
    pub(crate) former: BTreeSet<String>,
    /// Picks the workspace's namespaces, present and future. `None` if their labels do not tell whose they are.
    pub(crate) selector: Option<Selector>,
}

impl Namespaces {
    /// The namespaces whose pods may have the nameserver's address.
    pub(crate) fn served(&self) -> BTreeSet<String> {
        let members = self.members.iter().map(|member| member.host().to_owned());
        members.chain(self.former.iter().cloned()).collect()
    }
}

/// A host namespace that belongs to the workspace.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) entry: Entry,
    pub(crate) uid: Option<String>,
    pub(crate) precedence: Precedence,
    /// Set if its marks have since become unreadable, and it keeps the name that it last had.
    pub(crate) broken: Option<Problem>,
    pub(crate) services: BTreeMap<String, ServiceRow>,
    pub(crate) isolation_policy: Option<Owned>,
    pub(crate) other_policies: Vec<String>,
    /// The pods that want cluster DNS and do not ask the workspace's nameserver.
    pub(crate) unserved_pods: Vec<String>,
    /// The pods whose search path has a name that the namespace no longer has.
    pub(crate) renamed_pods: Vec<String>,
    /// Whether the webhook's selector, as it is registered, leaves the namespace out.
    pub(crate) bypasses_webhook: bool,
    pub(crate) helm_release: Option<HelmRelease>,
    pub(crate) settings: Option<NamespaceSettings>,
    /// Set under the source `vcluster`. The namespace as a whole then has no entry, and only its Services do.
    pub(crate) vcluster: Option<Vcluster>,
}

impl Member {
    pub(crate) fn host(&self) -> &str {
        self.entry.host().as_str()
    }

    /// The entry by which a mapping shows that it has this member's names.
    pub(crate) fn anchor(&self) -> Option<&Entry> {
        self.vcluster.as_ref().map_or(Some(&self.entry), |vcluster| vcluster.api_server.as_ref())
    }
}

/// The workspace whose Services stand in for those that a preview lacks.
pub(crate) struct Base {
    pub(crate) id: WorkspaceId,
    /// With only their labelled Services.
    pub(crate) members: Vec<Member>,
    /// Its own entries as they are published, which settle a tie between two claims to a name.
    pub(crate) published: MappingData,
    pub(crate) has_base: bool,
    pub(crate) hosts: BaseHosts,
    /// Whether it had hosts when it last had settings of its own.
    pub(crate) had_hosts: bool,
}

/// What a base mocks, which its previews must not call for real.
pub(crate) enum BaseHosts {
    Known(Hosts),
    /// The base has namespaces, and its ConfigMap is still to be written.
    Starting,
    /// The base has been made anew, and has not been given again the settings that had its hosts.
    Forgotten,
    /// It has no namespaces, or waits for usable settings itself.
    Unknown,
}
