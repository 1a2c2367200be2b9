//! Judges from the sizes of the batches how busy the loop is.

use std::time::{Duration, Instant};

use crate::datagrams::BATCH;

/// From this many queries in a window, being woken for each costs more than answering it.
const BUSY: usize = 24;
const WINDOW: Duration = Duration::from_millis(1);
/// How long a busy loop sleeps between two turns. The kernel adds up to 50 µs.
const PAUSE: Duration = Duration::from_micros(100);
/// After this many full batches in a row, queries come faster than they are answered.
const BEHIND: u32 = 8;

pub(super) struct Pace {
    window: Instant,
    /// The number of queries in the window that began at `window`, and in the window before.
    queries: [usize; 2],
    /// Whether a socket may have more to read.
    had_full_batch: bool,
}

/// How many of one socket's batches in a row were full.
#[derive(Default)]
pub(super) struct Backlog(u32);

impl Backlog {
    pub(super) fn note_batch(&mut self, size: usize) {
        self.0 = if size == BATCH { self.0.saturating_add(1) } else { 0 };
    }

    pub(super) fn is_behind(&self) -> bool {
        self.0 >= BEHIND
    }
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { window: now, queries: [0; 2], had_full_batch: false }
    }

    pub(super) fn note_batch(&mut self, size: usize, now: Instant) {
        if now >= self.window + WINDOW {
            let before = if now < self.window + 2 * WINDOW { self.queries[0] } else { 0 };
            self.window = now;
            self.queries = [0, before];
        }
        self.queries[0] += size;
        self.had_full_batch |= size == BATCH;
    }

    /// At the end of a turn: how long to let the next batch gather.
    pub(super) fn pause(&mut self, now: Instant) -> Option<Duration> {
        let has_more = std::mem::take(&mut self.had_full_batch);
        (now < self.window + WINDOW && self.queries[1] >= BUSY && !has_more).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_stream_of_small_batches_is_gathered_and_only_full_ones_are_a_backlog() {
        for (size, apart_microseconds, pauses, is_behind) in
            [(1, 1000, false, false), (30, 5000, false, false), (1, 20, true, false), (BATCH, 100, false, true)]
        {
            let mut now = Instant::now();
            let mut pace = Pace::new(now);
            let mut backlog = Backlog::default();
            for _ in 0..200 {
                now += Duration::from_micros(apart_microseconds);
                pace.note_batch(size, now);
                backlog.note_batch(size);
            }
            assert_eq!(
                (pace.pause(now).is_some(), backlog.is_behind()),
                (pauses, is_behind),
                "{size} {apart_microseconds}"
            );
        }
    }
}
