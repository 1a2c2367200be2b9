//! A limit on log lines that a tenant can cause.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) struct Throttle {
    lines: u32,
    period: Duration,
    window: Mutex<Window>,
}

struct Window {
    start: Instant,
    logged: u32,
    suppressed: u64,
}

impl Throttle {
    pub(crate) fn new(lines: u32, period: Duration) -> Self {
        Self { lines, period, window: Mutex::new(Window { start: Instant::now(), logged: 0, suppressed: 0 }) }
    }

    /// If a line may be logged, how many were suppressed since the last one.
    pub(crate) fn admit(&self) -> Option<u64> {
        let mut window = self.window.lock();
        if window.start.elapsed() >= self.period {
            window.start = Instant::now();
            window.logged = 0;
        }
        if window.logged == self.lines {
            window.suppressed += 1;
            return None;
        }
        window.logged += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}
