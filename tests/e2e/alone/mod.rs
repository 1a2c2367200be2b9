//! Tests that change the whole cluster, and so run one at a time after the others.

mod isolation;
mod kube_proxy;
mod manual;
mod outage;
mod size;
