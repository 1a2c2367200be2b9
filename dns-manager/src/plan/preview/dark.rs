//! The names of a preview's deleted Services. They stay dark for a while before they fall back on the base's.
//!
//! `helm uninstall` deletes a Service `db` at 0 s, and its pods stop until 40 s. A pod that got the base's `db` at 1 s
//! would write to staging's database. So the name leads nowhere until 30 s have passed and no pod is stopping: 40 s.

use std::collections::BTreeSet;

use dns_record::{DarkNames, MappingData};
use k8s_openapi::jiff::Timestamp;

use super::{Linger, base::namespace_of};

/// What is published now.
pub(super) struct PreviousNames<'a> {
    pub(super) data: &'a MappingData,
    pub(super) dark: &'a DarkNames,
    /// The host namespaces that are the workspace's, or have just been.
    pub(super) host_namespaces: &'a BTreeSet<&'a str>,
}

/// The names that must be dark in the next mapping. `is_covered` says that a name cannot fall back on the base anyway.
pub(super) fn names(
    published: &PreviousNames<'_>,
    is_covered: impl Fn(&str) -> bool,
    linger: &mut Linger,
    now: Timestamp,
) -> DarkNames {
    let own = published
        .data
        .iter()
        .filter(|(name, host)| name.contains('.') && published.host_namespaces.contains(namespace_of(host)));
    let mut dark = DarkNames::from_iter(own.map(|(name, _)| (name.clone(), now)));
    dark.extend(published.dark.clone());
    dark.retain(|name, since| !is_covered(name) && linger.lasts(*since));
    dark
}

/// All annotations of an object share 256 KiB.
const MOST_RECORDED: usize = 500;

/// Leaves names out of a long record. `shows_in_mapping` says that the mapping alone tells the next plan that a name
/// was the preview's. Such a name then counts as just deleted, so it stays dark for longer and never for less.
pub(super) fn shorten_record(dark: &mut DarkNames, shows_in_mapping: impl Fn(&str) -> bool) {
    let mut position = 0;
    dark.retain(|name, _| {
        position += 1;
        position <= MOST_RECORDED || !shows_in_mapping(name)
    });
}
