//! What a workspace's owners have asked for, and what the manager last told them.

use std::sync::Arc;

use dns_gate::{WorkspaceDNS, WorkspaceDNSSpec, WorkspaceDNSStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::model::{layers::Choice, object::Live};

/// The WorkspaceDNS, and the annotations of the member namespaces.
pub(crate) struct Declared {
    pub(crate) resource: Option<Arc<WorkspaceDNS>>,
    /// The resource as it is stored, for deleting it.
    pub(crate) stored_resource: Option<Arc<Live>>,
    /// Why the resource's spec cannot be read, if so. `spec` and the settings then do without it.
    pub(crate) unreadable: Option<String>,
    pub(crate) annotations: Choice,
    /// The name of the profile that applies.
    pub(crate) profile: Option<String>,
    /// The resource's spec, over the accepted annotation and the profile.
    pub(crate) spec: WorkspaceDNSSpec,
    /// The Service that leads or last led to the workspace's own API server, as `NAME.NAMESPACE`.
    pub(crate) api_server: Option<String>,
    /// The status that is stored.
    pub(crate) status: WorkspaceDNSStatus,
}

impl Declared {
    /// One of the stored conditions.
    pub(crate) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.resource.as_ref()?.condition(kind)
    }
}
