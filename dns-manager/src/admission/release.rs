//! Releases pods from the scheduling gate, and tells those that must wait why.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use daemon::{
    process::one_line,
    queue::{Next, Priority, Queue},
};
use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ObjectReference, Pod},
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;

use super::verdict::{self, Verdicts};
use crate::{
    index::Task,
    model::{
        labels,
        problem::{Problem, Reason, Remedy},
        rows::GatedRow,
    },
    replica::{
        Replica,
        write::{Failure, unless_gone},
    },
};

/// How many of one namespace's pods are released at a time.
const CONCURRENT_RELEASES: usize = 4;
/// How many namespaces get Events at a time.
const CONCURRENT_EXPLANATIONS: usize = 2;
/// A shorter wait is an ordinary start, and not worth an Event.
const QUIET_WAIT: SignedDuration = SignedDuration::from_secs(10);
/// After this many Events, a namespace goes to the back of the line.
const EVENTS_PER_RUN: usize = 20;

/// A pod's UID, and the message of an Event on it.
type Explanation = (Option<String>, String);

/// It lasts for as long as this replica leads. It has workers of its own, so that no pod waits behind a reconcile.
pub(crate) struct GatedPods {
    replica: Arc<Replica>,
    /// The namespaces with pods that may be ready to release.
    pub(crate) releases: Queue<String>,
    explanations: Queue<String>,
    /// By namespace, the pods that must go on waiting, and why.
    held: Mutex<HashMap<String, Vec<(GatedRow, Problem)>>>,
    /// By namespace, the Events that have been recorded.
    explained: Mutex<HashMap<String, HashSet<Explanation>>>,
}

impl GatedPods {
    pub(crate) fn new(replica: Arc<Replica>) -> Self {
        Self {
            replica,
            releases: Queue::default(),
            explanations: Queue::default(),
            held: Mutex::default(),
            explained: Mutex::default(),
        }
    }

    pub(crate) async fn run(&self) -> Infallible {
        let replica = &self.replica;
        let release = async |name: &String| replica.measured(Task::Release(name.clone()), self.release_all(name)).await;
        let explain = async |name: &String| replica.measured(("Explain", name), self.explain_waits(name)).await;
        tokio::select! {
            never = self.releases.run(replica.flags.concurrency.into(), release) => never,
            never = self.explanations.run(CONCURRENT_EXPLANATIONS, explain) => never,
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.releases.waiting() + self.explanations.waiting()
    }

    /// Events expire, so from time to time each is recorded again if it is gone.
    pub(crate) fn forget_explanations(&self) {
        self.explained.lock().clear();
    }

    async fn release_all(&self, namespace: &str) -> Result<Next, Failure> {
        let Verdicts { free, mut held, next } = verdict::on_gated_pods(&self.replica, namespace).await?;
        let client = &self.replica.leader_client;
        let try_release = async |pod: GatedRow| {
            let result = release(client, namespace, &pod.name, pod.uid.as_deref()).await;
            Some((pod, result.err()?))
        };
        // One pod that cannot be patched does not keep the others waiting.
        let results: Vec<_> = stream::iter(free).map(try_release).buffer_unordered(CONCURRENT_RELEASES).collect().await;
        let mut failure = None;
        for (pod, error) in results.into_iter().flatten() {
            let fault = format!("the API server refuses to lift the pod's scheduling gate: {}", one_line(&error));
            held.push((pod, Problem::new(Reason::ReleaseRefused, fault, Remedy::AllowRelease)));
            failure = Some(error);
        }
        if held.is_empty() {
            self.held.lock().remove(namespace);
            self.explained.lock().remove(namespace);
        } else {
            self.held.lock().insert(namespace.to_owned(), held);
            self.explanations.push(namespace.to_owned(), Priority::Urgent);
        }
        failure.map_or(Ok(next), |error| Err(error.into()))
    }

    async fn explain_waits(&self, namespace: &str) -> Result<Next, Failure> {
        let held = self.held.lock().get(namespace).cloned().unwrap_or_default();
        let earlier = self.explained.lock().remove(namespace).unwrap_or_default();
        let mut explained = HashSet::new();
        let mut recorded = 0;
        let mut next = Next::Idle;
        for (pod, problem) in &held {
            let explanation = (pod.uid.clone(), problem.message());
            if !earlier.contains(&explanation) {
                let needs_a_person = problem.reason == Reason::WaitingForOwn;
                let is_ordinary = !needs_a_person && Timestamp::now().duration_since(pod.created) < QUIET_WAIT;
                if recorded == EVENTS_PER_RUN || is_ordinary {
                    next = Next::After(Duration::from_secs(2), Priority::Urgent);
                    continue;
                }
                self.replica.warn(problem, reference(namespace, pod)).await?;
                recorded += 1;
            }
            explained.insert(explanation);
        }
        if !explained.is_empty() {
            self.explained.lock().insert(namespace.to_owned(), explained);
        }
        Ok(next)
    }
}

fn reference(namespace: &str, pod: &GatedRow) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(namespace.into()),
        name: Some(pod.name.clone()),
        uid: pod.uid.clone(),
        ..ObjectReference::default()
    }
}

/// Removes our gate, and leaves any others. With `uid`, a later pod of the same name is left alone.
pub(crate) async fn release(client: &Client, namespace: &str, name: &str, uid: Option<&str>) -> kube::Result<()> {
    let mut patch = json!({
        "spec": {"schedulingGates": [{"name": labels::SCHEDULING_GATE, "$patch": "delete"}]},
    });
    if let Some(uid) = uid {
        patch["metadata"]["uid"] = json!(uid);
    }
    unless_gone(
        Api::<Pod>::namespaced(client.clone(), namespace)
            .patch_metadata(name, &PatchParams::default(), &Patch::Strategic(patch))
            .await,
    )
}
