//! The loop that answers every query, for any number of tenants. It has a thread to itself, and no task, lock or timer
//! for a query. Each turn takes a bounded batch from each socket that is ready, and then sends what that led to.

mod handle;
mod outlet;
mod pace;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::{
    errno::Errno,
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
};
use tokio::{
    runtime,
    sync::{mpsc, oneshot},
};

use self::{
    handle::{Command, Progress},
    outlet::{Client, SharedIo, SocketOutlet, TenantIo},
    pace::Pace,
};
pub(crate) use self::{
    handle::{Handle, Served},
    outlet::{CallerSettings, Outgoing, QueryLog},
};
use crate::{
    callers::Inquiry,
    datagrams::{BATCH, Inbox, Outbox},
    ids::TenantId,
    mailbox,
    tenant::Tenant,
    upstream::{Exchanges, Monitor},
};

/// How often timeouts are looked for, while there are lookups under way.
const TICK_MILLISECONDS: u16 = 25;
const SOCKETS_PER_TURN: usize = 16;
/// A tenant's epoll token is its ID, so the loop's other tokens start above every ID.
const COMMANDS: u64 = 1 << 32;
const EXCHANGES: u64 = COMMANDS + 1;

/// Starts the loop, with no tenant. The future ends only if the loop does.
pub(crate) fn start(
    monitor: Arc<Monitor>,
    inquiries: mpsc::UnboundedSender<Inquiry>,
) -> io::Result<(Handle, impl Future<Output = anyhow::Error>)> {
    let (sender, commands) = mailbox::channel()?;
    let (ended, end) = oneshot::channel();
    let progress = Arc::new(Progress::default());
    let handle = Handle { commands: sender, progress: progress.clone() };
    let runtime = runtime::Handle::current();
    thread::Builder::new().name("dns".into()).spawn(move || {
        let Err(error) = Server::new(commands, monitor, inquiries, runtime, progress).and_then(Server::run);
        ended.send(error)
    })?;
    Ok((handle, async { end.await.unwrap_or_else(|_| anyhow::anyhow!("the DNS thread panicked")) }))
}

struct Server {
    epoll: Arc<Epoll>,
    commands: mailbox::Receiver<Command>,
    tenants: BTreeMap<TenantId, (Box<Tenant<Client>>, TenantIo)>,
    inbox: Inbox,
    shared: SharedIo,
    progress: Arc<Progress>,
    next_tick: Instant,
    drained: Option<oneshot::Sender<()>>,
}

impl Server {
    fn new(
        commands: mailbox::Receiver<Command>,
        monitor: Arc<Monitor>,
        inquiries: mpsc::UnboundedSender<Inquiry>,
        runtime: runtime::Handle,
        progress: Arc<Progress>,
    ) -> anyhow::Result<Self> {
        let epoll = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        epoll.add(&commands, EpollEvent::new(EpollFlags::EPOLLIN, COMMANDS))?;
        let shared = SharedIo {
            outbox: Outbox::new(),
            pace: Pace::new(Instant::now()),
            exchanges: Exchanges::new(epoll.clone(), EXCHANGES, monitor.clone(), runtime)?,
            monitor,
            inquiries,
            awaiting_callers: BTreeSet::new(),
        };
        let tenants = BTreeMap::new();
        let inbox = Inbox::new();
        Ok(Self { epoll, commands, tenants, inbox, shared, progress, next_tick: Instant::now(), drained: None })
    }

    fn run(mut self) -> anyhow::Result<Infallible> {
        let mut events = [EpollEvent::empty(); SOCKETS_PER_TURN];
        loop {
            let is_idle = self.shared.exchanges.is_idle() && self.shared.awaiting_callers.is_empty();
            if is_idle && let Some(drained) = self.drained.take() {
                let _ = drained.send(());
            }
            let timeout = if is_idle { EpollTimeout::NONE } else { TICK_MILLISECONDS.into() };
            let count = match self.epoll.wait(&mut events, timeout) {
                Err(Errno::EINTR) => 0,
                count => count.context("cannot wait for the sockets")?,
            };
            let now = Instant::now();
            for event in &events[..count] {
                match event.data() {
                    COMMANDS => self.commands.take(BATCH).into_iter().for_each(|command| self.obey(command, now)),
                    token @ EXCHANGES.. => self.shared.exchanges.ready(token, now),
                    tenant => self.read(TenantId(tenant as u32), now).context("cannot read the UDP socket")?,
                }
                self.hand_out_replies(now);
            }
            if !is_idle && now >= self.next_tick {
                self.tick(now);
            }
            while self.shared.exchanges.flush(now) {
                self.hand_out_replies(now);
            }
            self.shared.outbox.flush();
            self.progress.turns.fetch_add(1, Relaxed);
            let may_have_more_sockets = count == SOCKETS_PER_TURN;
            if let Some(pause) = self.shared.pace.pause(now)
                && !may_have_more_sockets
            {
                thread::sleep(pause);
            }
        }
    }

    fn read(&mut self, id: TenantId, now: Instant) -> Result<(), Errno> {
        let Some((tenant, tenant_io)) = self.tenants.get_mut(&id) else { return Ok(()) };
        let datagrams = self.inbox.receive(&tenant_io.socket)?;
        self.progress.arrivals.fetch_add(1, Relaxed);
        self.shared.pace.note_batch(datagrams.len(), now);
        tenant_io.backlog.note_batch(datagrams.len());
        let mut outlet = SocketOutlet { shared: &mut self.shared, tenant_io, now };
        for datagram in datagrams {
            if let Some(path) = datagram.return_path {
                outlet.deliver(datagram.bytes, Client::Udp(path), tenant);
            }
        }
        outlet.send_inquiries();
        Ok(())
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Add { tenant, tenant_io, done } => {
                let added =
                    self.epoll.add(&tenant_io.socket, EpollEvent::new(EpollFlags::EPOLLIN, tenant_io.id.0.into()));
                let _ = done.send(added.map(|()| _ = self.tenants.insert(tenant_io.id, (tenant, *tenant_io))));
            }
            Command::Remove { tenant, old } => {
                let Some((mut tenant, mut tenant_io)) = self.tenants.remove(&tenant) else { return };
                tenant.abandon_lookups(
                    now,
                    &mut SocketOutlet { shared: &mut self.shared, tenant_io: &mut tenant_io, now },
                );
                self.shared.awaiting_callers.remove(&tenant_io.id);
                // A reply that waits would otherwise leave by whichever socket gets the same descriptor.
                self.shared.outbox.flush();
                drop(tenant_io);
                let _ = old.send(tenant);
            }
            Command::Configure { tenant, config, stubs, old } => {
                let Some((tenant, tenant_io)) = self.tenants.get_mut(&tenant) else { return };
                if let Some(stubs) = stubs {
                    tenant_io.groups.stubs = stubs;
                }
                let _ = old.send(tenant.configure(config));
            }
            Command::Query { tenant, packet, client, reply } => {
                let Some((tenant, tenant_io)) = self.tenants.get_mut(&tenant) else { return };
                let mut outlet = SocketOutlet { shared: &mut self.shared, tenant_io, now };
                outlet.deliver(&packet, Client::Tcp(client, reply), tenant);
                outlet.send_inquiries();
            }
            Command::SetCallers { tenant, settings, done } => {
                let Some((_, tenant_io)) = self.tenants.get_mut(&tenant) else { return };
                tenant_io.take_up(settings);
                let _ = done.send(());
            }
            Command::Learn(learnt) => {
                for (inquiry, verdict) in learnt {
                    if let Some((_, tenant_io)) = self.tenants.get_mut(&inquiry.tenant) {
                        tenant_io.caller_table.learn(inquiry.question.address, verdict, now);
                    }
                }
                self.attend_to_callers(now);
            }
            Command::Names { tenant, names } => {
                self.tenants.get(&tenant).map(|(tenant, _)| names.send(tenant.counted_names()));
            }
            Command::Drain(drained) => {
                self.tenants.values_mut().for_each(|(tenant, _)| tenant.close());
                self.drained = Some(drained);
            }
        }
    }

    /// Gives each exchange that has ended to its tenant, if that is still there.
    fn hand_out_replies(&mut self, now: Instant) {
        while let Some(((id, key), reply)) = self.shared.exchanges.next_finished() {
            if let Some((tenant, tenant_io)) = self.tenants.get_mut(&id) {
                tenant.exchanged(key, reply, now, &mut SocketOutlet { shared: &mut self.shared, tenant_io, now });
            }
        }
    }

    fn attend_to_callers(&mut self, now: Instant) {
        for id in self.shared.awaiting_callers.clone() {
            if let Some((tenant, tenant_io)) = self.tenants.get_mut(&id) {
                SocketOutlet { shared: &mut self.shared, tenant_io, now }.attend_to_callers(tenant);
            }
        }
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + Duration::from_millis(TICK_MILLISECONDS.into());
        self.attend_to_callers(now);
        self.shared.exchanges.tick(now);
        for (tenant, tenant_io) in self.tenants.values_mut() {
            tenant.tick(now, &mut SocketOutlet { shared: &mut self.shared, tenant_io, now });
        }
        self.hand_out_replies(now);
    }
}
