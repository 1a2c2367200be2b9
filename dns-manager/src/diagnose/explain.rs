//! `dns-manager explain`: follows one lookup along the search path, with the nameserver's own decision code.

mod step;

use std::fmt::Write;

use anyhow::Context;
use dns_mapping::WorkspaceName;
use hickory_proto::rr::{Name, RecordType};
use kube::Client;
use serde_json::json;

use self::step::Step;
use super::{
    Cluster, Finding, Output, Severity, checked, host,
    nameserver::{self, Nameserver},
};
use crate::{PodDns, WorkspaceDNS, WorkspaceId, labels};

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
    /// The asking pod's namespace, in the workspace's terms or the host's [default: the workspace's first]
    #[arg(long, env = "FROM", value_name = "NAMESPACE")]
    from: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// The names that a stub resolver with `ndots:5` tries, in order.
fn search_path(name: &str, searches: &[String]) -> anyhow::Result<Vec<WorkspaceName>> {
    let absolute = name.parse()?;
    let mut names: Vec<_> = searches
        .iter()
        .filter(|_| !name.ends_with('.'))
        .filter_map(|domain| format!("{name}.{domain}").parse().ok())
        .collect();
    names.insert(if name.matches('.').count() >= 5 { 0 } else { names.len() }, absolute);
    Ok(names)
}

pub(crate) async fn run(client: Client, home: String, options: Options) -> anyhow::Result<bool> {
    let (cluster, id) = (Cluster { client, home }, WorkspaceId::typed(&options.workspace));
    let resource = cluster
        .within::<WorkspaceDNS>(&cluster.home)
        .get_opt(id.as_str())
        .await
        .context("cannot read the WorkspaceDNS")?;
    let Some(resource) = resource else {
        let remedy = format!(
            "label a namespace {}={}, or check -n and `dns-manager doctor`",
            labels::WORKSPACE,
            options.workspace
        );
        let finding = Finding::error("NoWorkspace", format!("there is no WorkspaceDNS {}/{id}", cluster.home), remedy);
        return options.output.print(String::new(), json!({}), &[finding]);
    };
    let mut findings = nameserver::conditions(&resource);
    let Some(nameserver) = Nameserver::find(&cluster, id.as_str()).await? else {
        findings.push(Finding::error(
            "NoNameserver",
            format!("workspace {id} has no nameserver"),
            "give it a namespace, and mend any fault above",
        ));
        return options.output.print(String::new(), json!({}), &findings);
    };
    findings.extend(nameserver.examine().await);

    let namespaces = resource.status.as_ref().map(|status| status.namespaces.clone()).unwrap_or_default();
    let from = match &options.from {
        Some(name) if !namespaces.values().any(|own| own == name) => namespaces.get(name).unwrap_or(name),
        Some(name) => name,
        None => namespaces.values().min().map_or("default", String::as_str),
    };
    let searches = PodDns::new(Vec::new(), nameserver.view.zone.to_string(), from).searches();
    let (names, kind) = match options.name.parse::<std::net::IpAddr>() {
        Ok(address) => (vec![WorkspaceName::new(&Name::from(address))], options.kind.unwrap_or(RecordType::PTR)),
        Err(_) => (search_path(&options.name, &searches)?, options.kind.unwrap_or(RecordType::A)),
    };

    let mut steps = Vec::new();
    for name in &names {
        let mut step = Step::explain(&cluster, &resource, &nameserver, name).await?;
        match nameserver.ask(name, kind).await {
            Ok(reply) => step.record(reply),
            Err(error) if steps.is_empty() => findings.extend(checked("the nameserver's own answer", Err(error))),
            Err(_) => {}
        }
        let last = step.ends_search();
        steps.push(step);
        if last {
            break;
        }
    }
    // Of all the names tried, the one that the asker most likely meant. In a tie, the last.
    let verdict = steps.iter().max_by_key(|step| (step.ends_search(), step.likelihood)).map(|step| step.verdict(kind));
    if verdict.as_ref().is_some_and(|verdict| verdict.cause == step::HOST_DISAGREES) {
        let zone =
            checked("the host's cluster domain", host::zone(&cluster, &nameserver.view.host_zone.to_string()).await);
        findings.extend(zone.into_iter().filter(|finding| finding.severity != Severity::Ok));
    }
    findings.extend(verdict);

    let mut text =
        format!("{} {kind}, from namespace {from} of workspace {id}\nsearch {}\n\n", options.name, searches.join(" "));
    steps.iter().try_for_each(|step| writeln!(text, "{step}"))?;
    options.output.print(text, json!({"workspace": id.as_str(), "namespace": from, "type": kind.to_string(), "search": searches, "steps": steps}), &findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_path_is_a_stub_resolvers() {
        let path = |name| {
            Vec::from_iter(search_path(name, &["x".into(), "y".into()]).unwrap().iter().map(ToString::to_string))
        };
        assert_eq!(path("Web"), ["web.x.", "web.y.", "web."]);
        assert_eq!(path("web.z."), ["web.z."]);
        assert_eq!(path("a.b.c.d.e.f"), ["a.b.c.d.e.f.", "a.b.c.d.e.f.x.", "a.b.c.d.e.f.y."]);
    }
}
