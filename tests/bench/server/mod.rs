//! The nameserver alone, on loopback.

pub(crate) mod bounds;
pub(crate) mod checked;
pub(crate) mod client;
pub(crate) mod cost;
pub(crate) mod mixed;
mod model_host;
pub(crate) mod pool;
pub(crate) mod soak;
mod start;
