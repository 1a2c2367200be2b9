//! What each of a plan's larger steps needs from the snapshot. The steps themselves see no more than this.

use super::{
    cleanup::Cleanup,
    companions::CompanionInputs,
    isolation,
    moving::{Move, Policies, Turn},
    nameserver_policy, preview, service,
};
use crate::model::{memory::Memory, object::Kind, rollout::Place, snapshot::Snapshot};

pub(super) fn service(snapshot: &Snapshot) -> service::ServiceInputs<'_> {
    let Snapshot { installation, nameserver, namespaces, .. } = snapshot;
    service::ServiceInputs { nameserver, namespaces, port: installation.flags.nameserver.port }
}

pub(super) fn names(snapshot: &Snapshot) -> preview::NamesInputs<'_> {
    let Snapshot { workspace, declared, settings, namespaces, base, nameserver, memory, .. } = snapshot;
    preview::NamesInputs {
        workspace: &workspace.id,
        declared,
        settings,
        namespaces,
        base: base.as_ref(),
        nameserver,
        census: memory.attempts.census.as_ref(),
        leading_since: memory.leading_since,
    }
}

pub(super) fn nameserver_policy(snapshot: &Snapshot) -> nameserver_policy::PolicyInputs<'_> {
    let Snapshot { installation, nameserver, namespaces, settings, .. } = snapshot;
    let network = &installation.flags.network;
    nameserver_policy::PolicyInputs { nameserver, namespaces, settings, host: &installation.host, network }
}

pub(super) fn isolation(snapshot: &Snapshot) -> isolation::IsolationInputs<'_> {
    let Snapshot { installation, workspace, namespaces, base, nameserver, isolation, .. } = snapshot;
    let of_base = base.as_ref().map_or(&[][..], |base| &base.members);
    isolation::IsolationInputs { installation, workspace: &workspace.id, namespaces, of_base, nameserver, isolation }
}

pub(super) fn companions(snapshot: &Snapshot) -> CompanionInputs<'_> {
    let Snapshot { installation, workspace, policies, nameserver, memory, .. } = snapshot;
    let host = &installation.host;
    CompanionInputs { workspace: &workspace.id, policies, nameserver, host, attempts: &memory.attempts }
}

pub(super) fn cleanup(snapshot: &Snapshot) -> Cleanup<'_> {
    let Snapshot { installation, workspace, declared, namespaces, nameserver, memory, .. } = snapshot;
    Cleanup {
        workspace,
        namespaces,
        nameserver,
        resource: declared.stored_resource.as_ref(),
        grace: installation.flags.deletion_grace,
        attempts: &memory.attempts,
    }
}

pub(super) fn moving(snapshot: &Snapshot) -> Move<'_> {
    let Snapshot { installation, nameserver, memory, .. } = snapshot;
    let turn = turn(memory, &installation.sync_target.namespace);
    Move { nameserver, flags: &installation.flags, policies: policies(snapshot), turn }
}

fn policies(snapshot: &Snapshot) -> Policies {
    let nameserver = &snapshot.nameserver;
    // Only a Service that is still to be switched waits for the policies, so most plans need not compare them.
    if nameserver.present_mode() == nameserver.wanted_mode {
        return Policies::InPlace;
    }
    let companions = companions(snapshot);
    if !nameserver_policy(snapshot).is_in_place(nameserver.held_seat()) {
        Policies::NameserverBehind
    } else if !companions.cut_off(nameserver.wanted_mode).is_empty() {
        if companions.has_writes_to_try(nameserver.held_seat()) {
            Policies::CompanionsBehind
        } else {
            Policies::CompanionsStuck
        }
    } else if !isolation(snapshot).is_in_place(nameserver.held_seat()) {
        Policies::IsolationBehind
    } else {
        Policies::InPlace
    }
}

fn turn(memory: &Memory, sync_target: &str) -> Turn {
    // A move's turn is recorded on the ConfigMap, which one reconcile writes only once.
    let can_be_recorded = !memory.attempts.has_written(Kind::ConfigMap, sync_target);
    if memory.rollout.place == Place::Turn {
        Turn::Given
    } else if memory.rollout.has_free_turn && can_be_recorded {
        Turn::Free
    } else {
        Turn::Unavailable
    }
}
