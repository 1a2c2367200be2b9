//! One workspace's nameserver. Its interface is the command line; this library serves the program and its fuzzer.

mod answer;
mod cache;
mod fast_path;
mod handler;
mod listen;
mod local;
mod metrics;
mod options;
mod resolve;
mod server;
mod settings;
mod source;
mod throttle;
mod translate;
mod upstream;
mod wire;
mod workspace;

#[cfg(any(test, fuzzing))]
pub mod rig;

#[doc(hidden)]
pub use {options::Options, server::run};
