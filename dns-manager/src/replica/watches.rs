//! The watches that feed the index.

use std::{collections::BTreeSet, fmt::Debug, future::ready, time::Duration};

use daemon::{
    access,
    watch::{self, Change},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream, select_all},
};
use k8s_openapi::api::{authorization::v1::ResourceAttributes, networking::v1::ServiceCIDR};
use kube::{Api, Client, Resource, api::ListParams, runtime::watcher::Config};
use serde::de::DeserializeOwned;

use super::Replica;
use crate::{
    index::{Event, Work},
    model::{flags::Feature, labels, names, object::Kind, pod, rows::NodeAgentRow},
};

const RIGHTS_INTERVAL: Duration = Duration::from_secs(15);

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

/// Asks again and again, since no watch shows a change of rights.
fn may_admit(client: Client, configuration: String) -> Watch {
    let right = ResourceAttributes {
        group: Some("admissionregistration.k8s.io".into()),
        resource: Some("mutatingwebhookconfigurations".into()),
        name: Some(configuration),
        verb: Some("patch".into()),
        ..ResourceAttributes::default()
    };
    let ask = move |()| {
        let client = client.clone();
        let right = right.clone();
        async move {
            tokio::time::sleep(RIGHTS_INTERVAL).await;
            let allowed = access::may(&client, right).await.ok()??;
            Some((Event::MayAdmit(allowed), false))
        }
    };
    stream::once(ready((Event::MayAdmit(true), true))).chain(stream::repeat(()).filter_map(ask)).boxed()
}

/// Kubernetes has served ServiceCIDRs since 1.33.
async fn has_service_cidrs(client: &Client) -> bool {
    loop {
        match Api::<ServiceCIDR>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await {
            Ok(_) => return true,
            Err(kube::Error::Api(status)) if status.code == 404 => return false,
            Err(error) => tracing::warn!(error = watch::one_line(&error), "cannot list ServiceCIDRs; will try again"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn watches(replica: &Replica) -> Vec<Watch> {
    let client = || replica.client.clone();
    let flags = &replica.flags;
    let sync_target = replica.sync_target.namespace.as_str();
    let all = Config::default;
    let owned = |kind: Kind, namespace, selection| {
        watch(kind.name(), kind.api(&replica.client, namespace), selection, move |change| Event::Owned(kind, change))
    };
    let isolates = flags.enables(Feature::Isolation);
    let host_services: Vec<_> =
        flags.network.host_dns_services.iter().map(|(_, name)| name.as_str()).chain(["kubernetes"]).collect();
    let host_slices = all().labels(&format!("{} in ({})", labels::SERVICE_NAME, host_services.join(",")));
    let node_agents = all().labels(NodeAgentRow::SELECTOR);

    let mut watches = vec![
        watch("Namespace", Api::all(client()), all(), Event::Namespace),
        watch("Service", Api::all(client()), all(), Event::Service),
        watch("Pod", Api::namespaced(client(), sync_target), all(), Event::Pod),
        watch("EndpointSlice", Api::namespaced(client(), sync_target), all(), Event::NameserverSlice),
        watch("EndpointSlice", Api::all(client()), host_slices, Event::HostSlice),
        watch("DaemonSet", Api::namespaced(client(), "kube-system"), node_agents, Event::NodeAgent),
        watch("Node", Api::all(client()), all(), Event::Node),
        watch("Pod", Api::all(client()), all().fields(pod::UNFINISHED), Event::AnyPod),
        owned(Kind::WorkspaceDNS, sync_target, all()),
    ];
    // Unfiltered, because a stranger's object with one of our names matters too.
    let writes_policies_everywhere = isolates || flags.network.companion_policies;
    for kind in Kind::NAMESERVER {
        let is_everywhere = kind == Kind::NetworkPolicy && writes_policies_everywhere;
        watches.push(owned(kind, if is_everywhere { "" } else { sync_target }, all()));
    }
    if flags.network.companion_policies {
        let of_services = flags.network.host_dns_services.iter().map(|(namespace, _)| namespace.as_str());
        // A node-local cache is in `kube-system`, wherever the Services are.
        for namespace in BTreeSet::from_iter(of_services.chain(["kube-system"])) {
            let pods = Api::namespaced(client(), namespace);
            let namespace = namespace.to_owned();
            let event = move |change| Event::SystemPod(namespace.clone(), change);
            watches.push(watch("Pod", pods, all().fields(pod::UNFINISHED), event));
        }
    }
    if flags.network.service_cidrs.is_empty() && has_service_cidrs(&replica.client).await {
        watches.push(watch("ServiceCIDR", Api::all(client()), all(), Event::ServiceRange));
    }
    let named = |name: &str| all().fields(&format!("metadata.name={name}"));
    if isolates && let Some(owner) = &flags.network.isolation_owner {
        watches.push(watch("ClusterRole", Api::all(client()), named(owner), Event::IsolationOwner));
    }
    if flags.admission.enabled {
        watches.push(may_admit(client(), names::webhook_configuration(sync_target)));
        watches.push(owned(Kind::Secret, sync_target, named(names::WEBHOOK_SECRET)));
        watches.push(owned(Kind::MutatingWebhookConfiguration, "", named(&names::webhook_configuration(sync_target))));
    }
    watches
}

/// Feeds the index, and hands on the work that follows. It ends only if every watch does, which none should.
pub(crate) async fn follow(replica: &Replica, schedule: impl Fn(Work)) {
    let watches = watches(replica).await;
    let mut unlisted = watches.len();
    let mut events = select_all(watches);
    while let Some((event, first_list)) = events.next().await {
        let work = replica.index.lock().apply(event);
        if work != Work::default() {
            replica.index_changed.notify_waiters();
            schedule(work);
        }
        if first_list {
            unlisted -= 1;
            replica.listed.send_replace(unlisted == 0);
        }
    }
}
