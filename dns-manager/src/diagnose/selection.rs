//! Namespaces that are marked for a workspace, and that the manager's selector passes over.

use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ListParams};

use super::{
    Cluster,
    finding::{Finding, some_of},
};
use crate::{WorkspaceId, membership::Rules};

/// Looks at one workspace, or at all. It is only a warning, since adoption in stages leaves namespaces out on purpose.
pub(super) async fn check(cluster: &Cluster, rules: &Rules, of: Option<&WorkspaceId>) -> anyhow::Result<Vec<Finding>> {
    let namespaces = cluster.all::<Namespace>().list_metadata(&ListParams::default()).await?;
    let passed_over = namespaces.iter().filter(|namespace| {
        let workspace = rules.passed_over(&namespace.metadata, &cluster.home);
        namespace.metadata.deletion_timestamp.is_none() && workspace.is_some_and(|id| of.is_none_or(|of| *of == id))
    });
    let names = some_of(passed_over.map(ResourceExt::name_any));
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let message =
        format!("these namespaces are marked for a workspace, but namespaceSelector leaves them out: {names}");
    let remedy = format!("if this manager should serve them, label them to match `{}`", rules.namespace_selector);
    Ok(vec![Finding::warning("NamespaceNotSelected", message, remedy)])
}
