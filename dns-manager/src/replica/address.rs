//! What to advise when a nameserver's Service cannot have its address back.
//!
//! Giving the address up cuts every running pod off, so that is advised only once waiting cannot help.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use daemon::watch::ObjectKey;

use crate::model::problem::{Problem, Reason, Remedy};

/// An API server frees an address that no Service has after about a minute. One without IPAddress objects takes up to
/// four rounds of repair, which are three minutes apart.
const LONGEST_HOLD: Duration = Duration::from_secs(15 * 60);
/// A refused write is tried again well within this, so a longer silence means that the refusals have ended.
const FORGOTTEN: Duration = Duration::from_secs(120);

/// Why the API server refuses the address.
pub(super) enum Obstacle {
    /// Another Service has this address. Tenants get the message in Events, so it must not name that Service.
    Holder(IpAddr),
    /// No Service has it, or only one that is being deleted. It has been refused for this long.
    Held(Duration),
    /// It is no longer in the Service network.
    OutOfRange,
}

/// `fault` says which Service is refused, in the API server's words.
pub(super) fn problem(fault: &str, obstacle: Obstacle) -> Problem {
    let (detail, remedy) = match obstacle {
        Obstacle::Holder(address) => (
            format!(
                "another Service has it, which `kubectl get svc -A --field-selector spec.clusterIP={address}` finds"
            ),
            Remedy::FreeAddress,
        ),
        Obstacle::Held(time) if time < LONGEST_HOLD => ("no Service is using it".into(), Remedy::AwaitAddress),
        Obstacle::Held(_) => ("the API server has not freed it in 15 minutes".into(), Remedy::FreeAddress),
        Obstacle::OutOfRange => ("it is outside the Service network".into(), Remedy::GiveAddressUp),
    };
    Problem::new(Reason::AddressTaken, format!("{fault}, and {detail}"), remedy)
}

/// The first and the latest time at which each Service was refused an address that nobody has. A new leader starts
/// the count again, which only makes it wait longer.
#[derive(Default)]
pub(super) struct Holds(HashMap<ObjectKey, (Instant, Instant)>);

impl Holds {
    /// Notes a refusal, and returns for how long they have gone on.
    pub(super) fn record(&mut self, service: ObjectKey, now: Instant) -> Duration {
        self.0.retain(|_, (_, latest)| now - *latest < FORGOTTEN);
        let (first, latest) = self.0.entry(service).or_insert((now, now));
        *latest = now;
        now - *first
    }

    pub(super) fn forget(&mut self, service: &ObjectKey) {
        self.0.remove(service);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn giving_the_address_up_is_advised_only_once_waiting_cannot_help() {
        for (case, obstacle, gives_up) in [
            ("just deleted", Obstacle::Held(Duration::ZERO), false),
            ("an older API server's slow repair", Obstacle::Held(Duration::from_secs(12 * 60)), false),
            ("never freed", Obstacle::Held(LONGEST_HOLD), true),
            ("a stranger's", Obstacle::Holder([10, 96, 0, 5].into()), true),
            ("the network has changed", Obstacle::OutOfRange, true),
        ] {
            assert_eq!(problem("f", obstacle).message().contains("workspacedns.dev/addresses"), gives_up, "{case}");
        }
    }

    #[test]
    fn a_hold_is_counted_from_its_own_first_refusal() {
        let mut holds = Holds::default();
        let start = Instant::now();
        let mut refuse = |second| holds.record(ObjectKey::default(), start + Duration::from_secs(second)).as_secs();
        assert_eq!([0, 10, 100, 1000, 1010].map(&mut refuse), [0, 10, 100, 0, 10]);
    }
}
