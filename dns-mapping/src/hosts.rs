//! Names outside the cluster zones that a workspace answers for itself.

use std::{collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use hickory_proto::rr::Name;

use crate::{NameError, WorkspaceKey};

const MOST_ADDRESSES: usize = 8;

/// A name, or `*.` and a name, which stands for every name below that one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPattern(Name);

impl HostPattern {
    /// The pattern as a name, whose first label may be `*`.
    pub fn name(&self) -> &Name {
        &self.0
    }

    /// Every pattern that covers `name`, the most specific first.
    pub(crate) fn covering(name: &Name) -> impl Iterator<Item = Self> {
        let wildcard = |skipped| Name::from_labels([b"*".as_slice()].into_iter().chain(name.iter().skip(skipped))).ok();
        [name.clone()].into_iter().chain((1..name.iter().len()).filter_map(wildcard)).map(Self)
    }
}

impl FromStr for HostPattern {
    type Err = NameError;

    /// Ignores letter case and a final dot.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let pattern = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_plain = pattern.strip_prefix("*.").unwrap_or(&pattern).bytes().all(is_allowed);
        match Name::from_labels(pattern.split('.').map(str::as_bytes)) {
            Ok(name) if is_plain => Ok(Self(name)),
            _ => Err(NameError::new(text, "a domain name, or *. and a domain name")),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(String::from_utf8_lossy)).join("."))
    }
}

/// What a name in `hosts` leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostTarget {
    /// Fixed addresses, of either IP family.
    Addresses(Vec<IpAddr>),
    /// The addresses that the workspace gets for this Service.
    Service(WorkspaceKey),
}

impl HostTarget {
    /// Reads one `SERVICE.NAMESPACE`, or addresses.
    pub fn parse(items: &[String]) -> Result<Self, NameError> {
        let addresses: Result<Vec<IpAddr>, _> = items.iter().map(|item| item.parse()).collect();
        match (addresses, items) {
            (Ok(mut addresses), _) if (1..=MOST_ADDRESSES).contains(&addresses.len()) => {
                addresses.sort();
                addresses.dedup();
                Ok(Self::Addresses(addresses))
            }
            (_, [item])
                if let Ok(key) = item.parse::<WorkspaceKey>()
                    && key.service().is_some() =>
            {
                Ok(Self::Service(key))
            }
            _ => Err(NameError::new(&items.join(", "), "one SERVICE.NAMESPACE, or 1 to 8 IP addresses")),
        }
    }

    /// The form that [`Self::parse`] reads.
    pub fn items(&self) -> Vec<String> {
        match self {
            Self::Addresses(addresses) => addresses.iter().map(IpAddr::to_string).collect(),
            Self::Service(service) => vec![service.to_string()],
        }
    }
}

/// The names that one workspace answers for itself, each with what it leads to.
pub type Hosts = BTreeMap<HostPattern, HostTarget>;

/// The most specific entry for `name`. The caller sees to it that the name is in no cluster zone.
pub fn find_host<'a>(hosts: &'a Hosts, name: &Name) -> Option<(&'a HostPattern, &'a HostTarget)> {
    if hosts.is_empty() {
        return None;
    }
    HostPattern::covering(name).find_map(|pattern| hosts.get_key_value(&pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(items: &str) -> Result<HostTarget, NameError> {
        HostTarget::parse(&Vec::from_iter(items.split_whitespace().map(String::from)))
    }

    #[test]
    fn the_most_specific_entry_wins_and_a_wildcard_leaves_its_own_name_alone() {
        let patterns = ["*.Example.", "*.pay.example", "api.pay.example"];
        let hosts = Hosts::from(patterns.map(|pattern| (pattern.parse().unwrap(), target("::1").unwrap())));
        for (name, expected) in [
            ("API.pay.example.", Some("api.pay.example")),
            ("v2.api.pay.example.", Some("*.pay.example")),
            ("pay.example.", Some("*.example")),
            ("example.", None),
            ("a\\.example.", None),
            (".", None),
        ] {
            let found = find_host(&hosts, &Name::from_ascii(name).unwrap()).map(|(pattern, _)| pattern.to_string());
            assert_eq!(found.as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn malformed_patterns_and_targets_are_refused() {
        for pattern in ["", ".", "*", "*.", "a.*.b", "*a.b", "a..b", "a b", "https://a.b", "é.b", &"a.".repeat(200)] {
            assert!(pattern.parse::<HostPattern>().is_err(), "{pattern}");
        }
        for items in ["", "mock", "a.b.c", "a.b c.d", "a.b ::1", "192.0.2.1:80", "192.0.2", &"::1 ".repeat(9)] {
            assert!(target(items).is_err(), "{items}");
        }
        assert_eq!(target("Mock.shop").unwrap().items(), ["mock.shop"]);
        assert_eq!(target("::1 192.0.2.1 ::1").unwrap().items(), ["192.0.2.1", "::1"]);
    }
}
