//! dns-manager or spec-syncer as a process, which needs no node, and starts and stops far sooner than a pod.

use std::{net::TcpListener, process::Command};

use tempfile::NamedTempFile;

use crate::{Ran, Running, metric, program_path, sh};

/// Dropping it kills it.
pub struct Process {
    running: Running,
    log: NamedTempFile,
    address: String,
    /// What the names of its metrics start with.
    prefix: &'static str,
    /// A file that must last for as long as it runs.
    kubeconfig: Option<NamedTempFile>,
}

impl Process {
    /// Starts spec-syncer, with the administrator's rights on the host.
    pub fn syncer(args: &[&str]) -> Self {
        Self::start(Command::new(program_path("spec-syncer")).args(args), "spec_syncer")
    }

    /// Starts dns-manager, with the rights that the kubeconfig gives it.
    pub fn manager(args: &[String], kubeconfig: NamedTempFile) -> Self {
        let mut command = Command::new(program_path("dns-manager"));
        command.args(args).args(["--webhook-listen=127.0.0.1:0", "--callers-listen=127.0.0.1:0"]);
        command.env("KUBECONFIG", kubeconfig.path());
        let mut process = Self::start(&mut command, "workspacedns_manager");
        process.kubeconfig = Some(kubeconfig);
        process
    }

    fn start(command: &mut Command, prefix: &'static str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let log = NamedTempFile::new().unwrap();
        let output = log.reopen().unwrap();
        command.args(["--http-listen", &address]).stdout(output.try_clone().unwrap()).stderr(output);
        Self { running: Running(command.spawn().unwrap()), log, address, prefix, kubeconfig: None }
    }

    /// All that it has written.
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// What a readiness probe would say.
    pub fn is_ready(&self) -> bool {
        self.get("readyz").code == 0
    }

    /// One series' value, or 0. The program's prefix is left out of `series`.
    pub fn metric(&self, series: &str) -> f64 {
        metric(&self.get("metrics").out, &format!("{}_{series}", self.prefix))
    }

    /// The most memory that it has had, in MiB.
    pub fn peak(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.running.0.id())).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<f64>().unwrap() / 1024.0
    }

    fn get(&self, path: &str) -> Ran {
        sh(&format!("timeout 20 busybox wget -qO- http://{}/{path}", self.address))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
