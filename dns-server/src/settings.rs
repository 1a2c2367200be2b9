//! What a workspace is served with, apart from its mapping. It is fixed at start.

use std::{collections::BTreeMap, net::SocketAddr};

use dns_mapping::{Unmapped, Zone};

pub(crate) struct Settings {
    pub(crate) zone: Zone,
    pub(crate) host_zone: Zone,
    pub(crate) unmapped: Unmapped,
    pub(crate) upstreams: Vec<SocketAddr>,
    pub(crate) stub_zones: BTreeMap<Zone, Vec<SocketAddr>>,
    pub(crate) cache_bytes: u64,
    pub(crate) max_in_flight: u32,
    pub(crate) log_queries: bool,
}
