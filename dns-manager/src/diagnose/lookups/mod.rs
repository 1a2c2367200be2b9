//! `dns-manager lookups`: the names that a workspace asks for most, and those that fail most.

mod allow_list;
mod fold;

use std::{cmp::Reverse, fmt::Write, time::Duration};

use anyhow::Context;
use dns_gate::{WorkspaceDNS, WorkspaceId};
use kube::Client;
use serde_json::json;

use self::fold::Row;
use super::{Cluster, finding::Finding, nameserver::Nameserver, output::Output};
use crate::model::problem::Reason;

#[derive(clap::Args)]
#[group(id = "lookups")]
pub(crate) struct Options {
    /// The workspace's name or ID
    workspace: String,
    /// How many names to show in each list
    #[arg(long, env = "TOP", default_value_t = 10, value_name = "COUNT")]
    top: usize,
    /// Print the list of outside names that would have let these lookups through, as settings
    #[arg(long, env = "DNS_MANAGER_ALLOW_LIST")]
    allow_list: bool,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(client: Client, sync_target: String, options: Options) -> anyhow::Result<bool> {
    let cluster = Cluster { client, sync_target };
    let id = WorkspaceId::from_name_or_id(&options.workspace);
    let Some(nameserver) = Nameserver::find(&cluster, id.as_str()).await.context("cannot find the nameserver")? else {
        let fault = format!("workspace {id} has no nameserver in namespace {}", cluster.sync_target);
        let finding = Finding::error(Reason::NoNameserver, fault, "check its name and -n with `kubectl get wsdns`");
        return options.output.print(String::new(), json!({}), &[finding]);
    };
    let mut counted = Vec::new();
    let mut findings = Vec::new();
    for (pod, lookups) in nameserver.lookups().await {
        match lookups {
            Ok(lookups) => counted.push(lookups),
            Err(error) => findings.push(Finding::not_checked(&format!("pod {pod}"), &error)),
        }
    }
    if counted.is_empty() {
        let fault = format!("no running nameserver of workspace {id} could be asked");
        findings.push(Finding::error(Reason::NotAsked, fault, "mend any fault above, or run `dns-manager doctor`"));
        return options.output.print(String::new(), json!({}), &findings);
    }
    let resource = cluster.within::<WorkspaceDNS>(&cluster.sync_target).get(id.as_str()).await;
    let status = resource.ok().and_then(|resource| resource.status).unwrap_or_default();
    let pods = counted.len();
    let unlisted = counted.iter().flat_map(|lookups| lookups.unlisted.clone()).collect();
    let rows = fold::rows(counted, &nameserver.view.zone.to_string(), &status.node_searches);
    if options.allow_list {
        let allow = allow_list::of(&rows, &unlisted, &nameserver.view, &nameserver.settings);
        return options.output.print(allow_list::yaml(&allow), json!({"outside": {"allow": allow}}), &findings);
    }
    let [asked, failing] = [|row: &Row| row.queries, |row: &Row| row.failed].map(|count| {
        let mut rows = Vec::from_iter(rows.iter().filter(|row| count(row) > 0));
        rows.sort_by_key(|row| Reverse(count(row)));
        rows.truncate(options.top);
        rows
    });
    let text = format!(
        "Queries of workspace {id}, since the start of its {pods} nameserver pod{}\n\n{}\n{}",
        if pods == 1 { "" } else { "s" },
        table("MOST ASKED", &asked)?,
        table("MOST FAILING", &failing)?,
    );
    let report = json!({"workspace": id.as_str(), "pods": pods, "mostAsked": asked, "mostFailing": failing});
    options.output.print(text, report, &findings)
}

fn table(title: &str, rows: &[&Row]) -> Result<String, std::fmt::Error> {
    let width = rows.iter().map(|row| row.name.len()).chain([title.len()]).max().unwrap_or(0).min(80);
    let mut text = format!("{title:<width$}  {:>9}  {:>9}  FAILURE\n", "QUERIES", "FAILED");
    for Row { name, queries, failed, failure, failed_seconds_ago } in rows {
        let ago = failed_seconds_ago.map(|seconds| humantime::format_duration(Duration::from_secs(seconds)));
        let failure = failure.zip(ago).map(|(failure, ago)| format!("{failure}, last {ago} ago")).unwrap_or_default();
        writeln!(text, "{}", format!("{name:<width$}  {queries:>9}  {failed:>9}  {failure}").trim_end())?;
    }
    Ok(if rows.is_empty() { text + "(none)\n" } else { text })
}
