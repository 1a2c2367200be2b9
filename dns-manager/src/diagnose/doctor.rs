//! `dns-manager doctor`: runs every check, before or after installing.

use anyhow::Context;
use clap::Parser;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Client;
use serde_json::json;

use super::{Cluster, Finding, Output, checked, host, installation, tenants};
use crate::{labels, settings::Settings};

#[derive(clap::Args)]
#[group(id = "doctor")]
pub(crate) struct Options {
    /// Before installing: the host's cluster domain that you plan to give
    #[arg(long, env = "HOST_ZONE", default_value = "cluster.local", value_name = "ZONE")]
    host_zone: dns_mapping::Zone,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Before installing (afterwards, the manager's own settings count)")]
    rules: crate::membership::Rules,
}

pub(crate) async fn run(client: Client, home: String, options: Options) -> anyhow::Result<bool> {
    let cluster = Cluster { client, home };
    let manager = cluster
        .within::<Deployment>(&cluster.home)
        .get_opt(labels::MANAGER_NAME)
        .await
        .context("cannot look for the manager")?;
    let planned = || {
        Settings::try_parse_from(["run", "--image=", &format!("--host-zone={}", options.host_zone)])
            .map(|settings| Settings { rules: options.rules.clone(), ..settings })
    };
    let mut findings = checked("the CRD", installation::crd(&cluster, manager.is_some()).await);
    findings.push(installation::manager(&cluster, manager.as_ref()));

    let pod = manager.as_ref().and_then(|manager| manager.spec.as_ref()?.template.spec.as_ref());
    let settings = match pod.and_then(|pod| pod.containers.first()?.args.as_ref()).map(Settings::try_parse_from) {
        Some(Ok(settings)) => settings,
        Some(Err(error)) => {
            let message = format!(
                "cannot read the manager's flags, so the checks below assume defaults: {}",
                error.to_string().lines().next().unwrap_or_default()
            );
            findings.push(Finding::warning(
                "NotChecked",
                message,
                "correct the flag, or use the dns-manager version that the cluster runs",
            ));
            planned()?
        }
        None => planned()?,
    };
    let account = pod.map(|pod| pod.service_account_name.as_deref().unwrap_or("default"));
    findings.extend(checked("rights", installation::rights(&cluster, &settings, account).await));
    findings.extend(checked("the host's DNS", host::dns(&cluster, &settings).await));
    findings.extend(checked("the host's cluster domain", host::zone(&cluster, &settings.nameserver.host_zone).await));
    findings.extend(checked("the pod network", host::pod_network(&cluster, &settings).await));
    match tenants::Tenants::read(&cluster, &settings).await {
        Ok(tenants) => {
            findings.extend(checked(
                "the webhook",
                installation::webhook(&cluster, &settings, tenants.a_ready_namespace()).await,
            ));
            findings.extend(checked("the workspaces", tenants.workspaces(&cluster).await));
            findings.extend(checked("pods and NetworkPolicies", tenants.pods(&cluster, &settings).await));
        }
        Err(error) => findings.extend(checked("the workspaces", Err(error))),
    }
    options.output.print(String::new(), json!({}), &findings)
}
