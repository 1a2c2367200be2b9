//! The process: binds the sockets, runs every task, and shuts down without losing a query.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use daemon::{connections, process::Signals};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::{field::display, info};

use crate::{
    Options,
    callers::Asker,
    control::Control,
    departure::Departure,
    metrics::{self, UpstreamMetrics},
    roster::Roster,
    server, source,
    tenant::DEADLINE,
    upstream::Monitor,
};

/// Serves until a signal ends it.
pub async fn run(options: Options) -> anyhow::Result<()> {
    options.log.init();
    let signals = Signals::catch()?;
    // Each query in flight holds up to three sockets, which is more than a shell's usual limit.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let mut registry = metrics::registry();
    let monitor = Arc::new(Monitor::new(
        &options.host_zone,
        &options.upstreams()?,
        options.trust()?,
        UpstreamMetrics::new(&mut registry),
    ));
    let (inquirer, inquiries) = tokio::sync::mpsc::unbounded_channel();
    let (server, failure) = server::start(monitor.clone(), inquirer)?;
    let roster = Roster::new(&options, server.clone(), monitor.clone(), &mut registry)?;
    let control = Arc::new(Control::new(roster, options.pool.is_some(), monitor.clone(), registry));
    let mappings = source::follow(&options, &control).await?;
    let http = connections::listen(options.http_listen)?;
    let dns = control.roster.all().first().map(|tenant| display(tenant.address));
    info!(dns, pool = options.pool, http = %http.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");

    let shutdown = async {
        let departure = Departure {
            handover: options.handover,
            lame_duck: options.lame_duck,
            leave: control.leave.subscribe(),
            turn_unready: || control.begin_shutdown(),
            count_queries: || server.arrivals(),
        };
        departure.follow(signals).await;
        let _ = tokio::time::timeout(DEADLINE + Duration::from_secs(1), server.drain()).await;
        // The last replies to TCP clients are written on their tasks' next turn.
        tokio::time::sleep(Duration::from_millis(10)).await;
    };
    let asker = Asker::new(control.manager.clone()).run(inquiries, |learnt| server.learn(learnt));
    // Each part is polled only when it has been woken, and the first to end ends the process.
    let parts = [
        failure.map(Err).boxed_local(),
        daemon::http::serve(http, control.clone()).map(|never| match never {}).boxed_local(),
        monitor.run().map(|never| match never {}).boxed_local(),
        mappings.map(|()| bail!("the mapping's watch has ended")).boxed_local(),
        // It ends only after the loop has, and then `failure` says why.
        asker.then(|()| std::future::pending()).boxed_local(),
        shutdown.map(Ok).boxed_local(),
    ];
    FuturesUnordered::from_iter(parts).next().await.unwrap_or(Ok(()))
}
