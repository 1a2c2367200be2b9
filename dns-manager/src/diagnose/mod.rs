//! The operator's commands, which name the cause of a fault. They need only a kubeconfig, and change nothing.

pub(crate) mod doctor;
mod egress;
pub(crate) mod explain;
mod host;
mod installation;
mod nameserver;
mod tenants;

use std::fmt::Write;

use clap::builder::styling::{AnsiColor, Style};
use kube::{Api, Client, Resource, core::NamespaceResourceScope};
use serde::Serialize;

/// The cluster under examination.
struct Cluster {
    client: Client,
    /// The sync-target namespace.
    home: String,
}

impl Cluster {
    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
struct Finding {
    severity: Severity,
    /// One CamelCase word, for scripts.
    cause: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

impl Finding {
    fn ok(cause: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, cause: cause.into(), message: message.into(), remedy: None }
    }

    fn error(cause: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Error, remedy: Some(remedy.into()), ..Self::ok(cause, message) }
    }

    fn warning(cause: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(cause, message, remedy) }
    }
}

/// A check's findings. One that could not run says so, and does not stop the others.
fn checked(what: &str, result: anyhow::Result<Vec<Finding>>) -> Vec<Finding> {
    result.unwrap_or_else(|error| {
        let message = format!("could not check {what}: {}", daemon::process::one_line(error.as_ref()));
        vec![Finding::warning("NotChecked", message, "run this again with a kubeconfig that has the right")]
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
struct Output {
    /// The output format
    #[arg(long, short, env = "OUTPUT", default_value = "text", value_name = "FORMAT", ignore_case = true)]
    output: Format,
}

impl Output {
    /// Prints `preamble` and the findings, or `report` with the findings added. Returns whether none is an error.
    fn print(&self, preamble: String, mut report: serde_json::Value, findings: &[Finding]) -> anyhow::Result<bool> {
        let healthy = findings.iter().all(|finding| finding.severity != Severity::Error);
        if self.output == Format::Json {
            (report["ok"], report["findings"]) = (healthy.into(), serde_json::to_value(findings)?);
            return crate::cli::print(format!("{report:#}\n")).map(|()| healthy);
        }
        let mut text = preamble;
        for finding in findings {
            let (word, colour) = match finding.severity {
                Severity::Ok => ("ok", AnsiColor::Green),
                Severity::Warning => ("warning", AnsiColor::Yellow),
                Severity::Error => ("error", AnsiColor::Red),
            };
            let style = if daemon::log::colour(&std::io::stdout()) { colour.on_default() } else { Style::new() };
            // Tenants wrote parts of these, and a terminal would obey their control characters.
            let plain = |text: &str| text.replace(char::is_control, " ");
            writeln!(text, "{style}{word:<8}{style:#}{}: {}", finding.cause, plain(&finding.message))?;
            finding.remedy.iter().try_for_each(|remedy| writeln!(text, "        remedy: {}", plain(remedy)))?;
        }
        crate::cli::print(text).map(|()| healthy)
    }
}

/// The first few names, and how many more there are.
fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    match names.split_at_checked(5) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => names.join(", "),
    }
}
