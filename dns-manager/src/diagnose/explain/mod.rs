//! `dns-manager explain`: follows one lookup along the search path, with the nameserver's own decision code.

mod preview;
mod search;
mod settings;
mod step;
#[cfg(test)]
mod tests;
mod trace;
mod verdict;

use std::{fmt::Write, net::IpAddr};

use anyhow::Context;
use dns_gate::{PodDns, WorkspaceDNS, WorkspaceId};
use dns_mapping::{View, WorkspaceName};
use hickory_proto::rr::{Name, RecordType};
use k8s_openapi::api::{core::v1::Service, discovery::v1::Endpoint};
use kube::{Client, ResourceExt};
use serde_json::json;

use self::{
    preview::Base,
    step::Step,
    trace::{HostService, Tracer},
};
use super::{
    Cluster, conditions,
    finding::{Finding, Severity, checked, checked_all, some_of},
    host,
    manager::Manager,
    nameserver::Nameserver,
    output::Output,
    selection,
};
use crate::model::{flags::Flags, layers::Layers, membership::Source, problem::Reason, rows::SliceRow};

/// How many ExternalNames in a row are followed. They may also lead in a circle.
const MOST_ALIASES: usize = 8;

#[derive(clap::Args)]
#[group(id = "explain")]
pub(crate) struct Options {
    /// The workspace's name or ID
    workspace: String,
    /// The name as a pod would ask it, or an IP address
    name: String,
    /// The record type [default: A, or PTR for an address]
    #[arg(value_name = "TYPE", value_parser = |text: &str| text.to_ascii_uppercase().parse::<RecordType>())]
    kind: Option<RecordType>,
    /// The asking pod's namespace, in the workspace's terms or the host's [default: the workspace's first, or in
    /// a vcluster `default`]
    #[arg(long, env = "FROM", value_name = "NAMESPACE")]
    from: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(client: Client, sync_target: String, options: Options) -> anyhow::Result<bool> {
    let cluster = Cluster { client, sync_target };
    let id = WorkspaceId::from_name_or_id(&options.workspace);
    let resource = cluster.within::<WorkspaceDNS>(&cluster.sync_target).get_opt(id.as_str()).await;
    let Some(resource) = resource.context("cannot read the WorkspaceDNS")? else {
        let mut findings = passed_over(&cluster, &id).await;
        findings.push(why_absent(&cluster, &id).await);
        return options.output.print(String::new(), json!({}), &findings);
    };
    let mut findings = conditions::findings(&resource);
    let Some(nameserver) = Nameserver::find(&cluster, id.as_str()).await? else {
        let remedy = "give it a namespace, and mend any fault above";
        findings.push(Finding::error(Reason::NoNameserver, format!("workspace {id} has no nameserver"), remedy));
        return options.output.print(String::new(), json!({}), &findings);
    };
    findings.extend(nameserver.examine().await);
    findings.extend(checked_all("the pods that wait", preview::waiting_pods(&cluster, &resource).await));

    // The mapping says this, so it is known without the right to read the manager's settings.
    let source = if nameserver.view.hidden_namespaces.is_empty() { Source::Labels } else { Source::Vcluster };
    let from = match source {
        Source::Vcluster => options.from.as_deref().unwrap_or("default"),
        _ => asking_namespace(&resource, options.from.as_deref()),
    };
    findings.extend(options.from.as_ref().and_then(|_| unknown_namespace(&nameserver.view, from)));
    let mut dns = PodDns::of_status(&resource.status.clone().unwrap_or_default(), from);
    dns.zone = nameserver.view.zone.to_string();
    let searches = dns.search_path();
    let (names, kind) = match options.name.parse::<IpAddr>() {
        Ok(address) => (vec![WorkspaceName::new(&Name::from(address))], options.kind.unwrap_or(RecordType::PTR)),
        Err(_) => (search::path(&options.name, &searches)?, options.kind.unwrap_or(RecordType::A)),
    };
    let profiles = installed_flags(&cluster).await.map(|flags| flags.profiles).unwrap_or_default();
    let profile = profiles.named(nameserver.profile.as_deref());
    let layers = Layers { resource: &resource.spec, annotation: nameserver.annotation.as_ref(), profile };
    let base = Base::of(&cluster, &resource, &profiles).await.unwrap_or_default();
    let tracer = Tracer {
        resource: &resource,
        view: &nameserver.view,
        settings: &nameserver.settings,
        layers,
        base: &base,
        dark: &nameserver.dark,
        source,
    };
    let mut steps: Vec<Step> = Vec::new();
    for name in &names {
        let mut step = tracer.trace(name, host_service(&cluster, tracer.service_behind(name)).await?);
        if let Some(fault) = fault_behind_alias(&cluster, &tracer, &step).await? {
            step.fault = Some(fault);
        }
        match nameserver.ask(name, kind).await {
            Ok(reply) => reply.iter().for_each(|reply| step.record(reply)),
            Err(error) if steps.is_empty() => findings.push(Finding::not_checked("the nameserver's answer", &error)),
            Err(_) => {}
        }
        steps.push(step);
        if steps.last().is_some_and(Step::ends_search) {
            break;
        }
    }
    let short_search = in_one_round(&nameserver, &dns, &options.name, kind).await;
    let verdict = verdict::of(&steps, kind);
    if verdict.as_ref().is_some_and(|verdict| verdict.is(Reason::HostDisagrees)) {
        let zone = host::zone(&cluster, &nameserver.view.host_zone.to_string()).await;
        findings.extend(Some(checked("the host's cluster domain", zone)).filter(|zone| zone.severity != Severity::Ok));
    }
    if verdict.as_ref().is_some_and(|verdict| verdict.is(Reason::UnmappedNamespace)) {
        findings.extend(passed_over(&cluster, &id).await);
    }
    let denial = verdict.as_ref().and_then(|verdict| verdict::denial_beside(verdict, &steps));
    findings.extend(verdict.into_iter().chain(denial));

    let settings = settings::list(&nameserver.settings, layers, &base);
    let mut text = format!(
        "{} {kind}, from namespace {from} of workspace {id}\nsearch {}\n\nsettings\n",
        options.name,
        Vec::from_iter(dns.short_domain(&Default::default(), None).into_iter().chain(searches.clone())).join(" ")
    );
    settings.iter().try_for_each(|setting| writeln!(text, "  {setting}"))?;
    text.push('\n');
    short_search.iter().chain(&steps).try_for_each(|step| writeln!(text, "{step}"))?;
    let report = json!({
        "workspace": id.as_str(),
        "namespace": from,
        "type": kind.to_string(),
        "search": searches,
        "settings": settings,
        "shortSearch": short_search,
        "steps": steps,
    });
    options.output.print(text, report, &findings)
}

/// The one question with which a new pod has the nameserver take all the steps, under `search: Short`.
async fn in_one_round(nameserver: &Nameserver, dns: &PodDns, typed: &str, kind: RecordType) -> Option<Step> {
    let is_searched = kind.is_ip_addr() && !typed.ends_with('.') && typed.parse::<IpAddr>().is_err();
    if !is_searched {
        return None;
    }
    let domain = dns.short_domain(&Default::default(), None)?;
    let route = format!("searched by the nameserver in one round, for a pod whose search path starts with {domain}");
    let mut step = Step { name: typed.to_owned(), route, ..Step::default() };
    // The steps themselves report a nameserver that cannot be asked.
    if let Ok(Some(reply)) = nameserver.ask(&format!("{typed}.{domain}").parse().ok()?, kind).await {
        step.record(&reply);
    }
    Some(step)
}

/// What is wrong further along, where an ExternalName leads to a name that the workspace sees.
async fn fault_behind_alias(cluster: &Cluster, tracer: &Tracer<'_>, step: &Step) -> kube::Result<Option<Finding>> {
    let is_error = |fault: &Finding| fault.severity == Severity::Error;
    if step.fault.as_ref().is_some_and(is_error) {
        return Ok(None);
    }
    let mut target = step.alias_for.clone();
    for _ in 0..MOST_ALIASES {
        let Some(name) = target else { break };
        let next = tracer.trace(&name, host_service(cluster, tracer.service_behind(&name)).await?);
        if let Some(fault) = next.fault.filter(is_error) {
            return Ok(Some(Finding { message: format!("{} is an alias, and {}", step.name, fault.message), ..fault }));
        }
        target = next.alias_for;
    }
    Ok(None)
}

async fn why_absent(cluster: &Cluster, id: &WorkspaceId) -> Finding {
    if let Ok(missing @ Finding { severity: Severity::Error, .. }) = host::crd(cluster).await {
        return missing;
    }
    let remedy = match cluster.workspaces().await.unwrap_or_default().as_slice() {
        [] => "check -n, and run `dns-manager doctor`".to_owned(),
        known => {
            format!("label a namespace for it, or name one of: {}", some_of(known.iter().map(|one| one.name_any())))
        }
    };
    Finding::error(Reason::NoWorkspace, format!("there is no WorkspaceDNS {}/{id}", cluster.sync_target), remedy)
}

async fn installed_flags(cluster: &Cluster) -> Option<Flags> {
    Manager::find(cluster).await.ok()??.flags().ok()
}

/// A forgotten label is the usual reason for a namespace to be missing. Without the rights to look, we say nothing.
async fn passed_over(cluster: &Cluster, id: &WorkspaceId) -> Vec<Finding> {
    let Some(flags) = installed_flags(cluster).await else { return Vec::new() };
    let Ok(namespaces) = cluster.namespaces().await else { return Vec::new() };
    selection::check(cluster, &flags.rules, &namespaces, Some(id)).await.unwrap_or_default()
}

fn unknown_namespace(view: &View, from: &str) -> Option<Finding> {
    let known = trace::namespaces(view);
    let remedy = format!("give --from one of: {}", some_of(&known));
    let message = format!("the mapping has no namespace {from}, where the search starts");
    (!known.contains(from)).then(|| Finding::warning(Reason::UnknownNamespace, message, remedy))
}

/// In the workspace's terms, whichever way it was given.
fn asking_namespace<'a>(resource: &'a WorkspaceDNS, given: Option<&'a str>) -> &'a str {
    let namespaces = || resource.status.iter().flat_map(|status| &status.namespaces);
    match given {
        Some(name) if namespaces().any(|(_, own)| own == name) => name,
        Some(name) => namespaces().find(|(host, _)| *host == name).map_or(name, |(_, own)| own),
        None => namespaces().map(|(_, own)| own.as_str()).min().unwrap_or("default"),
    }
}

async fn host_service(cluster: &Cluster, place: Option<(String, String)>) -> kube::Result<Option<HostService>> {
    let Some((namespace, name)) = place else { return Ok(None) };
    let found = cluster.within::<Service>(&namespace).get_opt(&name).await?;
    let slices = if found.is_some() { cluster.slices(&namespace, &name).await? } else { Vec::new() };
    let is_unready =
        |endpoint: &&Endpoint| endpoint.conditions.as_ref().is_some_and(|state| state.ready == Some(false));
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let unready = endpoints.filter(is_unready).filter_map(|endpoint| endpoint.hostname.clone()).collect();
    let serving = slices.into_iter().filter_map(SliceRow::new).any(|slice| slice.serving);
    Ok(Some(HostService { namespace, name, found, serving, unready }))
}
