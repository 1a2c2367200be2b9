//! A workspace's or a pool's nameserver. Its interface is the command line; this library serves that and the fuzzer.

mod answer;
mod callers;
mod cause;
mod config;
mod control;
mod datagrams;
mod departure;
mod ids;
mod listen;
mod mailbox;
mod metrics;
mod options;
mod parser_thread;
mod query_log;
mod resolve;
mod roster;
mod run;
mod server;
mod source;
mod tenant;
mod throttle;
mod upstream;
mod wire;

#[cfg(any(test, fuzzing))]
pub mod rig;

#[doc(hidden)]
pub use {options::Options, run::run};
