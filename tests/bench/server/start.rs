//! Starts dns-server and its peers on core 0.

use std::{net::SocketAddr, path::PathBuf};

use workspace_dns_tests::*;

use crate::process::Process;

pub(super) const COREDNS: u16 = 5403;
pub(super) const UNBOUND: u16 = 5404;
pub(super) const AUTOPATH: u16 = 5408;

/// Runs a command line, and waits until it answers on `port`.
pub(super) fn server(line: &str, port: u16) -> Process {
    let process = Process::start(&format!("taskset -c 0 {line}"));
    await_answers(port);
    process
}

pub(super) fn await_answers(port: u16) {
    until(
        || sh(&format!("dig +time=1 +tries=1 -p {port} @127.0.0.1 web.shop.svc.cluster.local")),
        |ran| ran.code == 0 && !ran.out.contains("SERVFAIL"),
    );
}

/// The command line of the image's dns-server, without its mapping.
pub(super) fn ours(port: u16, upstream: SocketAddr) -> String {
    format!("{} --listen 127.0.0.1:{port} --http-listen 127.0.0.1:0 --upstream {upstream}", program_path("dns-server"))
}

pub(super) fn coredns(upstream: SocketAddr) -> Process {
    server(&format!("env UPSTREAM={upstream} coredns -conf tests/bench/Corefile"), COREDNS)
}

pub(super) fn coredns_with_autopath(upstream: SocketAddr) -> Process {
    server(&format!("env UPSTREAM={upstream} coredns -conf tests/bench/autopath.Corefile"), AUTOPATH)
}

pub(super) fn unbound(upstream: SocketAddr) -> Process {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = include_str!("../unbound.conf");
    std::fs::write(&file, text.replace("UPSTREAM", &format!("{}@{}", upstream.ip(), upstream.port()))).unwrap();
    server(&format!("unbound -d -c {}", file.path().display()), UNBOUND)
}

pub(super) struct MappingFile(tempfile::TempDir);

impl MappingFile {
    pub(super) fn new(text: &str) -> Self {
        let file = Self(tempfile::tempdir().unwrap());
        file.write(text);
        file
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("mapping")
    }

    pub(super) fn flag(&self) -> String {
        format!("--mapping {}", self.path().display())
    }

    pub(super) fn write(&self, text: &str) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, self.path()).unwrap();
    }
}
