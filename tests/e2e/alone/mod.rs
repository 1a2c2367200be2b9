//! Tests that change the whole cluster, and so run one at a time after the others.

mod adoption;
mod callers;
mod dns_in_pod;
mod isolation;
mod kube_proxy;
mod last_release;
mod later_crd;
mod manual;
mod nodes;
mod outage;
