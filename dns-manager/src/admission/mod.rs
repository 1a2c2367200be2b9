//! The gate at pod admission: a mutating webhook gives pods their DNS settings, and holds them while the gate is shut.

mod admit;
mod configuration;
mod decision;
mod given;
mod hold;
mod namespace;
mod path;
mod preview;
mod registration;
mod release;
mod review;
mod server;
mod tls;
mod vcluster;
mod verdict;

use std::sync::Arc;

use daemon::queue::Queue;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::release::{GatedPods, release};
use crate::replica::Replica;

/// Every connection may hold a small review, and this many of them a large one.
const LARGE_REVIEWS: usize = 8;

/// Every replica serves it.
pub(crate) struct Webhook {
    replica: Arc<Replica>,
    certificate: Arc<tls::Served>,
    path: path::PathCheck,
    /// Asks for the certificates and the configuration to be put right.
    maintenance: Queue<()>,
    large_reviews: Semaphore,
    /// How many pods are in admission now.
    in_admission: watch::Sender<usize>,
}

impl Webhook {
    pub(crate) fn new(replica: Arc<Replica>) -> Self {
        Self {
            path: path::PathCheck::new(&replica.sync_target),
            replica,
            certificate: Arc::default(),
            maintenance: Queue::default(),
            large_reviews: Semaphore::new(LARGE_REVIEWS),
            in_admission: watch::Sender::new(0),
        }
    }

    /// Whether it has a certificate that the API server trusts.
    pub(crate) fn can_serve(&self) -> bool {
        self.certificate.current().is_some()
    }

    pub(crate) fn pods_in_admission(&self) -> usize {
        *self.in_admission.borrow()
    }

    /// Waits until no pod is in admission.
    pub(crate) async fn drain(&self) {
        let _ = self.in_admission.subscribe().wait_for(|pods| *pods == 0).await;
    }
}
