//! Copies one workspace's Pods, and what they need, into one host namespace, and their status back.
//!
//! `watches` says which objects to look at, and `sync` reads and writes them. The decisions are pure: `lifecycle`
//! picks the next step, `translate` makes a host object, `update` fits it onto a live one, and `status` goes back.

mod host_namespace;
mod kind;
mod lifecycle;
mod metrics;
mod names;
mod options;
mod start;
mod status;
mod sync;
mod translate;
mod update;
mod watches;

pub use options::Options;
pub use start::run;
