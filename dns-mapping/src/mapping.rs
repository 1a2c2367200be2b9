//! A set of entries, searchable from both sides.

use std::collections::BTreeSet;

use crate::{Entry, EntryError};

/// One workspace's entries. Each workspace key occurs once; a host key may have several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// The entries, sorted by the workspace's namespace, then Service, so a namespace's entries lie together.
    entries: Vec<Entry>,
    /// Positions in `entries`, sorted likewise by the host's side.
    by_host: Vec<usize>,
    /// A preview's own namespaces, sorted by the host's side; see [`Mapping::with_own_namespaces`].
    own_namespaces: Vec<Entry>,
}

/// An entry that was skipped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("entry {key:?}: {reason}")]
pub struct Rejected {
    /// The entry's key, as written.
    pub key: String,
    /// What is wrong with it.
    pub reason: EntryError,
}

/// A namespace, and perhaps a Service in it.
pub(crate) type Place<'a> = (&'a str, Option<&'a str>);

fn workspace_place(entry: &Entry) -> Place<'_> {
    (entry.workspace.namespace(), entry.workspace.service())
}

fn host_place(entry: &Entry) -> Place<'_> {
    (entry.host.namespace(), entry.host.service())
}

impl Mapping {
    /// Builds a mapping from the good entries, and returns the others beside it.
    pub fn parse<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> (Self, Vec<Rejected>) {
        let mut parsed = Vec::new();
        let mut rejected = Vec::new();
        for (key, value) in pairs {
            match Entry::new(key.as_ref(), value.as_ref()) {
                Ok(entry) => parsed.push(entry),
                Err(reason) => rejected.push(Rejected { key: key.as_ref().chars().take(130).collect(), reason }),
            }
        }
        parsed.sort_unstable_by(|a, b| (workspace_place(a), &a.host).cmp(&(workspace_place(b), &b.host)));
        parsed.dedup();

        // Ambiguous entries are removed in place, to save memory: a large mapping is built beside the one in force.
        let rivals = parsed.chunk_by(|a, b| a.workspace == b.workspace).filter(|claims| claims.len() > 1);
        let ambiguous = BTreeSet::from_iter(rivals.map(|claims| claims[0].workspace.clone()));
        rejected.extend(ambiguous.iter().map(|key| Rejected { key: key.to_string(), reason: EntryError::Ambiguous }));
        let mut entries = parsed;
        entries.retain(|entry| !ambiguous.contains(&entry.workspace));
        entries.shrink_to_fit();
        let mut by_host: Vec<usize> = (0..entries.len()).collect();
        by_host.sort_unstable_by_key(|&position| (host_place(&entries[position]), position));
        (Self { entries, by_host, own_namespaces: Vec::new() }, rejected)
    }

    /// The annotation on a preview's ConfigMap that holds its own namespaces, as `NAME=HOST_NAMESPACE,...`.
    pub const OWN_NAMESPACES: &str = "workspacedns.dev/own-namespaces";

    /// Takes in the value of [`Self::OWN_NAMESPACES`]. It lists the preview's host namespaces whose workspace names the
    /// entries map to the base's namespaces.
    ///
    /// The name of such a host namespace then means the same as its workspace name, so `db.$(POD_NAMESPACE)` finds the
    /// base's `db` too. The digest leaves these namespaces out, since a nameserver that does not know them still
    /// answers every other name rightly.
    #[must_use]
    pub fn with_own_namespaces(mut self, annotation: &str) -> Self {
        let entries = annotation.split(',').filter_map(|pair| pair.split_once('=')).flat_map(|(a, b)| Entry::new(a, b));
        self.own_namespaces = entries.filter(|entry| entry.host.service().is_none()).collect();
        self.own_namespaces.sort_by(|a, b| a.host.cmp(&b.host));
        self
    }

    /// What [`Self::with_own_namespaces`] took in.
    pub fn own_namespaces(&self) -> &[Entry] {
        &self.own_namespaces
    }

    /// The workspace's name for a host namespace that is one of a preview's own.
    pub(crate) fn name_of_own(&self, host_namespace: &str) -> Option<&str> {
        let position = self.own_namespaces.binary_search_by_key(&host_namespace, |entry| entry.host.as_str()).ok()?;
        Some(self.own_namespaces[position].workspace.as_str())
    }

    /// The entries, in a fixed order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// A short fingerprint (FNV-1a) that tells whether two processes hold the same mapping. Not a security measure.
    pub fn digest(&self) -> String {
        let words = self.entries.iter().flat_map(|entry| [entry.workspace.as_str(), ":", entry.host.as_str(), "\n"]);
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("{:016x}", words.flat_map(str::bytes).fold(0xcbf2_9ce4_8422_2325, step))
    }

    /// The entry that governs a workspace's place: a Service entry, else its namespace's.
    pub(crate) fn forward(&self, place: Place<'_>) -> Option<&Entry> {
        let exactly = |place| self.workspace_from(place).filter(|entry| workspace_place(entry) == place);
        exactly(place).or_else(|| exactly((place.0, None)))
    }

    /// The entries that cover a host's place: Service entries, then namespace entries.
    pub(crate) fn backward<'a>(&'a self, place: Place<'_>) -> impl Iterator<Item = &'a Entry> {
        let exactly = |place| self.host_from(place).take_while(move |entry| host_place(entry) == place);
        exactly(place).chain(exactly((place.0, None)))
    }

    /// Whether any entry lies in this workspace namespace.
    pub(crate) fn has_workspace_namespace(&self, namespace: &str) -> bool {
        self.workspace_from((namespace, None)).is_some_and(|entry| entry.workspace.namespace() == namespace)
    }

    /// Whether any entry leads into this host namespace.
    pub(crate) fn has_host_namespace(&self, namespace: &str) -> bool {
        self.host_from((namespace, None)).next().is_some_and(|entry| entry.host.namespace() == namespace)
    }

    fn workspace_from(&self, place: Place<'_>) -> Option<&Entry> {
        self.entries.get(self.entries.partition_point(|entry| workspace_place(entry) < place))
    }

    fn host_from<'a>(&'a self, place: Place<'_>) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let start = self.by_host.partition_point(|&position| host_place(&self.entries[position]) < place);
        self.by_host[start..].iter().map(|&position| &self.entries[position])
    }
}
