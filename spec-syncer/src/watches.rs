//! Turns changes on either API server into work. Only names are kept: a sync reads its objects afresh.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    pin::pin,
    sync::Arc,
};

use daemon::{
    queue::Queue,
    watch::{self, Change},
};
use dns_gate::Gate;
use futures::{FutureExt, StreamExt, future::select_all};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ObjectMeta, runtime::watcher};
use parking_lot::Mutex;
use tokio::sync::watch::Sender;

use crate::{
    kind::{Kind, SourceKey},
    names,
    secret_use::SecretUse,
    skim::{self, Metadata, shape},
    translate::{Namespaces, Target},
};

/// Each kind on each side, and the workspace's namespaces.
const LISTS: usize = 2 * Kind::ALL.len() + 1;
/// Small, since the API server loads a page's whole objects even when it sends only their metadata.
const PAGE: u32 = 50;

#[derive(Default)]
pub(crate) struct Watches {
    pub(crate) queue: Queue<SourceKey>,
    pub(crate) secrets: Mutex<SecretUse>,
    namespaces: Mutex<Arc<Namespaces>>,
    /// The Pods and NetworkPolicies, which depend on more than themselves.
    pods: Mutex<BTreeSet<SourceKey>>,
    policies: Mutex<BTreeSet<SourceKey>>,
    /// The Pods that neither the gate nor another namespace's labels can affect any more.
    scheduled: Mutex<HashSet<SourceKey>>,
    /// How many of the first lists have completed.
    lists: Sender<usize>,
}

impl Watches {
    pub(crate) fn namespaces(&self) -> Arc<Namespaces> {
        self.namespaces.lock().clone()
    }

    pub(crate) async fn listed(&self) {
        // It fails only without a sender, and we hold that.
        let _ = self.lists.subscribe().wait_for(|lists| *lists == LISTS).await;
    }

    /// Notes what a sync read, before it looks at the gate or the namespaces, so that no change to those is missed.
    pub(crate) fn track(&self, key: &SourceKey, exists: bool, scheduled: bool) {
        let mut keys = match key.kind {
            Kind::Pod => self.pods.lock(),
            Kind::NetworkPolicy => self.policies.lock(),
            _ => return,
        };
        if exists {
            keys.insert(key.clone());
        } else {
            keys.remove(key);
        }
        if exists && scheduled {
            self.scheduled.lock().insert(key.clone());
        } else {
            self.scheduled.lock().remove(key);
        }
    }

    /// Notes the Secrets that a Pod uses, and queues those that have gained their first Pod or lost their last.
    pub(crate) fn use_secrets(&self, pod: &SourceKey, secrets: BTreeSet<SourceKey>) {
        self.queue.extend(self.secrets.lock().set(pod, secrets));
    }

    /// Follows everything. It returns only if a watch ends, which none should.
    pub(crate) async fn follow(&self, workspace: &Client, host: &Client, mut gate: Gate, target: &Target) {
        let gate = async move {
            loop {
                gate.changed().await;
                self.revisit(None);
            }
        };
        let mut watches = vec![gate.boxed_local(), self.follow_namespaces(workspace).boxed_local()];
        let workspace = skim::client(workspace, &shape::NAMES);
        let host = skim::client(host, &shape::NAMES);
        for kind in Kind::ALL {
            let sources = Api::all_with(workspace.clone(), &kind.resource());
            let key = move |source: &ObjectMeta| {
                Some(SourceKey { kind, namespace: source.namespace.clone()?, name: source.name.clone()? })
            };
            let note = |key: &SourceKey| self.note_source(key);
            watches
                .push(self.follow_kind("the workspace", sources, watcher::Config::default(), key, note).boxed_local());

            let copies = Api::namespaced_with(host.clone(), &target.host_namespace, &kind.resource());
            let ours = watcher::Config::default().labels(&format!("{}={}", names::SYNCED_FROM, target.workspace));
            let key = move |copy: &ObjectMeta| {
                let tokens = || if kind == Kind::Secret { names::pod_of_tokens(copy, &target.workspace) } else { None };
                names::source_of(kind, copy, &target.workspace).or_else(tokens)
            };
            watches.push(self.follow_kind("the host", copies, ours, key, |_| {}).boxed_local());
        }
        select_all(watches).await;
    }

    fn note_source(&self, key: &SourceKey) {
        let mut secrets = self.secrets.lock();
        match key.kind {
            Kind::Pod if *self.lists.borrow() < LISTS => secrets.await_pod(key),
            // A pod that is made just after its Secret has changed must start with the new data.
            Kind::Secret => secrets.unsettle(key),
            _ => {}
        }
    }

    async fn follow_kind(
        &self,
        side: &'static str,
        api: Api<Metadata>,
        selection: watcher::Config,
        key_of: impl Fn(&ObjectMeta) -> Option<SourceKey>,
        note: impl Fn(&SourceKey),
    ) {
        let changed = |key: SourceKey| {
            note(&key);
            self.queue.extend([key]);
        };
        let mut changes = pin!(watch::follow(side, api, selection.page_size(PAGE)));
        let mut known = HashMap::new();
        let mut listed = false;
        while let Some(change) = changes.next().await {
            match change {
                Change::Put(object) => {
                    if let Some(key) = key_of(&object.metadata) {
                        known.insert(watch::key(&object), key.clone());
                        changed(key);
                    }
                }
                Change::Gone(object) => known.remove(&watch::key(&object)).into_iter().for_each(changed),
                Change::Only(found) => {
                    known.extract_if(|name, _| !found.contains(name)).for_each(|(_, key)| changed(key));
                    self.count_first(&mut listed);
                }
            }
        }
    }

    async fn follow_namespaces(&self, workspace: &Client) {
        let api = Api::<Namespace>::all(skim::client(workspace, &shape::NAMESPACE));
        let mut changes =
            pin!(watch::follow("the workspace's namespaces", api, watcher::Config::default().page_size(PAGE)));
        let mut listed = false;
        while let Some(change) = changes.next().await {
            let mut namespaces = self.namespaces.lock();
            let namespaces = Arc::make_mut(&mut namespaces);
            match change {
                Change::Put(namespace) => {
                    let name = namespace.name_any();
                    // Every namespace has a label with its name, so one without any had too many to be read.
                    let labels = &namespace.metadata.labels;
                    if namespaces.insert(name.clone(), labels.clone()).as_ref() != Some(labels) {
                        self.revisit(Some(&name));
                    }
                }
                Change::Gone(namespace) => drop(namespaces.remove(&namespace.name_any())),
                Change::Only(found) => {
                    namespaces.retain(|name, _| found.contains(&(String::new(), name.clone())));
                    self.count_first(&mut listed);
                }
            }
        }
    }

    /// Queues what the gate, or the labels of a namespace, can affect.
    fn revisit(&self, relabelled: Option<&str>) {
        self.queue.extend(self.policies.lock().iter().cloned());
        let pods = self.pods.lock();
        let scheduled = self.scheduled.lock();
        let affected = |key: &&SourceKey| Some(key.namespace.as_str()) == relabelled || !scheduled.contains(key);
        self.queue.extend(pods.iter().filter(affected).cloned());
    }

    fn count_first(&self, listed: &mut bool) {
        if !std::mem::replace(listed, true) {
            self.lists.send_modify(|lists| *lists += 1);
        }
    }
}
