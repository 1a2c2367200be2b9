//! spec-syncer, as pods from the chart, between two workspace API servers and the host.
//!
//! A workspace can have only one syncer at a time, so most of these tests share one installation. The others take turns
//! on a third workspace.

mod app;
mod convergence;
pub(crate) mod data;
mod debugging;
mod installation;
pub(crate) mod memory;
mod node;
mod own_api_server;
mod policies;
mod scheduling;
pub(crate) mod tenant;
mod trust;
mod upgrade;
mod workloads;
