//! A preview's mapping: its namespaces lead to its base's, and each Service of its own gets an entry that wins.
//!
//! So which Services exist decides, and never whether they answer. The base's Services need no entries.

use std::collections::BTreeSet;

use dns_mapping::WorkspaceKey;
use dns_record::{MappingData, Record};

use crate::{
    model::{
        names::API_SERVER,
        problem::{Problem, Reason, Remedy},
        snapshot::{Base, Member},
    },
    plan::mapping,
};

/// What goes into a preview's mapping.
pub(super) struct Preview<'a> {
    pub(super) members: &'a [Member],
    pub(super) base: &'a Base,
    /// The Services and namespaces that never come from the base.
    pub(super) own: &'a BTreeSet<WorkspaceKey>,
    pub(super) sync_target: &'a str,
}

impl Preview<'_> {
    /// Adds the base's names to `alone`, which has the workspace's own names and its shares.
    pub(super) fn join(&self, alone: &MappingData) -> Record {
        let mut record = Record { entries: alone.clone(), base: Some(self.base.id.clone()), ..Record::default() };
        record.base_had_hosts = self.base.had_hosts;
        add_own_services(self.members, alone, &mut record.entries);
        for name in self.own.iter().filter(|name| name.service().is_some()) {
            if !self.is_shared(alone, name.namespace()) {
                record.entries.entry(name.to_string()).or_insert_with(|| self.dead_end(alone, name.as_str()));
            }
        }
        for (name, host) in mapping::own_names(&self.base.members, &self.base.published, &mut Vec::new()) {
            let namespace = namespace_of(&name);
            // A vcluster's pods must never send their tokens to the base's API server.
            if name == API_SERVER && self.members.iter().any(|member| member.vcluster.is_some()) {
                continue;
            }
            if self.is_shared(alone, namespace) || self.own.iter().any(|own| own.as_str() == namespace) {
                continue;
            }
            match member_named(self.members, alone, &name) {
                Some(member) => {
                    record.own_namespaces.insert(name.clone(), member.host().to_owned());
                    record.entries.insert(name, host);
                }
                None => _ = record.entries.entry(name).or_insert(host),
            }
        }
        record
    }

    /// Where a Service's name leads while the preview lacks the Service, and must not get the base's.
    ///
    /// If the preview has the namespace, that is the place where the Service would be, so creating it needs no leader.
    pub(super) fn dead_end(&self, alone: &MappingData, name: &str) -> String {
        let (service, namespace) = name.split_once('.').unwrap_or_default();
        match member_named(self.members, alone, namespace) {
            Some(member) => format!("{service}.{}", member.host()),
            None => missing_service(self.sync_target),
        }
    }

    fn is_shared(&self, alone: &MappingData, namespace: &str) -> bool {
        alone.contains_key(namespace) && member_named(self.members, alone, namespace).is_none()
    }

    /// An entry of `own` in a namespace that nobody has is most likely a typo, which leaves the Service unprotected.
    pub(super) fn unknown_own(&self, alone: &MappingData) -> Option<Problem> {
        let of_base = mapping::own_names(&self.base.members, &self.base.published, &mut Vec::new());
        let known = BTreeSet::from_iter(alone.keys().chain(of_base.keys()).map(|name| namespace_of(name)));
        let unknown = self.own.iter().find(|name| !known.contains(name.namespace()))?;
        let fault = format!(
            "`own` names {unknown}, but neither the workspace nor its base has a namespace {}",
            unknown.namespace()
        );
        Some(Problem::new(Reason::UnknownOwn, fault, Remedy::CorrectOwn))
    }
}

/// A host Service that does not exist, and that no tenant can create.
fn missing_service(sync_target: &str) -> String {
    format!("{}.{sync_target}", dns_mapping::NO_SERVICE)
}

/// Of a mapping's key or value, which is `NAMESPACE` or `SERVICE.NAMESPACE`.
pub(super) fn namespace_of(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// The member that holds this name among the workspace's own names.
pub(super) fn member_named<'a>(members: &'a [Member], own_names: &MappingData, name: &str) -> Option<&'a Member> {
    let host = own_names.get(name)?;
    members.iter().find(|member| member.host() == host && member.entry.workspace().as_str() == name)
}

/// Gives an entry to each Service of each namespace in `own_names`, unless its labels have given the name to another.
pub(super) fn add_own_services(members: &[Member], own_names: &MappingData, data: &mut MappingData) {
    for member in members.iter().filter(|member| mapping::holds(own_names, &member.entry)) {
        for service in member.services.keys() {
            let name = format!("{service}.{}", member.entry.workspace());
            data.entry(name).or_insert_with(|| format!("{service}.{}", member.host()));
        }
    }
}
