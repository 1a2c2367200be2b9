//! The watches that feed the index.

use std::fmt::Debug;

use daemon::watch::{self, Change};
use futures::{
    StreamExt,
    stream::{BoxStream, select_all},
};
use kube::{Api, Resource, runtime::watcher::Config};
use serde::de::DeserializeOwned;

use super::Manager;
use crate::{admission, index::Event, labels, object::Kind, settings::Feature};

/// Each event, and whether it completes that watch's first list.
type Watch = BoxStream<'static, (Event, bool)>;

fn watch<K>(
    what: &'static str,
    api: Api<K>,
    selection: Config,
    event: impl Fn(Change<K>) -> Event + Send + 'static,
) -> Watch
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut listed = false;
    // Small pages keep the peak of memory low when every watch lists at once.
    let changes = watch::follow(what, api, selection.page_size(100));
    changes
        .map(move |change| (matches!(change, Change::Only(_)) && !std::mem::replace(&mut listed, true), change))
        .map(move |(first, change)| (event(change), first))
        .boxed()
}

fn watches(manager: &Manager) -> Vec<Watch> {
    let (client, settings, home) = (|| manager.client.clone(), &manager.settings, manager.home.namespace.as_str());
    let all = Config::default;
    let owned = |kind: Kind, namespace, selection| {
        watch(kind.name(), kind.api(&manager.client, namespace), selection, move |change| Event::Owned(kind, change))
    };
    let isolates = settings.enables(Feature::Isolation);
    let host_services: Vec<_> =
        settings.network.host_dns_services.iter().map(|(_, name)| name.as_str()).chain(["kubernetes"]).collect();
    let host_slices = all().labels(&format!("{} in ({})", labels::SERVICE_NAME, host_services.join(",")));
    let node_caches = all().labels("k8s-app in (node-local-dns,nodelocaldns)");

    let mut watches = vec![
        watch("Namespace", Api::all(client()), all(), Event::Namespace),
        watch("Service", Api::all(client()), all(), Event::Service),
        watch("Pod", Api::namespaced(client(), home), all(), Event::Pod),
        watch("EndpointSlice", Api::namespaced(client(), home), all(), Event::NameserverSlice),
        watch("EndpointSlice", Api::all(client()), host_slices, Event::HostSlice),
        watch("DaemonSet", Api::namespaced(client(), "kube-system"), node_caches, Event::NodeCache),
        owned(Kind::WorkspaceDNS, home, all()),
    ];
    // Unfiltered, because a stranger's object with one of our names matters too.
    watches.extend(
        Kind::NAMESERVER
            .map(|kind| owned(kind, if kind == Kind::NetworkPolicy && isolates { "" } else { home }, all())),
    );
    if isolates && settings.network.pod_cidrs.is_empty() {
        watches.push(watch("Node", Api::all(client()), all(), Event::Node));
    }
    if settings.admission.enabled {
        let named = |name: &str| all().fields(&format!("metadata.name={name}"));
        watches.push(watch(
            "Pod",
            Api::all(client()),
            all().labels(&format!("{}={home}", labels::MANAGER)),
            Event::GatedPod,
        ));
        watches.push(owned(Kind::Secret, home, named(admission::SECRET)));
        watches.push(owned(Kind::MutatingWebhookConfiguration, "", named(&admission::configuration_name(home))));
    }
    watches
}

/// Ends only if every watch does, which none should.
pub(super) async fn follow(manager: &Manager) {
    let watches = watches(manager);
    let mut unlisted = watches.len();
    let mut events = select_all(watches);
    while let Some((event, first_list)) = events.next().await {
        manager.observe(event);
        if first_list {
            unlisted -= 1;
            manager.synced.send_replace(unlisted == 0);
        }
    }
}
