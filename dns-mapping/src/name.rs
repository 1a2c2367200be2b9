//! Domain names that know whose terms they are in, and zones.

use std::{fmt, marker::PhantomData, ops::Deref, str::FromStr};

use hickory_proto::rr::Name;

use crate::{Host, Workspace, is_label};

/// An absolute, lower-case domain name in one side's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SidedName<Side>(Name, PhantomData<Side>);

/// A name as the workspace asks it.
pub type WorkspaceName = SidedName<Workspace>;
/// A name as the host's DNS knows it.
pub type HostName = SidedName<Host>;

/// Text that is not the name, zone or address that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct NameError {
    text: String,
    expected: &'static str,
}

impl NameError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(300).collect(), expected }
    }
}

impl<Side> SidedName<Side> {
    /// Declares that `name` is in this side's terms.
    pub fn new(name: &Name) -> Self {
        let mut name = name.to_lowercase();
        name.set_fqdn(true);
        Self(name, PhantomData)
    }
}

impl<Side> Deref for SidedName<Side> {
    type Target = Name;

    fn deref(&self) -> &Name {
        &self.0
    }
}

impl<Side> FromStr for SidedName<Side> {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let name = Name::from_ascii(text).map_err(|_| NameError::new(text, "a domain name"))?;
        Ok(Self::new(&name))
    }
}

impl<Side> fmt::Display for SidedName<Side> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_ascii())
    }
}

/// A cluster domain or a stub zone: one or more DNS labels, at most 128 characters in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zone(Name);

impl Zone {
    /// Reads a stub zone, which unlike a cluster domain may be the root, `.`.
    pub fn parse_stub(text: &str) -> Result<Self, NameError> {
        if text == "." { Ok(Self(Name::root())) } else { text.parse() }
    }

    /// Whether this is `.`, which holds every name.
    pub fn is_root(&self) -> bool {
        self.0.is_root()
    }

    /// The zone's own name.
    pub fn name(&self) -> &Name {
        &self.0
    }

    /// Whether `name` is the zone or lies below it.
    pub fn contains(&self, name: &Name) -> bool {
        let mut labels = name.iter().rev();
        self.0.iter().rev().all(|ours| labels.next().is_some_and(|theirs| ours.eq_ignore_ascii_case(theirs)))
    }

    /// The name made of `labels` and this zone, unless it would be too long.
    pub fn child<'a>(&'a self, labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Name> {
        Name::from_labels(labels.into_iter().chain(self.0.iter())).ok()
    }
}

impl Default for Zone {
    /// `cluster.local`.
    fn default() -> Self {
        Self(Name::from_ascii("cluster.local.").unwrap_or_default())
    }
}

impl FromStr for Zone {
    type Err = NameError;

    /// Ignores letter case and a final dot.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let zone = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_valid = zone.len() <= 128 && zone.split('.').all(is_label);
        match Name::from_labels(zone.split('.').map(str::as_bytes)) {
            Ok(name) if is_valid => Ok(Self(name)),
            _ => Err(NameError::new(text, "a zone (DNS labels joined by dots, at most 128 characters)")),
        }
    }
}

impl fmt::Display for Zone {
    /// Without the final dot, as resolv.conf and the kubelet write it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() { f.write_str(".") } else { f.write_str(self.0.to_ascii().trim_end_matches('.')) }
    }
}
