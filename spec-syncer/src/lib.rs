//! Copies one workspace's Pods, and what they need, into one host namespace, and stands in for their node.
//!
//! `watches` says which objects to look at, and `sync` reads and writes them. The decisions are pure: `lifecycle`
//! picks the next step, `translate` makes a host object, `update` fits it onto a live one, and `status` goes back.
//! The leader does that and the rest of `term`. Every replica serves `kubelet` and `relay`.
//!
//! Nothing is synced until `standing` has found the `rights` and the workspace's `identity` in order. What a tenant can
//! write is read through `skim`.

mod fitness;
mod host_events;
mod host_namespace;
mod hosts_file;
mod identity;
mod kind;
mod kubelet;
mod lifecycle;
mod limits;
mod metrics;
mod names;
mod node;
mod old_copies;
mod options;
mod quantity;
mod references;
mod relay;
mod renaming;
mod rights;
mod secret_use;
mod skim;
mod start;
mod status;
mod storage_classes;
mod sync;
mod term;
mod translate;
mod unsynced;
mod update;
mod watches;

pub use hosts_file::WriteHosts;
pub use options::Options;
pub use start::run;
