//! What the programs share to run on Kubernetes. It is no public interface.

pub mod access;
pub mod callers;
pub mod client;
pub mod cluster;
pub mod connections;
pub mod event;
pub mod http;
pub mod lease;
pub mod list;
pub mod log;
pub mod metrics;
pub mod nameserver;
pub mod network_policy;
pub mod process;
pub mod queue;

pub use kube_watch as watch;
