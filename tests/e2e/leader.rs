//! One leader at a time.

use std::time::Duration;

use workspace_dns_tests::{
    faults::{LeaderFault, ROLLOUT_LIMIT, RolloutRecord},
    *,
};

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_leader_that_freezes_in_a_rollout_breaks_no_limit_and_undoes_nothing() {
    let record = faults::strike_leader("frozen", LeaderFault::Frozen(Duration::ZERO));
    assert_eq!(record, RolloutRecord { most_at_once: ROLLOUT_LIMIT, undone: 0 });
}
