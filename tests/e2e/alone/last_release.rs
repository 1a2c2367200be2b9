//! The two promises: what was stored with the last release, and what was written against it, keeps working.

use std::collections::BTreeSet;

use workspace_dns_tests::{faults::Upgraded, *};

also_with_helm_3!(
    #[ignore = "long: `make e2e-long` runs it"]
    an_upgrade_from_the_last_release_loses_no_lookup_and_keeps_addresses_settings_and_metrics
);

fn families(page: &str) -> BTreeSet<&str> {
    page.lines().filter(|line| line.starts_with("# TYPE")).collect()
}

#[test]
fn an_upgrade_from_the_last_release_loses_no_lookup_and_keeps_addresses_settings_and_metrics() {
    let Upgraded { release, lookups, stored, metrics } = faults::upgrade_from_the_last_release();
    println!("an upgrade from the last release: lost {lookups}");
    lookups.assert_none_lost();
    assert_eq!(stored[0], stored[1]);

    // A family with labels shows once it has a member, and the new managers have admitted no pod yet.
    let mut gone = &families(&metrics[0]) - &families(&metrics[1]);
    gone.retain(|family| !family.contains("manager_admissions "));
    assert!(families(&metrics[0]).len() > 15 && gone.is_empty(), "{gone:?}");

    // That release's program is also a user of its gate library.
    let later = release.join("plain", "later");
    let wait =
        format!("{}/bin/dns-manager -n {} wait plain --for-namespace {later}", setting("LAST_RELEASE"), release.home);
    assert_eq!(sh(&wait).ok(), address_of(&release.home, "nameserver-plain"));
    assert_eq!(faults::failed_first_lookups(&later, 2), 0);
}
