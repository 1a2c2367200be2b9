//! The `dns-server` program.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let options = dns_server::Options::parse();
    daemon::process::main("dns-server", 1, async { dns_server::run(options).await.map(|()| ExitCode::SUCCESS) })
}
