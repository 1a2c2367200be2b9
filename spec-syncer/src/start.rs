//! Connects to both API servers, and runs the parts until a signal comes.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use daemon::{
    client, cluster, connections, http,
    lease::{Candidate, Leadership},
    process::Signals,
};
use dns_gate::{Gate, WorkspaceId};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tracing::info;

use crate::{
    Options,
    fitness::{self, Fitness},
    host_namespace,
    kubelet::Kubelet,
    metrics::Metrics,
    names::LEASE,
    node::Endpoint,
    relay,
    skim::{self, shape},
    sync::Syncer,
    term,
    translate::Target,
    watches::Watches,
};

/// How long pods' calls to their API server are still passed on after SIGTERM, while kube-proxy turns them away.
const LAME_DUCK: Duration = Duration::from_secs(10);

struct Process {
    options: Options,
    target: Target,
    workspace: Config,
    host: Config,
    gate: Gate,
    metrics: Arc<Metrics>,
    fitness: watch::Sender<Fitness>,
}

/// Syncs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    options.log.init();
    let mut signals = Signals::catch()?;
    let process = tokio::select! {
        process = Process::connect(options) => Arc::new(process?),
        _ = signals.next() => return Ok(()),
    };
    let options = &process.options;
    let namespace = &process.target.host_namespace;
    let host = client::connect(process.host.clone())?;
    let mut candidate = options.leader_elect.then(|| Candidate::new(host, namespace, LEASE, &options.pod_name));
    let leadership = candidate.as_ref().map(Candidate::leadership);
    let stopping = watch::Sender::new(false);

    let work = async {
        let campaign = async {
            match &mut candidate {
                Some(candidate) => process.campaign(candidate).await,
                None => pending().await,
            }
        };
        let mut stop = stopping.subscribe();
        tokio::select! {
            never = campaign => match never {},
            ended = process.lead(leadership) => return ended.map(|never| match never {}),
            _ = stop.wait_for(|stopping| *stopping) => {}
        }
        // The successor need not wait for the lame duck.
        if let Some(candidate) = candidate {
            candidate.resign().await;
        }
        Ok(())
    };
    let lame_duck = if options.api_listen.is_some() { LAME_DUCK } else { Duration::ZERO };
    let shutdown = async {
        signals.lame_duck(async {}, lame_duck, || _ = stopping.send_replace(true)).await;
        Ok(())
    };
    tokio::select! {
        ended = process.serve() => ended.map(|never| match never {}),
        ended = async { futures::try_join!(work, shutdown) } => ended.map(drop),
    }
}

impl Process {
    async fn connect(options: Options) -> anyhow::Result<Self> {
        let target = Target {
            workspace: WorkspaceId::of(&options.workspace),
            host_namespace: options.host_namespace.clone(),
            sync_target_namespace: cluster::sync_target(options.namespace.clone()),
        };
        ensure!(
            target.host_namespace != target.sync_target_namespace,
            "--host-namespace must not be the sync-target namespace, where a tenant's pod could pass for a nameserver"
        );
        let workspace = workspace_config(&options)
            .await
            .with_context(|| format!("cannot use --workspace-kubeconfig {}", options.workspace_kubeconfig.display()))?;
        let host = cluster::config(options.kubeconfig.as_deref(), options.context.clone()).await?;
        let client = client::connect(host.clone())?;
        host_namespace::check(&client, &target.host_namespace).await?;
        host_namespace::check_label(&client, &target.host_namespace, &target.workspace).await?;

        info!(workspace = options.workspace, host_namespace = target.host_namespace, "starting");
        let gate = Gate::watch(client, &target.sync_target_namespace, &target.workspace);
        Ok(Self { options, target, workspace, host, gate, metrics: Metrics::new().into(), fitness: Default::default() })
    }

    /// What every replica does.
    async fn serve(self: &Arc<Self>) -> anyhow::Result<Infallible> {
        let options = &self.options;
        let workspace = client::connect(self.workspace.clone())?;
        let host = client::connect(self.host.clone())?;
        let kubelet = async {
            if !options.serves_kubelet() {
                return pending().await;
            }
            let kubelet = Kubelet::new(workspace.clone(), self.host.clone(), self.target.clone())?;
            kubelet.serve(connections::listen(options.kubelet_listen)?, options.kubelet_tls.as_deref()).await
        };
        let relay = async {
            let Some(address) = options.api_listen else { return pending().await };
            relay::serve(connections::listen(address)?, &self.workspace, &self.metrics.relay_failures).await
        };
        tokio::select! {
            never = http::serve(connections::listen(options.http_listen)?, self.clone()) => Ok(never),
            never = fitness::follow(options, &self.target, &workspace, &host, &self.fitness) => Ok(never),
            ended = kubelet => ended,
            ended = relay => ended,
        }
    }

    /// A replica that cannot sync must not keep the lease from one that can.
    async fn campaign(&self, candidate: &mut Candidate) -> Infallible {
        let mut fitness = self.fitness.subscribe();
        loop {
            // These waits fail only without a sender, and we hold that.
            let _ = fitness.wait_for(|fitness| fitness.fit().is_ok()).await;
            tokio::select! {
                never = candidate.campaign() => match never {},
                _ = fitness.wait_for(|fitness| fitness.fit().is_err()) => {}
            }
        }
    }

    /// Starts a term whenever this replica leads and is fit to sync.
    async fn lead(&self, leadership: Option<Leadership>) -> anyhow::Result<Infallible> {
        let permit = {
            let leadership = leadership.clone();
            move || leadership.as_ref().is_none_or(Leadership::holds).then_some(()).ok_or("this replica does not lead")
        };
        let workspace = client::guarded(self.workspace.clone(), permit.clone())?;
        let host = client::guarded(self.host.clone(), permit)?;
        let mut fitness = self.fitness.subscribe();
        loop {
            if let Some(leadership) = &leadership {
                leadership.gained().await;
            }
            let fit = fitness.borrow_and_update().fit().cloned();
            let Ok(workspace_uid) = fit else {
                fitness.changed().await?;
                continue;
            };
            let syncer = Syncer {
                workspace_uid,
                has_api: self.options.api_listen.is_some(),
                workspace_names: skim::client(&workspace, &shape::NAMES),
                host_names: skim::client(&host, &shape::NAMES),
                target: self.target.clone(),
                kept_labels: self.options.kept_labels.clone(),
                hosts_image: self.options.hosts_image.clone().filter(|image| !image.is_empty()),
                all_secrets: self.options.all_secrets,
                workspace: workspace.clone(),
                host: host.clone(),
                gate: self.gate.clone(),
                watches: Watches::default(),
                metrics: self.metrics.clone(),
            };
            let lost = async {
                match &leadership {
                    Some(leadership) => leadership.lost().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                ended = term::run(&syncer, self.endpoint()) => return ended,
                () = lost => info!("no longer leads"),
                _ = fitness.changed() => {}
            }
            self.metrics.end_term();
        }
    }

    fn endpoint(&self) -> Option<Endpoint<'_>> {
        let port = self.options.kubelet_listen.port();
        match self.options.node_address {
            Some(address) => Some(Endpoint::Address((address, port).into())),
            None => self.options.node_service.as_deref().map(|name| Endpoint::Service { name, port }),
        }
    }
}

impl http::Observed for Process {
    fn ready(&self) -> Result<(), &'static str> {
        self.fitness.borrow().fit().map(drop)
    }

    fn metrics(&self) -> &Registry {
        self.metrics.refresh(self.gate.check(&self.target.host_namespace).is_ok(), &self.fitness.borrow())
    }
}

async fn workspace_config(options: &Options) -> anyhow::Result<Config> {
    let kubeconfig = Kubeconfig::read_from(&options.workspace_kubeconfig)?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)
}
