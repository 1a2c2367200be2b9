//! What the prober and the cluster's policy enforcer must agree on.

use std::ops::RangeInclusive;

/// The ports that the prober asks from, which nothing else uses. The enforcer lets any UDP packet through to them, or
/// the nameserver's own policy would hide a reply whose conntrack entry has gone.
pub const PROBER_PORTS: RangeInclusive<u16> = 61000..=65000;
