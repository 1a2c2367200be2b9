//! The list of outside names that would have let a workspace's lookups through.

use std::collections::{BTreeMap, BTreeSet};

use dns_mapping::{HostPattern, Listing, OutsideMode, Settings, View, WorkspaceName, find_host, reversed_address};

use super::fold::Row;

/// `unlisted` gives, for a name that was asked, the outside name that it needed and the list lacked.
///
/// The entries in force all stay, since a nameserver counts only the names that it has seen since its start.
pub(super) fn of(rows: &[Row], unlisted: &BTreeMap<String, String>, view: &View, settings: &Settings) -> Vec<String> {
    let is_enforced = settings.outside.as_ref().is_some_and(|outside| outside.mode == OutsideMode::Enforce);
    let mut allow = settings.outside.iter().flat_map(|outside| outside.allow.clone()).collect::<BTreeSet<_>>();
    let in_cluster = short_names_in_cluster(rows, view);
    // A resolver that finds no IPv6 address for a Service goes on, and in the end asks for the short name outside.
    for row in rows.iter().filter(|row| row.failed < row.queries || !in_cluster.contains(row.name.as_str())) {
        let needed = unlisted.get(&format!("{}.", row.name));
        // A name that does not exist, such as a misspelt Service's, gains nothing by an entry. A denied one may exist.
        let is_missing = row.failed == row.queries && row.failure == Some("NXDOMAIN");
        if is_missing && !(is_enforced && needed.is_some()) {
            continue;
        }
        let text = needed.unwrap_or(&row.name);
        // A name that starts with `*` must not become a pattern for others.
        if text.parse().is_ok_and(|name| needs_entry(&name, view, settings)) && !text.starts_with('*') {
            allow.extend(text.parse::<HostPattern>());
        }
    }
    allow.iter().map(HostPattern::to_string).collect()
}

/// What a pod may have typed for each cluster name that exists: the name less its zone, or less its namespace too.
fn short_names_in_cluster<'a>(rows: &'a [Row], view: &View) -> BTreeSet<&'a str> {
    let domain = format!(".svc.{}", view.zone);
    let existing = rows.iter().filter(|row| row.failed < row.queries);
    let with_namespace = existing.filter_map(|row| row.name.strip_suffix(&domain));
    with_namespace.flat_map(|name| [Some(name), name.rsplit_once('.').map(|(short, _)| short)]).flatten().collect()
}

fn needs_entry(name: &WorkspaceName, view: &View, settings: &Settings) -> bool {
    let is_answered_inside = view.zone_of(name).is_some()
        || settings.former_zones.iter().any(|zone| zone.contains(name))
        || find_host(&settings.hosts, name).is_some();
    match settings.listing(name) {
        _ if is_answered_inside => false,
        Listing::Unlisted(_) => true,
        Listing::Listed(_) => false,
        // Without a list the cluster's networks are not published, and most reverse lookups are for those.
        Listing::NotNeeded => reversed_address(name).is_none(),
    }
}

/// In the form of an annotation, and of a WorkspaceDNS's spec.
pub(super) fn yaml(allow: &[String]) -> String {
    let entries = String::from_iter(allow.iter().map(|entry| format!("\n    - \"{entry}\"")));
    format!("outside:\n  allow:{}\n", if allow.is_empty() { " []" } else { &entries })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_outside_names_that_exist_or_were_denied_and_the_entries_in_force() {
        let row = |name: &str, exists: bool| {
            let failure = (!exists).then_some("NXDOMAIN");
            Row { name: name.into(), queries: 2, failed: if exists { 0 } else { 2 }, failure, failed_seconds_ago: None }
        };
        let rows = [
            row("pypi.org", true),
            row("a.files.example", true),
            row("mock.example", true),
            row("web.shop.svc.cluster.local", true),
            row("vendor.shop.svc.cluster.local", true),
            row("1.0.0.10.in-addr.arpa", true),
            row("*.example", true),
            row("gone.example", false),
            row("web", false),
            row("web.shop", false),
        ];
        let unlisted = [
            ("vendor.shop.svc.cluster.local.", "api.vendor.example."),
            ("gone.example.", "gone.example."),
            ("web.", "web."),
            ("web.shop.", "web.shop."),
        ];
        let unlisted = unlisted.map(|(asked, needed)| (asked.to_owned(), needed.to_owned())).into();
        let list = |mode: &str| {
            let outside = serde_json::json!({"allow": ["*.files.example"], "mode": mode});
            let json =
                serde_json::json!({"outside": outside, "hosts": {"mock.example": ["::1"]}, "networks": ["10.0.0.0/8"]});
            of(&rows, &unlisted, &View::default(), &Settings::default().with_json(&json.to_string()).unwrap())
        };
        assert_eq!(list("Audit"), ["*.files.example", "api.vendor.example", "pypi.org"]);
        assert_eq!(list("Enforce"), ["*.files.example", "gone.example", "api.vendor.example", "pypi.org"]);
        let printed: serde_json::Value = serde_saphyr::from_str(&yaml(&list("Audit"))).unwrap();
        assert_eq!(printed["outside"]["allow"][0], "*.files.example");
    }
}
