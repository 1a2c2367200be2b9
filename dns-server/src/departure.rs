//! How a pod leaves without losing a query: it answers for as long as kube-proxy can still send it one.
//!
//! kube-proxy keeps a UDP flow on its pod until the EndpointSlice no longer says `serving`, which takes a failed
//! readiness probe and a write for each Service. For a pod of a full pool, under a `minSyncPeriod` of 10 s:
//!
//! | Time | Event | The pod then |
//! |---|---|---|
//! | 0 s | SIGTERM | Stays ready, since kube-proxy falls back on it while there is no other |
//! | 10 s | The manager names it as replaced | Fails its readiness probe |
//! | 29 s | The manager names it as unrouted: 9 s for the probe, and 10 s for 200 slices | Begins its lame duck |
//! | 39 s | The last node has synced, and has moved its flows | |
//! | 44 s | The lame duck of 15 s has ended, and no query has come for 5 s | Stops |

use std::time::Duration;

use daemon::process::{Signals, Stop};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{info, warn};

/// A pod that has had a query within this time is still in some node's rules, whatever the EndpointSlices say.
const QUIET: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

/// What the manager has said of this pod, in the ConfigMap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Leave {
    /// Another pod is ready in its place.
    pub(crate) is_replaced: bool,
    /// No EndpointSlice shows it as serving.
    pub(crate) is_unrouted: bool,
}

pub(crate) struct Departure<Unready, Count> {
    /// How long to wait for each word from the manager. `None` where there is no manager.
    pub(crate) handover: Option<Duration>,
    pub(crate) lame_duck: Duration,
    pub(crate) leave: watch::Receiver<Leave>,
    /// Makes the readiness probe fail.
    pub(crate) turn_unready: Unready,
    /// Gives a number that grows with each query over UDP.
    pub(crate) count_queries: Count,
}

impl<Unready: Fn(), Count: Fn() -> u64> Departure<Unready, Count> {
    /// Returns when the process may end. SIGINT, or a second signal, ends every wait.
    pub(crate) async fn follow(mut self, mut signals: Signals) {
        if signals.next().await == Stop::Terminate {
            tokio::select! {
                () = self.depart() => {}
                _ = signals.next() => {}
            }
        }
        (self.turn_unready)();
        info!("shutting down");
    }

    async fn depart(&mut self) {
        let Some(handover) = self.handover else {
            (self.turn_unready)();
            return sleep(self.lame_duck).await;
        };
        info!(at_most = ?handover, "asked to stop; serving until another pod is ready");
        if timeout(handover, self.leave.wait_for(|leave| leave.is_replaced)).await.is_err() {
            warn!("dns-manager has reported no other ready pod in time; lookups fail until there is one");
        }
        (self.turn_unready)();
        if self.lame_duck.is_zero() {
            return;
        }
        // The pod's grace period allows for this much.
        let deadline = Instant::now() + handover + self.lame_duck;
        info!("serving until no EndpointSlice shows this pod as serving");
        if timeout(handover, self.leave.wait_for(|leave| leave.is_unrouted)).await.is_err() {
            warn!("dns-manager has not reported in time that the EndpointSlices have dropped this pod");
        }
        info!(at_least = ?self.lame_duck, "serving until kube-proxy has turned traffic away");
        if timeout_at(deadline + POLL, self.lame_duck_until_quiet()).await.is_err() {
            warn!("queries still arrive, and the grace period is ending; check kube-proxy on each node");
        }
    }

    async fn lame_duck_until_quiet(&self) {
        let earliest = Instant::now() + self.lame_duck;
        let quiet = QUIET.min(self.lame_duck);
        let mut last_query = Instant::now();
        let mut count = (self.count_queries)();
        while Instant::now() < earliest.max(last_query + quiet) {
            sleep(POLL).await;
            let new_count = (self.count_queries)();
            if new_count != count {
                last_query = Instant::now();
                count = new_count;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const NEVER: u64 = 10_000;

    /// The seconds at which a pod turns unready and stops, given those at which things happen to it.
    async fn depart(replaced: u64, unrouted: u64, last_query: u64) -> [u64; 2] {
        let start = Instant::now();
        let (sender, leave) = watch::channel(Leave::default());
        let unready = Cell::new(NEVER);
        let mut departure = Departure {
            handover: Some(Duration::from_secs(120)),
            lame_duck: Duration::from_secs(15),
            leave,
            turn_unready: || unready.set(start.elapsed().as_secs()),
            count_queries: || start.elapsed().as_secs().min(last_query),
        };
        let manager = async {
            tokio::time::sleep_until(start + Duration::from_secs(replaced)).await;
            sender.send_modify(|leave| leave.is_replaced = true);
            tokio::time::sleep_until(start + Duration::from_secs(unrouted)).await;
            sender.send_modify(|leave| leave.is_unrouted = true);
            std::future::pending().await
        };
        tokio::select! {
            () = departure.depart() => {}
            () = manager => {}
        }
        [unready.get(), start.elapsed().as_secs()]
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_stops_on_evidence_and_within_its_grace_period() {
        for (case, replaced, unrouted, last_query, expected) in [
            ("a full pool", 10, 29, 39, [10, 44]),
            ("slow EndpointSlices", 10, 100, 101, [10, 115]),
            ("a node that syncs late", 10, 19, 60, [10, 65]),
            ("queries without end", 10, 19, NEVER, [10, 145]),
            ("no manager", NEVER, NEVER, 130, [120, 255]),
        ] {
            assert_eq!(depart(replaced, unrouted, last_query).await, expected, "{case}");
        }
    }
}
