//! What a starting manager learns from its own namespace and pod, and records there.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{
    model::{flags::Flags, labels, names, sync_target::SyncTarget},
    plan,
};

/// Also gives `flags` this pod's image if they name none, so that a tool which sets the one image sets both.
pub(super) async fn complete(client: &Client, namespace: String, flags: &mut Flags) -> anyhow::Result<SyncTarget> {
    let found = Api::<Namespace>::all(client.clone()).get_metadata(&namespace).await;
    let uid = found.with_context(|| format!("cannot read the sync-target namespace {namespace}"))?.uid();
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let named = ListParams::default().fields(&format!("metadata.name={}", flags.pod_name));
    let own = pods.list(&named).await.context("cannot look for this pod")?.items.pop().and_then(|pod| pod.spec);

    let container = own.iter().flat_map(|pod| &pod.containers).find(|container| container.name == names::MANAGER);
    flags.nameserver.complete(container.and_then(|container| container.image.as_deref()).unwrap_or_default())?;
    ensure!(
        !flags.nameserver.image.is_empty(),
        "give --image, since there is no pod {} to take it from",
        flags.pod_name
    );
    if own.is_some() {
        // `wait --all` compares the nameservers with this.
        let patch = json!({"metadata": {"annotations": {
            labels::REVISION: plan::rollout::revision(&flags.nameserver),
            labels::POOL_REVISION: plan::rollout::pool_revision(&flags.nameserver),
            labels::DEFAULTS: plan::rollout::defaults_hash(flags),
        }}});
        let patched = pods.patch_metadata(&flags.pod_name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.context("cannot annotate this pod")?;
    }

    // Outside a pod, resolv.conf says nothing about the cluster.
    let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let system = if in_pod { hickory_resolver::system_conf::read_system_conf().ok() } else { None };
    let searches = system.iter().flat_map(|(config, _)| config.search());
    let searches = Vec::from_iter(searches.map(|domain| domain.to_ascii().trim_end_matches('.').to_owned()));
    Ok(SyncTarget {
        node_searches: node_searches(&namespace, &searches),
        namespace,
        uid: uid.unwrap_or_default(),
        service_account: own.and_then(|pod| pod.service_account_name),
        isolation_owner: None,
        nameservers: system.iter().flat_map(|(config, _)| config.name_servers()).map(|server| server.ip).collect(),
    })
}

/// What follows the cluster's three domains in a pod's search path. Nothing, if the path is not a cluster's.
fn node_searches(namespace: &str, searches: &[String]) -> Vec<String> {
    match searches {
        [first, _, zone, of_node @ ..] if *first == format!("{namespace}.svc.{zone}") => {
            of_node.iter().filter(|domain| !domain.is_empty()).cloned().collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_domains_are_those_after_the_clusters() {
        let read = |path: &str| node_searches("home", &Vec::from_iter(path.split(' ').map(str::to_owned))).join(" ");
        assert_eq!(read("home.svc.z svc.z z ec2.internal corp"), "ec2.internal corp");
        assert_eq!(read("home.svc.z svc.z z"), "");
        assert_eq!(read("a b c d"), "");
    }
}
