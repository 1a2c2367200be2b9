//! The upstreams that we forward to, and the exchanges with them.

mod exchanges;
mod failover;
mod group;
mod monitor;
mod ports;
mod probe;
mod stream;
mod tcp;

pub(crate) use self::{
    exchanges::Exchanges,
    group::{Group, Groups, StubGroups},
    monitor::Monitor,
    stream::Trust,
};
