//! The objects in the sync-target namespace that have one nameserver's name.

use std::collections::BTreeMap;

use super::{Kind, Live, Owned};

#[derive(Clone, Debug)]
pub(crate) struct NamedObjects {
    /// Ours or not.
    pub(crate) by_kind: BTreeMap<Kind, Owned>,
    /// Whether the name is kcp's, which makes them ours even without our mark.
    pub(crate) adopts: bool,
}

impl NamedObjects {
    /// `None` also if a stranger's object has the name.
    pub(crate) fn get(&self, kind: Kind) -> Option<&Owned> {
        self.by_kind.get(&kind).filter(|object| object.ours || self.adopts)
    }

    pub(crate) fn live(&self, kind: Kind) -> Option<&Live> {
        self.get(kind).map(|object| &*object.live)
    }

    /// The kinds of which a stranger's object has the name.
    pub(crate) fn strangers(&self) -> impl Iterator<Item = Kind> {
        self.by_kind.keys().copied().filter(|kind| self.get(*kind).is_none())
    }

    /// A stranger's object is never written, and neither is one that would use a stranger's ServiceAccount or Role.
    pub(crate) fn may_write(&self, kind: Kind) -> bool {
        let uses_account = matches!(kind, Kind::RoleBinding | Kind::Deployment);
        let is_in_the_way =
            |taken| taken == kind || (uses_account && matches!(taken, Kind::ServiceAccount | Kind::Role));
        !self.strangers().any(is_in_the_way)
    }
}
