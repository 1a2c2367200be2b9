//! Who is asking. `table` remembers that for one tenant, and `asker` learns it from the manager.

mod asker;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    asker::{Asker, Inquiry, Learnt, ManagerHealth},
    table::{Admission, CallerTable, Identity},
};
