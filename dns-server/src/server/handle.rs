//! How the rest of the process reaches the loop.

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{
    outlet::{CallerSettings, Client, Outgoing, QueryLog, TenantIo},
    pace::Backlog,
};
use crate::{
    callers::{CallerTable, Learnt},
    config::Config,
    ids::TenantId,
    mailbox,
    tenant::{Counted, Tenant},
    upstream::{Groups, StubGroups},
};

/// A turn takes milliseconds at most, even in a flood. The kubelet waits 3 s for a probe.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const TURN_POLL: Duration = Duration::from_millis(5);

/// A tenant as the server takes it.
pub(crate) struct Served {
    pub(crate) tenant: Tenant<Client>,
    pub(crate) socket: UdpSocket,
    pub(crate) groups: Groups,
    pub(crate) query_log: Option<QueryLog>,
}

pub(super) enum Command {
    Add { tenant: Box<Tenant<Client>>, tenant_io: Box<TenantIo>, done: oneshot::Sender<nix::Result<()>> },
    Remove { tenant: TenantId, old: oneshot::Sender<Box<Tenant<Client>>> },
    Configure { tenant: TenantId, config: Arc<Config>, stubs: Option<StubGroups>, old: oneshot::Sender<Arc<Config>> },
    SetCallers { tenant: TenantId, settings: CallerSettings, done: oneshot::Sender<()> },
    Learn(Learnt),
    Query { tenant: TenantId, packet: Vec<u8>, client: SocketAddr, reply: oneshot::Sender<Outgoing> },
    Names { tenant: TenantId, names: oneshot::Sender<Vec<Counted>> },
    Drain(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(super) commands: mailbox::Sender<Command>,
    pub(super) progress: Arc<Progress>,
}

/// What the loop counts for the rest of the process.
#[derive(Default)]
pub(super) struct Progress {
    /// How many turns it has finished.
    pub(super) turns: AtomicU64,
    /// How many times it has taken in queries, one or a batch.
    pub(super) arrivals: AtomicU64,
}

impl Handle {
    async fn call<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (sender, result) = oneshot::channel();
        self.commands.send(command(sender));
        result.await.ok()
    }

    /// A number that grows whenever queries arrive over UDP.
    ///
    /// kube-proxy never moves a TCP connection, so a query on one does not show that a node still routes here.
    pub(crate) fn arrivals(&self) -> u64 {
        self.progress.arrivals.load(Relaxed)
    }

    /// Wakes the loop, and says whether it finishes a turn in time. Any turn counts, so no queue delays the verdict.
    pub(crate) async fn is_turning(&self) -> bool {
        let turns_before = self.progress.turns.load(Relaxed);
        let deadline = Instant::now() + LONGEST_TURN;
        self.commands.wake();
        while self.progress.turns.load(Relaxed) == turns_before {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(TURN_POLL).await;
        }
        true
    }

    /// Returns once the tenant answers on the socket.
    pub(crate) async fn add(&self, id: TenantId, served: Served) -> io::Result<()> {
        let Served { tenant, socket, groups, query_log } = served;
        let tenant_io = TenantIo {
            id,
            socket,
            groups,
            backlog: Backlog::default(),
            query_log,
            callers: None,
            caller_table: CallerTable::default(),
            pod_log: None,
        };
        let added = self.call(|done| Command::Add { tenant: tenant.into(), tenant_io: tenant_io.into(), done }).await;
        Ok(added.ok_or(io::ErrorKind::BrokenPipe)??)
    }

    /// Returns once the tenant's socket is closed. Its lookups under way get SERVFAIL.
    pub(crate) async fn remove(&self, tenant: TenantId) {
        self.call(|old| Command::Remove { tenant, old }).await;
    }

    /// Returns once `config` is in force. `stubs` is given if the stub zones change.
    pub(crate) async fn configure(&self, tenant: TenantId, config: Arc<Config>, stubs: Option<StubGroups>) {
        // The old configuration comes back to this thread, because freeing a large mapping would hold the loop up.
        self.call(|old| Command::Configure { tenant, config, stubs, old }).await;
    }

    /// Returns once `settings` is in force.
    pub(crate) async fn set_callers(&self, tenant: TenantId, settings: CallerSettings) {
        self.call(|done| Command::SetCallers { tenant, settings, done }).await;
    }

    pub(crate) fn learn(&self, learnt: Learnt) {
        self.commands.send(Command::Learn(learnt));
    }

    /// The reply to a packet that came over TCP, or `None` for silence.
    pub(crate) async fn query(&self, tenant: TenantId, packet: Vec<u8>, client: SocketAddr) -> Option<Outgoing> {
        self.call(|reply| Command::Query { tenant, packet, client, reply }).await
    }

    pub(crate) async fn counted_names(&self, tenant: TenantId) -> Option<Vec<Counted>> {
        self.call(|names| Command::Names { tenant, names }).await
    }

    /// Starts no more lookups, and waits until those under way have been answered.
    pub(crate) async fn drain(&self) {
        self.call(Command::Drain).await;
    }
}
