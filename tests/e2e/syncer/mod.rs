//! spec-syncer, as pods from the chart, between two workspace API servers and the host.
//!
//! A workspace can have only one syncer at a time, so most of these tests share one installation. The others take turns
//! on a third workspace.

mod api;
mod app;
mod convergence;
mod data;
mod debugging;
mod installation;
mod memory;
mod node;
mod policies;
mod process;
mod scheduling;
mod tenant;
mod trust;
mod upgrade;
mod workloads;
