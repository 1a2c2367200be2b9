//! Finds the pods that lack their DNS settings, and the workloads that can create them again.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
    net::IpAddr,
    rc::Rc,
};

use anyhow::{Context, ensure};
use daemon::list;
use dns_gate::{WorkspaceDNS, WorkspaceId};
use k8s_openapi::api::{
    core::v1::{Namespace, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, ObjectMeta},
};

use super::{
    wanted::{Wanted, addresses_of, asks_one_of},
    workload::{Controller, Workload, WorkloadId, controller_of},
};
use crate::{
    diagnose,
    model::{membership::Membership, object::Kind, pod},
};

pub(super) struct Survey {
    pub(super) restarts: Vec<Restart>,
    /// A line for each pod that no controller is sure to create again, with the reason.
    pub(super) left: Vec<String>,
}

/// A workload with pods that lack their settings.
pub(super) struct Restart {
    pub(super) workload: Workload,
    pub(super) wanted: Wanted,
    pub(super) has_budget: bool,
    pods: usize,
}

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods = if self.pods == 1 { "1 pod".to_owned() } else { format!("{} pods", self.pods) };
        match &self.wanted {
            Wanted::Nameserver { workspace, .. } => {
                write!(f, "{} ({pods}, into workspace {workspace})", self.workload.id)
            }
            Wanted::Host { .. } => write!(f, "{} ({pods}, back to the host's DNS)", self.workload.id),
        }
    }
}

/// For one workspace, or for all.
pub(super) async fn take(
    client: &Client,
    sync_target: &str,
    workspace: Option<&WorkspaceId>,
) -> anyhow::Result<Survey> {
    let scope = Scope::read(client, sync_target, workspace).await?;
    let if_lacking = |pod: Pod| {
        let wanted = scope.lacking_in(&pod)?;
        let meta = ObjectMeta { managed_fields: None, ..pod.metadata };
        Some((meta, wanted))
    };
    let unfinished = ListParams::default().fields(pod::UNFINISHED);
    let pods = list::filter_map(&Api::all(client.clone()), unfinished, if_lacking).await.context("cannot list pods")?;
    let budgets = Api::<PodDisruptionBudget>::all(client.clone());
    let budgets =
        list::filter_map(&budgets, ListParams::default(), Some).await.context("cannot list disruption budgets")?;

    let mut controllers = Controllers { client, read: BTreeMap::new() };
    let mut restarts = BTreeMap::<WorkloadId, Restart>::new();
    let mut left = Vec::new();
    for (pod, wanted) in pods {
        match controllers.workload_of(&pod).await? {
            Ok(workload) => {
                let has_budget = workload.disruptions_allowed(&budgets).is_some();
                let restart = restarts.entry(workload.id.clone());
                restart.or_insert_with(|| Restart { workload, wanted: wanted.clone(), has_budget, pods: 0 }).pods += 1;
            }
            Err(reason) => {
                let name = format!("{}/{}", pod.namespace.unwrap_or_default(), pod.name.unwrap_or_default());
                left.push(format!("Pod {name}: {reason}").replace(char::is_control, " "));
            }
        }
    }
    Ok(Survey { restarts: restarts.into_values().collect(), left })
}

/// What each namespace's new pods get, and which pods the command was asked about.
struct Scope<'a> {
    workspace: Option<&'a WorkspaceId>,
    /// The addresses of the workspaces that were asked about.
    addresses: Rc<[IpAddr]>,
    /// A namespace whose marks are broken is missing, since nobody can say what its pods should get.
    namespaces: BTreeMap<String, Wanted>,
}

impl<'a> Scope<'a> {
    async fn read(client: &Client, sync_target: &str, workspace: Option<&'a WorkspaceId>) -> anyhow::Result<Self> {
        let flags = diagnose::installed_flags(client, sync_target).await?;
        let by_id = |object| {
            let (resource, _) = WorkspaceDNS::read(&object);
            Some((WorkspaceId::stored(&resource.name_any()), resource))
        };
        let resources =
            list::filter_map(&Kind::WorkspaceDNS.api(client, sync_target), ListParams::default(), by_id).await;
        let resources = BTreeMap::from_iter(resources.context("cannot list the WorkspaceDNS objects")?);
        let has_anything = flags.is_some() || !resources.is_empty();
        ensure!(has_anything, "namespace {sync_target} has no manager and no workspace; give --namespace");

        let is_asked_about = |id: &WorkspaceId| workspace.is_none_or(|workspace| workspace == id);
        let asked_about = resources.iter().filter(|(id, _)| is_asked_about(id));
        let addresses = Rc::<[IpAddr]>::from_iter(asked_about.flat_map(|(_, resource)| addresses_of(Some(resource))));
        let mut is_known = resources.keys().any(is_asked_about);
        let mut namespaces = BTreeMap::new();
        for namespace in Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default()).await? {
            let name = namespace.name_any();
            let membership = match &flags {
                Some(flags) if flags.admission.enabled => flags.rules.membership(&namespace.metadata, sync_target),
                _ => Membership::Outsider,
            };
            let wanted = match membership {
                // A namespace that is being deleted takes no new pods.
                _ if namespace.metadata.deletion_timestamp.is_some() => continue,
                Membership::Broken(named, problem) => {
                    if named.as_ref().is_none_or(is_asked_about) {
                        eprintln!("passing over namespace {name}: {problem}");
                    }
                    continue;
                }
                Membership::Outsider => Wanted::Host { leaving: addresses.clone() },
                Membership::Member(member_of, _) => {
                    is_known |= is_asked_about(&member_of.id);
                    Wanted::nameserver(&member_of.id, resources.get(&member_of.id), &name)
                }
            };
            namespaces.insert(name, wanted);
        }
        if let Some(workspace) = workspace {
            ensure!(is_known, "there is no workspace {workspace}; `kubectl -n {sync_target} get wsdns` lists them");
        }
        Ok(Self { workspace, addresses, namespaces })
    }

    /// What the pod should have, if it lacks that and was asked about.
    fn lacking_in(&self, pod: &Pod) -> Option<&Wanted> {
        let wanted = self.namespaces.get(pod.metadata.namespace.as_ref()?)?;
        let is_in_another = match wanted {
            Wanted::Nameserver { workspace, .. } => self.workspace.is_some_and(|asked| asked != workspace),
            Wanted::Host { .. } => false,
        };
        // A namespace that has moved to another workspace may still have pods that ask this one.
        if is_in_another && !asks_one_of(pod, &self.addresses) {
            return None;
        }
        wanted.is_lacking_in(pod).then_some(wanted)
    }
}

/// Reads each controller once.
struct Controllers<'a> {
    client: &'a Client,
    read: BTreeMap<WorkloadId, Option<DynamicObject>>,
}

impl Controllers<'_> {
    /// The workload that would create the pod again, or why the pod is left as it is.
    async fn workload_of(&mut self, pod: &ObjectMeta) -> anyhow::Result<Result<Workload, String>> {
        let Some(owner) = controller_of(pod) else { return Ok(Err("it has no controller".into())) };
        let Some(controller) = Controller::of(owner) else {
            return Ok(Err(format!("it belongs to {} {}", owner.kind, owner.name)));
        };
        let namespace = pod.namespace.clone().unwrap_or_default();
        let mut id = WorkloadId { namespace, controller, name: owner.name.clone() };
        let mut object = self.get(&id).await?;
        if let Some(above) = object.as_ref().and_then(|object| controller_of(&object.metadata))
            && Controller::of(above) == Some(Controller::Deployment)
        {
            id = WorkloadId { controller: Controller::Deployment, name: above.name.clone(), ..id };
            object = self.get(&id).await?;
        }
        let Some(object) = object else { return Ok(Err(format!("its {id} is gone"))) };
        let workload = Workload::new(id, object);
        if workload.holds_an_update_back() {
            return Ok(Err(format!("a new pod would also get the update that {} holds back", workload.id)));
        }
        Ok(Ok(workload))
    }

    async fn get(&mut self, id: &WorkloadId) -> anyhow::Result<Option<DynamicObject>> {
        Ok(match self.read.entry(id.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => {
                let object = id.api(self.client).get_opt(&id.name).await;
                unknown.insert(object.with_context(|| format!("cannot read {id}"))?).clone()
            }
        })
    }
}
