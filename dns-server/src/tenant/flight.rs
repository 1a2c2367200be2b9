//! One question that waits for an upstream, and the clients that wait for it.

use std::time::{Duration, Instant};

use super::shares::Claim;
use crate::{answer::Question, resolve::UpstreamReplies, wire::Query};

/// The time that all of a question's exchanges may take together. Stub resolvers wait 5 s.
pub(crate) const DEADLINE: Duration = Duration::from_secs(3);
/// How long a client with a stale answer to fall back on waits for a new one (RFC 8767, section 5).
pub(super) const PATIENCE: Duration = Duration::from_millis(1800);
/// A place in a share stands for about this much memory: so many bytes of replies, or so many clients.
const BYTES_PER_PLACE: usize = 4096;
const CLIENTS_PER_PLACE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The lookup has exactly one exchange under way.
    Asking,
    /// The lookup's exchange is with a server that the settings may no longer name, so the reply will not be used.
    AskingOldServer,
    /// The lookup has no exchange, and waits for the same name's lookup in the other IP family.
    AwaitingOtherFamily,
}

pub(super) struct Flight<Client> {
    pub(super) question: Question,
    pub(super) started: Instant,
    pub(super) replies: UpstreamReplies,
    pub(super) clients: Vec<(Client, Query<'static>)>,
    pub(super) claim: Option<Claim>,
    pub(super) state: State,
}

impl<Client> Flight<Client> {
    pub(super) fn new(question: Question, started: Instant) -> Self {
        let replies = UpstreamReplies::default();
        let clients = Vec::with_capacity(1);
        Self { question, started, replies, clients, claim: None, state: State::Asking }
    }

    /// How many places in a share the lookup needs with this many clients.
    pub(super) fn places(&self, clients: usize) -> usize {
        clients.div_ceil(CLIENTS_PER_PLACE).max(1) + self.replies.bytes() / BYTES_PER_PLACE
    }
}
