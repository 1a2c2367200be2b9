//! `dns-manager run`: starts a replica's tasks, and ends the process when one of them ends.

mod introspect;
mod leader;
mod manager;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use daemon::{client, connections, lease::Candidate, process::Signals};
use dns_gate::WorkspaceDNS;
use kube::{Api, Client, Config, api::ListParams};
use tracing::info;

use self::manager::Manager;
use crate::{
    model::{annotation, flags::Flags, names},
    replica::{Replica, callers, watches},
};

/// How long the API server and the nameservers may go on sending requests to a pod that is being deleted.
const LAME_DUCK: Duration = Duration::from_secs(3);

pub(super) async fn run(config: Config, namespace: String, mut flags: Flags) -> anyhow::Result<()> {
    flags.log.init();
    let signals = Signals::catch()?;
    let admission = flags.admission.clone();
    let http = connections::listen(flags.http_listen)?;
    let for_nameservers = connections::listen(flags.callers_listen)?;
    let https = admission.enabled.then(|| connections::listen(admission.webhook_listen)).transpose()?;
    let client = client::connect(config.clone())?;
    let sync_target = introspect::complete(&client, namespace, &mut flags).await?;
    annotation::check_profiles(&flags)?;
    require_crd(&client, &sync_target.namespace).await?;
    info!(namespace = sync_target.namespace, version = env!("CARGO_PKG_VERSION"), "starting");

    let mut candidate = Candidate::new(client.clone(), &sync_target.namespace, names::MANAGER, &flags.pod_name);
    let leadership = candidate.leadership();
    let leader_client =
        client::guarded(config, move || leadership.holds().then_some(()).ok_or("this replica no longer leads"))?;
    let manager =
        Arc::new(Manager::new(Replica::new(client, leader_client, candidate.leadership(), flags, sync_target)));

    let mut watch = pin!(watches::follow(&manager.replica, |work| manager.schedule(work)));
    let mut serve_webhook = pin!(async {
        match https {
            Some(listener) => manager.webhook.serve(listener).await,
            None => std::future::pending().await,
        }
    });
    tokio::select! {
        () = &mut watch => bail!("a watch has ended"),
        never = candidate.campaign() => match never {},
        failed = &mut serve_webhook => match failed? {},
        never = manager.lead() => match never {},
        never = manager.webhook.keep_registered() => match never {},
        never = daemon::http::serve(http, manager.clone()) => match never {},
        never = callers::serve(&manager.replica, for_nameservers) => match never {},
        () = signals.lame_duck(async {}, LAME_DUCK, || manager.begin_shutdown()) => {}
    }

    // Pods that wait in admission need the next leader's work, so let go of the lease and then see them through.
    let finish = async {
        candidate.resign().await;
        manager.webhook.drain().await;
        // The last reply is written out after its request has stopped counting.
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    tokio::select! {
        () = watch => {}
        _ = serve_webhook => {}
        _ = tokio::time::timeout(admission.admission_wait, finish) => {}
    }
    Ok(())
}

async fn require_crd(client: &Client, sync_target: &str) -> anyhow::Result<()> {
    let resources = Api::<WorkspaceDNS>::namespaced(client.clone(), sync_target);
    match resources.list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!("the WorkspaceDNS CRD is not installed; run `dns-manager crd | kubectl apply -f -`")
        }
        listed => listed.map(drop).context("cannot list WorkspaceDNS objects"),
    }
}
