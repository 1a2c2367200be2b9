//! Varies the order of a name's addresses, as CoreDNS's loadbalance plugin does, because clients take the first.
//!
//! Only the end of each record moves: its TTL and its address. The owner's name stays in place, since compression may
//! point into it. So a set rotates wherever its records lie, behind aliases or among signatures.

use std::{collections::HashMap, sync::Arc};

use hickory_proto::rr::{Name, RData, Record};

/// The length of a record's TTL and of the length of its data (RFC 1035, section 4.1.3).
const TTL_AND_LENGTH: usize = 6;

/// An address record in an encoded message.
pub(super) struct Placed<'a> {
    section: usize,
    owner: &'a Name,
    tail_length: usize,
    tail_start: u16,
}

impl<'a> Placed<'a> {
    /// `end` is the offset after the record. Returns `None` unless the record is an address.
    pub(super) fn new(record: &'a Record, section: usize, end: usize) -> Option<Self> {
        let tail_length = match record.data {
            RData::A(_) => TTL_AND_LENGTH + 4,
            RData::AAAA(_) => TTL_AND_LENGTH + 16,
            _ => return None,
        };
        let tail_start = end.checked_sub(tail_length)?.try_into().ok()?;
        Some(Self { section, owner: &record.name, tail_length, tail_start })
    }
}

/// Two or more addresses of one name and one IP family, in one section.
struct AddressSet {
    tail_length: usize,
    tail_starts: Box<[u16]>,
}

/// The address sets of one encoded message. Most messages have none, and then nothing is allocated.
#[derive(Clone, Default)]
pub(super) struct AddressSets(Option<Arc<[AddressSet]>>);

impl AddressSets {
    pub(super) fn among(addresses: &[Placed<'_>]) -> Self {
        if addresses.len() < 2 {
            return Self::default();
        }
        let mut by_owner = HashMap::<_, Vec<u16>>::new();
        for address in addresses {
            by_owner.entry((address.section, address.owner, address.tail_length)).or_default().push(address.tail_start);
        }
        let mut sets = Vec::new();
        for ((_, _, tail_length), tail_starts) in by_owner {
            if tail_starts.len() > 1 {
                sets.push(AddressSet { tail_length, tail_starts: tail_starts.into() });
            }
        }
        Self((!sets.is_empty()).then(|| sets.into()))
    }

    fn sets(&self) -> &[AddressSet] {
        self.0.as_deref().unwrap_or_default()
    }

    /// The memory that the sets take.
    pub(super) fn bytes(&self) -> usize {
        self.sets().iter().map(|set| size_of::<AddressSet>() + size_of_val(&*set.tail_starts)).sum()
    }

    /// Moves each set's addresses forward by `rotation` records in `copy`, which is a copy of `original`.
    pub(super) fn rotate(&self, original: &[u8], copy: &mut [u8], rotation: u16) -> Option<()> {
        for set in self.sets() {
            let tail = |start: &u16| usize::from(*start)..usize::from(*start) + set.tail_length;
            let (front, back) = set.tail_starts.split_at(usize::from(rotation).checked_rem(set.tail_starts.len())?);
            for (to, from) in set.tail_starts.iter().zip(back.iter().chain(front)) {
                copy.get_mut(tail(to))?.copy_from_slice(original.get(tail(from))?);
            }
        }
        Some(())
    }
}
