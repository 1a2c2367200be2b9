//! Which upstream an exchange asks next, and when.

use std::time::{Duration, Instant};

/// How long an upstream has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(400);
/// In a group of fewer upstreams than this, a silent upstream is asked again, since its packet may have been lost.
const ATTEMPTS: usize = 3;

pub(super) struct Failover<Upstream> {
    order: Vec<Upstream>,
    attempts: usize,
    next_attempt: Instant,
}

impl<Upstream: Clone> Failover<Upstream> {
    pub(super) fn new(upstreams: &[Upstream], is_healthy: impl Fn(&Upstream) -> bool, now: Instant) -> Self {
        let mut order = upstreams.to_vec();
        order.sort_by_key(|upstream| !is_healthy(upstream));
        Self { order, attempts: 0, next_attempt: now }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.next_attempt
    }

    /// The upstream to ask next. An upstream is asked a second time only while some attempt is still unanswered.
    pub(super) fn next(&mut self, is_one_silent: bool, now: Instant) -> Option<Upstream> {
        self.next_attempt = now + HEAD_START;
        if self.attempts >= self.order.len() && (self.attempts >= ATTEMPTS || !is_one_silent) {
            return None;
        }
        self.attempts += 1;
        self.order.iter().cycle().nth(self.attempts - 1).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn healthy_servers_go_first_and_only_silence_earns_a_second_attempt() {
        for (upstreams, silent, expected) in
            [("a", true, "aaa"), ("a", false, "a"), ("Xa", true, "aXa"), ("aXbc", true, "abcX"), ("", true, "")]
        {
            let upstreams = Vec::from_iter(upstreams.chars());
            let now = Instant::now();
            let mut failover = Failover::new(&upstreams, char::is_ascii_lowercase, now);
            assert_eq!(String::from_iter(std::iter::from_fn(|| failover.next(silent, now))), expected);
        }
    }
}
