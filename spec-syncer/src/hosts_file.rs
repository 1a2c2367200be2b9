//! Writes a pod's `/etc/hosts` anew, with the full name that the pod has in its workspace. It runs inside the pod.
//!
//! The kubelet writes the copy's name there, and `hostname -f` reads it back. The pod's peers, and the SRV records of
//! its Service, know only the workspace's name.

use std::path::PathBuf;

use anyhow::Context;

/// The kubelet's line above the pod's `hostAliases`, which are the tenant's and stay as they are.
const ALIASES_HEADING: &str = "# Entries added by HostAliases.";

/// Copies /etc/hosts, with another full name for this pod
#[derive(Debug, clap::Parser)]
#[command(name = WriteHosts::COMMAND)]
pub struct WriteHosts {
    /// The pod's full name in its workspace
    #[arg(long, value_name = "NAME")]
    name: String,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

impl WriteHosts {
    /// The first argument that selects this in place of the syncer.
    pub const COMMAND: &str = "write-hosts";

    /// Writes the file in place, because after a restart of the pod's sandbox it is mounted already.
    pub fn run(&self) -> anyhow::Result<()> {
        let kubelets = std::fs::read_to_string("/etc/hosts").context("cannot read /etc/hosts")?;
        std::fs::write(&self.output, renamed(&kubelets, &self.name))
            .with_context(|| format!("cannot write {}", self.output.display()))
    }
}

/// Resolvers take a line's first name as the full one. The copy's name stays behind it, and so still resolves.
fn renamed(hosts: &str, full_name: &str) -> String {
    let hostname = full_name.split('.').next().unwrap_or_default();
    let is_full_name = |name: &str| name.strip_prefix(hostname).is_some_and(|domain| domain.starts_with('.'));
    let mut renamed = String::new();
    let mut is_in_aliases = false;
    for line in hosts.lines() {
        is_in_aliases |= line == ALIASES_HEADING;
        match Vec::from_iter(line.split_whitespace())[..] {
            [address, of_copy, short] if !is_in_aliases && short == hostname && is_full_name(of_copy) => {
                renamed.push_str(&[address, full_name, short, of_copy].join("\t"));
            }
            _ => renamed.push_str(line),
        }
        renamed.push('\n');
    }
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pods_own_lines_get_the_workspaces_name() {
        let alias = format!("{ALIASES_HEADING}\n192.0.2.1\tdb-0.corp\tdb-0\n");
        for (case, hosts, expected) in [
            (
                "each family",
                "10.0.0.1\tdb-0.db-x.h1.svc.host\tdb-0\nfd00::1\tdb-0.db-x.h1.svc.host\tdb-0\n",
                "10.0.0.1\tdb-0.db.data.svc.z\tdb-0\tdb-0.db-x.h1.svc.host\n\
                 fd00::1\tdb-0.db.data.svc.z\tdb-0\tdb-0.db-x.h1.svc.host\n",
            ),
            ("other lines", "# A comment.\n\n::1\tlocalhost ip6\n", "# A comment.\n\n::1\tlocalhost ip6\n"),
            ("a longer hostname", "10.0.0.2\tdb-01.x\tdb-0\n", "10.0.0.2\tdb-01.x\tdb-0\n"),
            ("the tenant's aliases", &alias, &alias),
        ] {
            assert_eq!(renamed(hosts, "db-0.db.data.svc.z"), expected, "{case}");
        }
    }
}
