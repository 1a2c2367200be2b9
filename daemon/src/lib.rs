//! What the programs share to run on Kubernetes. It is no public interface.

pub mod cluster;
pub mod connections;
pub mod event;
pub mod http;
pub mod list;
pub mod log;
pub mod metrics;
pub mod network_policy;
pub mod process;
pub mod queue;
pub mod watch;
