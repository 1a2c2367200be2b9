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
    core::v1::{Namespace, Pod, Service},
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
    model::{labels, membership::Membership, object::Kind, pod, rows::ServiceRow},
};

pub(super) struct Survey {
    pub(super) restarts: Vec<Restart>,
    pub(super) left: Vec<Left>,
    /// The pods that are being deleted, and still ask a nameserver that they are to leave.
    pub(super) stopping: Vec<String>,
}

/// A pod that no controller is sure to create again with the right settings.
pub(super) struct Left {
    /// Its name, and the reason.
    pub(super) line: String,
    /// Whether it is to leave its nameserver, and so would lose its DNS if that were removed.
    pub(super) is_leaving: bool,
}

impl Left {
    fn new(pod: &ObjectMeta, wanted: &Wanted, reason: &str) -> Self {
        let [namespace, name] = [&pod.namespace, &pod.name].map(|part| part.as_deref().unwrap_or_default());
        let line = format!("Pod {namespace}/{name}: {reason}").replace(char::is_control, " ");
        Self { line, is_leaving: matches!(wanted, Wanted::Host { .. }) }
    }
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
    let mut left = Vec::new();
    let mut stopping = Vec::new();
    let if_lacking = |pod: Pod| {
        let wanted = scope.wanted_for(&pod)?;
        if wanted.is_awaiting_the_end_of(&pod) {
            stopping.push(format!("{}/{}", pod.namespace()?, pod.name_any()));
        }
        if wanted.is_opposed_by(&pod) {
            left.push(Left::new(&pod.metadata, wanted, "its own spec, or its syncer, names the nameserver"));
        }
        wanted.is_lacking_in(&pod).then_some((ObjectMeta { managed_fields: None, ..pod.metadata }, wanted))
    };
    let unfinished = ListParams::default().fields(pod::UNFINISHED);
    let pods = list::filter_map(&Api::all(client.clone()), unfinished, if_lacking).await.context("cannot list pods")?;
    let budgets = Api::<PodDisruptionBudget>::all(client.clone());
    let budgets =
        list::filter_map(&budgets, ListParams::default(), Some).await.context("cannot list disruption budgets")?;

    let mut controllers = Controllers { client, read: BTreeMap::new() };
    let mut restarts = BTreeMap::<WorkloadId, Restart>::new();
    for (pod, wanted) in pods {
        match controllers.workload_of(&pod).await? {
            Recreator::Workload(workload) => {
                let restart = restarts.entry(workload.id.clone());
                let restart = restart.or_insert_with(|| Restart {
                    workload: *workload,
                    wanted: wanted.clone(),
                    has_budget: false,
                    pods: 0,
                });
                restart.workload.has_pod_with(pod.labels.unwrap_or_default());
                restart.pods += 1;
            }
            Recreator::None(reason) => left.push(Left::new(&pod, wanted, &reason)),
        }
    }
    for restart in restarts.values_mut() {
        restart.has_budget = restart.workload.disruptions_allowed(&budgets).is_some();
    }
    Ok(Survey { restarts: restarts.into_values().collect(), left, stopping })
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
        ensure!(
            !flags.as_ref().is_some_and(|flags| flags.rules.serves_vclusters()),
            "a vcluster's pods have their controllers inside it, so restart them there, with the tenant's kubeconfig"
        );
        let by_id = |object| {
            let (resource, _) = WorkspaceDNS::read(&object);
            Some((WorkspaceId::stored(&resource.name_any()), resource))
        };
        let resources =
            list::filter_map(&Kind::WorkspaceDNS.api(client, sync_target), ListParams::default(), by_id).await;
        let resources = BTreeMap::from_iter(resources.context("cannot list the WorkspaceDNS objects")?);
        // A nameserver outlives its WorkspaceDNS, and so do the pods that ask it.
        let nameservers = nameserver_addresses(client, sync_target).await.context("cannot list Services")?;
        let has_anything = flags.is_some() || !resources.is_empty() || !nameservers.is_empty();
        ensure!(
            has_anything,
            "namespace {sync_target} has no manager and no workspace; --namespace is where dns-manager is installed"
        );

        let is_asked_about = |id: &WorkspaceId| workspace.is_none_or(|workspace| workspace == id);
        let recorded = resources.iter().map(|(id, resource)| (id.clone(), addresses_of(Some(resource))));
        let asked_about = Vec::from_iter(recorded.chain(nameservers).filter(|(id, _)| is_asked_about(id)));
        let mut is_known = !asked_about.is_empty();
        let addresses = Rc::<[IpAddr]>::from_iter(asked_about.into_iter().flat_map(|(_, addresses)| addresses));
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

    /// What the pod should have, if it was asked about.
    fn wanted_for(&self, pod: &Pod) -> Option<&Wanted> {
        let wanted = self.namespaces.get(pod.metadata.namespace.as_ref()?)?;
        let is_in_another = match wanted {
            Wanted::Nameserver { workspace, .. } => self.workspace.is_some_and(|asked| asked != workspace),
            Wanted::Host { .. } => false,
        };
        // A namespace that has moved to another workspace may still have pods that ask this one.
        if is_in_another && !asks_one_of(pod, &self.addresses) {
            return None;
        }
        Some(wanted)
    }
}

async fn nameserver_addresses(client: &Client, sync_target: &str) -> kube::Result<Vec<(WorkspaceId, Vec<IpAddr>)>> {
    let if_nameserver = |service: Service| {
        let workspace = WorkspaceId::stored(service.labels().get(labels::WORKSPACE)?);
        let service = ServiceRow::from(service);
        service.is_nameserver.then_some((workspace, service.addresses))
    };
    list::filter_map(&Api::namespaced(client.clone(), sync_target), ListParams::default(), if_nameserver).await
}

/// What would create a pod again.
enum Recreator {
    Workload(Box<Workload>),
    /// With the reason.
    None(String),
}

/// Reads each controller once.
struct Controllers<'a> {
    client: &'a Client,
    read: BTreeMap<WorkloadId, Option<DynamicObject>>,
}

impl Controllers<'_> {
    async fn workload_of(&mut self, pod: &ObjectMeta) -> anyhow::Result<Recreator> {
        let Some(owner) = controller_of(pod) else { return Ok(Recreator::None("it has no controller".into())) };
        let Some(controller) = Controller::of(owner) else {
            return Ok(Recreator::None(format!("it belongs to {} {}", owner.kind, owner.name)));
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
        let Some(object) = object else { return Ok(Recreator::None(format!("its {id} is gone"))) };
        let workload = Workload::new(id, object);
        if workload.holds_an_update_back() {
            return Ok(Recreator::None(format!(
                "a new pod would also get the update that {} has yet to roll out",
                workload.id
            )));
        }
        Ok(Recreator::Workload(Box::new(workload)))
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
