//! Whether this replica may sync: it needs every right, and the workspace that the host namespace serves.

use std::{convert::Infallible, time::Duration};

use daemon::process::one_line;
use kube::Client;
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::{
    identity::{Comparison, Identity, Stranger, WorkspaceUid},
    options::Options,
    rights::{self, Right},
    skim::{self, shape},
    translate::Target,
};

const RECHECK_WHILE_FIT: Duration = Duration::from_secs(10);
const RECHECK_OTHERWISE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Fitness {
    /// The API servers have not both answered yet.
    #[default]
    Unknown,
    /// Each right that is missing, in words.
    Lacking(Vec<String>),
    Stranger(Stranger),
    Fit(WorkspaceUid),
}

impl Fitness {
    /// `Err` says what the replica waits for.
    pub(crate) fn fit(&self) -> Result<&WorkspaceUid, &'static str> {
        match self {
            Self::Unknown => Err("the workspace and the host have not both answered"),
            Self::Lacking(_) => Err("rights are missing; the log names them"),
            Self::Stranger(_) => Err("the host namespace is not this workspace's; the log says why"),
            Self::Fit(uid) => Ok(uid),
        }
    }

    fn log(&self) {
        match self {
            Self::Unknown => {}
            Self::Lacking(rights) => error!(
                missing = rights.join(", "),
                "nothing is synced for lack of rights; apply this release's workspace-rbac.yaml and chart"
            ),
            Self::Stranger(stranger) => error!("nothing is synced, since {stranger}"),
            Self::Fit(_) => info!("has every right that it needs, and the workspace that the host namespace serves"),
        }
    }
}

/// Keeps `known` up to date, and logs each change once. While an API server is away, the last standing holds.
pub(crate) async fn follow(
    options: &Options,
    target: &Target,
    workspace: &Client,
    host: &Client,
    known: &watch::Sender<Fitness>,
) -> Infallible {
    let workspace_names = &skim::client(workspace, &shape::NAMES);
    let host_names = &skim::client(host, &shape::NAMES);
    let identity = Identity { target, host, workspace_names, host_names };
    let mut unproven = rights::needed(options, target);
    let mut is_failing = false;
    loop {
        let checked = check(&mut unproven, workspace, &identity).await;
        match &checked {
            Ok(fitness) if *fitness != *known.borrow() => {
                fitness.log();
                known.send_replace(fitness.clone());
            }
            Err(kube::Error::Api(status)) if status.code == 401 && !is_failing => {
                warn!(
                    "its credentials are refused; if the workspace's token is old, replace the kubeconfig and restart"
                );
            }
            Err(error) if !is_failing => {
                warn!(error = one_line(error), "cannot check its rights and its workspace; will try again");
            }
            _ => {}
        }
        is_failing = checked.is_err();
        let is_fit = known.borrow().fit().is_ok();
        tokio::time::sleep(if is_fit { RECHECK_WHILE_FIT } else { RECHECK_OTHERWISE }).await;
    }
}

/// A right is asked for only until it is granted. If it is taken away later, the request that fails names it.
async fn check(unproven: &mut Vec<Right<'_>>, workspace: &Client, identity: &Identity<'_>) -> kube::Result<Fitness> {
    *unproven = rights::missing(unproven, workspace, identity.host).await?;
    if !unproven.is_empty() {
        return Ok(Fitness::Lacking(unproven.iter().map(Right::to_string).collect()));
    }
    Ok(match identity.check().await? {
        Comparison::Same(uid) => Fitness::Fit(uid),
        Comparison::Stranger(stranger) => Fitness::Stranger(stranger),
    })
}
