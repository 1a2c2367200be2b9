//! Checks of the pod webhook: that it is registered, trusted, and called.

use std::collections::BTreeMap;

use daemon::network_policy::selects;
use dns_gate::PodDns;
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MatchCondition, MutatingWebhook, MutatingWebhookConfiguration},
        core::v1::{Pod, Service},
    },
    jiff::Timestamp,
};
use kube::api::{ListParams, PostParams};
use serde_json::json;

use super::{tenants::Tenants, vcluster, webhook_service};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, checked, some_of},
    },
    model::{
        certificates::{Certificates, trusted_by},
        flags::Flags,
        names,
        object::{Kind, Live},
        pod,
        problem::Reason,
    },
};

const READ_LOG: &str = "read the manager's log";

pub(super) async fn check(cluster: &Cluster, flags: &Flags, tenants: &Tenants) -> anyhow::Result<Vec<Finding>> {
    let name = names::webhook_configuration(&cluster.sync_target);
    let configuration = Kind::MutatingWebhookConfiguration.api(&cluster.client, "").get_opt(&name).await?;
    let mut findings = match (configuration.map(Live::from), flags.admission.enabled) {
        (None, false) => return Ok(vec![Finding::ok("Webhook", format!("{name} is neither wanted nor registered"))]),
        (Some(configuration), false) if is_inert_without_rights(&configuration) => {
            let message = format!("{name} is left over, and is not called once the manager's rights for it are gone");
            return Ok(vec![Finding::ok("Webhook", message)]);
        }
        (Some(_), false) => {
            let message =
                format!("admission is off, but {name} is still registered and denies member namespaces' pods");
            return Ok(vec![Finding::error(Reason::WebhookLeftBehind, message, "run `dns-manager retire admission`")]);
        }
        (None, true) => {
            let message = format!("{name} is not registered, so new pods get the host's DNS");
            return Ok(vec![Finding::error(Reason::MissingWebhook, message, READ_LOG)]);
        }
        (Some(configuration), true) => {
            vec![checked("the webhook's certificate", certificate(cluster, flags, &configuration).await)]
        }
    };
    let pod_port = flags.admission.webhook_listen.port();
    match cluster.within::<Service>(&cluster.sync_target).get_opt(names::MANAGER).await {
        Ok(service) => {
            if let Some(fault) = webhook_service::fault(service.as_ref(), &cluster.sync_target, pod_port) {
                findings.push(fault);
                return Ok(findings);
            }
        }
        Err(error) => findings.push(Finding::not_checked("the webhook's Service", &error.into())),
    }
    if let Some(namespace) = tenants.a_ready_namespace() {
        findings.push(checked("a dry-run pod", try_pod(cluster, flags, tenants, namespace).await));
    }
    Ok(findings)
}

fn is_inert_without_rights(configuration: &Live) -> bool {
    let conditions: Vec<MatchCondition> = configuration.field("/webhooks/0/matchConditions").unwrap_or_default();
    conditions.iter().any(|condition| condition.name == names::INSTALLED_CONDITION)
}

/// The end of a sentence that names the other webhooks which see a namespace's new pods. Empty if none is known.
pub(super) async fn suspects(cluster: &Cluster, namespace_labels: BTreeMap<String, String>) -> String {
    let sees_pods = |webhook: &MutatingWebhook| {
        let mut resources = webhook.rules.iter().flatten().flat_map(|rule| rule.resources.iter().flatten());
        resources.any(|resource| ["pods", "*", "*/*"].contains(&resource.as_str()))
            && webhook.namespace_selector.as_ref().is_none_or(|selector| selects(selector, &namespace_labels))
    };
    let listed = cluster.all::<MutatingWebhookConfiguration>().list(&ListParams::default()).await;
    let webhooks = listed.into_iter().flatten().flat_map(|configuration| configuration.webhooks).flatten();
    let others =
        some_of(webhooks.filter(sees_pods).map(|webhook| webhook.name).filter(|name| !name.ends_with(names::WEBHOOK)));
    if others.is_empty() { others } else { format!(", which may be {others}") }
}

async fn certificate(cluster: &Cluster, flags: &Flags, configuration: &Live) -> anyhow::Result<Finding> {
    let secret =
        Kind::Secret.api(&cluster.client, &cluster.sync_target).get_opt(names::WEBHOOK_SECRET).await?.map(Live::from);
    let Some(certificates) = secret.as_ref().and_then(Certificates::read) else {
        let message = format!("Secret {} is missing or damaged", names::WEBHOOK_SECRET);
        return Ok(Finding::error(Reason::MissingCertificate, message, READ_LOG));
    };
    Ok(if !certificates.current.is_in(&trusted_by(configuration)) {
        let message = "the webhook's configuration does not trust its certificate";
        Finding::error(Reason::UntrustedCertificate, message, READ_LOG)
    } else if certificates.age(Timestamp::now()) > flags.admission.certificate_rotation * 2 {
        Finding::warning(Reason::OldCertificate, "the webhook's certificate is overdue for rotation", READ_LOG)
    } else {
        Finding::ok("Certificate", "the webhook's certificate is current and trusted")
    })
}

async fn try_pod(cluster: &Cluster, flags: &Flags, tenants: &Tenants, namespace: &str) -> anyhow::Result<Finding> {
    let restricted = json!({
        "allowPrivilegeEscalation": false,
        "runAsNonRoot": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut pod = json!({
        "metadata": {"generateName": "doctor-"},
        "spec": {"containers": [{"name": "none", "image": "none", "securityContext": restricted}]},
    });
    if flags.rules.serves_vclusters() {
        vcluster::shape_as_a_peer(&mut pod);
    }
    let pod = serde_json::from_value(pod)?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let nameservers = tenants.resource_of(namespace).and_then(|resource| resource.status.as_ref()?.nameservers.first());
    let first = |pod: &Pod| pod.spec.iter().flat_map(pod::nameservers).next().cloned();
    Ok(match cluster.within::<Pod>(namespace).create(&dry_run, &pod).await {
        // A vcluster's pod gets its subdomain at every stage of a move, and the nameserver only at some.
        Ok(pod) if first(&pod).as_ref() == nameservers || pod.spec.as_ref().is_some_and(PodDns::has_full_name) => {
            Finding::ok("Webhook", format!("a dry-run pod in {namespace} gets its DNS settings"))
        }
        Ok(pod) if let Some(address) = first(&pod) => {
            let suspects = suspects(cluster, tenants.labels_of(namespace)).await;
            let fault = format!("a dry-run pod in {namespace} gets nameserver {address}, which is not its workspace's");
            let remedy = format!("exempt member namespaces from the webhook that sets it{suspects}");
            Finding::error(Reason::PodBypassesNameserver, fault, remedy)
        }
        Ok(_) => Finding::error(
            Reason::WebhookNotCalled,
            format!("a dry-run pod in {namespace} gets no DNS settings"),
            "compare the namespace's labels with the webhook's namespaceSelector, and check the manager's rights",
        ),
        Err(kube::Error::Api(status)) if status.message.contains(names::WEBHOOK) => {
            let has_ready_endpoint = cluster.is_serving(&cluster.sync_target, names::MANAGER).await? == Some(true);
            let remedy = webhook_service::remedy(&status.message, has_ready_endpoint, &cluster.sync_target);
            Finding::error(Reason::WebhookUnreachable, status.message, remedy)
        }
        Err(error) => return Err(error.into()),
    })
}
