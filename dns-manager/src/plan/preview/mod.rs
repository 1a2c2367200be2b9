//! The names that a workspace is to be served: its mapping, with a base if it has one, and its hosts.
//!
//! A preview that gets the base's Service in place of its own writes to staging's database, and one that loses its
//! hosts calls the real payment provider. So every doubt here ends in a name that fails, or in a pod that waits.

mod base;
mod dark;
mod linger;
mod standing;

use std::{collections::BTreeSet, time::Duration};

use dns_gate::WorkspaceId;
use dns_mapping::Hosts;
use dns_record::{MappingData, Record, Standing};
use k8s_openapi::jiff::Timestamp;

use self::{
    base::{Preview, member_named, namespace_of},
    linger::Linger,
    standing::Given,
};
use super::{declaration::is_untouched, mapping};
use crate::model::{
    census::Census,
    object::Kind,
    problem::{Problem, Reason, Remedy},
    settings::{self, Settings},
    snapshot::{Base, Declared, Member, Nameserver, Namespaces},
};

/// What the ConfigMap should say of a workspace's names.
#[derive(Default)]
pub(crate) struct Names {
    /// With only the mapping, and what belongs to a preview.
    pub(super) record: Record,
    pub(super) hosts: Hosts,
    /// Why the mapping lacks something that was asked for.
    pub(super) problems: Vec<Problem>,
    /// Why the workspace's pods must wait.
    pub(super) hold: Option<Problem>,
    /// Whether to ask about the workspace's pods and plan again. The other fields are on the safe side without that.
    pub(super) needs_census: bool,
    /// When something that lingers may go.
    pub(super) wait: Option<Duration>,
}

/// What a workspace's names are made from.
pub(super) struct NamesInputs<'a> {
    pub(super) workspace: &'a WorkspaceId,
    pub(super) declared: &'a Declared,
    pub(super) settings: &'a Settings,
    pub(super) namespaces: &'a Namespaces,
    pub(super) base: Option<&'a Base>,
    pub(super) nameserver: &'a Nameserver,
    /// `None` until the API server has been asked about the workspace's pods.
    pub(super) census: Option<&'a Census>,
    pub(super) leading_since: Timestamp,
}

impl NamesInputs<'_> {
    pub(super) fn names(&self, now: Timestamp) -> Names {
        let members = &self.namespaces.members;
        let has_terminating_member = members.iter().any(|member| member.precedence.terminating);
        let mut linger = Linger::new(self.census, has_terminating_member, self.leading_since, now);

        let (alone, mut problems) = mapping::desired(members, self.settings, self.nameserver);
        let mut record = match self.base {
            Some(base) => self.with_base(base, alone, &mut linger, &mut problems, now),
            None => Record { entries: alone, ..Record::default() },
        };

        let base_doubt = self.base.and_then(standing::doubt_about);
        let refused = self.declared.annotations.refused.iter().map(|(_, problem)| problem);
        let unknown_own = problems.iter().filter(|problem| problem.reason == Reason::UnknownOwn);
        let own_doubts = refused.chain(&self.settings.invalid_overrides).chain(unknown_own);
        let doubts = Vec::from_iter(own_doubts.chain(&base_doubt).cloned());
        let standing = self.next_standing(!doubts.is_empty(), base_doubt.is_some());
        record.standing = standing.unwrap_or(Standing::Awaited);
        let hold = if record.standing == Standing::Awaited { standing::hold(&doubts) } else { None };

        let may_lack_hosts =
            hold.is_some() || base_doubt.is_some() || members.is_empty() || !self.settings.invalid_overrides.is_empty();
        let hosts = self.hosts(may_lack_hosts, &mut linger);
        let needs_census = standing.is_none() || linger.needs_census;
        Names { record, hosts, problems, hold, needs_census, wait: linger.wait }
    }

    fn with_base(
        &self,
        base: &Base,
        alone: MappingData,
        linger: &mut Linger,
        problems: &mut Vec<Problem>,
        now: Timestamp,
    ) -> Record {
        problems.splice(0..0, base_problem(self.workspace, base));
        if base.id == *self.workspace {
            return Record { entries: alone, ..Record::default() };
        }
        let own = self.settings.own.clone().unwrap_or_default();
        let sync_target = &self.nameserver.dedicated.namespace;
        let preview = Preview { members: &self.namespaces.members, base, own: &own, sync_target };
        if !base.members.is_empty() {
            problems.extend(preview.unknown_own(&alone));
        }
        let mut record = preview.join(&alone);
        self.darken_deleted_services(&preview, &alone, &mut record, linger, now);

        let own_names_fit = problems.iter().all(|problem| problem.reason != Reason::MappingTooLarge);
        if own_names_fit && mapping::fits(&record.entries) {
            return record;
        }
        // With some of its own Services left out, the preview would get the base's in their place.
        let fault = format!("the base {} is left out, because the mapping would not fit in 1 MiB", base.id);
        problems.insert(0, Problem::new(Reason::MappingTooLarge, fault, Remedy::RemoveServices));
        Record { entries: alone, ..Record::default() }
    }

    fn darken_deleted_services(
        &self,
        preview: &Preview<'_>,
        alone: &MappingData,
        record: &mut Record,
        linger: &mut Linger,
        now: Timestamp,
    ) {
        let members = BTreeSet::from_iter(preview.members.iter().map(Member::host));
        // The entries that lead into a namespace that has moved to the base are the base's now.
        let is_not_the_bases = |name: &&str| preview.base.members.iter().all(|member| member.host() != *name);
        let departed = self.namespaces.departed.iter().map(String::as_str).filter(is_not_the_bases);
        let published = dark::PreviousNames {
            data: &self.nameserver.record().own_entries(),
            dark: &self.nameserver.record().dark_names,
            host_namespaces: &members.iter().copied().chain(departed).collect(),
        };
        let leads_into_a_member = |entries: &MappingData, name: &str| {
            entries.get(name).is_some_and(|host| members.contains(namespace_of(host)))
        };
        let is_covered = |name: &str| {
            leads_into_a_member(&record.entries, name)
                || alone.contains_key(name)
                || preview.own.iter().any(|own| own.as_str() == name)
        };
        record.dark_names = dark::names(&published, is_covered, linger, now);
        for name in record.dark_names.keys() {
            record.entries.insert(name.clone(), preview.dead_end(alone, name));
        }
        dark::shorten_record(&mut record.dark_names, |name| leads_into_a_member(&record.entries, name));
    }

    /// `None` if it takes a census to tell.
    fn next_standing(&self, has_doubts: bool, doubts_base: bool) -> Option<Standing> {
        if self.namespaces.members.is_empty() {
            return Some(Standing::Plain);
        }
        let Declared { spec, annotations, .. } = self.declared;
        let record = self.nameserver.record();
        let is_new_base = record.base.as_ref() != self.base.map(|base| &base.id);
        let given = if doubts_base && (is_new_base || record.standing == Standing::Awaited) {
            Given::BaseNeverKnown
        } else if has_doubts {
            Given::Doubtful
        } else if annotations.accepted.is_some() || spec.base.is_some() || !spec.hosts.is_empty() {
            Given::Good
        } else {
            Given::Nothing
        };
        // Format version 2 records the accepted settings, and no standing.
        let has_had_good =
            record.standing == Standing::Plain && record.accepted.is_some() && record.empty_since.is_none();
        let recorded = if has_had_good { Standing::Established } else { record.standing };
        standing::next(recorded, given, self.census)
    }

    /// The hosts of the settings, and the published ones that the settings lack although nobody removed them.
    fn hosts(&self, may_lack_some: bool, linger: &mut Linger) -> Hosts {
        let mut hosts = self.settings.server.hosts.clone();
        let mut lost = self.nameserver.record().parsed_settings().cloned().unwrap_or_default().hosts;
        lost.retain(|name, _| hosts.get(name).is_none_or(|target| Some(target) == settings::nowhere().as_ref()));
        if !lost.is_empty() && (may_lack_some || self.resource_deleted_at().is_some_and(|time| linger.lasts(time))) {
            hosts.append(&mut lost);
        }
        hosts
    }

    /// When the manager made the WorkspaceDNS, if it did so in place of a deleted one, as after `helm uninstall`.
    fn resource_deleted_at(&self) -> Option<Timestamp> {
        let resource = self.declared.stored_resource.as_ref().filter(|resource| is_untouched(resource))?;
        let made = resource.meta.creation_timestamp.as_ref()?.0;
        let configmap_made = self.nameserver.objects.live(Kind::ConfigMap)?.meta.creation_timestamp.as_ref()?.0;
        (made > configmap_made).then_some(made)
    }
}

/// What is wrong with the choice of a base.
pub(super) fn base_problem(workspace: &WorkspaceId, base: &Base) -> Option<Problem> {
    if base.id == *workspace {
        return Some(Problem::new(Reason::NestedBase, "the workspace is its own base", Remedy::CorrectBase));
    }
    if let Some(doubt) = standing::doubt_about(base).filter(|doubt| doubt.reason != Reason::Starting) {
        return Some(doubt);
    }
    let fault = format!("the base {} has a base itself, whose Services are not passed on", base.id);
    base.has_base.then(|| Problem::new(Reason::NestedBase, fault, Remedy::CorrectBase))
}

/// What is published, for when the settings cannot be read. Namespaces that have left go, and new Services still win.
pub(super) fn as_published(record: &Record, namespaces: &Namespaces) -> Record {
    let members = &namespaces.members;
    let published = record.own_entries();
    let entries = mapping::without_departed(&record.entries, &namespaces.departed);
    let mut record = Record { entries, move_progress: None, ..record.clone() };
    let has_left = |name: &String, _: &mut String| member_named(members, &published, name).is_none();
    for (name, _) in record.own_namespaces.extract_if(.., has_left) {
        record.entries.remove(&name);
    }
    if record.base.is_some() {
        let own_names = mapping::own_names(members, &published, &mut Vec::new());
        let mut services = own_names.clone();
        services.retain(|name, _| name.contains('.'));
        base::add_own_services(members, &own_names, &mut services);
        record.entries.append(&mut services);
    }
    record
}

impl Names {
    /// Whether the record has each of these hosts.
    pub(super) fn has_hosts_in(&self, record: &Record) -> bool {
        let published = record.parsed_settings().map(|settings| &settings.hosts);
        self.hosts.iter().all(|(name, target)| published.and_then(|hosts| hosts.get(name)) == Some(target))
    }

    /// Why a new pod must wait, although the gate is open. It may start once the ConfigMap is as it should be.
    pub(crate) fn obstacle(&self, published: &Record) -> Option<Problem> {
        if let Some(hold) = &self.hold {
            return Some(hold.clone());
        }
        let has_hosts = published.parsed_settings().is_some_and(|settings| settings.hosts == self.hosts);
        if published.entries == self.record.entries && has_hosts {
            return None;
        }
        let fault = "the workspace's latest Services and hosts are not published yet";
        Some(Problem::new(Reason::WaitingForNameserver, fault, Remedy::SeeReconciled))
    }

    /// Why a hook that runs without its chart's Services must wait, if it must.
    pub(crate) fn hook_obstacle(&self, base: Option<&Base>, settings: &Settings) -> Option<Problem> {
        const HOOK: &str =
            "the pod is a hook, or a syncer's and so may be one, that runs while its chart's Services do not exist";
        let base = &base?.id;
        if settings.own.is_none() {
            let fault = format!("{HOOK}, so it would get those of the base {base}");
            return Some(Problem::new(Reason::WaitingForOwn, fault, Remedy::DeclareOwn));
        }
        let unknown = self.problems.iter().find(|problem| problem.reason == Reason::UnknownOwn)?;
        Some(Problem::new(Reason::WaitingForOwn, format!("{HOOK}, and {}", unknown.fault), Remedy::CorrectOwn))
    }
}
