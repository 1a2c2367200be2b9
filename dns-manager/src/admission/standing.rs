//! Which workspace's gate a namespace's pods answer to.

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use crate::{WorkspaceId, fleet::Manager, membership::Membership};

pub(super) enum Standing {
    /// With the workspace's name for the namespace.
    Member(WorkspaceId, String),
    /// It is meant to be a member, and has no earlier standing to keep.
    Broken(String),
    Outsider,
}

/// A namespace and its first pod may come in one `kubectl apply`, ahead of our watch. So the index alone is believed
/// only when it says "member".
pub(super) async fn standing(manager: &Manager, name: &str) -> kube::Result<Standing> {
    let known = manager.index.lock().namespace(name).map(|row| row.membership.clone());
    let membership = match known {
        Some(member @ Membership::Member(..)) => member,
        _ => match Api::<Namespace>::all(manager.client.clone()).get_metadata_opt(name).await? {
            Some(namespace) => manager.settings.rules.membership(&namespace.metadata, &manager.home.namespace),
            None => Membership::Outsider,
        },
    };
    Ok(match &membership {
        Membership::Member(workspace, entry) => Standing::Member(workspace.id.clone(), entry.workspace().to_string()),
        Membership::Broken(_, reason) => match manager.index.lock().last_standing(name, &membership) {
            Some((id, name)) => Standing::Member(id, name),
            None => Standing::Broken(reason.clone()),
        },
        Membership::Outsider => Standing::Outsider,
    })
}
