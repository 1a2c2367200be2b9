//! spec-syncer as a process, which starts and stops far sooner than a pod.

use std::{net::TcpListener, process::Command};

use workspace_dns_tests::*;

use super::tenant::Tenant;

/// Dropping it kills it.
pub(super) struct Process {
    running: Running,
    log: tempfile::NamedTempFile,
    address: String,
}

impl Process {
    /// Starts a syncer for the tenant's host namespace, from the workspace that the kubeconfig leads to.
    pub(super) fn start(release: &Release, tenant: &Tenant, kubeconfig: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(program_path("spec-syncer"));
        command.args(["-n", &release.home, "--workspace", tenant.name, "--host-namespace", &tenant.host_namespace]);
        command.args(["--workspace-kubeconfig", kubeconfig, "--http-listen", &address]);
        let output = log.reopen().unwrap();
        command.stdout(output.try_clone().unwrap()).stderr(output);
        Self { running: Running(command.spawn().unwrap()), log, address }
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.get("readyz").code == 0
    }

    pub(super) fn metric(&self, series: &str) -> f64 {
        metric(&self.get("metrics").out, &format!("spec_syncer_{series}"))
    }

    /// The most memory that it has had, in MiB.
    pub(super) fn peak(&self) -> f64 {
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
