//! Checks of the pod webhook: that it is registered, trusted, and called.

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::api::PostParams;
use serde_json::json;

use crate::{
    admission::{self, certificate::Certificates, registration},
    diagnose::{
        Cluster,
        finding::{Finding, checked},
    },
    object::{Kind, Live},
    pod_dns,
    settings::Settings,
};

const READ_LOG: &str = "read the manager's log";

/// `ready_namespace` is a member whose gate is open, in which to try a pod as a dry run.
pub(super) async fn check(
    cluster: &Cluster,
    settings: &Settings,
    ready_namespace: Option<&str>,
) -> anyhow::Result<Vec<Finding>> {
    let name = admission::configuration_name(&cluster.home);
    let configuration = Kind::MutatingWebhookConfiguration.api(&cluster.client, "").get_opt(&name).await?;
    let mut findings = match (configuration.map(Live::from), settings.admission.enabled) {
        (None, false) => return Ok(vec![Finding::ok("Webhook", format!("{name} is neither wanted nor registered"))]),
        (Some(_), false) => {
            let message =
                format!("admission is off, but {name} is still registered and denies member namespaces' pods");
            return Ok(vec![Finding::error("WebhookLeftBehind", message, "run `dns-manager retire admission`")]);
        }
        (None, true) => {
            let message = format!("{name} is not registered, so new pods get the host's DNS");
            return Ok(vec![Finding::error("MissingWebhook", message, READ_LOG)]);
        }
        (Some(configuration), true) => {
            vec![checked("the webhook's certificate", certificate(cluster, settings, &configuration).await)]
        }
    };
    if let Some(namespace) = ready_namespace {
        findings.push(checked("a dry-run pod", try_pod(cluster, namespace).await));
    }
    Ok(findings)
}

async fn certificate(cluster: &Cluster, settings: &Settings, configuration: &Live) -> anyhow::Result<Finding> {
    let secret = Kind::Secret.api(&cluster.client, &cluster.home).get_opt(admission::SECRET).await?.map(Live::from);
    let Some(certificates) = secret.as_ref().and_then(Certificates::read) else {
        let message = format!("Secret {} is missing or damaged", admission::SECRET);
        return Ok(Finding::error("MissingCertificate", message, READ_LOG));
    };
    Ok(if !certificates.current.is_in(&registration::bundle(configuration)) {
        let message = "the webhook's configuration does not trust its certificate";
        Finding::error("UntrustedCertificate", message, READ_LOG)
    } else if certificates.age(Timestamp::now()) > settings.admission.certificate_rotation * 2 {
        Finding::warning("OldCertificate", "the webhook's certificate is overdue for rotation", READ_LOG)
    } else {
        Finding::ok("Certificate", "the webhook's certificate is current and trusted")
    })
}

async fn try_pod(cluster: &Cluster, namespace: &str) -> anyhow::Result<Finding> {
    let restricted = json!({
        "allowPrivilegeEscalation": false,
        "runAsNonRoot": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = serde_json::from_value(json!({
        "metadata": {"generateName": "doctor-"},
        "spec": {"containers": [{"name": "none", "image": "none", "securityContext": restricted}]},
    }))?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Ok(match cluster.within::<Pod>(namespace).create(&dry_run, &pod).await {
        Ok(pod) if pod.spec.iter().flat_map(pod_dns::nameservers).next().is_some() => {
            Finding::ok("Webhook", format!("a dry-run pod in {namespace} gets its DNS settings"))
        }
        Ok(_) => Finding::error(
            "WebhookNotCalled",
            format!("a dry-run pod in {namespace} gets no DNS settings"),
            "compare the namespace's labels with the webhook's namespaceSelector",
        ),
        Err(kube::Error::Api(status)) if status.message.contains(admission::WEBHOOK) => Finding::error(
            "WebhookUnreachable",
            status.message,
            "let the API server reach the manager's pods on the chart value admission.port",
        ),
        Err(error) => return Err(error.into()),
    })
}
