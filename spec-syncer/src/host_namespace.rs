//! Checks of the host namespace: that it is the workspace's, and that the host will stop what translation lets through.

use anyhow::ensure;
use dns_gate::{WorkspaceId, labels};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";

/// Why a host namespace must not receive pods.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
    #[error("cannot read host namespace {0}")]
    Unread(String, #[source] kube::Error),
    #[error("host namespace {0} does not enforce Pod Security; label it {ENFORCE}=baseline, or restricted")]
    Unenforced(String),
}

pub(crate) async fn check(host: &Client, name: &str) -> Result<(), Unfit> {
    let namespace = Api::<Namespace>::all(host.clone()).get_metadata(name).await;
    match namespace.map_err(|error| Unfit::Unread(name.into(), error))?.labels().get(ENFORCE).map(String::as_str) {
        Some("baseline" | "restricted") => Ok(()),
        _ => Err(Unfit::Unenforced(name.into())),
    }
}

/// A mistyped ID would be written on every copy, and could not be corrected afterwards.
pub(crate) async fn check_label(host: &Client, name: &str, workspace: &WorkspaceId) -> anyhow::Result<()> {
    let namespace = Api::<Namespace>::all(host.clone()).get_metadata(name).await?;
    let Some(labelled) = namespace.labels().get(labels::WORKSPACE) else { return Ok(()) };
    ensure!(
        WorkspaceId::of(labelled) == *workspace || labelled == workspace.as_str(),
        "host namespace {name} is labelled for the workspace {labelled}, and --workspace gives {workspace}; correct one"
    );
    Ok(())
}
