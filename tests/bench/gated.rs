//! How soon gated pods are released while the whole fleet is being upgraded.
//!
//! No kubelet or controller runs, so this writes what they would: the Deployments' status and the EndpointSlices.

use std::{collections::HashMap, pin::pin, time::Instant};

use daemon::watch::{self, Change};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher,
};
use workspace_dns_tests::*;

use crate::{api::ApiClient, fleet::Manager, row};

const WORKSPACES: usize = 30;
const PODS_EACH: usize = 10;

/// When each of `count` objects was first seen as `done` wants it, by name.
async fn times(
    api: Api<DynamicObject>,
    count: usize,
    done: impl Fn(&DynamicObject) -> bool,
) -> HashMap<String, Instant> {
    let mut changes = pin!(watch::follow("the bench", api, watcher::Config::default()));
    let mut times = HashMap::new();
    while times.len() < count {
        if let Change::Put(object) = changes.next().await.unwrap()
            && done(&object)
        {
            times.entry(object.name_any()).or_insert_with(Instant::now);
        }
    }
    times
}

/// A workspace's pods, as admission leaves them while the gate is shut.
fn gated_pods(home: &str, workspace: usize) -> Vec<Value> {
    let namespace = format!("{home}-{}", workspace * 3);
    let address = address_of(home, &format!("nameserver-w{workspace}"));
    let pods = (0..PODS_EACH).map(|n| {
        let mut pod = pod(&namespace, &format!("w{workspace}-{n}"), "");
        pod["metadata"]["labels"] = json!({"gated": "once"});
        pod["metadata"]["annotations"] = json!({"workspacedns.dev/manager": home});
        pod["spec"]["schedulingGates"] = json!([{"name": "workspacedns.dev/ready"}]);
        pod["spec"]["dnsPolicy"] = json!("None");
        pod["spec"]["dnsConfig"] = json!({"nameservers": [address], "searches": ["n0.svc.cluster.local"]});
        pod
    });
    [object("ServiceAccount", &namespace, "default", json!({}))].into_iter().chain(pods).collect()
}

fn ready_slice(home: &str, workspace: usize) -> Value {
    let name = format!("nameserver-w{workspace}");
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["10.244.0.250"]}],
    });
    object("EndpointSlice", home, &name, slice)
}

/// `home` has a fleet of `size` workspaces, and no manager.
pub(crate) fn run(client: &ApiClient, home: &str, size: usize) {
    let api = |kind, namespace| client.typed(object(kind, namespace, "", json!({}))).0;
    let deployments = api("Deployment", home);
    client.block_on(client.for_each(0..size, async |n| {
        let status = json!({
            "observedGeneration": 1,
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        let patch = Patch::Merge(json!({"status": status}));
        deployments.patch_status(&format!("nameserver-w{n}"), &PatchParams::default(), &patch).await.unwrap();
    }));
    let workspaces = size - WORKSPACES..size;
    client.create(workspaces.clone().map(|workspace| gated_pods(home, workspace)).collect());

    let flags = format!("--image next --max-concurrent-rollouts {size} --admission --webhook-listen 127.0.0.1:5443");
    let manager = Manager::launch(home, &flags);
    let rolling = || manager.metric(r#"rollout_workspaces{state="rolling_out"}"#);
    let gates =
        times(api("WorkspaceDNS", home), WORKSPACES, |resource| condition(&resource.data, "Ready")["status"] == "True");
    let pods = times(api("Pod", ""), WORKSPACES * PODS_EACH, |pod| {
        pod.labels().contains_key("gated") && pod.data["spec"]["schedulingGates"].is_null()
    });
    let rolling_before = until(rolling, |rolling| *rolling > WORKSPACES as f64);
    let endpoints = async {
        client.for_each(workspaces, async |workspace| client.create_one(ready_slice(home, workspace)).await).await;
        Instant::now()
    };
    let all = async { tokio::time::timeout(PATIENCE, async { tokio::join!(gates, pods, endpoints) }).await };
    let (gates, pods, endpoints) = client.block_on(all).unwrap();
    let rolling_after = rolling();
    assert!(rolling_after < size as f64, "the rollout had ended before the last pod was released");

    let after_gate =
        pods.iter().map(|(pod, released)| *released - gates[pod.split('-').next().unwrap()]).max().unwrap();
    let after_endpoint = *pods.values().max().unwrap() - endpoints;
    row(
        &format!(
            "The slowest of {} gated pods, while the rollout went from {rolling_before} to {rolling_after}",
            pods.len()
        ),
        format!("{after_gate:.2?} after its gate opened, {after_endpoint:.2?} after the endpoints turned ready"),
    );
    host().ok(&format!("delete mutatingwebhookconfiguration workspace-dns-{home}"));
}
