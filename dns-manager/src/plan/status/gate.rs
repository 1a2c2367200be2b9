//! What the status tells admission and syncers: in which namespaces pods may start, and with which zone.

use std::collections::BTreeMap;

use dns_gate::WorkspaceId;
use dns_mapping::Zone;
use k8s_openapi::api::core::v1::PodSpec;

use crate::{
    model::{
        kcp,
        object::Kind,
        snapshot::{Declared, Member, Nameserver},
    },
    plan::{freshness, isolation, live_settings, mapping},
};

/// The members whose pods may start once the nameserver is ready. `isolated` is the workspace, if it is isolated.
pub(super) fn open_namespaces(
    members: &[Member],
    declared: &Declared,
    nameserver: &Nameserver,
    isolated: Option<&WorkspaceId>,
) -> BTreeMap<String, String> {
    let published = nameserver.record().own_entries();
    let is_open = |member: &&Member| {
        let Some(anchor) = member.anchor() else { return false };
        // No pod may start ahead of its isolation policy.
        let is_confined = isolated.is_none_or(|workspace| isolation::confines(workspace, member));
        // A gate that is open stays so while a new pod has yet to be asked.
        let old_name = declared.status.namespaces.get(member.host());
        let was_open = old_name.is_some_and(|name| name == member.entry.workspace().as_str());
        // The pods of a new namespace were meant to have the settings in its annotation.
        let is_refused = declared.annotations.refused.iter().any(|(namespace, _)| namespace == member.host());
        let may_open = !is_refused && freshness::confirms(nameserver, anchor);
        mapping::holds(&published, anchor) && is_confined && (was_open || may_open)
    };
    let open = members.iter().filter(is_open);
    open.map(|member| (member.host().to_owned(), member.entry.workspace().to_string())).collect()
}

/// New pods get the `wanted` zone only once every nameserver pod serves it. Until then they get the `last` one.
pub(super) fn served_zone(nameserver: &Nameserver, last: &str, wanted: &Zone) -> String {
    let rolled_out = nameserver.objects.get(Kind::Deployment).filter(|deployment| deployment.progress.is_rolled_out());
    let pod = rolled_out.and_then(|deployment| deployment.live.field::<PodSpec>("/spec/template/spec"));
    let runs_only_our_pods = pod.is_some_and(|pod| !kcp::is_kcps(&pod));
    let served = if runs_only_our_pods && freshness::has_asked_all(nameserver) {
        live_settings::undisputed(nameserver)
    } else {
        live_settings::confirmed(nameserver)
    };
    match served {
        Some(settings) => settings.zone.to_string(),
        None if last.is_empty() => wanted.to_string(),
        None => last.to_owned(),
    }
}
