//! Findings as text for people, or as JSON for scripts.

use std::fmt::Write;

use clap::builder::styling::{AnsiColor, Style};
use serde_json::Value;

use super::finding::{Finding, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub(super) struct Output {
    /// The output format
    #[arg(long, short, env = "OUTPUT", default_value = "text", value_name = "FORMAT", ignore_case = true)]
    output: Format,
}

impl Output {
    /// Prints `preamble` and the findings, or `report` with the findings added. Returns whether none is an error.
    pub(super) fn print(&self, preamble: String, mut report: Value, findings: &[Finding]) -> anyhow::Result<bool> {
        let healthy = findings.iter().all(|finding| finding.severity != Severity::Error);
        if self.output == Format::Json {
            report["ok"] = healthy.into();
            report["findings"] = serde_json::to_value(findings)?;
            return daemon::process::print(format!("{report:#}\n")).map(|()| healthy);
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
        daemon::process::print(text).map(|()| healthy)
    }
}
