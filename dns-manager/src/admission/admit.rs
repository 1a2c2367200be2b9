//! Takes one pod through admission: gathers what the decision needs, and waits while the pod cannot be admitted.

use std::{pin::pin, time::Duration};

use daemon::process::one_line;
use dns_gate::{Clients, PodDns, WorkspaceDNS, WorkspaceId};
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    decision::{self, Decision, Namespace},
    namespace::{self, EffectiveMembership},
    preview::Clearance,
    review::{Review, VclusterCopy},
    vcluster,
};
use crate::{
    model::{hook::Origin, object::Kind, settings::Settings},
    plan,
    replica::Replica,
};

/// How often a pod that waits in admission is looked at although the index has not changed.
const RECHECK: Duration = Duration::from_millis(500);
/// The index may change many times a second, and each look at a vcluster's pod goes over all the others.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

const HOST_NETWORK_WARNING: &str = "this pod has its node's address, which its workspace's nameserver does not \
    admit, so its lookups can fail; set the WorkspaceDNS's spec.clients to Anyone, or the pod's dnsPolicy to Default";

#[derive(Default)]
pub(super) struct Admitted {
    pub(super) patch: Vec<Value>,
    pub(super) gated: bool,
    pub(super) warnings: Vec<String>,
}

/// A pod that may need its workspace's nameserver.
enum Applicant<'a> {
    /// With its spec as its author wrote it.
    Pod(Box<PodSpec>),
    Copy(&'a VclusterCopy),
}

/// The error is the reason for a denial.
pub(super) async fn admit(replica: &Replica, review: &Review) -> Result<Admitted, String> {
    let is_nameserver = |address: &str| replica.index.lock().is_nameserver(address);
    if let Some(old) = &review.old_spec {
        let resource = replica.index.lock().resource_of_namespace(&review.namespace);
        let dns = PodDns::of_status(&resource.and_then(|resource| resource.status.clone()).unwrap_or_default(), "");
        let patch = decision::keep_settings(review, old, &dns, is_nameserver);
        return Ok(Admitted { patch, ..Admitted::default() });
    }
    let applicant = if replica.flags.rules.serves_vclusters() {
        review.copy.as_ref().map(Applicant::Copy)
    } else {
        decision::authors_spec(review, is_nameserver).map(|spec| Applicant::Pod(spec.into()))
    };
    let Some(applicant) = applicant else { return Ok(Admitted::default()) };
    let deadline = Instant::now() + replica.flags.admission.admission_wait;
    let (id, name) = match namespace::membership(replica, &review.namespace).await.map_err(|error| one_line(&error))? {
        EffectiveMembership::Member(id, name) => (id, name),
        EffectiveMembership::Broken(problem) => return Err(problem.message()),
        EffectiveMembership::Outsider => return Ok(Admitted::default()),
    };
    loop {
        let changed = pin!(replica.index_changed.notified());
        let attempt = match &applicant {
            Applicant::Pod(spec) => try_admit(replica, review, spec, &id, &name).await,
            Applicant::Copy(copy) => try_admit_copy(replica, review, copy, &id).await,
        };
        let reason = match attempt {
            Ok(admitted) => return Ok(admitted),
            Err(reason) => reason,
        };
        sleep(SHORTEST_PAUSE).await;
        // No event says that a nameserver's pod has taken up a new mapping.
        let _ = timeout_at(deadline.min(Instant::now() + RECHECK), changed).await;
        if Instant::now() >= deadline {
            return Err(reason);
        }
    }
}

/// Stands in for a WorkspaceDNS that the pod's own creator may be about to declare, and so cannot be waited for. Its
/// gate is shut, and it has an address only if the Service has been made ahead.
fn undeclared(replica: &Replica, id: &WorkspaceId) -> WorkspaceDNS {
    let snapshot = replica.index.lock().snapshot_without_memory(id);
    let mut resource = WorkspaceDNS::new(id.as_str(), Default::default());
    if snapshot.nameserver.objects.get(Kind::ConfigMap).is_none() {
        resource.status = Some(plan::pod_settings(&snapshot));
    }
    resource
}

/// The error says why the pod cannot be admitted yet. `name` is the workspace's name for the pod's namespace.
async fn try_admit(
    replica: &Replica,
    review: &Review,
    spec: &PodSpec,
    id: &WorkspaceId,
    name: &str,
) -> Result<Admitted, String> {
    let mut resource = replica.index.lock().resource(id);
    if resource.is_none() && review.is_bare {
        resource = Some(undeclared(replica, id).into());
    }
    let holds_every_pod = replica.index.lock().overrides_names(id);
    let searches_host_domain =
        PodDns::has_full_name(spec) && replica.index.lock().both_spellings_agree(id, name, &review.namespace);
    let host_zone = searches_host_domain.then_some(replica.flags.nameserver.host_zone.as_str());
    let namespace = Namespace { name, resource: resource.as_deref(), holds_every_pod, host_zone };
    let mut admitted = match decision::decide(review, spec, &namespace, &replica.sync_target.namespace) {
        Decision::Admit { patch, gated, warnings } => Admitted { patch, gated, warnings },
        Decision::Wait(reason) => return Err(reason),
    };
    if let Some(why_no_gate) = decision::why_no_gate(review)
        && holds_every_pod
    {
        clear(replica, id, review, &review.origin).await.map_err(|problem| format!("{why_no_gate}, and {problem}"))?;
    }
    admitted.warnings.extend(host_network_warning(replica, id, review));
    Ok(admitted)
}

/// The same for the copy of a vcluster's pod.
async fn try_admit_copy(
    replica: &Replica,
    review: &Review,
    copy: &VclusterCopy,
    id: &WorkspaceId,
) -> Result<Admitted, String> {
    let vcluster::Patched { patch, mut warnings, gets_nameserver } = {
        let index = replica.index.lock();
        let Some(vcluster) = index.vcluster_in(&review.namespace, id) else { return Ok(Admitted::default()) };
        let resource = index.resource(id);
        let unpublished_service = index.unpublished_service(&review.namespace, id, &copy.original.namespace);
        let workspace = vcluster::Workspace {
            resource: resource.as_deref(),
            vcluster: &vcluster,
            wanted: index.vcluster_dns(id),
            zones: &index.served_zones(id),
            unpublished_service: unpublished_service.as_deref(),
        };
        vcluster::decide(review, copy, &workspace)?
    };
    if gets_nameserver {
        let needs_clearance = replica.index.lock().overrides_names(id);
        if needs_clearance {
            // The host cannot see the tenant's Jobs, so any copy may be a hook's.
            clear(replica, id, review, &Origin { may_be_hook: true, workload: None }).await?;
        }
        warnings.extend(host_network_warning(replica, id, review));
    }
    Ok(Admitted { patch, gated: false, warnings })
}

/// Gets the leave for a pod of a workspace with a base or hosts, which others wait for behind their scheduling gate.
async fn clear(replica: &Replica, id: &WorkspaceId, review: &Review, origin: &Origin) -> Result<(), String> {
    // Each check asks the API server, and the index may change many times a second.
    sleep(RECHECK).await;
    let mut clearance = Clearance::ask(replica, id, &review.namespace).await;
    clearance.obstacle(origin).await.map_or(Ok(()), |problem| Err(problem.message()))
}

fn host_network_warning(replica: &Replica, id: &WorkspaceId, review: &Review) -> Option<String> {
    if review.spec.host_network != Some(true) {
        return None;
    }
    let spec = replica.index.lock().recorded_spec(id)?;
    (Settings::resolve(&replica.flags, &spec).clients == Clients::Workspace).then(|| HOST_NETWORK_WARNING.into())
}
