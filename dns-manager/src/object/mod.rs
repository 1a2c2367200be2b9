//! The objects that the manager owns, all handled alike: as JSON, with the fields that are ours replaced whole.
//!
//! Server-side apply would leave what others added, and would give an adopted Deployment two containers.

mod desired;
mod kind;
mod live;

pub(crate) use self::{
    desired::{Desired, Write},
    kind::Kind,
    live::Live,
};
