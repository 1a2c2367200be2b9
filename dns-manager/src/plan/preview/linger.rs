//! How long something that kept a workspace's pods from the base, or from a real host, outlasts its deletion.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{model::census::Census, plan::time::remaining};

/// A pod that is deleted by force leaves the API server at once, and may run on for its grace period, 30 s by default.
const AT_LEAST: Duration = Duration::from_secs(30);
/// The end of a pod that is stopping is not watched, so we look again: soon at first, and seldom if it is stuck.
const SOONEST_RECHECK: Duration = Duration::from_secs(3);
const LATEST_RECHECK: Duration = Duration::from_secs(300);

/// Judges each such thing, and sums up what the judgements need next.
pub(super) struct Linger {
    now: Timestamp,
    leading_since: Timestamp,
    /// `None` until the API server has been asked.
    has_stopping_pods: Option<bool>,
    /// Whether a judgement was made without a census, and so on the safe side.
    pub(super) needs_census: bool,
    /// When the next judgement may change.
    pub(super) wait: Option<Duration>,
}

impl Linger {
    /// A namespace that is being deleted loses its Services before its pods are told to stop.
    pub(super) fn new(
        census: Option<&Census>,
        has_terminating_member: bool,
        leading_since: Timestamp,
        now: Timestamp,
    ) -> Self {
        let has_stopping_pods =
            if has_terminating_member { Some(true) } else { census.map(|census| census.has_stopping) };
        Self { now, leading_since, has_stopping_pods, needs_census: false, wait: None }
    }

    /// Whether something that went at this time must still be kept.
    pub(super) fn lasts(&mut self, since: Timestamp) -> bool {
        // While no replica led, the thing may have come back and gone again.
        let since = since.max(self.leading_since);
        let wait = match (remaining(AT_LEAST, since, self.now), self.has_stopping_pods) {
            (Some(left), _) => left,
            (None, Some(true)) => {
                let age = Duration::try_from(self.now.duration_since(since)).unwrap_or_default();
                (age / 10).clamp(SOONEST_RECHECK, LATEST_RECHECK)
            }
            (None, Some(false)) => return false,
            (None, None) => {
                self.needs_census = true;
                SOONEST_RECHECK
            }
        };
        self.wait = Some(self.wait.map_or(wait, |earlier| earlier.min(wait)));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_is_stuck_is_looked_at_less_often() {
        for (age, recheck) in [(30, 3), (100, 10), (9999, 300)] {
            let mut linger = Linger::new(None, true, Timestamp::UNIX_EPOCH, Timestamp::from_second(age).unwrap());
            assert!(linger.lasts(Timestamp::UNIX_EPOCH));
            assert_eq!(linger.wait, Some(Duration::from_secs(recheck)));
        }
    }
}
