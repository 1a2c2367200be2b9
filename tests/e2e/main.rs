//! End-to-end tests: the shipped chart on a real cluster, with the manager as a pod under its own RBAC.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod admission;
mod alone;
mod api;
mod callers;
mod cleanup;
mod clients;
mod declaring;
mod diagnosis;
mod differential;
mod freshness;
mod gated_pods;
mod gitops;
mod isolation;
mod leader;
mod live_settings;
mod monitoring;
mod nameservers;
mod peers;
mod platforms;
mod pools;
mod previews;
mod restart;
mod rollout;
mod safe_defaults;
mod safe_previews;
mod sandboxes;
mod short_search;
mod syncer;
mod tenants_software;
mod upgrade;
mod vcluster;
