//! What a scheduler and a kubelet would do for a Pod: bind it, start it, and finish its deletion.

use std::{borrow::Cow, collections::BTreeSet};

use daemon::{event::Event, queue::Next};
use k8s_openapi::{
    api::core::v1::ServiceAccountTokenProjection,
    jiff::{SignedDuration, Timestamp},
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{Syncer, error::Error, objects::Objects, tokens::Tokens};
use crate::{
    host_namespace,
    kind::Kind,
    lifecycle,
    names::NODE,
    references,
    skim::Remote,
    status,
    translate::{self, links::Links},
};

/// A shorter wait for a Secret or a claim is worth no Event.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(10);

/// Whether a Pod without a copy may use all of its claims. If not, an Event says why.
///
/// This comes before the binding, because a bound Pod keeps a claim that is being deleted from ever going.
pub(super) async fn has_its_claims(objects: &Objects<'_>, pod: &DynamicObject) -> Result<bool, Error> {
    let claims = Remote::new(&objects.syncer.workspace, Kind::Claim, &objects.key.namespace, objects.allowance);
    let ephemeral = BTreeSet::from_iter(references::ephemeral_claims(pod));
    let named = references::of(pod).into_iter().filter(|(kind, _)| *kind == Kind::Claim).map(|(_, name)| name);
    for name in named.chain(ephemeral.iter().map(String::as_str)) {
        let claim = if references::is_name(name) {
            claims.find(name).await.map_err(|error| Error::Request("read a claim", error))?
        } else {
            None
        };
        if let Some(obstacle) = lifecycle::claim_obstacle(claim.as_ref(), pod, ephemeral.contains(name)) {
            if has_waited_long(pod) {
                let note = format!("the claim {name:.253} {obstacle}");
                objects.record(pod, Event::warning("WaitingForClaim", note)).await;
            }
            return Ok(false);
        }
    }
    Ok(true)
}

fn has_waited_long(pod: &DynamicObject) -> bool {
    pod.creation_timestamp().is_some_and(|created| Timestamp::now().duration_since(created.0) > USUAL_WAIT)
}

/// Kubernetes treats a Pod without a node as one that never ran.
pub(super) async fn bind(objects: &Objects<'_>, pod: &mut Cow<'_, DynamicObject>) -> Result<(), Error> {
    let name = &objects.key.name;
    let awaits_node = lifecycle::awaits_node(pod);
    let is_ours = awaits_node || pod.data["spec"]["nodeName"] == NODE;
    if is_ours && let Some(tolerations) = lifecycle::lasting_tolerations(pod) {
        let patched = objects.patch_source(pod, json!({"spec": {"tolerations": tolerations}})).await;
        let refusal = ("TolerationsRefused", "this Pod can be evicted while the syncer is away");
        if let Some(patched) = objects.unless_forbidden(patched, pod, refusal).await? {
            *pod = Cow::Owned(patched);
        }
    }
    if !awaits_node {
        return Ok(());
    }
    let metadata = json!({"name": name, "uid": pod.uid(), "resourceVersion": pod.resource_version()});
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": NODE}});
    let bind = async {
        objects.sources.bind(name, &binding).await?;
        objects.sources.get(name).await
    };
    let bound = bind.await.map_err(|error| Error::Request("bind the Pod", error));
    let bound =
        objects.unless_forbidden(bound, pod, ("BindingRefused", "this Pod has no node, and so no logs")).await?;
    // If it has since been deleted or replaced, the next write under the old version fails, as it should.
    if let Some(bound) = bound.filter(|bound| bound.uid() == pod.uid() && !lifecycle::is_terminating(bound)) {
        *pod = Cow::Owned(bound);
    }
    Ok(())
}

/// Reads the Services whose variables the Pod mentions.
pub(super) async fn links(objects: &Objects<'_>, pod: &DynamicObject) -> Result<Links, Error> {
    let namespace = &objects.key.namespace;
    let services = Remote::new(&objects.syncer.workspace, Kind::Service, namespace, objects.allowance);
    let mut links = Links::mentioned_in(&pod.data["spec"]);
    let (names, event) = links.services();
    if let Some(event) = event {
        objects.record(pod, event).await;
    }
    for name in names {
        if let Some(service) = services.find(&name).await.map_err(|error| Error::Request("read a Service", error))? {
            links.add(namespace, &name, &service.data["spec"]);
        }
    }
    Ok(links)
}

pub(super) async fn create(
    objects: &Objects<'_>,
    mut pod: Cow<'_, DynamicObject>,
    mut wanted: DynamicObject,
    tokens: &Tokens<'_>,
    wanted_tokens: &[ServiceAccountTokenProjection],
) -> Result<Next, Error> {
    let Syncer { target, gate, host, watches, hosts_image, .. } = objects.syncer;
    let dns = match gate.check(&target.host_namespace) {
        Ok(dns) => dns.in_namespace(&objects.key.namespace),
        Err(shut) => {
            objects.record(&pod, Event::warning("WaitingForDNS", shut.to_string())).await;
            return Ok(Next::Idle);
        }
    };
    translate::use_nameserver(&mut wanted, &dns);
    if let Some(image) = hosts_image {
        translate::give_full_name(&mut wanted, &pod, &dns, image);
    }
    // A container would start without an optional Secret that is not there yet.
    let secrets = references::secrets(objects.key, &pod);
    if let Some(secret) = secrets.iter().find(|secret| !watches.secrets.lock().is_settled(secret)) {
        if has_waited_long(&pod) {
            let note = format!("the Secret {} is not on the host yet", secret.name);
            objects.record(&pod, Event::warning("WaitingForSecret", note)).await;
        }
        return Ok(Next::Retry);
    }
    host_namespace::check(host, &target.host_namespace).await?;
    objects.hold(&mut pod).await?;
    let next = tokens.renew(&pod, wanted_tokens).await?;
    objects.create(&pod, &wanted).await.map(|()| next)
}

/// For a Pod whose copy the host has evicted or deleted.
pub(super) async fn evict(objects: &Objects<'_>, pod: &DynamicObject) -> Result<(), Error> {
    objects.record(pod, Event::warning("HostEvicted", status::EVICTED)).await;
    // The condition comes first, since a Job decides by it whether the deleted Pod counts as a failure.
    if let Some(status) = status::disrupted(pod, Timestamp::now()) {
        objects.write_status(pod, &status).await?;
    }
    objects.delete_source(pod, None).await
}

/// For a Pod that is being deleted, once its containers are gone.
pub(super) async fn release(objects: &Objects<'_>, pod: &DynamicObject) -> Result<(), Error> {
    let awaits_kubelet = pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
    let mut pod = pod.clone();
    if (lifecycle::is_held(&pod) || lifecycle::is_scheduled(&pod)) && !status::is_finished(&pod) {
        pod.metadata.resource_version = objects.write_status(&pod, &status::lost(&pod)).await?;
    }
    objects.let_go(&pod).await?;
    if awaits_kubelet {
        objects.delete_source(&pod, Some(0)).await?;
    }
    Ok(())
}
