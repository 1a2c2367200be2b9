//! What checking callers costs: a warm query's CPU time, and the wait of a new pod's first lookup.

use workspace_dns_tests::{faults::FirstLookup, *};

use crate::{row, server};

pub(crate) fn run() {
    server::checked::run();
    // The chart's own CPU request, since the manager competes with the starting pods.
    let release = Release::install("first-acts", json!({"manager": {"resources": {}}}));
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    row("First lookups at the workspace's nameserver", summary(&faults::first_lookups(&shop, 200, "")));
    row("First lookups at the host's DNS", summary(&faults::first_lookups("default", 50, "")));
}

fn summary(lookups: &[FirstLookup]) -> String {
    let failed = lookups.iter().filter(|lookup| lookup.status != "NOERROR").count();
    let mut times = Vec::from_iter(lookups.iter().map(|lookup| lookup.milliseconds));
    times.sort_unstable();
    let count = times.len();
    format!("{failed} of {count} failed; median {} ms, the three slowest {:?}", times[count / 2], &times[count - 3..])
}
