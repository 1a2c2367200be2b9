//! The gate for syncers, and the resource behind it.
//!
//! A syncer waits for the gate before it creates a pod on the host, and gives the pod the settings that come back:
//!
//! ```no_run
//! use dns_gate::{Gate, WorkspaceId};
//! use k8s_openapi::api::core::v1::PodSpec;
//!
//! # async fn sync(client: kube::Client, mut pod: PodSpec) -> Result<(), Box<dyn std::error::Error>> {
//! let gate = Gate::watch(client, "workspace-dns", &WorkspaceId::of("team-a"));
//! let dns = gate.wait("team-a-shop", std::time::Duration::from_secs(60)).await?;
//! dns.apply(&mut pod);
//! # Ok(())
//! # }
//! ```

pub mod condition;
mod gate;
mod id;
pub mod labels;
mod one_or_many;
mod pod_dns;
mod resource;

#[cfg(doctest)]
#[doc = include_str!("../../docs/integrating.md")]
struct Manual;

pub use gate::{Gate, Shut};
pub use id::WorkspaceId;
pub use one_or_many::OneOrMany;
pub use pod_dns::PodDns;
pub use resource::{
    Clients, Mode, Outside, OutsideMode, QueryLog, Search, Unmapped, VclusterDns, WorkspaceDNS, WorkspaceDNSSpec,
    WorkspaceDNSStatus,
};
