//! Says once, on each object of a kind that would need the host, that it has no effect there.

use std::{collections::HashSet, pin::pin, time::Duration};

use daemon::{
    event::Event,
    process::one_line,
    watch::{self, Change},
};
use futures::{FutureExt, StreamExt, future::select_all};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind, ListParams},
    runtime::watcher,
};
use tracing::warn;

use crate::{names, skim::Metadata};

const NO_TRAFFIC: &str = "so no traffic comes in through it; ask the host's operator to expose the Service";

/// A kind that people expect to have an effect, and that is not synced.
struct Unsynced {
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    /// The end of the sentence that tells the tenant.
    effect: &'static str,
}

const GATEWAY: &str = "gateway.networking.k8s.io";
const KINDS: [Unsynced; 7] = [
    Unsynced { group: "networking.k8s.io", kind: "Ingress", plural: "ingresses", effect: NO_TRAFFIC },
    Unsynced { group: GATEWAY, kind: "Gateway", plural: "gateways", effect: NO_TRAFFIC },
    Unsynced { group: GATEWAY, kind: "HTTPRoute", plural: "httproutes", effect: NO_TRAFFIC },
    Unsynced { group: GATEWAY, kind: "GRPCRoute", plural: "grpcroutes", effect: NO_TRAFFIC },
    Unsynced {
        group: "policy",
        kind: "PodDisruptionBudget",
        plural: "poddisruptionbudgets",
        effect: "so a drain of the host's nodes does not respect it",
    },
    Unsynced {
        group: "",
        kind: "PersistentVolume",
        plural: "persistentvolumes",
        effect: "since the host picks each claim's volume",
    },
    Unsynced {
        group: "snapshot.storage.k8s.io",
        kind: "VolumeSnapshot",
        plural: "volumesnapshots",
        effect: "so no snapshot is taken",
    },
];
/// How often to look for a kind that the workspace does not serve.
const RECHECK: Duration = Duration::from_secs(60);

/// `workspace` is a client that sees only names. It returns only if a watch ends, which none should.
pub(crate) async fn follow(workspace: &Client) {
    let watches = KINDS.map(|Unsynced { group, kind, plural, effect }| {
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural);
        follow_kind(workspace, resource, format!("the kind {kind} is not synced to the host, {effect}")).boxed_local()
    });
    select_all(watches).await;
}

async fn follow_kind(workspace: &Client, resource: ApiResource, note: String) {
    let api = Api::<Metadata>::all_with(workspace.clone(), &resource);
    while api.list(&ListParams::default().limit(1)).await.is_err() {
        tokio::time::sleep(RECHECK).await;
    }
    let mut changes = pin!(watch::follow("a kind that is not synced", api, watcher::Config::default()));
    let event = Event::warning("NotSynced", note);
    let mut told = HashSet::new();
    while let Some(change) = changes.next().await {
        match change {
            Change::Put(object)
                if object.metadata.deletion_timestamp.is_none() && !told.contains(&watch::key(&object)) =>
            {
                match event.publish(workspace, names::REPORTER, object.object_ref(&resource)).await {
                    Ok(()) => _ = told.insert(watch::key(&object)),
                    Err(error) => warn!(object = object.name_any(), error = one_line(&error), "cannot record an Event"),
                }
            }
            Change::Put(_) => {}
            Change::Gone(object) => _ = told.remove(&watch::key(&object)),
            Change::Only(found) => told.retain(|key| found.contains(key)),
        }
    }
}
