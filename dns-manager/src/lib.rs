//! The `dns-manager` program. A syncer depends on [`dns_gate`] instead.
//!
//! Imports point one way: `cli`, then `diagnose`, `fleet` and `admission`, then `replica`, then `index` and `plan`,
//! then `model`.

mod admission;
mod cli;
mod diagnose;
#[cfg(test)]
mod fixture;
mod fleet;
mod index;
mod model;
mod plan;
mod replica;

pub use cli::main;
