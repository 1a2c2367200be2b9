//! The command line. It follows kubectl's habits.

mod invocation;
mod restart;
mod retire;
mod run;
mod wait;
mod wait_all;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};
use daemon::process::print;
use dns_gate::WorkspaceDNS;
use kube::{Client, Config, CustomResourceExt};
use serde_json::{Value, json};

use self::invocation::Invocation;
use crate::{
    diagnose::{doctor, explain, lookups},
    model::flags::{Feature, Flags},
};

/// The exit code of a command that could not do its job. 1 means that it did, and the answer is no.
const FAILED: u8 = 2;

const EXAMPLES: &str = "Examples:
  dns-manager doctor
  dns-manager wait team-a --for-namespace team-a-shop
  dns-manager explain team-a web.shop
  dns-manager lookups team-a

Exit codes: 0 for yes, 1 for no (the gate is shut, the name fails, the cluster has a fault), 2 for an error.";

/// Runs a nameserver for each workspace, and gates pods on its readiness
#[derive(Parser)]
#[command(name = "dns-manager", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: Cluster,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the controller, and the pod webhook
    #[command(after_help = "Example:\n  dns-manager run --image registry.example/workspace-dns:0.1.0 --source capsule")]
    Run(Box<Flags>),
    /// Wait until a workspace's gate is open, and print its nameserver's address
    #[command(after_help = "Examples:
  dns-manager wait team-a --for-namespace team-a-shop --timeout 2m
  dns-manager wait --all --timeout 1h")]
    Wait(wait::Options),
    /// Follow one lookup, and say why it fails
    #[command(after_help = "Examples:
  dns-manager explain team-a db.data --from shop
  dns-manager explain team-a _http._tcp.web.shop SRV -o json")]
    Explain(explain::Options),
    /// List the names that a workspace asks for most, and those that fail most
    #[command(after_help = "Examples:\n  dns-manager lookups team-a\n  dns-manager lookups team-a --top 50 -o json")]
    Lookups(lookups::Options),
    /// Check a cluster, before or after installing
    #[command(after_help = "Examples:
  dns-manager doctor
  dns-manager doctor --selector team=shop
  dns-manager doctor --source capsule -o json")]
    Doctor(doctor::Options),
    /// Recreate the pods that lack their workspace's DNS settings or, when backing out, that still have them
    #[command(after_help = "Examples:\n  dns-manager restart team-a\n  dns-manager restart --all --dry-run")]
    Restart(restart::Options),
    /// Back out of admission or isolation; the chart runs this before it takes their rights away
    #[command(after_help = "Example:\n  dns-manager retire admission isolation")]
    Retire {
        /// What to back out of
        #[arg(required = true)]
        features: Vec<Feature>,
    },
    /// Print the WorkspaceDNS CustomResourceDefinition
    #[command(after_help = "Example:\n  dns-manager crd | kubectl apply -f -")]
    Crd,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(dns-manager completion bash)")]
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Cluster {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's credentials]
    #[arg(long, global = true, env = "DNS_MANAGER_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, env = "DNS_MANAGER_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The sync-target namespace [default: the pod's own, else workspace-dns]
    #[arg(long, short, global = true, env = "NAMESPACE")]
    namespace: Option<String>,
}

impl Cluster {
    async fn config(&self) -> anyhow::Result<Config> {
        daemon::cluster::config(self.kubeconfig.as_deref(), self.context.clone()).await
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        daemon::cluster::connect(self.kubeconfig.as_deref(), self.context.clone()).await
    }
}

/// The CRD. A WorkspaceDNS needs no `spec`, since every field of it is optional.
fn crd() -> Value {
    let mut crd = json!(WorkspaceDNS::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["default"] = json!({});
    // GitOps tools would otherwise delete it with the installation, and every workspace's settings with it.
    crd["metadata"]["annotations"] = json!({
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    });
    crd
}

/// Runs the program.
pub fn main() -> ExitCode {
    let invocation = Invocation::of(std::env::args_os().next());
    let command = invocation.rename(Cli::command());
    if invocation == Invocation::PluginCompletion {
        let words = Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
        return if print(invocation::completions(command, &words)).is_ok() { ExitCode::SUCCESS } else { FAILED.into() };
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    daemon::process::main(invocation.name(), FAILED, async {
        Ok(if execute(cli, invocation).await? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

/// Returns whether the answer is yes.
async fn execute(Cli { command, cluster }: Cli, invocation: Invocation) -> anyhow::Result<bool> {
    let sync_target = daemon::cluster::sync_target(cluster.namespace.clone());
    match command {
        Command::Wait(options) => return wait::run(cluster.connect().await?, &sync_target, options).await,
        Command::Explain(options) => return explain::run(cluster.connect().await?, sync_target, options).await,
        Command::Lookups(options) => return lookups::run(cluster.connect().await?, sync_target, options).await,
        Command::Doctor(options) => return doctor::run(cluster.config().await?, sync_target, options).await,
        Command::Restart(options) => return restart::run(cluster.connect().await?, &sync_target, options).await,
        Command::Run(flags) => run::run(cluster.config().await?, sync_target, *flags).await?,
        Command::Retire { features } => retire::run(&cluster.connect().await?, &sync_target, &features).await?,
        Command::Crd => print(serde_saphyr::to_string(&crd())?)?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut invocation.rename(Cli::command()), invocation.file_name(), &mut script);
            print(script)?;
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_a_variable_and_every_example_parses() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for command in cli.get_subcommands().chain([&cli]) {
            for flag in command.get_arguments().filter(|argument| argument.get_long().is_some()) {
                assert!(flag.get_env().is_some(), "{flag}");
            }
            let help = command.get_after_help().unwrap().to_string();
            help.lines().filter(|line| line.starts_with("  dns-manager")).for_each(assert_parses);
        }
    }

    #[test]
    fn a_flag_that_is_given_twice_has_its_last_value() {
        let cli = Cli::parse_from(["dns-manager", "run", "--gate-delay=1s", "--gate-delay=11s"]);
        assert!(matches!(cli.command, Command::Run(flags) if flags.gate_delay.as_secs() == 11));
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
        let manual: String = pages.map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap()).collect();
        let commands: Vec<_> = manual.lines().filter(|line| line.starts_with("dns-manager ")).collect();
        assert!(commands.len() >= 5, "{commands:?}");
        commands.into_iter().for_each(assert_parses);
    }

    #[test]
    fn as_a_plugin_its_help_has_that_name_and_kubectl_can_complete_its_words() {
        let mut plugin = Invocation::of(Some("/bin/kubectl-wsdns".into())).rename(Cli::command());
        plugin.build();
        let help = plugin.find_subcommand_mut("restart").unwrap().render_long_help().to_string();
        assert!(help.contains("Usage: kubectl wsdns restart") && !help.contains("dns-manager"), "{help}");
        for (typed, expected) in [
            ("re", "restart retire :4"),
            ("-n home restart --d", "--dry-run :4"),
            ("doctor -o j", "json :4"),
            ("retire ", "admission isolation :4"),
            ("doctor --kubeconfig ", ":0"),
        ] {
            let words = Vec::from_iter(typed.split(' ').map(str::to_owned));
            assert_eq!(invocation::completions(Cli::command(), &words).replace('\n', " ").trim(), expected);
        }
    }

    fn assert_parses(line: &str) {
        assert!(Cli::try_parse_from(line.split_whitespace().take_while(|word| *word != "|")).is_ok(), "{line}");
    }
}
