//! Findings as text for people, or as JSON for scripts.

use std::fmt::Write;

use clap::builder::styling::{AnsiColor, Style};
use serde_json::Value;

use super::finding::{Finding, Severity, some_of};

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
        let has_colour = daemon::log::colour(&std::io::stdout());
        let mut text = preamble;
        for finding in findings {
            text.push_str(&as_text(finding, has_colour)?);
        }
        daemon::process::print(text).map(|()| healthy)
    }
}

fn as_text(finding: &Finding, has_colour: bool) -> anyhow::Result<String> {
    let (word, colour) = match finding.severity {
        Severity::Ok => ("ok", AnsiColor::Green),
        Severity::Warning => ("warning", AnsiColor::Yellow),
        Severity::Error => ("error", AnsiColor::Red),
    };
    let style = if has_colour { colour.on_default() } else { Style::new() };
    // Tenants wrote parts of these, and a terminal would obey their control characters.
    let plain = |text: &str| text.replace(char::is_control, " ");
    let mut text = format!("{style}{word:<8}{style:#}{}: {}", finding.cause, plain(&finding.message));
    if !finding.objects.is_empty() {
        write!(text, ": {}", plain(&some_of(&finding.objects)))?;
    }
    text.push('\n');
    if let Some(remedy) = &finding.remedy {
        writeln!(text, "        remedy: {}", plain(remedy))?;
    }
    if let Some(add) = &finding.add {
        for line in serde_saphyr::to_string(add)?.lines() {
            writeln!(text, "          {}", plain(line))?;
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::problem::Reason;

    #[test]
    fn text_names_the_first_few_objects_and_json_has_them_all() {
        let pods = Vec::from_iter((0..11).map(|number| format!("shop/p{number}")));
        let finding = Finding::error(Reason::PodWithoutNameserver, "these pods", "recreate them").about(&pods);
        assert!(
            as_text(&finding, false).unwrap().contains("these pods: shop/p0, shop/p1, shop/p2, shop/p3, shop/p4 and 6")
        );
        assert_eq!(json!(finding)["objects"], json!(pods));
        assert!(!json!(finding).to_string().contains("more"));
    }

    #[test]
    fn what_is_to_be_added_reads_back_as_yaml_and_a_tenants_text_stays_text() {
        let add = json!({"egress": [{"ports": [{"port": "5353"}], "names": ["*", "a\u{1b}[2J\nerror   b"]}]});
        let finding = Finding::error(Reason::PolicyBlocksDNS, "f", "r").about(["x\u{1b}\ny"]).adding(add.clone());
        let text = as_text(&finding, false).unwrap();
        assert!(!text.contains('\u{1b}') && text.lines().skip(1).all(|line| line.starts_with(' ')), "{text}");
        let yaml = Vec::from_iter(text.lines().skip(2)).join("\n");
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), add);
    }
}
