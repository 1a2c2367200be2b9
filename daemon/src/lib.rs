//! What the programs share to run on Kubernetes. Nothing here knows about DNS or workspaces.

pub mod connections;
pub mod http;
pub mod log;
pub mod process;
pub mod queue;
pub mod watch;
