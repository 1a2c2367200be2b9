//! A pool's tenants. The pool's ConfigMap alone says which workspace has each port, and that workspace's ConfigMap says
//! what is served there.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::pin,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use daemon::{nameserver, watch::Change};
use dns_record::{Callers, MappingData, Record};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tracing::{info, warn};

use super::{Loader, Pairs, Reading};
use crate::{control::Control, ids::WorkspaceId};

/// How long one workspace that cannot be served keeps a new pod from serving the others.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

/// What is kept of a workspace's ConfigMap, which may come before its port does.
#[derive(PartialEq)]
struct WorkspaceConfigMap {
    workspace: WorkspaceId,
    settings: Option<String>,
    own_namespaces: String,
    callers: Option<Callers>,
    pairs: Pairs,
}

impl WorkspaceConfigMap {
    fn of(configmap: &ConfigMap) -> Self {
        let id = configmap.labels().get(nameserver::WORKSPACE).cloned().unwrap_or_else(|| configmap.name_any());
        // The entries are kept in a smaller form than the record's.
        let record = Record::read(&configmap.metadata, MappingData::new());
        Self {
            workspace: WorkspaceId::new(&id),
            own_namespaces: record.own_namespaces_text(),
            settings: record.settings.map(|settings| settings.json),
            callers: record.callers,
            pairs: configmap.data.iter().flatten().collect(),
        }
    }

    fn reading(&self) -> Reading {
        let pairs = self.pairs.clone();
        let own_namespaces = self.own_namespaces.clone();
        Reading {
            settings: self.settings.clone(),
            own_namespaces,
            callers: self.callers.clone(),
            pairs: Box::new(|| Ok(pairs)),
        }
    }
}

struct Pool<'a> {
    name: String,
    address: IpAddr,
    control: &'a Control,
    /// For each port, the name of its workspace's ConfigMap. The seats stay as last read if the pool's ConfigMap goes.
    seats: Option<BTreeMap<u16, String>>,
    sources: BTreeMap<String, WorkspaceConfigMap>,
    served: BTreeMap<u16, (String, Loader)>,
    /// The ports that could not be opened, which are logged once.
    unopened: Vec<u16>,
    /// Since when both the seats and a complete list of the ConfigMaps have been known.
    known_since: Option<Instant>,
    is_listed: bool,
}

pub(super) async fn serve(
    name: String,
    address: IpAddr,
    control: &Control,
    changes: impl Stream<Item = Change<ConfigMap>>,
) {
    let mut pool = Pool::new(name, address, control);
    let mut changes = pin!(changes);
    loop {
        let is_settled = pool.unopened.is_empty() && control.has_loaded.load(Relaxed);
        tokio::select! {
            change = changes.next() => match change {
                Some(change) => pool.take(change).await,
                None => return,
            },
            () = tokio::time::sleep(RETRY), if !is_settled => {}
        }
        pool.settle(Instant::now()).await;
    }
}

impl<'a> Pool<'a> {
    fn new(name: String, address: IpAddr, control: &'a Control) -> Self {
        Self {
            name,
            address,
            control,
            seats: None,
            sources: BTreeMap::new(),
            served: BTreeMap::new(),
            unopened: Vec::new(),
            known_since: None,
            is_listed: false,
        }
    }

    async fn take(&mut self, change: Change<ConfigMap>) {
        match change {
            Change::Put(own) if own.name_any() == self.name => {
                self.seats = Some(dns_record::Ledger::read(&own.data.unwrap_or_default()).seats);
            }
            Change::Put(configmap) => {
                self.set_source(configmap.name_any(), Some(WorkspaceConfigMap::of(&configmap))).await
            }
            Change::Gone(configmap) => self.set_source(configmap.name_any(), None).await,
            Change::Only(found) => {
                let is_gone = |name: &&String| found.iter().all(|(_, other)| other != *name);
                for name in Vec::from_iter(self.sources.keys().filter(is_gone).cloned()) {
                    self.set_source(name, None).await;
                }
                if !std::mem::replace(&mut self.is_listed, true) && self.seats.is_none() {
                    warn!(pool = self.name, "found no ConfigMap with the pool's name and label; waiting for it");
                }
            }
        }
    }

    async fn set_source(&mut self, name: String, source: Option<WorkspaceConfigMap>) {
        if self.sources.get(&name) == source.as_ref() {
            return;
        }
        for (_, loader) in self.served.values_mut().filter(|(served, _)| *served == name) {
            // A ConfigMap also leaves the watch just before its port is taken back, which is no fault.
            if let Some(source) = &source {
                loader.apply(&self.control.roster, Ok(source.reading())).await;
            }
        }
        match source {
            Some(source) => self.sources.insert(name, source),
            None => self.sources.remove(&name),
        };
    }

    /// Closes and opens ports until they are as the seats say.
    async fn settle(&mut self, now: Instant) {
        let Some(seats) = &self.seats else { return };
        let roster = &self.control.roster;
        let left = Vec::from_iter(self.served.extract_if(.., |port, (name, _)| seats.get(port) != Some(name)));
        for (port, (_, loader)) in left {
            roster.remove(&loader.tenant).await;
            info!(workspace = loader.tenant.workspace.as_deref(), port, "a workspace has left");
        }
        let unopened_before = std::mem::take(&mut self.unopened);
        for (&port, name) in seats {
            if self.served.contains_key(&port) {
                continue;
            }
            let Some(source) = self.sources.get(name) else { continue };
            match roster.add(Some(&source.workspace), (self.address, port).into()).await {
                Ok(tenant) => {
                    let mut loader = Loader::new(tenant);
                    loader.apply(roster, Ok(source.reading())).await;
                    self.served.insert(port, (name.clone(), loader));
                }
                Err(error) => {
                    if !unopened_before.contains(&port) {
                        warn!(workspace = &*source.workspace, %error, "cannot serve a workspace; will try again");
                    }
                    self.unopened.push(port);
                }
            }
        }
        if self.is_listed && !self.control.has_loaded.load(Relaxed) {
            let is_served = |port| self.served.get(port).is_some_and(|(_, loader)| loader.has_mapping());
            let lacking = Vec::from_iter(seats.iter().filter(|(port, _)| !is_served(*port)).map(|(_, name)| name));
            let has_waited = now >= *self.known_since.get_or_insert(now) + PATIENCE;
            if has_waited && !lacking.is_empty() {
                warn!(configmaps = ?lacking, "turning ready without some workspaces, so that the others are served");
            }
            self.control.has_loaded.store(lacking.is_empty() || has_waited, Relaxed);
        }
    }
}
