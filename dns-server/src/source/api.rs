//! The mapping from one ConfigMap, through a watch that a Role with `resourceNames` allows.

use anyhow::{Context, anyhow};
use daemon::watch::{self, Change};
use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Config, runtime::watcher};

use super::Pairs;

pub(super) async fn follow(
    namespace: Option<&str>,
    name: &str,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Pairs>> + use<>> {
    let config = Config::infer().await.context("--configmap-name needs a pod's credentials or a kubeconfig")?;
    let namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
    let api = Api::<ConfigMap>::namespaced(watch::client(config)?, &namespace);
    let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let missing = format!("the ConfigMap {namespace}/{name} does not exist");
    Ok(watch::follow("the mapping's ConfigMap", api, selection).filter_map(move |change| {
        ready(match change {
            Change::Put(configmap) => Some(Ok(configmap.data.into_iter().flatten().collect())),
            Change::Only(found) if !found.is_empty() => None,
            Change::Gone(_) | Change::Only(_) => Some(Err(anyhow!("{missing}"))),
        })
    }))
}
