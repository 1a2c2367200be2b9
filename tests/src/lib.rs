//! The harness of the end-to-end tests and benchmarks. It drives a real cluster with kubectl and helm, as a user does.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a harness fails by panicking")]

mod kubectl;
mod pods;
mod policies;
mod release;
mod shell;

pub use kubectl::*;
pub use pods::*;
pub use policies::*;
pub use release::*;
pub use serde_json::{Value, json};
pub use shell::*;
