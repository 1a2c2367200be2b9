//! What tells one tenant from another.

use std::{ops::Deref, sync::Arc};

/// A tenant's number within this process. None is given twice, so a late reply for a tenant that has gone reaches no
/// other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TenantId(pub(crate) u32);

/// The workspace that a pool's tenant serves, as logs, metrics and routes name it. A dedicated nameserver has none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkspaceId(Arc<str>);

impl WorkspaceId {
    pub(crate) fn new(id: &str) -> Self {
        Self(id.into())
    }
}

impl Deref for WorkspaceId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
