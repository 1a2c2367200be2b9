//! Why a pass failed, and who must act on that.

use crate::{host_namespace::Unfit, skim};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot {0}")]
    Request(&'static str, #[source] kube::Error),
    #[error("the host refused the copy")]
    Refused(#[source] kube::Error),
    #[error("the workspace gives no token for this Pod")]
    NoToken(#[source] kube::Error),
    #[error("the workspace's reply holds no token")]
    EmptyToken,
    #[error(transparent)]
    Unfit(#[from] Unfit),
}

impl Error {
    /// Tells the host's verdict on a write from a failure to reach it.
    pub(super) fn of_write(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) || status.is_already_exists() => {
                Self::Refused(error)
            }
            _ => Self::Request("write the copy", error),
        }
    }

    /// Whether an API server said no, which the tenant should be told.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::NoToken(_) | Self::Unfit(Unfit::Unenforced(_)))
    }

    /// For the Event about a refusal.
    pub(super) fn reason(&self) -> &'static str {
        if matches!(self, Self::NoToken(_)) { "NoToken" } else { "HostRefused" }
    }

    pub(super) fn is_too_large(&self) -> bool {
        matches!(self, Self::Request(_, error) if skim::is_too_large(error))
    }

    /// Whether the object only changed after it was read.
    pub(super) fn is_race(&self) -> bool {
        matches!(self, Self::Request(_, kube::Error::Api(status)) if status.is_conflict() || status.is_not_found())
    }
}
