//! Settings from namespaces' annotations, and which workspace is whose base.

use std::collections::BTreeSet;

use dns_gate::{WorkspaceDNSSpec, WorkspaceId};
use dns_mapping::{Hosts, Zone};
use dns_record::{Record, Standing};

use super::{Index, table::Group};
use crate::model::{
    layers::{Accepted, Annotated, Choice, Layers},
    object::{Kind, Owned, record_of},
    profile::Profile,
    snapshot::{Base, BaseHosts, Member},
};

/// Bases have one level. We follow a few more only to find a loop.
const LONGEST_LOOP: usize = 16;

impl Index {
    fn configmap_of(&self, id: &WorkspaceId) -> Option<&Owned> {
        Some(self.owned_table(Kind::ConfigMap)?.group(Group::Workspace(id.clone())).next()?.1)
    }

    pub(super) fn record(&self, id: &WorkspaceId) -> &Record {
        record_of(self.configmap_of(id))
    }

    /// The zones that the workspace's ConfigMap has its nameserver answer for.
    pub(crate) fn served_zones(&self, id: &WorkspaceId) -> BTreeSet<Zone> {
        let settings = self.record(id).parsed_settings().into_iter();
        settings.flat_map(|settings| settings.former_zones.iter().chain([&settings.zone])).cloned().collect()
    }

    /// A workspace's spec over its annotation's, as they were last acted on.
    pub(crate) fn recorded_spec(&self, id: &WorkspaceId) -> Option<WorkspaceDNSSpec> {
        let annotation = self.record(id).accepted.clone();
        let profile = self.flags.profiles.named(self.record(id).profile.as_deref());
        Some(Layers { resource: &self.resource(id)?.spec, annotation: annotation.as_ref(), profile }.merged())
    }

    /// A workspace without namespaces keeps its last profile, for the pods that have stayed behind.
    pub(super) fn profile_of<'a>(&self, id: &WorkspaceId, members: impl Iterator<Item = &'a str>) -> Option<&Profile> {
        let labels = Vec::from_iter(members.filter_map(|name| Some(self.namespace(name)?.labels.to_map())));
        if labels.is_empty() {
            self.flags.profiles.named(self.record(id).profile.as_deref())
        } else {
            self.flags.profiles.picking(id, labels.iter())
        }
    }

    /// Whether a pod that started on an old mapping could get the base's Service or a real host in place of its own.
    /// This goes by what is asked for as well as by what is published, since there may be no leader to act on it.
    pub(crate) fn overrides_names(&self, id: &WorkspaceId) -> bool {
        let overrides = |spec: &WorkspaceDNSSpec| spec.base.is_some() || !spec.hosts.is_empty();
        let mut annotations =
            self.namespaces.group(Group::Workspace(id.clone())).filter_map(|(_, row)| row.settings.as_deref());
        let members = self.namespaces.group(Group::Workspace(id.clone())).map(|((_, name), _)| name.as_str());
        self.profile_of(id, members).is_some_and(|profile| overrides(&profile.settings))
            || annotations.any(|annotation| annotation.as_ref().map_or(true, overrides))
            || self.recorded_spec(id).as_ref().is_some_and(overrides)
    }

    pub(super) fn choose_annotation(&self, id: &WorkspaceId, members: &[Member]) -> Choice {
        let permits = self.flags.permits();
        let last =
            self.record(id).accepted.clone().map(|last| Accepted { settings: permits.narrow(&last.settings), ..last });
        if members.is_empty() {
            // Otherwise a workspace that is about to go might first move to another mode, or open its nameserver.
            return Choice { accepted: last, ..Choice::default() };
        }
        // A workspace that comes back after all of its namespaces had gone is a new one.
        let was_empty = self.record(id).empty_since.is_some();
        let last = if was_empty { None } else { last };

        let annotated = Vec::from_iter(members.iter().filter_map(|member| {
            Some(Annotated {
                namespace: member.host(),
                uid: member.uid.as_deref(),
                precedence: member.precedence,
                settings: member.settings.as_ref()?,
            })
        }));
        let is_source = |member: &Member, last: &Accepted| {
            member.host() == last.namespace && (last.uid.is_none() || last.uid == member.uid)
        };
        match last {
            Some(last) if annotated.is_empty() && !members.iter().any(|member| is_source(member, &last)) => {
                Choice::outliving(last)
            }
            last => Choice::new(annotated, last, |base| self.leads_back(base, id)),
        }
    }

    /// Whether `base` is `preview`, or has it as its base in the end.
    fn leads_back(&self, base: &WorkspaceId, preview: &WorkspaceId) -> bool {
        let bases = std::iter::successors(Some(base.clone()), |base| self.record(base).base.clone());
        bases.take(LONGEST_LOOP).any(|base| base == *preview)
    }

    /// The workspace `id`, as the base of `preview`.
    pub(super) fn base(&self, id: &WorkspaceId, preview: &WorkspaceId) -> Base {
        let status = self.resource(id).and_then(|resource| resource.status.clone()).unwrap_or_default();
        let members = self.members(id, &status, |service| service.claim.is_some());
        let of_preview = self.record(preview);
        let had_hosts = of_preview.base_had_hosts && of_preview.base.as_ref() == Some(id);
        let hosts = if members.is_empty() {
            BaseHosts::Unknown
        } else if self.leads_back(id, preview) {
            // In a loop, an entry that was removed would be handed round for ever.
            BaseHosts::Known(Hosts::new())
        } else {
            self.published_hosts(id, had_hosts)
        };
        let had_hosts = match &hosts {
            BaseHosts::Known(hosts) => self.record(id).standing == Standing::Established && !hosts.is_empty(),
            _ => had_hosts,
        };
        Base {
            members,
            published: self.record(id).own_entries(),
            has_base: self.record(id).base.is_some(),
            hosts,
            had_hosts,
            id: id.clone(),
        }
    }

    fn published_hosts(&self, id: &WorkspaceId, had_hosts: bool) -> BaseHosts {
        let record = self.record(id);
        if self.configmap_of(id).is_none() || record.empty_since.is_some() {
            BaseHosts::Starting
        } else if record.standing == Standing::Awaited {
            BaseHosts::Unknown
        } else if record.standing == Standing::Plain && had_hosts {
            BaseHosts::Forgotten
        } else {
            BaseHosts::Known(record.parsed_settings().map(|settings| settings.hosts.clone()).unwrap_or_default())
        }
    }

    /// The workspaces whose ConfigMaps name this one as their base.
    pub(super) fn previews_of(&self, id: &WorkspaceId) -> Vec<WorkspaceId> {
        let Some(configmaps) = self.owned_table(Kind::ConfigMap) else { return Vec::new() };
        configmaps.group(Group::BasedOn(id.clone())).filter_map(|(_, row)| row.workspace()).collect()
    }

    pub(super) fn namespaces_of(&self, workspaces: Vec<WorkspaceId>) -> BTreeSet<String> {
        let members = workspaces.into_iter().flat_map(|id| self.namespaces.group(Group::Workspace(id)));
        members.map(|((_, name), _)| name.clone()).collect()
    }
}
