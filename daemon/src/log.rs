//! Logging flags and set-up.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people.
    Text,
    /// One object per line.
    Json,
}

/// The logging flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "log")]
pub struct Options {
    /// The least severe level to log: error, warn, info, debug or trace
    #[arg(long, env = "LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
    /// How log lines are written
    #[arg(long, env = "LOG_FORMAT", default_value = "text", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Format,
}

/// Whether to write colours: only to a terminal, and not with NO_COLOR set.
pub fn colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

impl Options {
    /// Sends logs to standard error. Call it once.
    pub fn init(&self) {
        // These libraries log once per bad packet or failed request. We report the same failures, at a bounded rate.
        let libraries = if self.log_level >= LevelFilter::DEBUG { self.log_level } else { LevelFilter::OFF };
        let filter = Targets::new().with_default(self.log_level).with_targets([
            ("hickory", libraries),
            ("kube_client", libraries),
            ("kube_runtime", libraries),
        ]);
        let lines = fmt::layer().with_writer(stderr).with_target(false);
        let registry = tracing_subscriber::registry().with(filter);
        match self.log_format {
            Format::Text => registry.with(lines.with_ansi(colour(&stderr()))).init(),
            Format::Json => registry.with(lines.json().flatten_event(true)).init(),
        }
    }
}
