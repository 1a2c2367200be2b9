//! The two sides of a mapping entry: a namespace, or a Service in one.

use std::{fmt, marker::PhantomData, str::FromStr};

/// Marks a name as the workspace writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Workspace {}

/// Marks a name as the host cluster knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {}

/// `namespace` or `service.namespace`, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<Side>(Box<str>, PhantomData<Side>);

/// A namespace or Service in the workspace's terms.
pub type WorkspaceKey = Key<Workspace>;
/// A namespace or Service in the host's terms.
pub type HostKey = Key<Host>;

/// Text that is not a [`Key`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not NAMESPACE or SERVICE.NAMESPACE (each 1 to 63 letters, digits and inner hyphens)")]
pub struct KeyError(String);

/// Whether `text` is a lower-case DNS label (RFC 1123), as Kubernetes requires of a namespace's name.
pub fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

impl<Side> Key<Side> {
    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(_, namespace)| namespace)
    }

    /// The Service, unless the key is a whole namespace.
    pub fn service(&self) -> Option<&str> {
        self.0.split_once('.').map(|(service, _)| service)
    }
}

impl<Side> FromStr for Key<Side> {
    type Err = KeyError;

    /// Ignores letter case and surrounding space.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let key = text.trim().to_ascii_lowercase();
        if key.splitn(2, '.').all(is_label) {
            Ok(Self(key.into(), PhantomData))
        } else {
            Err(KeyError(text.chars().take(130).collect()))
        }
    }
}

impl<Side> fmt::Display for Key<Side> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A namespace mapped to a namespace, or a Service to a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub(crate) workspace: WorkspaceKey,
    pub(crate) host: HostKey,
}

/// Why two texts do not make an [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EntryError {
    /// One side is malformed.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// One side is a namespace and the other a Service.
    #[error("both sides must be namespaces, or both SERVICE.NAMESPACE")]
    Mismatch,
    /// CoreDNS before 1.9 would answer with every tenant's records.
    #[error("the host namespace \"any\" cannot be mapped, because CoreDNS before 1.9 reads it as every namespace")]
    Wildcard,
    /// Another entry gives the same name another target.
    #[error("the name is given more than once, with different targets")]
    Ambiguous,
}

impl Entry {
    /// Validates an entry.
    pub fn new(workspace: &str, host: &str) -> Result<Self, EntryError> {
        let entry = Self { workspace: workspace.parse()?, host: host.parse()? };
        if entry.workspace.service().is_some() != entry.host.service().is_some() {
            Err(EntryError::Mismatch)
        } else if entry.host.namespace() == "any" {
            Err(EntryError::Wildcard)
        } else {
            Ok(entry)
        }
    }

    /// The workspace's side.
    pub fn workspace(&self) -> &WorkspaceKey {
        &self.workspace
    }

    /// The host's side.
    pub fn host(&self) -> &HostKey {
        &self.host
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.workspace, self.host)
    }
}
