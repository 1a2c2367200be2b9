//! The names that a workspace is to be served: its mapping, with a base if it has one, and its hosts.
//!
//! A preview that gets the base's Service in place of its own writes to staging's database, and one that loses its
//! hosts calls the real payment provider. So every doubt here ends in a name that fails, or in a pod that waits.

mod base;
mod dark;
mod linger;
mod standing;

use std::{collections::BTreeSet, time::Duration};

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
    object::Kind,
    problem::{Problem, Reason, Remedy},
    settings,
    snapshot::{Base, Member, Snapshot},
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

pub(crate) fn names(snapshot: &Snapshot, now: Timestamp) -> Names {
    let census = snapshot.memory.attempts.census.as_ref();
    let has_terminating_member = snapshot.members.iter().any(|member| member.precedence.terminating);
    let mut linger = Linger::new(census, has_terminating_member, snapshot.memory.leading_since, now);

    let (alone, mut problems) = mapping::desired(snapshot);
    let mut record = match &snapshot.base {
        Some(base) => with_base(snapshot, base, alone, &mut linger, &mut problems, now),
        None => Record { entries: alone, ..Record::default() },
    };

    let base_doubt = snapshot.base.as_ref().and_then(standing::doubt_about);
    let refused = snapshot.annotations.refused.iter().map(|(_, problem)| problem);
    let unknown_own = problems.iter().filter(|problem| problem.reason == Reason::UnknownOwn);
    let own_doubts = refused.chain(&snapshot.settings.invalid_overrides).chain(unknown_own);
    let doubts = Vec::from_iter(own_doubts.chain(&base_doubt).cloned());
    let standing = next_standing(snapshot, !doubts.is_empty(), base_doubt.as_ref());
    record.standing = standing.unwrap_or(Standing::Awaited);
    let hold = if record.standing == Standing::Awaited { standing::hold(&doubts) } else { None };

    let may_lack_hosts = hold.is_some()
        || base_doubt.is_some()
        || snapshot.members.is_empty()
        || !snapshot.settings.invalid_overrides.is_empty();
    let hosts = hosts(snapshot, may_lack_hosts, &mut linger);
    Names { record, hosts, problems, hold, needs_census: standing.is_none() || linger.needs_census, wait: linger.wait }
}

fn with_base(
    snapshot: &Snapshot,
    base: &Base,
    alone: MappingData,
    linger: &mut Linger,
    problems: &mut Vec<Problem>,
    now: Timestamp,
) -> Record {
    problems.splice(0..0, base_problem(snapshot));
    if base.id == snapshot.workspace.id {
        return Record { entries: alone, ..Record::default() };
    }
    let own = snapshot.settings.own.clone().unwrap_or_default();
    let preview = Preview { members: &snapshot.members, base, own: &own, sync_target: &snapshot.sync_target.namespace };
    if !base.members.is_empty() {
        problems.extend(preview.unknown_own(&alone));
    }
    let mut record = preview.join(&alone);

    let members = BTreeSet::from_iter(snapshot.members.iter().map(Member::host));
    let mut departed = snapshot.departed();
    // The entries that lead into a namespace that has moved to the base are the base's now.
    departed.retain(|namespace| base.members.iter().all(|member| member.host() != namespace));
    let published = dark::Published {
        data: &snapshot.record().own_entries(),
        dark: &snapshot.record().dark_names,
        hosts: &members.iter().copied().chain(departed.iter().map(String::as_str)).collect(),
    };
    let is_covered = |name: &str| {
        let leads_into_a_member = record.entries.get(name).is_some_and(|host| members.contains(namespace_of(host)));
        leads_into_a_member || alone.contains_key(name) || own.iter().any(|own| own.as_str() == name)
    };
    record.dark_names = dark::names(&published, is_covered, linger, now);
    for name in record.dark_names.keys() {
        record.entries.insert(name.clone(), preview.dead_end(&alone, name));
    }
    dark::shorten_record(&mut record.dark_names, |name| {
        record.entries.get(name).is_some_and(|host| members.contains(namespace_of(host)))
    });

    let own_names_fit = problems.iter().all(|problem| problem.reason != Reason::MappingTooLarge);
    if own_names_fit && mapping::fits(&record.entries) {
        return record;
    }
    // With some of its own Services left out, the preview would get the base's in their place.
    let fault = format!("the base {} is left out, because the mapping would not fit in 1 MiB", base.id);
    problems.insert(0, Problem::new(Reason::MappingTooLarge, fault, Remedy::RemoveServices));
    Record { entries: alone, ..Record::default() }
}

/// What is wrong with the choice of a base.
pub(super) fn base_problem(snapshot: &Snapshot) -> Option<Problem> {
    let base = snapshot.base.as_ref()?;
    if base.id == snapshot.workspace.id {
        return Some(Problem::new(Reason::NestedBase, "the workspace is its own base", Remedy::CorrectBase));
    }
    if let Some(doubt) = standing::doubt_about(base).filter(|doubt| doubt.reason != Reason::Starting) {
        return Some(doubt);
    }
    let fault = format!("the base {} has a base itself, whose Services are not passed on", base.id);
    base.has_base.then(|| Problem::new(Reason::NestedBase, fault, Remedy::CorrectBase))
}

fn next_standing(snapshot: &Snapshot, has_doubts: bool, base_doubt: Option<&Problem>) -> Option<Standing> {
    if snapshot.members.is_empty() {
        return Some(Standing::Plain);
    }
    let spec = &snapshot.spec;
    let record = snapshot.record();
    let is_new_base = record.base.as_ref() != snapshot.base.as_ref().map(|base| &base.id);
    let has_settings = snapshot.annotations.accepted.is_some() || spec.base.is_some() || !spec.hosts.is_empty();
    let settings = match base_doubt {
        Some(_) if is_new_base || record.standing == Standing::Awaited => Given::BaseNeverKnown,
        _ if has_doubts => Given::Doubtful,
        _ if has_settings => Given::Good,
        _ => Given::Nothing,
    };
    // Format version 2 records the accepted settings, and no standing.
    let has_had_good = record.standing == Standing::Plain && record.accepted.is_some() && record.empty_since.is_none();
    let recorded = if has_had_good { Standing::Settled } else { record.standing };
    standing::next(recorded, settings, snapshot.memory.attempts.census.as_ref())
}
/// The hosts of the settings, and the published ones that they lack for a reason other than that somebody removed them.
fn hosts(snapshot: &Snapshot, may_lack_some: bool, linger: &mut Linger) -> Hosts {
    let mut hosts = snapshot.settings.server.hosts.clone();
    let mut lost = snapshot.record().parsed_settings().cloned().unwrap_or_default().hosts;
    lost.retain(|name, _| hosts.get(name).is_none_or(|target| Some(target) == settings::nowhere().as_ref()));
    if !lost.is_empty() && (may_lack_some || resource_deleted_at(snapshot).is_some_and(|time| linger.lasts(time))) {
        hosts.append(&mut lost);
    }
    hosts
}

/// If the WorkspaceDNS is one that the manager made in place of a deleted one, as after `helm uninstall`: when it did.
fn resource_deleted_at(snapshot: &Snapshot) -> Option<Timestamp> {
    let resource = snapshot.stored_resource.as_ref().filter(|resource| is_untouched(resource))?;
    let made = resource.meta.creation_timestamp.as_ref()?.0;
    let configmap_made = snapshot.objects.live(Kind::ConfigMap)?.meta.creation_timestamp.as_ref()?.0;
    (made > configmap_made).then_some(made)
}

/// What is published, for when the settings cannot be read. Namespaces that have left go, and new Services still win.
pub(super) fn as_published(snapshot: &Snapshot) -> Record {
    let published = snapshot.record().own_entries();
    let mut record =
        Record { entries: mapping::without_departed(snapshot), move_progress: None, ..snapshot.record().clone() };
    let has_left = |name: &String, _: &mut String| member_named(&snapshot.members, &published, name).is_none();
    for (name, _) in record.own_namespaces.extract_if(.., has_left) {
        record.entries.remove(&name);
    }
    if record.base.is_some() {
        let own_names = mapping::own_names(&snapshot.members, &published, &mut Vec::new());
        let mut services = own_names.clone();
        services.retain(|name, _| name.contains('.'));
        base::add_own_services(&snapshot.members, &own_names, &mut services);
        record.entries.append(&mut services);
    }
    record
}

/// Why a preview's pod must wait for this workspace, its base: it has been given hosts that it does not pass on yet.
pub(crate) fn unpublished_hosts(base: &Snapshot, now: Timestamp) -> Option<Problem> {
    let published = base.record().parsed_settings().map(|settings| &settings.hosts);
    let wanted = names(base, now).hosts;
    let is_published = wanted.iter().all(|(name, target)| published.and_then(|hosts| hosts.get(name)) == Some(target));
    if is_published || base.members.is_empty() {
        return None;
    }
    let fault = format!("the latest hosts of the base {} are not published yet", base.workspace.id);
    Some(Problem::new(Reason::WaitingForNameserver, fault, Remedy::SeeReconciled))
}

impl Names {
    /// Why a new pod must wait, although the gate is open. It may start once the ConfigMap is as it should be.
    pub(crate) fn obstacle(&self, snapshot: &Snapshot) -> Option<Problem> {
        if let Some(hold) = &self.hold {
            return Some(hold.clone());
        }
        let published = snapshot.record();
        let has_hosts = published.parsed_settings().is_some_and(|settings| settings.hosts == self.hosts);
        if published.entries == self.record.entries && has_hosts {
            return None;
        }
        let fault = "the workspace's latest Services and hosts are not published yet";
        Some(Problem::new(Reason::WaitingForNameserver, fault, Remedy::SeeReconciled))
    }

    /// Why a hook that runs without its chart's Services must wait, if it must.
    pub(crate) fn hook_obstacle(&self, snapshot: &Snapshot) -> Option<Problem> {
        const HOOK: &str =
            "the pod is a hook, or a syncer's and so may be one, that runs while its chart's Services do not exist";
        let base = &snapshot.base.as_ref()?.id;
        if snapshot.settings.own.is_none() {
            let fault = format!("{HOOK}, so it would get those of the base {base}");
            return Some(Problem::new(Reason::WaitingForOwn, fault, Remedy::DeclareOwn));
        }
        let unknown = self.problems.iter().find(|problem| problem.reason == Reason::UnknownOwn)?;
        Some(Problem::new(Reason::WaitingForOwn, format!("{HOOK}, and {}", unknown.fault), Remedy::CorrectOwn))
    }
}
