//! Passes pods' connections on to the workspace's API server, unread. TLS and authentication stay between those two.
//!
//! A Service can lead only to pods, since nothing of ours may write Endpoints.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use anyhow::Context;
use daemon::connections;
use kube::Config;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tracing::warn;

/// Each takes 16 KiB of buffers.
const MAX_CONNECTIONS: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn serve(listener: TcpListener, workspace: &Config, failures: &Counter) -> anyhow::Result<Infallible> {
    let server = &workspace.cluster_url;
    let host = server.host().context("the workspace's kubeconfig names no server")?;
    let address = Arc::<str>::from(format!("{host}:{}", server.port_u16().unwrap_or(443)));
    if workspace.proxy_url.is_some() || server.path() != "/" {
        warn!(%address, "pods' calls go straight to this address, without the kubeconfig's proxy or path");
    }
    let relay = |mut client, _| {
        let address = address.clone();
        let failures = failures.clone();
        async move {
            match connect(&address).await {
                Ok(mut server) => _ = copy_bidirectional(&mut client, &mut server).await,
                Err(error) => {
                    let failures = failures.inc() + 1;
                    if failures.is_power_of_two() {
                        warn!(%error, failures, "cannot pass a pod's connection on to the workspace's API server");
                    }
                }
            }
        }
    };
    Ok(connections::accept(&listener, MAX_CONNECTIONS, relay).await)
}

async fn connect(address: &str) -> io::Result<TcpStream> {
    let server = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    server.set_nodelay(true).map(|()| server)
}
