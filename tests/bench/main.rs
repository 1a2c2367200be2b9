//! `make bench`: every figure is measured beside a peer in the same run. Arguments pick from [`PARTS`].
#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark fails by panicking")]

mod api;
mod callers;
mod faults;
mod fleet;
mod gated;
mod manager_memory;
mod pods;
mod pools;
mod previews;
mod process;
mod server;
mod syncer;
mod thousand;
mod vcluster;
mod writes;

/// The last two stop the nodes.
const PARTS: [(&str, fn()); 16] = [
    ("server", server::cost::run),
    ("mixed", server::mixed::run),
    ("bounds", server::bounds::run),
    ("callers", callers::run),
    ("soak", server::soak::run),
    ("pool-servers", server::pool::run),
    ("pods", pods::run),
    ("faults", faults::run),
    ("syncer", syncer::run),
    ("syncer-away", syncer::away),
    ("previews", previews::run),
    ("pools", pools::run),
    ("thousand", thousand::run),
    ("vcluster", vcluster::run),
    ("fleet", fleet::run),
    ("manager-memory", manager_memory::run),
];

fn main() {
    let picked: Vec<String> = std::env::args().skip(1).collect();
    if picked == ["echo"] {
        return server::cost::echo();
    }
    let names = PARTS.map(|(name, _)| name);
    assert!(picked.iter().all(|part| names.contains(&part.as_str())), "the parts are {}", names.join(", "));
    PARTS
        .iter()
        .filter(|(name, _)| picked.is_empty() || picked.iter().any(|part| part == name))
        .for_each(|(_, run)| run());
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn row(what: &str, figure: impl std::fmt::Display) {
    println!("| {what} | {figure} |");
}

fn heading(title: &str) {
    println!("\n| {title} | Measured |\n|---|---|");
}
