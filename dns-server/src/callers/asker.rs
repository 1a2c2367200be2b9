//! Carries the tenants' questions about their callers to a manager, in batches over one kept connection.

use std::{cell::Cell, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use daemon::{
    callers::{Connection, MOST_QUESTIONS, Question, Verdict},
    process::one_line,
};
use parking_lot::Mutex;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{
    net::TcpStream,
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use crate::{ids::TenantId, metrics};

/// A request gets two attempts of this length, so a new caller waits a second for a manager that hangs.
const TIMEOUT: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(500);
/// A connection is made anew this often, so that it leaves a manager which its Service has dropped.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(20);

/// One tenant's question. A tenant has at most one under way for each caller in its table, which bounds their number.
pub(crate) struct Inquiry {
    pub(crate) tenant: TenantId,
    pub(crate) manager: SocketAddr,
    pub(crate) question: Question,
}

/// Inquiries with their verdicts. `None` says that no manager has answered.
pub(crate) type Learnt = Vec<(Inquiry, Option<Verdict>)>;

/// Whether the last attempt to ask a manager failed, and why.
pub(crate) struct ManagerHealth {
    error: Mutex<Option<String>>,
    is_unreachable: Gauge,
}

impl ManagerHealth {
    pub(crate) fn new(registry: &mut Registry) -> Arc<Self> {
        let help = "Whether callers go unchecked, because no manager answers";
        Arc::new(Self { error: Mutex::default(), is_unreachable: metrics::add(registry, "manager_unreachable", help) })
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    fn note(&self, error: Option<&anyhow::Error>) {
        let error = error.map(|error| one_line(error.as_ref()));
        let was_unreachable = self.is_unreachable.set(error.is_some().into()) == 1;
        match &error {
            Some(error) if !was_unreachable => warn!(error, "cannot ask dns-manager, so new callers are not checked"),
            None if was_unreachable => info!("dns-manager answers again"),
            _ => {}
        }
        *self.error.lock() = error;
    }
}

pub(crate) struct Asker {
    health: Arc<ManagerHealth>,
    kept: Option<Kept>,
}

struct Kept {
    manager: SocketAddr,
    connection: Connection,
    made: Instant,
}

impl Asker {
    pub(crate) fn new(health: Arc<ManagerHealth>) -> Self {
        Self { health, kept: None }
    }

    /// Gives every inquiry back through `deliver`. Returns when nobody is left to send one.
    pub(crate) async fn run(mut self, mut inquiries: mpsc::UnboundedReceiver<Inquiry>, deliver: impl Fn(Learnt)) {
        while let Some((manager, batch)) = next_batch(&mut inquiries).await {
            let questions = Vec::from_iter(batch.iter().map(|inquiry| inquiry.question.clone()));
            // The kept connection may lead to a manager that has stopped, so a failure earns a second attempt.
            let verdicts = match self.ask(manager, &questions).await {
                Err(_) => self.ask(manager, &questions).await,
                verdicts => verdicts,
            };
            self.health.note(verdicts.as_ref().err());
            if let Ok(verdicts) = verdicts {
                deliver(batch.into_iter().zip(verdicts).collect());
                continue;
            }
            deliver(unanswered(batch));

            // Until a manager is back, no query waits for one.
            let manager = Cell::new(manager);
            let turn_away = async {
                while let Some((latest, batch)) = next_batch(&mut inquiries).await {
                    manager.set(latest);
                    deliver(unanswered(batch));
                }
                std::future::pending::<Infallible>().await
            };
            tokio::select! {
                () = self.await_manager(&manager) => {}
                never = turn_away => match never {},
            }
        }
    }

    async fn await_manager(&mut self, manager: &Cell<SocketAddr>) {
        while self.health.error().is_some() {
            sleep(RETRY).await;
            let result = self.ask(manager.get(), &[]).await;
            self.health.note(result.as_ref().err());
        }
    }

    async fn ask(&mut self, manager: SocketAddr, questions: &[Question]) -> anyhow::Result<Vec<Option<Verdict>>> {
        let kept = self.kept.take().filter(|kept| kept.manager == manager && kept.made.elapsed() < CONNECTION_LIFETIME);
        let attempt = async {
            let mut kept = match kept {
                Some(kept) => kept,
                None => connect(manager).await?,
            };
            anyhow::Ok((kept.connection.ask(questions).await?, kept))
        };
        let outcome = timeout(TIMEOUT, attempt).await.map_err(|_| anyhow!("no reply in time")).flatten();
        let (verdicts, kept) = outcome.with_context(|| manager.to_string())?;
        self.kept = Some(kept);
        Ok(verdicts)
    }
}

async fn connect(manager: SocketAddr) -> anyhow::Result<Kept> {
    let stream = TcpStream::connect(manager).await?;
    stream.set_nodelay(true)?;
    Ok(Kept { manager, connection: Connection::over(stream).await?, made: Instant::now() })
}

/// The inquiries that are waiting, and where the newest of them says that the managers are.
async fn next_batch(inquiries: &mut mpsc::UnboundedReceiver<Inquiry>) -> Option<(SocketAddr, Vec<Inquiry>)> {
    let mut batch = Vec::new();
    inquiries.recv_many(&mut batch, MOST_QUESTIONS).await;
    Some((batch.last()?.manager, batch))
}

fn unanswered(batch: Vec<Inquiry>) -> Learnt {
    batch.into_iter().map(|inquiry| (inquiry, None)).collect()
}
