//! Sums the replicas' counts, and folds away the names that a resolver only tried on its way along the search path.
//!
//! For `N` it tries `N.NAMESPACE.svc.ZONE`, `N.svc.ZONE`, `N.ZONE`, the nodes' domains and `N`. So a name that found
//! nothing was only a step, as many times as the next one was asked. The steps of one lookup may reach different
//! replicas.

use std::collections::BTreeMap;

use daemon::nameserver::{Lookups, NameCounts};
use dns_mapping::SearchPath;
use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    /// Without the final dot, and with only printable ASCII.
    pub(super) name: String,
    pub(super) queries: u64,
    pub(super) failed: u64,
    /// The usual one.
    pub(super) failure: Option<&'static str>,
    pub(super) failed_seconds_ago: Option<u64>,
}

pub(super) fn rows(replicas: Vec<Lookups>, zone: &str, node_searches: &[String]) -> Vec<Row> {
    let mut names = sum(replicas);
    // A short search that finds a name is counted under that name. After any other, the pod walks its path itself.
    let is_short = |name: &str| {
        let label = name.strip_suffix(zone).and_then(|stem| stem.rsplit('.').nth(1));
        label.is_some_and(|label| label.starts_with(SearchPath::STEM))
    };
    names.retain(|name, counts| !is_short(name) || counts.errors > 0);
    let row = |(name, counts): (&String, &NameCounts)| {
        let moved_on = next_steps(name, zone, node_searches)
            .iter()
            .filter_map(|next| names.get(next))
            .map(total)
            .fold(0, u64::saturating_add);
        let missing = beyond(counts.missing, moved_on);
        // NODATA is the rule for a name without IPv6. It is a failure only where no type has ever had an answer.
        let (empty, no_data) = match counts.answered {
            0 => (0, beyond(counts.empty, moved_on.saturating_sub(counts.missing))),
            _ => (counts.empty, 0),
        };
        let failures = [(no_data, "NODATA"), (counts.errors, "SERVFAIL"), (missing, "NXDOMAIN")];
        let failed = failures.iter().map(|(count, _)| *count).fold(0, u64::saturating_add);
        let last_empty = if no_data > 0 { counts.empty_seconds_ago } else { None };
        Row {
            name: name.clone(),
            queries: counts.answered.saturating_add(empty).saturating_add(failed),
            failed,
            failure: failures
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .max_by_key(|(count, _)| *count)
                .map(|(_, word)| word),
            failed_seconds_ago: if failed > 0 { latest(counts.failed_seconds_ago, last_empty) } else { None },
        }
    };
    names.iter().map(row).filter(|row| row.queries > 0).collect()
}

fn sum(replicas: Vec<Lookups>) -> BTreeMap<String, NameCounts> {
    let mut names = BTreeMap::<_, NameCounts>::new();
    for (name, counts) in replicas.into_iter().flat_map(|replica| replica.names) {
        let name = name.strip_suffix('.').filter(|name| !name.is_empty()).unwrap_or(&name);
        let sum = names.entry(name.replace(|c: char| !c.is_ascii_graphic(), "?")).or_default();
        *sum = NameCounts {
            answered: sum.answered.saturating_add(counts.answered),
            empty: sum.empty.saturating_add(counts.empty),
            missing: sum.missing.saturating_add(counts.missing),
            errors: sum.errors.saturating_add(counts.errors),
            failed_seconds_ago: latest(sum.failed_seconds_ago, counts.failed_seconds_ago),
            empty_seconds_ago: latest(sum.empty_seconds_ago, counts.empty_seconds_ago),
        };
    }
    names
}

fn latest(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

fn total(counts: &NameCounts) -> u64 {
    [counts.answered, counts.empty, counts.missing, counts.errors].into_iter().fold(0, u64::saturating_add)
}

/// What is left of `count`. A rest under a tenth may only be lookups under way, or counts that began later.
fn beyond(count: u64, moved_on: u64) -> u64 {
    Some(count.saturating_sub(moved_on)).filter(|rest| *rest >= count / 10).unwrap_or(0)
}

/// What a resolver would try after `name`, for each search domain that it may end in.
fn next_steps(name: &str, zone: &str, node_searches: &[String]) -> Vec<String> {
    let stem_under = |domain: &str| name.strip_suffix(domain)?.strip_suffix('.');
    let under_node_domain = |stem: &str, position: usize| match node_searches.get(position) {
        Some(domain) => format!("{stem}.{domain}"),
        None => stem.to_owned(),
    };
    let Some(stem) = stem_under(zone) else {
        let domains = node_searches.iter().enumerate();
        return domains.filter_map(|(at, domain)| Some(under_node_domain(stem_under(domain)?, at + 1))).collect();
    };
    let mut next = vec![under_node_domain(stem, 0)];
    if let Some(stem) = stem.strip_suffix(".svc") {
        next.push(format!("{stem}.{zone}"));
        next.extend(stem.rsplit_once('.').map(|(stem, _)| format!("{stem}.svc.{zone}")));
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_domains_are_steps_too() {
        let next = |name| next_steps(name, "z", &["a".into(), "b".into()]);
        assert_eq!(["x.z", "x.a", "x.b", "x"].map(next), [vec!["x.a"], vec!["x.b"], vec!["x"], vec![]]);
    }

    /// What 20 lookups of each name leave on two replicas that take turns, from namespace `shop` in zone `z`.
    fn shown(typed: &[&str]) -> Vec<String> {
        let mut replicas = [Lookups::default(), Lookups::default()];
        let mut turn = 0;
        for typed in typed.iter().cycle().take(typed.len() * 20) {
            let searches = [".shop.svc.z.", ".svc.z.", ".z.", "."].map(|domain| format!("{typed}{domain}"));
            for name in if typed.ends_with('.') { vec![(*typed).to_owned()] } else { searches.into() } {
                turn += 1;
                let counts = replicas[turn % 2].names.entry(name.clone()).or_default();
                match name.as_str() {
                    "web.shop.svc.z." | "db.data.svc.z." | "www.example.com." => {
                        counts.answered += 1;
                        counts.empty += 1;
                        break;
                    }
                    "data.svc.z." | "mock.example." => counts.empty += 2,
                    "down.example." => counts.errors += 2,
                    _ => counts.missing += 2,
                }
            }
        }
        let show = |row: Row| format!("{} {}/{} {}", row.name, row.failed, row.queries, row.failure.unwrap_or("ok"));
        rows(replicas.into(), "z", &[]).into_iter().map(show).collect()
    }

    #[test]
    fn only_the_name_at_which_a_search_ends_is_shown() {
        for (typed, expected) in [
            (&["web", "web.shop", "web.shop.svc.z"][..], "web.shop.svc.z 0/120 ok"),
            (&["db.data"], "db.data.svc.z 0/40 ok"),
            (&["www.example.com"], "www.example.com 0/40 ok"),
            (&["redis"], "redis 40/40 NXDOMAIN"),
            (&["redis.cache"], "redis.cache 40/40 NXDOMAIN"),
            (&["redis.cache.svc.z", "redis.cache.svc.z."], "redis.cache.svc.z 80/80 NXDOMAIN"),
            (&["redis.shop.short-search.z.", "redis"], "redis 40/40 NXDOMAIN"),
            (&["data"], "data 40/40 NXDOMAIN"),
            (&["mock.example"], "mock.example 40/40 NODATA"),
            (&["down.example"], "down.example 40/40 SERVFAIL"),
            (&["\u{1b}[2J\u{202e}."], "?[2J? 40/40 NXDOMAIN"),
        ] {
            assert_eq!(shown(typed), [expected], "{typed:?}");
        }
    }
}
