//! What the API server said of a workspace's pods.

use std::collections::BTreeMap;

use dns_mapping::Zone;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Census {
    /// Whether a member's pod that asks the nameserver has been let through the gate.
    pub(crate) has_started: bool,
    /// Whether such a pod is terminating, or has stayed behind in a namespace that has left.
    pub(crate) has_stopping: bool,
    /// Each zone that a search path has, with one such pod as `NAMESPACE/NAME`.
    pub(crate) pod_by_zone: BTreeMap<Zone, String>,
}
