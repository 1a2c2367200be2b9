//! The `spec-syncer` program.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let options = spec_syncer::Options::parse();
    daemon::process::main("spec-syncer", 1, async { spec_syncer::run(options).await.map(|()| ExitCode::SUCCESS) })
}
