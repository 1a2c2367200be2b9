//! Watches of ConfigMaps: of one, which a Role with `resourceNames` allows, or of all that a pool has.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use daemon::{
    client,
    nameserver::POOL,
    watch::{self, Change},
};
use dns_record::{Handover, MappingData, Record};
use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config, runtime::watcher};

use super::Reading;
use crate::{Options, control::Control, departure::Leave};

/// A network plugin learns a new pod's address a second or so after its start, and until then a client's egress policy
/// does not let queries through to it. So while another pod serves, this one waits before it takes a share.
const PLUGIN_LAG: Duration = Duration::from_secs(3);

pub(super) async fn follow(
    name: &str,
    options: &Options,
    control: Arc<Control>,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Reading>> + use<>> {
    let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let (namespace, changes) = watch(name, selection, options, control).await?;
    let missing = format!("the ConfigMap {namespace}/{name} does not exist");
    Ok(changes.filter_map(move |change| {
        ready(match change {
            Change::Put(configmap) => {
                Some(Ok(Record::read(&configmap.metadata, configmap.data.unwrap_or_default()).into()))
            }
            Change::Only(found) if !found.is_empty() => None,
            Change::Gone(_) | Change::Only(_) => Some(Err(anyhow!("{missing}"))),
        })
    }))
}

/// The pool's own ConfigMap, and those of its workspaces.
pub(super) async fn follow_pool(
    name: &str,
    options: &Options,
    control: Arc<Control>,
) -> anyhow::Result<impl Stream<Item = Change<ConfigMap>> + use<>> {
    // Pages are small, because each ConfigMap may take a megabyte.
    let selection = watcher::Config::default().labels(&format!("{POOL}={name}")).page_size(20);
    Ok(watch(name, selection, options, control).await?.1)
}

/// Watches the selected ConfigMaps. The one named `own` also tells this pod whether another serves or has replaced it.
async fn watch(
    own: &str,
    selection: watcher::Config,
    options: &Options,
    control: Arc<Control>,
) -> anyhow::Result<(String, impl Stream<Item = Change<ConfigMap>> + use<>)> {
    let flag = if options.pool.is_some() { "--pool" } else { "--configmap-name" };
    let config = Config::infer().await.with_context(|| format!("{flag} needs a pod's credentials or a kubeconfig"))?;
    let namespace = options.namespace.as_ref().unwrap_or(&config.default_namespace).clone();
    let note_contact = {
        let control = control.clone();
        move || *control.api_contact.lock() = Some(Instant::now())
    };
    // The silence counts from the start.
    note_contact();
    let api = Api::<ConfigMap>::namespaced(client::observed(config, note_contact)?, &namespace);
    let own = (namespace.clone(), own.to_owned());
    let pod = options.pod_name.clone();
    let started = Instant::now();
    let changes = watch::follow("the mapping's ConfigMap", api, selection).inspect(move |change| {
        let configmap = match change {
            Change::Put(configmap) if watch::key(configmap) == own => Some(configmap),
            Change::Gone(configmap) if watch::key(configmap) == own => None,
            Change::Only(found) if !found.contains(&own) => None,
            _ => return,
        };
        let handover = configmap.map(|configmap| Record::read(&configmap.metadata, MappingData::new()).handover);
        if !control.has_loaded.load(Relaxed) && handover.as_ref().is_some_and(|handover| handover.is_served) {
            *control.not_ready_before.lock() = Some(started + PLUGIN_LAG);
        }
        control.leave.send_replace(leave_of(handover.as_ref(), pod.as_deref().unwrap_or_default()));
    });
    Ok((namespace, changes))
}

/// Without the ConfigMap no successor can turn ready, and the manager can say nothing, so there is nothing to wait for.
fn leave_of(handover: Option<&Handover>, pod: &str) -> Leave {
    let Some(handover) = handover else { return Leave { is_replaced: true, is_unrouted: true } };
    Leave { is_replaced: handover.replaced_pods.contains(pod), is_unrouted: handover.unrouted_pods.contains(pod) }
}
