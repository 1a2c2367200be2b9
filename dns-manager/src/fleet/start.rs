//! Starts a replica's tasks, and ends the process when one of them ends.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, bail};
use daemon::{connections, process::Signals};
use kube::{Api, Client, api::ListParams};
use kube_lease_manager::LeaseManagerBuilder;
use tracing::info;

use super::{Manager, watches};
use crate::{WorkspaceDNS, admission, home::Home, index::Task, labels, settings::Settings};

/// A failover must finish while a pod can still wait in admission.
const LEASE_SECONDS: u64 = 10;
const RENEW_SECONDS_EARLY: u64 = 5;
/// How long the API server may go on sending admission requests to a pod that is being deleted.
const WEBHOOK_LAME_DUCK: Duration = Duration::from_secs(3);

pub(crate) async fn run(client: Client, namespace: String, settings: Settings) -> anyhow::Result<()> {
    settings.log.init();
    let signals = Signals::catch()?;
    let http = connections::listen(settings.http_listen)?;
    let webhook =
        settings.admission.enabled.then(|| connections::listen(settings.admission.webhook_listen)).transpose()?;
    let home = Home::find(&client, namespace).await?;
    require_crd(&client, &home.namespace).await?;
    info!(namespace = home.namespace, version = env!("CARGO_PKG_VERSION"), "starting");

    let lease = LeaseManagerBuilder::new(client.clone(), labels::MANAGER_NAME)
        .with_namespace(&home.namespace)
        .with_identity(&settings.pod_name)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS_EARLY);
    let (mut leading, mut election) = lease.build().await.context("cannot take part in leader election")?.watch().await;
    // Our own copy of the flag, so that dropping `leading` is enough to release the lease.
    let (announce, announced) = tokio::sync::watch::channel(false);
    let manager = Arc::new(Manager::new(client, settings, home, announced));
    let follow_lease = async {
        loop {
            let leads = *leading.borrow_and_update();
            info!(leads, "leader election");
            announce.send_replace(leads);
            manager.replica_tasks.extend([Task::Webhook]);
            if leading.changed().await.is_err() {
                break;
            }
        }
    };
    let tls = admission::server::tls(manager.certificate.clone())?;
    let serve_admission = async {
        match webhook {
            Some(listener) => admission::server::serve(listener, tls, manager.clone()).await,
            None => std::future::pending().await,
        }
    };
    let lame_duck = if manager.settings.admission.enabled { WEBHOOK_LAME_DUCK } else { Duration::ZERO };
    let shutdown = signals.lame_duck(lame_duck, || manager.leaving.store(true, Relaxed));

    let mut serve_admission = std::pin::pin!(serve_admission);
    let mut watch = std::pin::pin!(watches::follow(&manager));
    let work = async |task: &Task| manager.work(task).await;
    tokio::select! {
        () = &mut watch => bail!("a watch has ended"),
        () = follow_lease => bail!("leader election has ended"),
        never = &mut serve_admission => match never {},
        never = manager.leader_tasks.run(manager.settings.concurrency.into(), work) => match never {},
        never = manager.replica_tasks.run(1, work) => match never {},
        never = daemon::http::serve(http, manager.clone()) => match never {},
        () = shutdown => {}
    }

    // Pods that wait in admission need the next leader's work, so let go of the lease and then see them through.
    drop(leading);
    let finish = async {
        let _ = (&mut election).await;
        while manager.metrics.admissions_waiting.get() > 0 {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = watch => {}
        _ = serve_admission => {}
        _ = tokio::time::timeout(manager.settings.admission.admission_wait, finish) => {}
    }
    Ok(())
}

async fn require_crd(client: &Client, home: &str) -> anyhow::Result<()> {
    let resources = Api::<WorkspaceDNS>::namespaced(client.clone(), home);
    match resources.list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            bail!("the WorkspaceDNS CRD is not installed; run `dns-manager crd | kubectl apply -f -`")
        }
        listed => listed.map(drop).context("cannot list WorkspaceDNS objects"),
    }
}
