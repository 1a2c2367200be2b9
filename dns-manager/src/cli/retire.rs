//! `dns-manager retire`: backs out of admission or isolation while the rights to do so still exist.
//!
//! Running managers would put everything back, so their pods are told first, by an annotation. Their replacements do
//! not have it, so nothing needs undoing when a feature is switched on again.

use std::time::Duration;

use anyhow::{Context, bail};
use daemon::{list, process::print, watch::key};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::{
    admission,
    model::{flags::Feature, labels, names, object::Kind, rows::GatedRow},
    replica::write::unless_gone,
};

/// Long enough for the managers to see the annotation, and for pods that were in admission to be stored.
const SETTLE: Duration = Duration::from_secs(1);
const MOST_ROUNDS: usize = 30;

pub(super) async fn run(client: &Client, sync_target: &str, features: &[Feature]) -> anyhow::Result<()> {
    let mut quiet_rounds = 0;
    for _ in 0..MOST_ROUNDS {
        let mut changes = 0;
        for feature in features {
            changes +=
                tell_managers(client, sync_target, *feature).await.context("cannot annotate the managers' pods")?;
            changes += remove(client, sync_target, *feature)
                .await
                .with_context(|| format!("cannot back out of {}", feature.name()))?;
        }
        quiet_rounds = if changes == 0 { quiet_rounds + 1 } else { 0 };
        if quiet_rounds == 2 {
            if features.contains(&Feature::Admission) {
                name_pods_left_gated(client, sync_target).await?;
            }
            return Ok(());
        }
        tokio::time::sleep(SETTLE).await;
    }
    bail!("something keeps putting the objects back; is a manager running outside namespace {sync_target}'s pods?")
}

async fn tell_managers(client: &Client, sync_target: &str, feature: Feature) -> kube::Result<usize> {
    let api = Api::<Pod>::namespaced(client.clone(), sync_target);
    let mut told = 0;
    for pod in api.list_metadata(&ListParams::default().labels(labels::MANAGER_PODS)).await? {
        let retired = pod.annotations().get(labels::RETIRED).map_or("", String::as_str);
        if !retired.contains(feature.name()) {
            let patch =
                json!({"metadata": {"annotations": {labels::RETIRED: format!("{retired} {}", feature.name()).trim()}}});
            unless_gone(api.patch_metadata(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await)?;
            told += 1;
        }
    }
    Ok(told)
}

/// Removes what is there of a feature, and returns how much that was.
pub(super) async fn remove(client: &Client, sync_target: &str, feature: Feature) -> anyhow::Result<usize> {
    let ours = ListParams::default().labels(&format!("{}={sync_target}", labels::MANAGER));
    let named = |name: &str| ListParams::default().fields(&format!("metadata.name={name}"));
    let places = match feature {
        Feature::Isolation => {
            // A tenant may have copied the policy, labels and all, under a name that we have no right to delete.
            vec![(Kind::NetworkPolicy, "", ours.fields(&format!("metadata.name={}", names::ISOLATION_POLICY)))]
        }
        Feature::Admission => {
            vec![
                (Kind::MutatingWebhookConfiguration, "", named(&names::webhook_configuration(sync_target))),
                (Kind::Secret, sync_target, named(names::WEBHOOK_SECRET)),
            ]
        }
    };
    let mut removed = 0;
    for (kind, namespace, selection) in places {
        for (namespace, name) in kind.api(client, namespace).list_metadata(&selection).await?.iter().map(key) {
            unless_gone(kind.api(client, &namespace).delete(&name, &DeleteParams::default()).await)?;
            print(format!("deleted {} {}\n", kind.name(), format!("{namespace}/{name}").trim_start_matches('/')))?;
            removed += 1;
        }
    }
    if feature == Feature::Admission {
        for (namespace, name) in gated_pods(client, sync_target, |pod| !pod.needs_clearance).await? {
            admission::release(client, &namespace, &name, None).await?;
            print(format!("lifted the scheduling gate of Pod {namespace}/{name}\n"))?;
            removed += 1;
        }
    }
    Ok(removed)
}

/// Started, these could get their base's Services or a real host, and no leader is left to tell.
async fn name_pods_left_gated(client: &Client, sync_target: &str) -> anyhow::Result<()> {
    for (namespace, name) in gated_pods(client, sync_target, |pod| pod.needs_clearance).await? {
        print(format!("left Pod {namespace}/{name} gated, since its workspace has a base or hosts; recreate it\n"))?;
    }
    Ok(())
}

async fn gated_pods(
    client: &Client,
    sync_target: &str,
    is_wanted: impl Fn(&GatedRow) -> bool,
) -> kube::Result<Vec<(String, String)>> {
    let unscheduled = ListParams::default().fields("spec.nodeName=");
    let if_wanted = |pod: Pod| GatedRow::of(&pod, sync_target).filter(&is_wanted).map(|_| key(&pod));
    list::filter_map(&Api::all(client.clone()), unscheduled, if_wanted).await
}
