//! `dns-manager doctor`: runs every check, before or after installing.

mod egress;
mod pods;
mod rights;
mod tenants;
mod webhook;

use anyhow::Context;
use clap::Parser;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodSpec};
use kube::Client;
use serde_json::json;

use self::tenants::Tenants;
use super::{
    Cluster,
    finding::{Finding, Severity, checked, checked_all},
    host,
    output::Output,
};
use crate::{labels::MANAGER_NAME, membership::Rules, settings::Settings};

#[derive(clap::Args)]
#[group(id = "doctor")]
pub(crate) struct Options {
    /// Before installing: the host's cluster domain that you plan to give
    #[arg(long, env = "HOST_ZONE", default_value = "cluster.local", value_name = "ZONE")]
    host_zone: dns_mapping::Zone,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Before installing (afterwards, the manager's own settings count)")]
    rules: Rules,
}

impl Options {
    /// The settings that a manager installed with these flags would have.
    fn planned(&self) -> Result<Settings, clap::Error> {
        let settings = Settings::try_parse_from(["run", "--image=", &format!("--host-zone={}", self.host_zone)])?;
        Ok(Settings { rules: self.rules.clone(), ..settings })
    }
}

pub(crate) async fn run(client: Client, home: String, options: Options) -> anyhow::Result<bool> {
    let cluster = Cluster { client, home };
    let manager = cluster.within::<Deployment>(&cluster.home).get_opt(MANAGER_NAME).await;
    let manager = manager.context("cannot look for the manager")?;
    let crd = checked("the CRD", host::crd(&cluster).await);
    let comes_with_the_chart = manager.is_none() && crd.severity == Severity::Error;
    let mut findings = vec![crd.only_warning_if(comes_with_the_chart), availability(&cluster.home, manager.as_ref())];

    let pod = manager.and_then(|manager| manager.spec?.template.spec);
    let settings = match pod.as_ref().and_then(settings_of) {
        Some(Ok(settings)) => settings,
        Some(Err(unreadable)) => {
            findings.push(unreadable);
            options.planned()?
        }
        None => options.planned()?,
    };
    let account = pod.as_ref().map(|pod| pod.service_account_name.as_deref().unwrap_or("default"));
    findings.push(checked("rights", rights::check(&cluster, &settings, account).await));
    findings.extend(checked_all("the host's DNS", host::dns(&cluster, &settings).await));
    findings.push(checked("the host's cluster domain", host::zone(&cluster, &settings.nameserver.host_zone).await));
    findings.push(checked("the pod network", host::pod_network(&cluster, &settings).await));
    match Tenants::read(&cluster, &settings).await {
        Ok(tenants) => {
            let webhook = webhook::check(&cluster, &settings, tenants.a_ready_namespace()).await;
            findings.extend(checked_all("the webhook", webhook));
            findings.extend(tenants.check(&cluster).await);
            findings.extend(checked_all("pods and NetworkPolicies", pods::check(&cluster, &settings, &tenants).await));
        }
        Err(error) => findings.push(Finding::not_checked("the workspaces", &error)),
    }
    options.output.print(String::new(), json!({}), &findings)
}

fn availability(home: &str, manager: Option<&Deployment>) -> Finding {
    let Some(manager) = manager else {
        let message = format!("namespace {home} has no Deployment {MANAGER_NAME}");
        return Finding::warning("NotInstalled", message, "install the chart, or give -n");
    };
    match manager.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0) {
        0 => {
            let remedy = format!("read `kubectl -n {home} logs deployment/{MANAGER_NAME}`");
            Finding::error("ManagerDown", "no replica of the manager is ready", remedy)
        }
        ready => Finding::ok("Manager", format!("ready replicas: {ready}")),
    }
}

/// The manager's own settings, from its pod's arguments.
fn settings_of(pod: &PodSpec) -> Option<Result<Settings, Finding>> {
    let settings = Settings::try_parse_from(pod.containers.first()?.args.as_ref()?);
    Some(settings.map_err(|error| {
        let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
        Finding::warning(
            "NotChecked",
            format!("cannot read the manager's flags, so the checks below assume defaults: {cause}"),
            "correct the flag, or use the dns-manager version that the cluster runs",
        )
    }))
}
