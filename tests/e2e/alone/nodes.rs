//! A node that is drained or lost.

use std::time::Duration;

use workspace_dns_tests::faults;

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_drain_loses_no_lookup_although_the_successor_starts_after_the_lame_duck_period() {
    faults::drain(Duration::from_secs(20)).0.assert_none_lost();
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_lost_nodes_nameserver_is_replaced_long_before_the_default_five_minutes() {
    let lookups = faults::lose_a_node();
    assert!(!lookups.losses.is_empty(), "the node was never lost: {lookups}");
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_drain_of_a_pools_node_loses_no_lookup() {
    faults::drain_a_pool(20).0.iter().for_each(|lookups| lookups.assert_none_lost());
}

fn assert_none_lost_at(min_sync_seconds: u32) {
    let stages = faults::replace_every_nameserver(min_sync_seconds);
    for (stage, lookups) in &stages {
        println!("minSyncPeriod {min_sync_seconds} s, {stage}: lost {lookups}");
    }
    stages.iter().for_each(|(_, lookups)| lookups.assert_none_lost());
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn kept_sockets_lose_nothing_in_a_move_a_rollout_and_a_drain_beside_a_full_pool() {
    assert_none_lost_at(1);
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn kept_sockets_lose_nothing_where_kube_proxy_syncs_only_every_10_s() {
    assert_none_lost_at(10);
}
