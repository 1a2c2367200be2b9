//! A process under measurement, and the load on it.

use std::process::{Command, Stdio};

use workspace_dns_tests::{Running, sh};

pub(crate) struct Process(Running);

impl Process {
    /// Runs a command line that is split at spaces.
    pub(crate) fn start(line: &str) -> Self {
        let mut words = line.split_whitespace();
        let child = Command::new(words.next().unwrap()).args(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(Running(child.unwrap()))
    }

    fn proc_path(&self, entry: &str) -> String {
        let Running(child) = &self.0;
        format!("/proc/{}/{entry}", child.id())
    }

    /// The CPU time of all its threads.
    pub(crate) fn cpu_microseconds(&self) -> f64 {
        let threads = std::fs::read_dir(self.proc_path("task")).unwrap();
        let nanoseconds = |stat: String| stat.split(' ').next()?.parse::<f64>().ok();
        threads
            .filter_map(|thread| nanoseconds(std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?))
            .sum::<f64>()
            / 1e3
    }

    /// A field of /proc/PID/status, such as VmHWM.
    pub(crate) fn mebibytes(&self, field: &str) -> f64 {
        number_after(&std::fs::read_to_string(self.proc_path("status")).unwrap(), &format!("{field}:")) / 1024.0
    }
}

/// A field of /proc/PID/status, in MiB, for each process whose command line starts with this pattern.
pub(crate) fn of_running(pattern: &str, field: &str) -> Vec<f64> {
    let pids = sh(&format!("pgrep -f ^{pattern}")).ok();
    let statuses = pids.lines().filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/status")).ok());
    statuses.map(|status| number_after(&status, &format!("{field}:")) / 1024.0).collect()
}

pub(crate) fn number_after(text: &str, title: &str) -> f64 {
    text.split_once(title)
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok())
        .unwrap_or_else(|| panic!("no {title} in {text}"))
}

pub(crate) struct Load {
    pub(crate) answered: f64,
    pub(crate) lost: f64,
    pub(crate) report: String,
}

/// Runs dnsperf on core 1 with these questions and flags.
pub(crate) fn dnsperf(questions: &str, flags: &str) -> Load {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, questions).unwrap();
    let report = sh(&format!("taskset -c 1 dnsperf -d {} {flags}", file.path().display())).ok();
    Load { answered: number_after(&report, "Queries completed:"), lost: number_after(&report, "Queries lost:"), report }
}
