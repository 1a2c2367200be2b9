//! Whether a pod may start in a workspace that has a base or hosts.
//!
//! An open gate says only that the nameserver once had the pod's namespace. Such a pod needs more: a mapping with every
//! Service that its workspace has by now. So the API server and the nameserver are asked, since a watch may lag.

use std::collections::BTreeMap;

use daemon::{nameserver::Status, process::one_line};
use dns_gate::WorkspaceId;
use futures::future::join_all;
use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};

use crate::{
    model::{
        hook::{self, Origin, Workload},
        object::Kind,
        problem::{Problem, Reason, Remedy},
        report::ConfigMapVersion,
        rows::claim_of,
        snapshot::{Member, Nameserver, Snapshot},
    },
    plan,
    replica::{Replica, ask::status_of},
};

/// What holds for the pods that one namespace had when it was asked for.
pub(super) struct Clearance<'a> {
    replica: &'a Replica,
    namespace: &'a str,
    for_every_pod: Option<Problem>,
    for_hooks: Option<Problem>,
    /// Whether a Service that is created just after a pod would be the base's until then.
    pub(super) needs_services_first: bool,
    /// What was read of the pods' owners.
    of_workloads: BTreeMap<Workload, Option<Problem>>,
}

impl<'a> Clearance<'a> {
    pub(super) async fn ask(replica: &'a Replica, id: &WorkspaceId, namespace: &'a str) -> Self {
        let now = Timestamp::now();
        let (snapshot, of_base) = {
            let index = replica.index.lock();
            let snapshot = index.snapshot_without_memory(id);
            let of_base = snapshot.base.as_ref().map(|base| index.snapshot_without_memory(&base.id));
            (snapshot, of_base)
        };
        let names = plan::names(&snapshot, now);
        let for_hooks = names.hook_obstacle(snapshot.base.as_ref(), &snapshot.settings);
        let obstacle = names.obstacle(snapshot.nameserver.record()).or_else(|| plan::unpublished_hosts(&of_base?, now));
        let for_every_pod = match obstacle {
            Some(problem) => Err(problem),
            None => confirm(replica, &snapshot).await,
        };
        Self {
            replica,
            namespace,
            for_every_pod: for_every_pod.err(),
            needs_services_first: for_hooks.is_some(),
            for_hooks,
            of_workloads: BTreeMap::new(),
        }
    }

    /// Why a pod of this origin must wait, if it must.
    pub(super) async fn obstacle(&mut self, origin: &Origin) -> Option<Problem> {
        let as_hook = match (&self.for_hooks, &origin.workload) {
            (None, _) => None,
            (Some(problem), _) if origin.may_be_hook => Some(problem.clone()),
            (Some(_), Some(workload)) => self.obstacle_of(workload).await,
            (Some(_), None) => None,
        };
        as_hook.or_else(|| self.for_every_pod.clone())
    }

    /// Whether only a change of the workspace's settings or namespaces can end this obstacle.
    pub(super) fn waits_for_own(&self, obstacle: &Problem) -> bool {
        self.for_hooks.as_ref() == Some(obstacle)
    }

    /// Helm and Argo CD mark a hook's Job, and not its pods.
    async fn obstacle_of(&mut self, workload: &Workload) -> Option<Problem> {
        if let Some(known) = self.of_workloads.get(workload) {
            return known.clone();
        }
        let api =
            Api::<DynamicObject>::namespaced_with(self.replica.client.clone(), self.namespace, &workload.resource());
        let obstacle = match api.get_metadata(&workload.name).await {
            Ok(owner) if hook::is_hook(&owner.metadata) => self.for_hooks.clone(),
            Ok(_) => None,
            Err(error) => {
                let fault =
                    format!("cannot tell whether {} {} is a hook: {}", workload.kind, workload.name, one_line(&error));
                Some(Problem::new(Reason::WaitingForOwn, fault, Remedy::DeclareOwn))
            }
        };
        self.of_workloads.insert(workload.clone(), obstacle.clone());
        obstacle
    }
}

/// Checks that the snapshot has every Service, and that the nameserver serves what the snapshot's ConfigMap says.
async fn confirm(replica: &Replica, snapshot: &Snapshot) -> Result<(), Problem> {
    if snapshot.base.is_some() {
        confirm_services(replica, &snapshot.namespaces.members).await?;
    }
    confirm_pods(&snapshot.workspace.id, &snapshot.nameserver).await
}

async fn confirm_services(replica: &Replica, members: &[Member]) -> Result<(), Problem> {
    for member in members {
        let api = Api::<Service>::namespaced(replica.client.clone(), member.host());
        let services = api.list_metadata(&ListParams::default()).await.map_err(|error| {
            waiting(format!("cannot list the Services of namespace {}: {}", member.host(), one_line(&error)), None)
        })?;
        for service in services {
            let known = member.services.get(&service.name_any());
            if known.is_none_or(|known| known.claim != claim_of(&service.metadata, replica.flags.rules.source)) {
                return Err(waiting("the workspace's latest Services are not published yet".into(), None));
            }
        }
    }
    Ok(())
}

async fn confirm_pods(id: &WorkspaceId, nameserver: &Nameserver) -> Result<(), Problem> {
    let ready = nameserver.pods_for(nameserver.present_mode()).iter().filter(|pod| pod.ready);
    let others = nameserver.pods().filter(|pod| nameserver.endpoints.routed.contains(&pod.name));
    let pods = BTreeMap::from_iter(ready.chain(others).map(|pod| (&pod.name, pod)));
    let configmap = match nameserver.objects.get(Kind::ConfigMap) {
        Some(configmap) if !pods.is_empty() => configmap,
        _ => return Err(waiting("the nameserver has no ready pod".into(), None)),
    };
    let published = ConfigMapVersion::of(configmap);
    let statuses: Vec<Option<Status>> = join_all(pods.values().map(|pod| status_of(pod, id))).await;
    for (pod, status) in pods.keys().zip(statuses) {
        let Some(status) = status else {
            let fault = format!("the manager cannot ask pod {pod} which mapping it holds");
            return Err(waiting(fault, Some(Remedy::AllowManagerToAsk)));
        };
        if !published.is_held_by(&status) {
            let fault = format!("pod {pod} does not serve the workspace's latest Services and hosts yet");
            return Err(waiting(fault, Some(Remedy::Reconnect)));
        }
    }
    Ok(())
}

fn waiting(fault: String, remedy: Option<Remedy>) -> Problem {
    Problem::new(Reason::WaitingForNameserver, fault, remedy)
}
