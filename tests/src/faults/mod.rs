//! Faults that the tests assert on and the benchmarks measure. Each installs a release of its own.

mod first_lookup;
mod kept_sockets;
mod leader;
mod moves;
mod nodes;
mod previews;
mod upgrade;

pub use first_lookup::*;
pub use kept_sockets::*;
pub use leader::*;
pub use moves::*;
pub use nodes::*;
pub use previews::*;
pub use upgrade::*;
