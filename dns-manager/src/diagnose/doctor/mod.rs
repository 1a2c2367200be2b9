//! `dns-manager doctor`: runs every check, before or after installing.

mod egress;
mod joining;
mod kube_proxy;
mod mesh;
mod names;
mod pods;
mod policies;
mod rights;
mod scope;
mod search_path;
mod survey;
mod tenants;
mod vcluster;
mod webhook;
mod webhook_service;
mod workspaces;

use anyhow::Context;
use clap::Parser;
use kube::{Config, core::Selector};
use serde_json::json;

use self::{
    scope::{Candidates, Scope},
    tenants::Tenants,
};
use super::{
    Cluster,
    finding::{Finding, Severity, checked, checked_all, some_of},
    host,
    manager::{self, Manager},
    output::Output,
    selection,
};
use crate::model::{
    flags::{Feature, Flags, Share, parse_share},
    membership::Rules,
    names::MANAGER,
    problem::Reason,
    selector,
};

#[derive(clap::Args)]
#[group(id = "doctor")]
pub(crate) struct Options {
    /// Say what joining would do to the namespaces that this label selector picks [default before installing: all but
    /// the host's own, with warnings only]
    #[arg(long, short = 'l', env = "DNS_MANAGER_SELECTOR", value_name = "LABELS", value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Before installing: a share that you plan to give every workspace, beside kubernetes.default
    #[arg(long = "share", env = "SHARE", value_name = "NAME=HOST_NAME", value_delimiter = ',')]
    #[arg(value_parser = parse_share)]
    shares: Vec<Share>,
    /// Before installing: whether you plan to let the manager keep companions for the tenants' NetworkPolicies
    #[arg(long, env = "COMPANION_POLICIES", value_name = "BOOL", default_value_t = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    companion_policies: bool,
    /// Before installing: the host's cluster domain that you plan to give
    #[arg(long, env = "HOST_ZONE", default_value = "cluster.local", value_name = "ZONE")]
    host_zone: dns_mapping::Zone,
    /// Before installing: the gate's delay that you plan to give
    #[arg(long, env = "GATE_DELAY", default_value = "1500ms", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    gate_delay: std::time::Duration,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Before installing (afterwards, the manager's own settings count)")]
    rules: Rules,
}

impl Options {
    /// The settings that a manager installed with these flags would have.
    fn planned(&self) -> Result<Flags, clap::Error> {
        let mut flags = Flags::try_parse_from(["run", &format!("--host-zone={}", self.host_zone)])?;
        flags.network.companion_policies = self.companion_policies;
        let shares = [flags.shares.clone(), self.shares.clone()].concat();
        Ok(Flags { rules: self.rules.clone(), gate_delay: self.gate_delay, shares, ..flags })
    }

    fn candidates(&self, is_installed: bool) -> Candidates<'_> {
        match &self.selector {
            Some(selector) => Candidates::Picked(selector),
            None if is_installed => Candidates::None,
            None => Candidates::Likely,
        }
    }
}

pub(crate) async fn run(config: Config, sync_target: String, options: Options) -> anyhow::Result<bool> {
    let server = config.cluster_url.host().unwrap_or_default().to_owned();
    let cluster = Cluster { client: daemon::client::connect(config)?, sync_target };
    let manager = Manager::find(&cluster).await.with_context(|| format!("cannot look for the manager at {server}"))?;
    let crd = checked("the CRD", host::crd(&cluster).await);
    let comes_with_the_chart = manager.is_none() && crd.severity == Severity::Error;
    let mut findings = vec![
        Finding::ok("Cluster", format!("the API server at {server}, sync-target namespace {}", cluster.sync_target)),
        crd.only_warning_if(comes_with_the_chart),
    ];
    if let Some(manager) = &manager {
        findings.extend(manager.health.iter().cloned());
        findings.extend(checked_all("the syncers", manager::syncers(&cluster).await));
    } else {
        findings.push(not_installed(&cluster).await);
    }
    match manager.as_ref().map_or(Ok(options.planned()?), Manager::flags) {
        Ok(flags) => {
            let candidates = options.candidates(manager.is_some());
            findings.extend(check_under(&flags, &cluster, manager.as_ref(), candidates).await);
        }
        // On guessed settings, the other checks would give remedies that do harm.
        Err(unreadable) => {
            findings.push(*unreadable);
            match cluster.workspaces().await {
                Ok(resources) => findings.extend(workspaces::check(&cluster, &resources).await),
                Err(error) => findings.push(Finding::not_checked("the workspaces", &error.into())),
            }
        }
    }
    if manager.is_none() {
        // `WebhookMissing` was left by a manager that has gone, and its remedy needs a running one.
        findings.retain(|finding| !finding.is(Reason::WebhookMissing));
    }
    options.output.print(String::new(), json!({}), &findings)
}

async fn not_installed(cluster: &Cluster) -> Finding {
    let remedy = match manager::sync_targets(cluster).await.unwrap_or_default().as_slice() {
        [] => "install the chart, or check --context".to_owned(),
        sync_targets => format!("install the chart, or give -n a namespace that has one: {}", some_of(sync_targets)),
    };
    Finding::warning(
        Reason::NotInstalled,
        format!("namespace {} has no Deployment {MANAGER}, so new pods get the host's DNS", cluster.sync_target),
        remedy,
    )
}

/// The checks that depend on the manager's settings.
async fn check_under(
    flags: &Flags,
    cluster: &Cluster,
    manager: Option<&Manager>,
    candidates: Candidates<'_>,
) -> Vec<Finding> {
    let mut findings = vec![checked("rights", rights::check(cluster, flags, manager.map(Manager::account)).await)];
    findings.extend(checked_all("the host's DNS", host::dns(cluster, flags).await));
    findings.push(checked("the host's cluster domain", host::zone(cluster, &flags.nameserver.host_zone).await));
    findings.push(checked("the pod network", host::pod_network(cluster, flags).await));
    findings.extend(checked_all("kube-proxy", kube_proxy::check(cluster, flags.gate_delay).await));
    if flags.network.api_server_by_port && flags.enables(Feature::Isolation) {
        let fault = "isolated pods may reach the API server's port, often 443, on every pod that no policy protects";
        let remedy = "protect those pods, or set defaults.shares' kubernetes.default to null";
        findings.push(Finding::warning(Reason::IsolationOpensPort, fault, remedy));
    }
    match Tenants::read(cluster, flags).await {
        Ok(tenants) => {
            let webhook = webhook::check(cluster, flags, &tenants).await;
            findings.extend(checked_all("the webhook", webhook));
            findings.extend(tenants.check(flags, &cluster.sync_target));
            findings.extend(workspaces::check(cluster, tenants.resources.values()).await);
            findings.extend(checked_all("other namespaces", workspaces::misplaced(cluster).await));
            let passed_over = selection::check(cluster, &flags.rules, &tenants.namespaces, None).await;
            findings.extend(checked_all("the selector", passed_over));
            findings.extend(check_namespaces(flags, cluster, &tenants, candidates).await);
        }
        Err(error) => findings.push(Finding::not_checked("the workspaces", &error)),
    }
    findings
}

/// The checks of what is in the members and in the candidates.
async fn check_namespaces(
    flags: &Flags,
    cluster: &Cluster,
    tenants: &Tenants,
    candidates: Candidates<'_>,
) -> Vec<Finding> {
    let scope = Scope::new(tenants, flags, &cluster.sync_target, candidates);
    let survey = survey::check(cluster, flags, tenants, &scope).await;
    let pods = pods::check(cluster, flags, tenants, &survey).await;
    let mut findings = checked_all("pods and NetworkPolicies", pods);
    findings.extend(joining::extent(&scope, candidates));
    // Nobody has said that these namespaces will join, so what would break in them is no fault of the cluster's.
    let is_guess = matches!(candidates, Candidates::Likely);
    findings.extend(survey.findings.into_iter().map(|finding| finding.only_warning_if(is_guess)));
    findings
}
