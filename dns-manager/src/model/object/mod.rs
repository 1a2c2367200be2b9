//! The objects that the manager owns, all compared and written alike: the fields that are ours are replaced whole.
//!
//! Server-side apply would leave what others added, and would give an adopted Deployment two containers.

mod desired;
mod kind;
mod live;
mod named;
mod normal;
mod owned;

pub(crate) use self::{
    desired::{Desired, Write},
    kind::{Kind, Written},
    live::Live,
    named::NamedObjects,
    owned::{Owned, record_of},
};
