//! The `spec-syncer` program.

use std::process::ExitCode;

use clap::Parser;
use spec_syncer::WriteHosts;

fn main() -> ExitCode {
    // This runs in a tenant's pod, where none of the syncer's required options are given.
    if std::env::args_os().nth(1).is_some_and(|word| word == WriteHosts::COMMAND) {
        let command = WriteHosts::parse_from(std::env::args_os().skip(1));
        return daemon::process::main("spec-syncer", 1, async { command.run().map(|()| ExitCode::SUCCESS) });
    }
    let options = spec_syncer::Options::parse();
    daemon::process::main("spec-syncer", 1, async { spec_syncer::run(options).await.map(|()| ExitCode::SUCCESS) })
}
