//! Waiting for conditions.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

/// How long any condition may take. Generous, because a loaded CI machine is slow.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Waits until `observe` gives something that `good` accepts, and returns it. On giving up, shows the last.
#[track_caller]
pub fn until<T: Debug>(mut observe: impl FnMut() -> T, good: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = observe();
        if good(&seen) {
            return seen;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting; last saw {seen:?}");
        // Each look may start a process, so look less often as the wait goes on.
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(100), Duration::from_secs(1)));
    }
}

/// Waits until `observe` gives `expected`.
#[track_caller]
pub fn becomes<T: Debug + PartialEq<E>, E>(expected: E, observe: impl FnMut() -> T) {
    until(observe, |seen| *seen == expected);
}
