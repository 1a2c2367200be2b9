//! The real program on loopback, against upstreams that misbehave.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod answers;
mod bad_packets;
mod callers;
mod extended_errors;
mod health;
mod lifecycle;
mod manager;
mod mapping_files;
mod outside;
mod overload;
mod reply_source;
mod rotation;
mod server;
mod streams;
mod upstream;
mod upstream_failures;
mod without_edns;
