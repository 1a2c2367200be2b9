//! The settings in a workspace's ConfigMap, which its nameserver follows without a restart.

use std::time::Duration;

use dns_mapping::Settings;
use k8s_openapi::jiff::Timestamp;

use super::{freshness, time::remaining};
use crate::model::{labels, object::Kind, snapshot::Nameserver};

/// How long a network plugin gets to enforce a changed policy. Learning of a new pod takes it longer.
const RULE_LAG: Duration = Duration::from_millis(1500);

pub(super) struct Publication {
    /// For the ConfigMap.
    pub(super) settings: Settings,
    /// While newer ones are held back: the policy's note of them, and how much longer.
    pub(super) held_back: Option<(String, Duration)>,
}

/// A new stub server is published only after the policy has let queries out to it, and shut strangers out, for a while.
pub(super) fn publication(nameserver: &Nameserver, wanted: Settings, is_closed: bool, now: Timestamp) -> Publication {
    let has_a_policy = nameserver.pods().next().is_some() && nameserver.objects.may_write(Kind::NetworkPolicy);
    let mut published = match nameserver.record().parsed_settings() {
        Some(published) if has_a_policy && adds_a_server(&wanted, published) => published.clone(),
        _ => return Publication { settings: wanted, held_back: None },
    };

    published.unmapped = wanted.unmapped;
    published.hosts.clone_from(&wanted.hosts);
    published.outside.clone_from(&wanted.outside);
    published.networks.clone_from(&wanted.networks);
    published.query_log = wanted.query_log;
    published.short_search.clone_from(&wanted.short_search);
    published.hidden_namespaces.clone_from(&wanted.hidden_namespaces);
    if is_closed && nameserver.is_open_in_pool() {
        return Publication { settings: published, held_back: None };
    }
    let json = wanted.to_json();
    let note = nameserver.objects.live(Kind::NetworkPolicy).and_then(|policy| policy.annotation(labels::NEXT_SETTINGS));
    let since = note.and_then(|note| note.strip_suffix(&json)?.trim_end().parse().ok()).unwrap_or(now);
    match remaining(RULE_LAG, since, now) {
        Some(wait) => Publication { settings: published, held_back: Some((format!("{since} {json}"), wait)) },
        None => Publication { settings: wanted, held_back: None },
    }
}

fn adds_a_server(new: &Settings, old: &Settings) -> bool {
    new.stub_servers().any(|server| old.stub_servers().all(|known| known != server))
}

/// The published settings, once no ready pod is known to serve others.
pub(super) fn undisputed(nameserver: &Nameserver) -> Option<Settings> {
    nameserver
        .record()
        .parsed_settings()
        .cloned()
        .filter(|published| freshness::reported_settings(nameserver).all(|held| held == published))
}

/// The published settings, once some pod is ready and every ready pod has said that it serves them.
pub(super) fn confirmed(nameserver: &Nameserver) -> Option<Settings> {
    let ready = nameserver.pods().filter(|pod| pod.ready).count();
    let have_all_said = ready > 0 && freshness::reported_settings(nameserver).count() == ready;
    if have_all_said { undisputed(nameserver) } else { None }
}

/// Whether the ConfigMap or a pod has yet to take up the wanted settings.
pub(super) fn is_changing(nameserver: &Nameserver, wanted: &Settings) -> bool {
    nameserver.record().parsed_settings().is_some() && undisputed(nameserver).as_ref() != Some(wanted)
}
