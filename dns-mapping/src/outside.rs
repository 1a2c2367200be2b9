//! Which names outside the cluster a workspace may look up.

use std::{collections::BTreeSet, net::IpAddr};

use hickory_proto::rr::Name;
use serde::{Deserialize, Serialize};

use crate::HostPattern;

/// A workspace's list of outside names. The default allows none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outside {
    /// The names that may be asked.
    pub allow: BTreeSet<HostPattern>,
    /// What becomes of the others.
    pub mode: OutsideMode,
}

/// What becomes of an outside name that is not listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutsideMode {
    /// It does not exist, and no upstream hears of it.
    #[default]
    Enforce,
    /// It is answered, and recorded.
    Audit,
}

/// Which queries are logged with the pod that sent them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueryLog {
    /// No query.
    #[default]
    None,
    /// Those that need an outside name which is not listed.
    Denied,
    /// Every query.
    All,
}

/// How a name outside the cluster zones stands with a workspace's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing<'a> {
    /// The workspace has no list, or the name is that of a pod's or a Service's address.
    NotNeeded,
    /// This is the most specific entry for it.
    Listed(&'a HostPattern),
    /// No entry covers it.
    Unlisted(OutsideMode),
}

impl Outside {
    pub(crate) fn listing(&self, name: &Name) -> Listing<'_> {
        let entry = HostPattern::covering(name).find_map(|pattern| self.allow.get(&pattern));
        entry.map_or(Listing::Unlisted(self.mode), Listing::Listed)
    }
}

/// The address that a reverse name stands for. A name with any more labels than that takes is no such name.
pub fn reversed_address(name: &Name) -> Option<IpAddr> {
    if !name.iter().next_back()?.eq_ignore_ascii_case(b"arpa") {
        return None;
    }
    let address = name.parse_arpa_name().ok()?.addr();
    (Name::from(address) == *name).then_some(address)
}

/// Whether no server on the internet can know the address's name.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        // The last of these is 100.64.0.0/10 (RFC 6598), which many clusters give to pods.
        IpAddr::V4(v4) => v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..=127, ..]),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_reverse_name_of_one_address_stands_for_it() {
        let v6 = Name::from("fd00::1".parse::<IpAddr>().unwrap()).to_ascii();
        for (name, expected) in [
            ("1.0.0.10.IN-ADDR.arpa.", Some("10.0.0.1")),
            (v6.as_str(), Some("fd00::1")),
            ("0.0.10.in-addr.arpa.", None),
            ("secret.1.0.0.10.in-addr.arpa.", None),
            ("001.0.0.10.in-addr.arpa.", None),
            ("1.0.0.10.example.", None),
            (".", None),
        ] {
            let address = reversed_address(&Name::from_ascii(name).unwrap());
            assert_eq!(address.map(|address| address.to_string()).as_deref(), expected, "{name}");
        }
    }
}
