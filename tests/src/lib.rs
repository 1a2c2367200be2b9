//! The harness of the end-to-end tests and benchmarks. It drives a real cluster with kubectl and helm, as a user does.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a harness fails by panicking")]

pub mod faults;
mod kubectl;
mod nodes;
mod objects;
mod pods;
mod policies;
mod prober;
mod prober_ports;
mod process;
mod release;
mod requests;
mod resources;
mod shared;
mod shell;
mod vcluster;
mod waiting;

pub use kubectl::*;
pub use nodes::*;
pub use objects::*;
pub use pods::*;
pub use policies::*;
pub use prober::*;
pub use prober_ports::*;
pub use process::*;
pub use release::*;
pub use serde_json::{Value, json};
pub use shared::*;
pub use shell::*;
pub use vcluster::*;
pub use waiting::*;
