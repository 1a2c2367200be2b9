//! Bounds the lookups that wait for an upstream. Each destination has its own share, so a dead one stalls no other.

use std::collections::BTreeMap;

use crate::config::Destination;

/// Places that one lookup holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Claim {
    pub(super) destination: Destination,
    pub(super) places: usize,
}

pub(super) struct Shares {
    /// Each destination of the host's gets this many places, and the stub zones divide as many among them.
    limit: usize,
    pub(super) stub_zones: usize,
    taken: BTreeMap<Destination, usize>,
}

impl Shares {
    pub(super) fn new(limit: usize, stub_zones: usize) -> Self {
        Self { limit, stub_zones, taken: BTreeMap::new() }
    }

    fn free(&self, destination: &Destination) -> usize {
        let sharers = if matches!(destination, Destination::Stub(_)) { self.stub_zones.max(1) } else { 1 };
        self.limit.div_ceil(sharers).saturating_sub(self.taken.get(destination).copied().unwrap_or(0))
    }

    /// One free place admits a claim of any size, so that a large claim is not refused for ever.
    pub(super) fn take(&mut self, destination: &Destination, places: usize) -> Option<Claim> {
        (self.free(destination) > 0).then(|| {
            *self.taken.entry(destination.clone()).or_default() += places;
            Claim { destination: destination.clone(), places }
        })
    }

    /// A claim grows only while it is smaller than what is free, so that no one name fills a share.
    pub(super) fn grow(&mut self, claim: &mut Claim, places: usize) -> bool {
        if places <= claim.places {
            return true;
        }
        let has_room = claim.places < self.free(&claim.destination);
        if has_room {
            *self.taken.entry(claim.destination.clone()).or_default() += places - claim.places;
            claim.places = places;
        }
        has_room
    }

    pub(super) fn give_back(&mut self, claim: Option<Claim>) {
        let Some(Claim { destination, places }) = claim else { return };
        let Some(taken) = self.taken.get_mut(&destination) else { return };
        *taken -= places;
        if *taken == 0 && matches!(destination, Destination::Stub(_)) {
            self.taken.remove(&destination);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lookup_takes_at_most_half_of_a_share() {
        let mut shares = Shares::new(8, 0);
        let mut claim = shares.take(&Destination::Cluster, 1).unwrap();
        assert_eq!((2..9).take_while(|places| shares.grow(&mut claim, *places)).last(), Some(4));
        assert_eq!(std::iter::from_fn(|| shares.take(&Destination::Cluster, 1)).count(), 4);
        shares.give_back(Some(claim));
        assert_eq!(shares.free(&Destination::Cluster), 4);
    }
}
