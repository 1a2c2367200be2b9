//! Tests that change the whole cluster, and so run one at a time after the others.

mod isolation;
mod manual;
mod outage;
