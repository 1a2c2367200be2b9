//! Plain data: what the manager is told, what it sees in the cluster, and what can be wrong. No I/O.

pub(crate) mod annotation;
pub(crate) mod certificates;
pub(crate) mod flags;
pub(crate) mod hook;
pub(crate) mod host;
pub(crate) mod kcp;
pub(crate) mod labels;
pub(crate) mod layers;
pub(crate) mod membership;
pub(crate) mod memory;
pub(crate) mod names;
pub(crate) mod object;
pub(crate) mod permit;
pub(crate) mod pod;
pub(crate) mod pod_dns;
pub(crate) mod pool;
pub(crate) mod preview;
pub(crate) mod problem;
pub(crate) mod report;
pub(crate) mod rollout;
pub(crate) mod rows;
pub(crate) mod selector;
pub(crate) mod server;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod sync_target;
