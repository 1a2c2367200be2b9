//! Whom a nameserver's pods belong to.

use std::fmt;

use dns_gate::WorkspaceId;

use super::pool::Pool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Owner {
    Workspace(WorkspaceId),
    Pool(Pool),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workspace(id) => id.fmt(f),
            Self::Pool(pool) => pool.fmt(f),
        }
    }
}
