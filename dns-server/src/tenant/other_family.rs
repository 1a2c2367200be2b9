//! Clients ask for A and AAAA together, so the host's reply for one often makes an exchange for the other needless.

use std::time::Instant;

use hickory_proto::{op::ResponseCode, rr::RecordType};

use super::{
    Tenant,
    flight::{Flight, State},
};
use crate::{config::Destination, resolve::Need, wire::Key};

pub(super) enum Shortcut {
    /// The request would get this code and no records.
    Known(ResponseCode),
    /// The other family's lookup is under way, and may tell.
    Wait,
}

impl<Client> Tenant<Client> {
    pub(super) fn shortcut(&self, key: &Key, flight: &Flight<Client>, need: &Need, now: Instant) -> Option<Shortcut> {
        // Most names on a search path do not exist. Only A speaks for AAAA, since some servers get NXDOMAIN wrong for
        // the latter. A name that did exist last time is not made to wait.
        let may_be_absent = flight.question.kind == RecordType::AAAA
            && need.destination == Destination::Cluster
            && flight.replies.is_empty()
            // A search goes on past the missing name, and would then be a whole exchange behind the other family's.
            && self.config.short_search(&flight.question.name).is_none()
            && self.cache.get(key.bytes()).is_none_or(|entry| entry.is_nxdomain());
        if !need.checks_for_alias && !may_be_absent {
            return None;
        }
        let other = key.other_family()?;
        let cached = self.cache.get(other.bytes()).filter(|entry| entry.is_fresh(now));
        match cached {
            Some(entry) if need.checks_for_alias && entry.replies.show_addresses_of(&need.request) => {
                Some(Shortcut::Known(ResponseCode::NoError))
            }
            // An NXDOMAIN from longer ago would prolong the short time for which a missing cluster name is remembered.
            Some(entry) if may_be_absent && entry.age(now) == 0 && entry.replies.show_absence_of(&need.request) => {
                Some(Shortcut::Known(ResponseCode::NXDomain))
            }
            _ => {
                let is_under_way = self.flights.get(&other).is_some_and(|other| other.state == State::Asking);
                (is_under_way && flight.state != State::AwaitingOtherFamily).then_some(Shortcut::Wait)
            }
        }
    }
}
