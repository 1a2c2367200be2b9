//! The `dns-manager` program.

fn main() -> std::process::ExitCode {
    dns_manager::main()
}
