//! Checks of our own parts: the CRD, the manager, its rights and its webhook.

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        authorization::v1::{SelfSubjectAccessReview, SubjectAccessReview},
        core::v1::Pod,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::Timestamp,
};
use kube::{CustomResourceExt, api::PostParams};
use serde_json::{from_value, json};

use super::{Cluster, Finding, some_of};
use crate::{
    WorkspaceDNS,
    admission::{self, certificate::Certificates},
    labels,
    object::{Kind, Live},
    pod_dns,
    settings::{Isolation, Settings},
};

pub(super) async fn crd(cluster: &Cluster, installed: bool) -> anyhow::Result<Vec<Finding>> {
    let name = WorkspaceDNS::crd_name();
    let found = cluster.all::<CustomResourceDefinition>().get_metadata_opt(name).await?;
    Ok(vec![if found.is_some_and(|crd| crd.metadata.deletion_timestamp.is_none()) {
        Finding::ok("CRD", format!("{name} is installed"))
    } else {
        let finding = if installed { Finding::error } else { Finding::warning };
        finding(
            "MissingCRD",
            format!("{name} is not installed"),
            "install the chart, or run `dns-manager crd | kubectl apply -f -`",
        )
    }])
}

pub(super) fn manager(cluster: &Cluster, deployment: Option<&Deployment>) -> Finding {
    let (home, name) = (&cluster.home, labels::MANAGER_NAME);
    match deployment
        .map(|deployment| deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0))
    {
        None => Finding::warning(
            "NotInstalled",
            format!("namespace {home} has no Deployment {name}"),
            "install the chart, or give -n",
        ),
        Some(0) => Finding::error(
            "ManagerDown",
            "no replica of the manager is ready",
            format!("read `kubectl -n {home} logs deployment/{name}`"),
        ),
        Some(ready) => Finding::ok("Manager", format!("ready replicas: {ready}")),
    }
}

/// The rights of the manager's `account` or, before there is one, ours to install it.
pub(super) async fn rights(
    cluster: &Cluster,
    settings: &Settings,
    account: Option<&str>,
) -> anyhow::Result<Vec<Finding>> {
    let home = cluster.home.as_str();
    let mut needs = Vec::new();
    let mut need = |group: &str, resource: &str, namespace: &str, verbs: &[&str]| {
        needs.extend(
            verbs
                .iter()
                .map(|verb| json!({"group": group, "resource": resource, "namespace": namespace, "verb": verb})),
        );
    };
    if account.is_some() {
        for resource in Kind::NAMESERVER.iter().chain([&Kind::WorkspaceDNS]).map(|kind| kind.resource()) {
            need(&resource.group, &resource.plural, home, &["watch", "create", "update", "delete"]);
        }
        for (group, resource) in [("", "namespaces"), ("", "services"), ("discovery.k8s.io", "endpointslices")] {
            need(group, resource, "", &["watch"]);
        }
        need("", "pods", "", if settings.admission.enabled { &["watch", "patch"] } else { &["list"] });
        need("coordination.k8s.io", "leases", home, &["create"]);
        if settings.network.isolation != Isolation::Disabled {
            need("networking.k8s.io", "networkpolicies", "", &["watch", "create", "update", "delete"]);
        }
    } else {
        need("apiextensions.k8s.io", "customresourcedefinitions", "", &["create"]);
        need("rbac.authorization.k8s.io", "clusterroles", "", &["create"]);
        need("rbac.authorization.k8s.io", "clusterrolebindings", "", &["create"]);
        need("apps", "deployments", home, &["create"]);
    }

    let mut missing = Vec::new();
    for need in needs {
        let status = if let Some(account) = account {
            let review = json!({"spec": {"user": format!("system:serviceaccount:{home}:{account}"), "resourceAttributes": need}});
            cluster.all::<SubjectAccessReview>().create(&PostParams::default(), &from_value(review)?).await?.status
        } else {
            let review = json!({"spec": {"resourceAttributes": need}});
            cluster.all::<SelfSubjectAccessReview>().create(&PostParams::default(), &from_value(review)?).await?.status
        };
        if !status.is_some_and(|status| status.allowed) {
            missing.push(format!("{} {}", need["verb"], need["resource"]).replace('"', ""));
        }
    }
    let (who, remedy) = if account.is_some() {
        ("the manager", "upgrade the chart to restore its roles")
    } else {
        ("this kubeconfig", "install as a cluster administrator")
    };
    Ok(vec![if missing.is_empty() {
        Finding::ok("Rights", format!("{who} has the rights that it needs"))
    } else {
        Finding::error("MissingRights", format!("{who} may not {}", some_of(&missing)), remedy)
    }])
}

/// `ready_namespace` is a member whose gate is open, in which to try a pod as a dry run.
pub(super) async fn webhook(
    cluster: &Cluster,
    settings: &Settings,
    ready_namespace: Option<&str>,
) -> anyhow::Result<Vec<Finding>> {
    let name = admission::configuration_name(&cluster.home);
    let configuration =
        Kind::MutatingWebhookConfiguration.api(&cluster.client, "").get_opt(&name).await?.map(Live::from);
    let read_log = "read the manager's log";
    let configuration = match (configuration, settings.admission.enabled) {
        (None, false) => return Ok(vec![Finding::ok("Webhook", "admission is off, and no webhook is registered")]),
        (Some(_), false) => {
            let message =
                format!("admission is off, but {name} is still registered and denies member namespaces' pods");
            return Ok(vec![Finding::error("WebhookLeftBehind", message, "run `dns-manager retire admission`")]);
        }
        (None, true) => {
            return Ok(vec![Finding::error(
                "MissingWebhook",
                format!("{name} is not registered, so new pods get the host's DNS"),
                read_log,
            )]);
        }
        (Some(configuration), true) => configuration,
    };
    let secret = Kind::Secret.api(&cluster.client, &cluster.home).get_opt(admission::SECRET).await?.map(Live::from);
    let mut findings = vec![match secret.as_ref().and_then(Certificates::read) {
        Some(certificates) if !certificates.current.is_in(&admission::registration::bundle(&configuration)) => {
            Finding::error("UntrustedCertificate", format!("{name} does not trust the webhook's certificate"), read_log)
        }
        Some(certificates) if certificates.age(Timestamp::now()) > settings.admission.certificate_rotation * 2 => {
            Finding::warning("OldCertificate", "the webhook's certificate is overdue for rotation", read_log)
        }
        Some(_) => Finding::ok("Certificate", "the webhook's certificate is current and trusted"),
        None => Finding::error(
            "MissingCertificate",
            format!("Secret {} is missing or damaged", admission::SECRET),
            read_log,
        ),
    }];
    if let Some(namespace) = ready_namespace {
        findings.push(try_pod(cluster, namespace).await?);
    }
    Ok(findings)
}

async fn try_pod(cluster: &Cluster, namespace: &str) -> anyhow::Result<Finding> {
    let security = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let pod = json!({"metadata": {"generateName": "doctor-"}, "spec": {"containers": [{"name": "none", "image": "none", "securityContext": security}]}});
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Ok(match cluster.within::<Pod>(namespace).create(&dry_run, &from_value(pod)?).await {
        Ok(pod) if pod.spec.iter().flat_map(pod_dns::nameservers).next().is_some() => {
            Finding::ok("Webhook", format!("a dry-run pod in {namespace} gets its DNS settings"))
        }
        Ok(_) => Finding::error(
            "WebhookNotCalled",
            format!("a dry-run pod in {namespace} gets no DNS settings"),
            "compare the namespace's labels with the webhook's namespaceSelector",
        ),
        Err(kube::Error::Api(status)) if status.message.contains("pods.workspacedns.dev") => Finding::error(
            "WebhookUnreachable",
            status.message,
            "let the API server reach the manager's pods on the chart value admission.port",
        ),
        Err(error) => return Err(error.into()),
    })
}
