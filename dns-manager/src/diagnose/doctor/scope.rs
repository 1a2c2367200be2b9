//! The namespaces under examination: the members, and those of which we are asked what joining would do.

use std::collections::BTreeMap;

use dns_gate::{Mode, WorkspaceDNS, WorkspaceId};
use kube::{
    api::ObjectMeta,
    core::{Selector, SelectorExt},
};

use super::tenants::Tenants;
use crate::model::{
    flags::Flags,
    membership::{Membership, Workspace},
    names,
    pool::{Pool, Seat},
    settings::Settings,
};

/// The host's own namespaces start with one of these, and nobody means to have them join.
const SYSTEM_PREFIXES: [&str; 2] = ["kube-", "openshift"];

/// Which namespaces to treat as joining.
#[derive(Clone, Copy)]
pub(super) enum Candidates<'a> {
    None,
    Picked(&'a Selector),
    /// Before the install, and with no selector, any namespace that is not the host's own may be meant.
    Likely,
}

/// A host namespace, and the workspace that it has or would have.
pub(super) struct Site {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) workspace: Workspace,
    /// What the workspace calls it.
    pub(super) name: String,
    /// Whether it is a member, of a workspace that a manager has taken up.
    pub(super) is_served: bool,
    pub(super) is_candidate: bool,
    /// Whether its marks name the workspace. Otherwise we take it for a workspace of its own.
    pub(super) is_marked: bool,
    pub(super) settings: Settings,
    /// Whether the workspace's own settings keep it out of pools.
    pub(super) is_pinned_to_dedicated: bool,
    pub(super) seat: Option<Seat>,
    /// Those of the workspace's nameserver.
    pub(super) addresses: Vec<String>,
}

pub(super) struct Scope {
    /// By host namespace.
    pub(super) sites: BTreeMap<String, Site>,
}

impl Scope {
    pub(super) fn new(tenants: &Tenants, flags: &Flags, sync_target: &str, candidates: Candidates<'_>) -> Self {
        // A candidate's marks count, even if the manager's own selector does not pick it yet.
        let mut by_marks = flags.rules.clone();
        by_marks.namespace_selector = Selector::default();
        let site = |namespace: &ObjectMeta| {
            let host = namespace.name.as_ref().filter(|name| *name != sync_target)?;
            let labels = namespace.labels.clone().unwrap_or_default();
            let is_member = tenants.members.contains_key(host);
            let is_candidate = match candidates {
                Candidates::None => false,
                Candidates::Picked(selector) => selector.matches(&labels),
                Candidates::Likely => {
                    let is_system = SYSTEM_PREFIXES.iter().any(|prefix| host.starts_with(prefix));
                    is_member || (!is_system && flags.rules.namespace_selector.matches(&labels))
                }
            };
            let is_served = tenants.resource_of(host).is_some();
            if namespace.deletion_timestamp.is_some() || !(is_served || is_candidate) {
                return None;
            }
            let (workspace, name, is_marked) = match by_marks.membership(namespace, sync_target) {
                Membership::Member(workspace, entry) => (workspace, entry.workspace().to_string(), true),
                Membership::Outsider | Membership::Broken(..) => (on_its_own(host), host.clone(), false),
            };
            let resource = tenants.resources.get(workspace.id.as_str()).filter(|_| is_marked);
            let spec = resource.map(|resource| tenants.spec_of(resource)).unwrap_or_default();
            let site = Site {
                labels,
                workspace,
                name,
                is_served,
                is_candidate,
                is_marked,
                settings: Settings::resolve(flags, &spec),
                is_pinned_to_dedicated: spec.mode == Some(Mode::Dedicated),
                seat: resource.and_then(seat_of),
                addresses: resource
                    .iter()
                    .flat_map(|resource| &resource.status)
                    .flat_map(|status| status.nameservers.clone())
                    .collect(),
            };
            Some((host.clone(), site))
        };
        Self { sites: tenants.namespaces.iter().filter_map(site).collect() }
    }

    pub(super) fn candidates(&self) -> impl Iterator<Item = (&String, &Site)> {
        self.sites.iter().filter(|(_, site)| site.is_candidate)
    }
}

fn on_its_own(namespace: &str) -> Workspace {
    let id = WorkspaceId::of(namespace);
    Workspace { object_name: names::nameserver(&id), name: namespace.into(), id }
}

fn seat_of(resource: &WorkspaceDNS) -> Option<Seat> {
    let status = resource.status.as_ref()?;
    Some(Seat { pool: Pool::named(status.pool.as_ref()?)?, port: status.pool_port?.try_into().ok()? })
}

#[cfg(test)]
impl Site {
    /// The host namespace `host`, which is about to join workspace `a` as `name`.
    pub(super) fn for_test(host: &str, name: &str, flags: &str) -> Self {
        Self {
            labels: [(crate::model::labels::NAMESPACE_NAME.into(), host.into())].into(),
            workspace: on_its_own("a"),
            name: name.into(),
            is_served: false,
            is_candidate: true,
            is_marked: true,
            settings: Settings::resolve(&Flags::for_test(flags), &Default::default()),
            is_pinned_to_dedicated: false,
            seat: None,
            addresses: Vec::new(),
        }
    }
}
