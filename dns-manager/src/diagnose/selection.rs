//! Namespaces that are marked for a workspace, that the manager's selector passes over, and that no other serves.

use std::collections::HashSet;

use dns_gate::WorkspaceId;
use kube::api::ObjectMeta;

use super::{Cluster, finding::Finding};
use crate::model::{membership::Rules, problem::Reason};

/// Looks at one workspace, or at all. It is only a warning, since adoption in stages leaves namespaces out on purpose.
pub(super) async fn check(
    cluster: &Cluster,
    rules: &Rules,
    namespaces: &[ObjectMeta],
    of: Option<&WorkspaceId>,
) -> anyhow::Result<Vec<Finding>> {
    let statuses = cluster.workspaces_in("").await?.into_iter().filter_map(|resource| resource.status);
    let served_by_another: HashSet<_> = statuses.flat_map(|status| status.namespaces.into_keys()).collect();
    let passed_over = namespaces.iter().filter(|namespace| {
        let workspace = rules.passed_over(namespace, &cluster.sync_target);
        namespace.deletion_timestamp.is_none() && workspace.is_some_and(|id| of.is_none_or(|of| *of == id))
    });
    let names =
        passed_over.filter_map(|namespace| namespace.name.as_ref()).filter(|name| !served_by_another.contains(*name));
    let message = "these namespaces are marked for a workspace, but namespaceSelector leaves them out";
    let remedy = format!("if this manager should serve them, label them to match `{}`", rules.namespace_selector);
    Ok(Vec::from_iter(Finding::warning(Reason::NamespaceNotSelected, message, remedy).about_any(names)))
}
