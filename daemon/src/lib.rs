//! What the programs share to run on Kubernetes. Nothing here knows about DNS or workspaces.

pub mod connections;
pub mod event;
pub mod http;
pub mod list;
pub mod log;
pub mod metrics;
pub mod process;
pub mod queue;
pub mod watch;
